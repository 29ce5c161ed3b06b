"""The training losses that `MODEL.LOSS_FUNC` chooses from."""

from collections.abc import Sequence
from typing import get_args

import torch
from fvcore.common.registry import Registry
from torch import Tensor
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.config.tasks import TargetKind
from slowvid.tasks.base import Task, is_overridden
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup

#: The losses that `MODEL.LOSS_FUNC` may name. Add yours with `@LOSS_REGISTRY.register()`.
LOSS_REGISTRY = Registry("LOSS")


class Loss:
    """A loss function that `MODEL.LOSS_FUNC` can name, once it is in `LOSS_REGISTRY`.

    A subclass sets `fits` and writes `of_samples`. A loss has no state and treats each sample
    separately, so the result is the same on any number of ranks.

    Args:
        cfg: The run's config.
        kind: The task's `target_kind`.
    """

    #: The values of `target_kind` that the loss is for. In any other task it is an error.
    fits: Sequence[TargetKind] = ()

    def __init__(self, cfg: CfgNode, kind: TargetKind) -> None:
        self.cfg, self.kind = cfg, kind

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute each sample's loss.

        Args:
            outputs: Float N x classes: logits, or in regression standardised predictions.
            targets: Float N x classes: each class's true probability, or standardised targets.

        Returns:
            N losses.
        """
        raise NotImplementedError

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Call `of_samples`, and check the shape of its result."""
        losses = self.of_samples(outputs, targets)
        if losses.shape != outputs.shape[:1]:
            raise UserError(
                f"{type(self).__name__}.of_samples gave the shape {list(losses.shape)} for "
                f"{len(outputs)} samples. It must give one loss for each."
            )
        return losses


class SoftCrossEntropy(Loss):
    """Cross-entropy with class probabilities as targets."""

    fits = ("one label",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="none")


class BceLogit(Loss):
    """Binary cross-entropy of logits, averaged over the classes."""

    fits = ("several labels",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _binary_cross_entropies(outputs, targets).mean(1)


class Focal(Loss):
    """Cross-entropy that down-weights what is already predicted well (Lin et al., 2017)."""

    fits = ("one label", "several labels")

    def __init__(self, cfg: CfgNode, kind: TargetKind) -> None:
        super().__init__(cfg, kind)
        self.gamma, self.alpha = cfg.MODEL.FOCAL.GAMMA, cfg.MODEL.FOCAL.ALPHA
        if self.alpha is not None and kind == "one label":
            raise UserError(
                "MODEL.FOCAL.ALPHA is for multi-label tasks. Set MODEL.CLASS_WEIGHTS instead."
            )

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.kind == "one label":
            log_probs = outputs.log_softmax(1)
            return -(self._focus(-log_probs.expm1()) * targets * log_probs).sum(1)
        miss_probability = torch.lerp(outputs.sigmoid(), (-outputs).sigmoid(), targets)
        terms = self._focus(miss_probability) * _binary_cross_entropies(outputs, targets)
        if self.alpha is not None:
            terms = terms * (self.alpha * targets + (1 - self.alpha) * (1 - targets))
        return terms.mean(1)

    def _focus(self, miss_probability: Tensor) -> Tensor:
        """Return the weight (1 - p) ** gamma, given 1 - p."""
        # With gamma below 1, the gradient at 0 would be infinite.
        return miss_probability.clamp_min(1e-20) ** self.gamma


class Mse(Loss):
    """Mean squared error."""

    fits = ("numbers",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)


class L1(Loss):
    """Mean absolute error."""

    fits = ("numbers",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).abs().mean(1)


class Huber(Loss):
    """Squared error up to 1, and absolute error beyond."""

    fits = ("numbers",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.huber_loss(outputs, targets, reduction="none").mean(1)


# In PySlowFast, the two names of a loss take inputs of different forms. Here the form is fixed.
_BUILTIN_LOSSES = {
    "cross_entropy": SoftCrossEntropy,
    "soft_cross_entropy": SoftCrossEntropy,
    "bce": BceLogit,
    "bce_logit": BceLogit,
    "focal": Focal,
    "mse": Mse,
    "l1": L1,
    "huber": Huber,
}
for _name, _loss in _BUILTIN_LOSSES.items():
    # The registry goes by class names, so each name gets an empty subclass.
    LOSS_REGISTRY.register(type(_name, (_loss,), {}))


def build_loss(cfg: CfgNode, kind: TargetKind) -> Loss:
    """Build the loss that `MODEL.LOSS_FUNC` names, or raise an error if it does not fit the task.

    Args:
        cfg: The run's config.
        kind: The task's `target_kind`.

    Returns:
        A loss that maps outputs and targets, both N x classes, to N losses.
    """
    if kind == "one label per head":  # Each head is a single-label classifier.
        kind = "one label"
    name = cfg.MODEL.LOSS_FUNC
    if name == "cross_entropy":  # The option's default stands for the task's usual loss.
        name = {"numbers": "mse", "several labels": "bce"}.get(kind, name)
    loss_class = lookup(LOSS_REGISTRY, name, "MODEL.LOSS_FUNC")
    is_loss = isinstance(loss_class, type) and issubclass(loss_class, Loss)
    if not (is_loss and loss_class.fits and set(loss_class.fits) <= set(get_args(TargetKind))):
        raise UserError(
            f"MODEL.LOSS_FUNC: {name} must be a subclass of slowvid.tasks.Loss, whose `fits` lists "
            f"some of {list(get_args(TargetKind))}."
        )
    if kind not in loss_class.fits:
        fitting = sorted(
            other_name for other_name, other in LOSS_REGISTRY if kind in getattr(other, "fits", ())
        )
        hint = ""
        if kind == "one label" and "several labels" in loss_class.fits:
            hint = " For multi-label classification, set DATA.MULTI_LABEL True."
        raise UserError(
            f"MODEL.LOSS_FUNC is {name!r}, a loss for {' or '.join(loss_class.fits)}, but this "
            f"task's samples have {kind}. Choose from {', '.join(fitting)}.{hint}"
        )
    return loss_class(cfg, kind)


def check_loss_option(cfg: CfgNode, task_class: type[Task]) -> None:
    """Raise an error, before any work, if `MODEL.LOSS_FUNC` does not fit a task's targets."""
    # A user's training step may know loss names of its own, so they are checked on first use.
    methods = ("__init__", "train_step", "loss_of_logits")
    if task_class.target_kind and not any(is_overridden(task_class, name) for name in methods):
        build_loss(cfg, task_class.target_kind)


def _binary_cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
