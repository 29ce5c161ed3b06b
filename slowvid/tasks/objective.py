"""The training loss of single-label classification."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.config.rules import one_of
from slowvid.utils.errors import UserError
from slowvid.utils.tensors import constant

#: The `recipe_keys` of a task that trains with `build_cross_entropy`.
CROSS_ENTROPY_KEYS = ("MODEL.LOSS_FUNC", "MODEL.LABEL_SMOOTHING", "MODEL.CLASS_WEIGHTS")


class CrossEntropy:
    """A plain mean over samples, so that ranks and parts of a batch add up to the whole batch.

    torch's own weighted mean divides by the weights in the batch at hand, and would not.
    """

    def __init__(self, smoothing: float = 0.0, class_weights: Sequence[float] = ()) -> None:
        self.smoothing, self.class_weights = smoothing, tuple(class_weights)

    def __call__(self, logits: Tensor, labels: Tensor, own_share: float = 1.0) -> Tensor:
        """`own_share` is from `Mixing`: the rest of each target is the opposite sample's label."""
        weights = constant(self.class_weights, logits.device) if self.class_weights else None

        def against(targets: Tensor) -> Tensor:
            return functional.cross_entropy(
                logits, targets, weights, reduction="none", label_smoothing=self.smoothing
            ).mean()

        if own_share == 1:
            return against(labels)
        return torch.lerp(against(labels.flip(0)), against(labels), own_share)


def build_cross_entropy(cfg: CfgNode) -> CrossEntropy:
    model = cfg.MODEL
    for problem in one_of(cfg, "MODEL.LOSS_FUNC", ("cross_entropy", "soft_cross_entropy")):
        raise UserError(f"{problem} For several labels to a video, set DATA.MULTI_LABEL True.")
    if model.NUM_CLASSES == 1:
        raise UserError("There is one class, so nothing to learn. A yes-or-no task has two.")
    if model.CLASS_WEIGHTS and len(model.CLASS_WEIGHTS) != model.NUM_CLASSES:
        raise UserError(
            f"MODEL.CLASS_WEIGHTS has {len(model.CLASS_WEIGHTS)} weights, but there are "
            f"{model.NUM_CLASSES} classes. Give one for each, in the order of their labels."
        )
    smoothing = cfg.MIXUP.LABEL_SMOOTH_VALUE if cfg.MIXUP.ENABLE else model.LABEL_SMOOTHING
    return CrossEntropy(smoothing, model.CLASS_WEIGHTS)
