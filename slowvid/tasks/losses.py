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

LOSS_REGISTRY = Registry("LOSS")


class Loss:
    """Has no state and knows nothing of batches, so results are alike on any number of ranks."""

    #: The kinds of target that it is for. A task of another kind refuses it.
    fits: Sequence[TargetKind] = ()

    def __init__(self, cfg: CfgNode, kind: TargetKind) -> None:
        self.cfg, self.kind = cfg, kind

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return N losses for two float tensors of N x classes.

        They are logits and each class's true probability, or else standardised numbers.
        """
        raise NotImplementedError

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = self.of_samples(outputs, targets)
        if losses.shape != outputs.shape[:1]:
            raise UserError(
                f"{type(self).__name__}.of_samples gave the shape {list(losses.shape)} for "
                f"{len(outputs)} samples. It must give one loss for each."
            )
        return losses


class SoftCrossEntropy(Loss):
    fits = ("one label",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="none")


class BceLogit(Loss):
    fits = ("several labels",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _binary_cross_entropies(outputs, targets).mean(1)


class Focal(Loss):
    """Cross-entropy that plays down what is already predicted well (Lin et al., 2017)."""

    fits = ("one label", "several labels")

    def __init__(self, cfg: CfgNode, kind: TargetKind) -> None:
        super().__init__(cfg, kind)
        self.gamma, self.alpha = cfg.MODEL.FOCAL.GAMMA, cfg.MODEL.FOCAL.ALPHA
        if self.alpha is not None and kind == "one label":
            raise UserError(
                "MODEL.FOCAL.ALPHA is for several labels. With one, set MODEL.CLASS_WEIGHTS."
            )

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.kind == "one label":
            logs = outputs.log_softmax(1)
            return -(self._focus(-logs.expm1()) * targets * logs).sum(1)
        missed = torch.lerp(outputs.sigmoid(), (-outputs).sigmoid(), targets)
        terms = self._focus(missed) * _binary_cross_entropies(outputs, targets)
        if self.alpha is not None:
            terms = terms * (self.alpha * targets + (1 - self.alpha) * (1 - targets))
        return terms.mean(1)

    def _focus(self, missed: Tensor) -> Tensor:
        # A power below 1 has no finite slope at 0.
        return missed.clamp_min(1e-20) ** self.gamma


class Mse(Loss):
    fits = ("numbers",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)


class L1(Loss):
    fits = ("numbers",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).abs().mean(1)


class Huber(Loss):
    fits = ("numbers",)

    def of_samples(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.huber_loss(outputs, targets, reduction="none").mean(1)


# PySlowFast's two pairs differ in the form of their inputs, which is always the same here.
for _name, _loss in {
    **dict.fromkeys(("cross_entropy", "soft_cross_entropy"), SoftCrossEntropy),
    **dict.fromkeys(("bce", "bce_logit"), BceLogit),
    "focal": Focal,
    "mse": Mse,
    "l1": L1,
    "huber": Huber,
}.items():
    LOSS_REGISTRY.register(type(_name, (_loss,), {}))


def build_loss(cfg: CfgNode, kind: TargetKind) -> Loss:
    name = cfg.MODEL.LOSS_FUNC
    if name == "cross_entropy":  # The key's default stands for each kind's usual loss.
        name = {"numbers": "mse", "several labels": "bce"}.get(kind, name)
    found = lookup(LOSS_REGISTRY, name, "MODEL.LOSS_FUNC")
    is_loss = isinstance(found, type) and issubclass(found, Loss)
    if not (is_loss and found.fits and set(found.fits) <= set(get_args(TargetKind))):
        raise UserError(
            f"MODEL.LOSS_FUNC: {name} must be a subclass of slowvid.tasks.Loss, whose `fits` lists "
            f"some of {list(get_args(TargetKind))}."
        )
    if kind not in found.fits:
        fitting = sorted(it for it, loss in LOSS_REGISTRY if kind in getattr(loss, "fits", ()))
        is_multi_label = kind == "one label" and "several labels" in found.fits
        hint = " For several labels to a video, set DATA.MULTI_LABEL True." * is_multi_label
        raise UserError(
            f"MODEL.LOSS_FUNC is {name!r}, a loss for {' or '.join(found.fits)}, but this task's "
            f"samples have {kind}. Choose from {', '.join(fitting)}.{hint}"
        )
    return found(cfg, kind)


def check_loss_option(cfg: CfgNode, task_class: type[Task]) -> None:
    """Raise an error, before any work, if `MODEL.LOSS_FUNC` does not fit a task's targets."""
    # A user's training step may know loss names of its own, so they are checked on first use.
    methods = ("__init__", "train_step", "loss_of_logits")
    if task_class.target_kind and not any(is_overridden(task_class, name) for name in methods):
        build_loss(cfg, task_class.target_kind)


def _binary_cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
