"""The only places where the host may wait for the GPU inside a training step.

A sync empties the GPU's queue, which then idles until the host has caught up. Remove a new one if
you can. If you cannot, add it here with the reason.
"""

_VIDEOMAE = "transformers.models.videomae.modeling_videomae"

KNOWN_SYNCS = {
    # It waits for the NaN check of the step before, while this step's kernels are queued.
    "slowvid.engine.step.finite.FiniteCheck.error: Event.synchronize",
    # Once in LOG_PERIOD steps, the meters' rows come to the host and are gathered.
    "slowvid.meters.meter.Meter._synchronize: blocking copy",
    "slowvid.meters.meter.gather: all_gather_object",
    # Once in TRAIN.VISUAL_PERIOD steps, a picture is saved.
    "slowvid.engine.hooks.pictures._side_by_side: blocking copy",
    # TRAIN.DETECT_ANOMALY reads whether each layer's values are finite.
    "slowvid.engine.debugging.anomaly._holds_only: __bool__",
    # Once for each constant, which is then cached on the GPU.
    "slowvid.utils.tensors.constant: blocking copy",
    # RandAugment's sharpness. It waits only for the loader's stream, not for the training step's.
    "torchvision.transforms.v2.functional._color.adjust_sharpness_image: blocking copy",
    # In the step before a validation, a probe chooses its best head.
    "slowvid.tasks.probe.selection.HeadSelector.choose: blocking copy",
    "slowvid.tasks.probe.selection.HeadSelector.choose: broadcast_object_list",
    "slowvid.tasks.probe.selection.HeadSelector._validation_losses: blocking copy",
    # In every step of pre-training, transformers' VideoMAE copies its mean and standard deviation
    # from the host, and selects patches with a boolean mask.
    f"{_VIDEOMAE}.VideoMAEForPreTraining.forward: blocking copy",
    f"{_VIDEOMAE}.VideoMAEEmbeddings.forward: indexing",
    f"{_VIDEOMAE}.VideoMAEForPreTraining.forward: indexing",
}
