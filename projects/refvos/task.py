"""The task that trains and evaluates referring video segmentation."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.config import CLIP_AND_MODEL_OPTIONS
from slowvid.meters import Metric
from slowvid.models import with_configured_norms
from slowvid.tasks import TASK_REGISTRY, Batch, Nets, Output, Step, Task

from .canvas import overlay, restored_mask
from .davis_metric import JAndF
from .metrics import MaskIoU, PrecisionAtIoU
from .modeling.losses import alignment_losses
from .modeling.model import ReferringSegmenter, build_segmenter
from .weights import load_encoders


@TASK_REGISTRY.register()
class ReferringSegmentation(Task):
    """Trains one network, `model`, with a mask loss and three cross-modal alignment losses."""

    fixed_keys = ("REFVOS.MODEL",)
    unused_keys = (*CLIP_AND_MODEL_OPTIONS, "DATA.NUM_FRAMES", "MODEL.DROPOUT_RATE", "TOP_K")
    unused_keys_advice = "The task's options are under REFVOS."

    def build_nets(self) -> dict[str, nn.Module]:
        return {"model": with_configured_norms(build_segmenter(self.cfg), self.cfg)}

    def load_pretrained(self, nets: Nets) -> None:
        # A checkpoint of an earlier training stage already holds the encoders.
        if not self.cfg.TRAIN.CHECKPOINT_FILE_PATH:
            load_encoders(cast(ReferringSegmenter, nets["model"]), self.cfg)

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        options, masks = self.cfg.REFVOS.LOSS, batch["mask"]
        logits, embeddings = nets["model"](
            batch["frames"], batch["flows"], batch["sentence"], with_embeddings=True
        )
        mask_loss = F.binary_cross_entropy_with_logits(logits, masks.float())
        alignment = alignment_losses(embeddings, masks, options.MAX_PAIRS)
        loss = mask_loss + options.ALIGN_WEIGHT * torch.stack(list(alignment.values())).sum()
        step.backward(loss)
        pictures = _visualisations(batch, logits.detach()) if self.cfg.TRAIN.VISUAL_PERIOD else {}
        return Output({"loss": loss, "loss_mask": mask_loss, **alignment}, pictures=pictures)

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """`values["masks"]` has a boolean mask for each sample, of the size of its `truth`."""
        logits = nets["model"](batch["frames"], batch["flows"], batch["sentence"])
        masks = [
            restored_mask(sample_logits, truth.shape)
            for sample_logits, truth in zip(logits, batch["truth"], strict=True)
        ]
        pictures = _visualisations(batch, logits) if self.cfg.VAL.NUM_VISUALS else {}
        return Output(values={"masks": masks}, pictures=pictures)

    def metrics(self, split: str) -> list[Metric]:
        return [] if split == "train" else [PrecisionAtIoU(), MaskIoU(), JAndF()]


def _visualisations(batch: Batch, logits: Tensor) -> dict[str, Tensor]:
    """Return the segmented frame's flow, prediction and ground truth, each uint8 N x 3 x S x S."""
    frames = batch["frames"][:, -1]
    predicted = torch.stack([restored_mask(square, square.shape) for square in logits])
    panels = {
        "flow": batch["flows"][:, -1],
        "prediction": overlay(frames, predicted),
        "truth": overlay(frames, batch["mask"]),
    }
    return {name: panel.permute(0, 3, 1, 2) for name, panel in panels.items()}
