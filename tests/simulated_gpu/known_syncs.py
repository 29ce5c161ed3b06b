"""The only places where the host may wait for the GPU inside a training step.

A sync empties the GPU's queue, which then idles until the host has caught up. Remove a new one if
you can. If you cannot, add it here with the reason.
"""

KNOWN_SYNCS = {
    # It waits for the vote of the step before, while this step's kernels are already queued.
    "slowvid.engine.step.agreement.Agreement._read: Event.synchronize",
    # Once in LOG_PERIOD steps, the meters' rows come to the host and are gathered.
    "slowvid.meters.meter.Meter._settle: blocking copy",
    "slowvid.meters.meter.gather: all_gather_object",
    # Once in TRAIN.VISUAL_PERIOD steps, a picture is saved.
    "slowvid.engine.hooks.pictures._side_by_side: blocking copy",
    # Once for each constant, which is then cached on the GPU.
    "slowvid.utils.tensors.constant: blocking copy",
}
