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
from .online import OnlineRecognizer


@MODEL_REGISTRY.register()
def Action4d(cfg: CfgNode) -> nn.Module:
    size = cfg.ACTION4D.MODEL
    return Action4D(cfg.MODEL.NUM_CLASSES, size.CHANNELS, size.HIDDEN, cfg.MODEL.DROPOUT_RATE)


@TASK_REGISTRY.register()
class VoxelActions(Task):
    """One network, `model`, which labels every step of a window."""

    fixed_keys = ("ACTION4D.MODEL", "ACTION4D.GRID")
    recipe_keys = CROSS_ENTROPY_KEYS
    unused_keys = CLIP_AND_MODEL_OPTIONS
    unused_keys_advice = "Its own options are under ACTION4D."
    target_kind = "one label"

    def build_nets(self) -> dict[str, nn.Module]:
        return {"model": build_model(self.cfg)}

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        out = self._label_windows(nets["model"], batch, self._training_loss)
        step.backward(out.scalars["loss"])
        return out

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """For recordings, `frame_scores` holds M x classes probabilities for each stretch."""
        if "recording" not in batch:
            return self._label_windows(nets["model"], batch, CrossEntropy())
        model = cast(Action4D, nets["model"])
        scores = [self._follow(model, packed) for packed in batch["volumes"]]
        # In place of a loss, this is also how the engine notices weights that have diverged.
        confidence = torch.stack([stretch.amax(1).mean() for stretch in scores]).mean()
        return Output({"confidence": confidence}, {"frame_scores": scores})

    def metrics(self, split: str) -> list[Metric]:
        classes, online = self.cfg.MODEL.NUM_CLASSES, self.cfg.ACTION4D.ONLINE
        if not _has_recordings(self.cfg, split):
            return [StepAccuracy(classes)]
        return [
            FrameAccuracy(online.PREDICTIONS_DIR),
            TolerantAccuracy(online.TOLERANCE),
            FrameConfusion(classes, online.TOLERANCE),
        ]

    def _label_windows(self, model: nn.Module, batch: Batch, class_loss: CrossEntropy) -> Output:
        options = self.cfg.ACTION4D.LOSS
        logits, embeddings = model(self._unpack(batch["volumes"]))
        logits = logits.float()
        labels = batch["label"][:, None].expand(logits.shape[:2])
        of_class = class_loss(logits.flatten(0, 1), labels.flatten())
        of_time = options.MARGIN_WEIGHT * temporal_margin_loss(embeddings, options.MARGIN)
        return Output(
            {"loss": of_class + of_time, "loss_class": of_class, "loss_margin": of_time},
            {"logits": logits.detach(), "scores": logits.detach().softmax(-1).mean(1)},
        )

    def _follow(self, model: Action4D, packed: Tensor) -> Tensor:
        recognizer = OnlineRecognizer(model, self.cfg.DATA.NUM_FRAMES)
        chunks = packed.split(self.cfg.ACTION4D.ONLINE.FRAMES_AT_ONCE)
        return torch.cat([recognizer.push(self._unpack(chunk)) for chunk in chunks])

    def _unpack(self, packed: Tensor) -> Tensor:
        return unpack(packed, self.cfg.ACTION4D.GRID[2])

    @functools.cached_property
    def _training_loss(self) -> CrossEntropy:
        return build_cross_entropy(self.cfg)


def _has_recordings(cfg: CfgNode, split: str) -> bool:
    kind = dataset_class(cfg, split)
    return isinstance(kind, type) and issubclass(kind, Action4dRecordings)
