"""Training on labelled windows, and evaluation on windows or on continuous recordings."""

import functools
from typing import cast

import torch
from torch import Tensor, nn

from slowvid.config import CLIP_AND_MODEL_OPTIONS, CfgNode
from slowvid.datasets import dataset_class
from slowvid.meters import Metric
from slowvid.models import MODEL_REGISTRY, build_model
from slowvid.tasks import (
    CROSS_ENTROPY_KEYS,
    TASK_REGISTRY,
    Batch,
    CrossEntropy,
    Nets,
    Output,
    Step,
    Task,
    build_cross_entropy,
)

from .data.recordings import Action4dRecordings
from .data.volumes import unpack
from .losses import temporal_margin_loss
from .metrics import FrameAccuracy, FrameConfusion, StepAccuracy, TolerantAccuracy
from .model import Action4D
from .online import SlidingWindow


@MODEL_REGISTRY.register()
def Action4d(cfg: CfgNode) -> nn.Module:
    """Build the network that the config describes, with random weights."""
    options = cfg.ACTION4D.MODEL
    return Action4D(cfg.MODEL.NUM_CLASSES, options.CHANNELS, options.HIDDEN, cfg.MODEL.DROPOUT_RATE)


@TASK_REGISTRY.register()
class VoxelActions(Task):
    """Trains one network, `model`, with cross-entropy at every step and a temporal margin loss."""

    fixed_keys = ("ACTION4D.MODEL", "ACTION4D.GRID")
    recipe_keys = CROSS_ENTROPY_KEYS
    unused_keys = (
        *CLIP_AND_MODEL_OPTIONS,
        "DATA.CLASS_FILE",
        "DATA.PATH_PREFIX",
        "DATA.SKIP_MISSING",
        "MODEL.ACT_CHECKPOINT",
        "MODEL.DETACH_FINAL_FC",
        "TRAIN.VISUAL_PERIOD",
        "VAL.NUM_VISUALS",
        "TEST.SAVE_RESULTS_PATH",
    )
    unused_keys_advice = "The task's options are under ACTION4D."
    target_kind = "one label"

    def build_nets(self) -> dict[str, nn.Module]:
        return {"model": build_model(self.cfg)}

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        out = self._label_windows(nets["model"], batch, self._training_loss)
        step.backward(out.scalars["loss"])
        return out

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Score windows, or stretches of recordings.

        For recordings, `values["frame_scores"]` lists the class probabilities of each stretch,
        M x num_classes for its M frames.
        """
        if "recording" not in batch:
            return self._label_windows(nets["model"], batch, CrossEntropy())
        model = cast(Action4D, nets["model"])
        scores = [self._score_stretch(model, packed) for packed in batch["volumes"]]
        # There is no loss here, so this scalar is how the engine notices diverged weights.
        confidence = torch.stack([stretch.amax(1).mean() for stretch in scores]).mean()
        return Output({"confidence": confidence}, {"frame_scores": scores})

    def metrics(self, split: str) -> list[Metric]:
        num_classes, online = self.cfg.MODEL.NUM_CLASSES, self.cfg.ACTION4D.ONLINE
        if not _has_recordings(self.cfg, split):
            return [StepAccuracy(num_classes)]
        return [
            FrameAccuracy(online.PREDICTIONS_DIR),
            TolerantAccuracy(online.TOLERANCE),
            FrameConfusion(num_classes, online.TOLERANCE),
        ]

    def _label_windows(self, model: nn.Module, batch: Batch, criterion: CrossEntropy) -> Output:
        """Run a batch of windows, each of whose steps has the window's label, and score it."""
        options = self.cfg.ACTION4D.LOSS
        logits, embeddings = model(self._unpack(batch["volumes"]))
        logits = logits.float()
        labels = batch["label"][:, None].expand(logits.shape[:2])
        class_loss = criterion(logits.flatten(0, 1), labels.flatten())
        margin_loss = options.MARGIN_WEIGHT * temporal_margin_loss(embeddings, options.MARGIN)
        return Output(
            {
                "loss": class_loss + margin_loss,
                "loss_class": class_loss,
                "loss_margin": margin_loss,
            },
            {"logits": logits.detach(), "scores": logits.detach().softmax(-1).mean(1)},
        )

    def _score_stretch(self, model: Action4D, packed: Tensor) -> Tensor:
        """Slide a window over bit-packed frames, and return probabilities, M x num_classes."""
        window = SlidingWindow(model, self.cfg.DATA.NUM_FRAMES)
        chunks = packed.split(self.cfg.ACTION4D.ONLINE.FRAMES_AT_ONCE)
        return torch.cat([window.push(self._unpack(chunk)) for chunk in chunks])

    def _unpack(self, packed: Tensor) -> Tensor:
        return unpack(packed, self.cfg.ACTION4D.GRID[2])

    @functools.cached_property
    def _training_loss(self) -> CrossEntropy:
        return build_cross_entropy(self.cfg)


def _has_recordings(cfg: CfgNode, split: str) -> bool:
    """Tell whether the split's data set holds continuous recordings rather than windows."""
    dataset_type = dataset_class(cfg, split)
    return isinstance(dataset_type, type) and issubclass(dataset_type, Action4dRecordings)
