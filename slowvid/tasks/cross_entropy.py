"""The training loss of single-label classification, with label smoothing, weights and mixup."""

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
    """Cross-entropy as a plain mean over samples, also with class weights.

    torch's weighted mean divides by the sum of the batch's weights. The losses of ranks and
    micro-batches would then not add up to the loss of the whole batch.

    Args:
        smoothing: The amount of label smoothing, from 0 to 1.
        class_weights: A factor for each class, or nothing.
    """

    def __init__(self, smoothing: float = 0.0, class_weights: Sequence[float] = ()) -> None:
        self.smoothing, self.class_weights = smoothing, tuple(class_weights)

    def __call__(self, logits: Tensor, labels: Tensor, own_share: float = 1.0) -> Tensor:
        """Compute the loss of a batch.

        Args:
            logits: N x classes.
            labels: N class numbers.
            own_share: Mixup's lambda: the weight of each sample's original label. The rest goes to
                the label at the same place in the reversed batch.

        Returns:
            The mean loss, a scalar.
        """
        weights = constant(self.class_weights, logits.device) if self.class_weights else None
        loss = self._of_samples(logits, labels, weights).mean()
        if own_share == 1:
            return loss
        partner_loss = self._of_samples(logits, labels.flip(0), weights).mean()
        return torch.lerp(partner_loss, loss, own_share)

    def _of_samples(self, logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        return functional.cross_entropy(
            logits, labels, weights, reduction="none", label_smoothing=self.smoothing
        )


class _CustomLoss(CrossEntropy):
    """Adds label smoothing, class weights and mixup to another `Loss`."""

    def __init__(self, loss: Loss, smoothing: float, class_weights: Sequence[float]) -> None:
        super().__init__(smoothing, class_weights)
        self.loss = loss

    def _of_samples(self, logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        targets = torch.full_like(logits, self.smoothing / logits.shape[1])
        targets += (1 - self.smoothing) * functional.one_hot(labels, logits.shape[1])
        losses = self.loss(logits, targets)
        return losses if weights is None else losses * weights[labels]


def build_cross_entropy(cfg: CfgNode) -> CrossEntropy:
    """Build the loss of a single-label task: cross-entropy, or what `MODEL.LOSS_FUNC` names.

    Args:
        cfg: The run's config, which also gives the label smoothing and the class weights.

    Returns:
        A function of logits (N x classes) and labels (N) that gives the mean loss.
    """
    model, loss = cfg.MODEL, build_loss(cfg, "one label")
    if model.NUM_CLASSES == 1:
        raise UserError("There is one class, so nothing to learn. A yes-or-no task has two.")
    if model.CLASS_WEIGHTS and len(model.CLASS_WEIGHTS) != model.NUM_CLASSES:
        raise UserError(
            f"MODEL.CLASS_WEIGHTS has {len(model.CLASS_WEIGHTS)} weights, but there are "
            f"{model.NUM_CLASSES} classes. Give one for each, in the order of their labels."
        )
    smoothing = cfg.MIXUP.LABEL_SMOOTH_VALUE if cfg.MIXUP.ENABLE else model.LABEL_SMOOTHING
    if type(loss).__name__ in ("cross_entropy", "soft_cross_entropy"):
        # torch's cross-entropy has label smoothing and class weights built in.
        return CrossEntropy(smoothing, model.CLASS_WEIGHTS)
    return _CustomLoss(loss, smoothing, model.CLASS_WEIGHTS)
