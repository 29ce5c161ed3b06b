"""Training and scoring text-based segmentation."""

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
    """One network, `model`, with a loss on its mask and three that align its modalities."""

    fixed_keys = ("REFVOS.MODEL",)
    unused_keys = (*CLIP_AND_MODEL_OPTIONS, "DATA.NUM_FRAMES", "MODEL.DROPOUT_RATE", "TOP_K")
    unused_keys_advice = "Its own options are under REFVOS."

    def build_nets(self) -> dict[str, nn.Module]:
        return {"model": with_configured_norms(build_segmenter(self.cfg), self.cfg)}

    def load_pretrained(self, nets: Nets) -> None:
        if not self.cfg.TRAIN.CHECKPOINT_FILE_PATH:  # An earlier stage has the encoders too.
            load_encoders(cast(ReferringSegmenter, nets["model"]), self.cfg)

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        options, masks = self.cfg.REFVOS.LOSS, batch["mask"]
        logits, embeddings = nets["model"](
            batch["frames"], batch["flows"], batch["sentence"], with_embeddings=True
        )
        of_mask = F.binary_cross_entropy_with_logits(logits, masks.float())
        aligning = alignment_losses(embeddings, masks, options.MAX_PAIRS)
        loss = of_mask + options.ALIGN_WEIGHT * torch.stack(list(aligning.values())).sum()
        step.backward(loss)
        pictures = _pictures(batch, logits.detach()) if self.cfg.TRAIN.VISUAL_PERIOD else {}
        return Output({"loss": loss, "loss_mask": of_mask, **aligning}, pictures=pictures)

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """`values["masks"]` has a boolean mask for each sample, of the size of its `truth`."""
        logits = nets["model"](batch["frames"], batch["flows"], batch["sentence"])
        masks = [restored_mask(x, y.shape) for x, y in zip(logits, batch["truth"], strict=True)]
        pictures = _pictures(batch, logits) if self.cfg.VAL.NUM_VISUALS else {}
        return Output(values={"masks": masks}, pictures=pictures)

    def metrics(self, split: str) -> list[Metric]:
        return [] if split == "train" else [PrecisionAtIoU(), MaskIoU(), JAndF()]


def _pictures(batch: Batch, logits: Tensor) -> dict[str, Tensor]:
    frames = batch["frames"][:, -1]
    predicted = torch.stack([restored_mask(square, square.shape) for square in logits])
    panels = {
        "flow": batch["flows"][:, -1],
        "prediction": overlay(frames, predicted),
        "truth": overlay(frames, batch["mask"]),
    }
    return {name: panel.permute(0, 3, 1, 2) for name, panel in panels.items()}
