"""Predicting numbers from clips."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.datasets import Dataset, build_dataset
from slowvid.meters.metric import Metric
from slowvid.meters.regression import RegressionErrors
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.clip_task import ClipTask
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)

# Targets that are further than this from the starting weights' scale could hardly be learnt in it.
_MAX_SCALE_RATIO = 10


@TASK_REGISTRY.register()
class Regression(Classification):
    """`label` is N x targets. The network learns them standardised, and gives their own units.

    The evaluation loss is the mean square of the standardised errors.
    """

    recipe_keys: Sequence[str] = (*ClipTask.recipe_keys, "MODEL.LOSS_FUNC")
    unused_keys: Sequence[str] = ("TOP_K",)
    target_kind = "numbers"

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> Dataset:
        dataset = build_dataset(cfg, split)
        if getattr(getattr(dataset, "catalog", None), "targets", None) is None:
            raise UserError(
                f"Regression needs a Catalog with `targets`, and {type(dataset).__name__} has none."
            )
        return dataset

    def build_nets(self) -> dict[str, nn.Module]:
        nets = super().build_nets()
        last: Any = getattr(nets["model"], "head", nets["model"])
        last.register_buffer("target_mean", torch.zeros(self.cfg.MODEL.NUM_CLASSES))
        last.register_buffer("target_std", torch.ones(self.cfg.MODEL.NUM_CLASSES))
        last.register_forward_hook(_in_own_units)
        return nets

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        sets: list[Any] = [getattr(it, "videos", it) for it in training_sets.values()]
        targets = np.concatenate([it.catalog.targets for it in sets]).astype(np.float64)
        for name, deviation in zip(self.cfg.MODEL.CLASS_NAMES, targets.std(0), strict=True):
            if not deviation:
                raise UserError(
                    f"{name} is the same for all training videos, so there is nothing to learn."
                )
        mean, std = (
            torch.from_numpy(values).float() for values in (targets.mean(0), targets.std(0))
        )
        for net in nets.values():
            for last in _scaled_parts(net):
                if not _keeps_trained_scale(last, mean, std):
                    last.target_mean.copy_(mean)
                    last.target_std.copy_(std)

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        return self.train_unmixed(nets, batch, step)

    def scores_of_logits(self, logits: Tensor) -> Tensor:
        return logits

    def loss_of_logits(self, logits: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        last = _scaled_parts(net)[0]
        outputs, targets = (
            ((it - last.target_mean) / last.target_std).flatten(0, 1)
            for it in (logits, labels[:, None].expand_as(logits))
        )
        return self._named_loss(outputs, targets).mean()

    def loss_of_scores(self, scores: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        return ((scores - labels) / _scaled_parts(net)[0].target_std).square().mean()

    def metrics(self, split: str) -> list[Metric]:
        return [RegressionErrors()]


def _keeps_trained_scale(last: Any, mean: Tensor, std: Tensor) -> bool:
    """Tell whether starting weights gave this head a scale, and it suits the training targets.

    With another scale, a trained head would start out predicting other numbers.
    """
    old_mean, old_std = last.target_mean.cpu(), last.target_std.cpu()
    if not old_mean.any() and (old_std == 1).all():  # As `build_nets` left them.
        return False
    ratios = torch.stack([std / old_std, old_std / std, (mean - old_mean).abs() / old_std])
    if ratios.max() <= _MAX_SCALE_RATIO:
        return True
    logger.warning(
        f"The starting weights were trained on targets with the mean {old_mean.tolist()} and the "
        f"standard deviation {old_std.tolist()}. The new targets have {mean.tolist()} and "
        f"{std.tolist()}, so they seem to be in other units, and are standardised anew."
    )
    return False


def _in_own_units(last: Any, inputs: Any, output: Tensor) -> Tensor:
    return output.float() * last.target_std + last.target_mean


def _scaled_parts(net: nn.Module) -> list[Any]:
    return [module for module in net.modules() if "target_std" in module._buffers]
