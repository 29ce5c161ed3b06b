"""The training loss of single-label classification."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.tasks.losses import Loss, build_loss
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
        own = self._of_samples(logits, labels, weights).mean()
        if own_share == 1:
            return own
        return torch.lerp(self._of_samples(logits, labels.flip(0), weights).mean(), own, own_share)

    def _of_samples(self, logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        return functional.cross_entropy(
            logits, labels, weights, reduction="none", label_smoothing=self.smoothing
        )


class _WithLoss(CrossEntropy):
    """Smooths, weighs and mixes for another loss, which need not know of any of that."""

    def __init__(self, loss: Loss, smoothing: float, class_weights: Sequence[float]) -> None:
        super().__init__(smoothing, class_weights)
        self.loss = loss

    def _of_samples(self, logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        targets = torch.full_like(logits, self.smoothing / logits.shape[1])
        targets += (1 - self.smoothing) * functional.one_hot(labels, logits.shape[1])
        losses = self.loss(logits, targets)
        return losses if weights is None else losses * weights[labels]


def build_cross_entropy(cfg: CfgNode) -> CrossEntropy:
    """Return cross-entropy, or the loss that `MODEL.LOSS_FUNC` puts in its place."""
    model, loss = cfg.MODEL, build_loss(cfg, "one label")
    if model.NUM_CLASSES == 1:
        raise UserError("There is one class, so nothing to learn. A yes-or-no task has two.")
    if model.CLASS_WEIGHTS and len(model.CLASS_WEIGHTS) != model.NUM_CLASSES:
        raise UserError(
            f"MODEL.CLASS_WEIGHTS has {len(model.CLASS_WEIGHTS)} weights, but there are "
            f"{model.NUM_CLASSES} classes. Give one for each, in the order of their labels."
        )
    smoothing = cfg.MIXUP.LABEL_SMOOTH_VALUE if cfg.MIXUP.ENABLE else model.LABEL_SMOOTHING
    if type(loss).__name__ in ("cross_entropy", "soft_cross_entropy"):  # torch has it all.
        return CrossEntropy(smoothing, model.CLASS_WEIGHTS)
    return _WithLoss(loss, smoothing, model.CLASS_WEIGHTS)
