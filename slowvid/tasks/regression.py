"""Predicting numbers from clips."""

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


@TASK_REGISTRY.register()
class Regression(Classification):
    """`label` is N x targets. The network learns them standardised, and gives their own units.

    The evaluation loss is the mean square of the standardised errors.
    """

    recipe_keys: Sequence[str] = (*ClipTask.recipe_keys, "MODEL.LOSS_FUNC")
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
        for last in (it for net in nets.values() for it in _scaled_parts(net)):
            last.target_mean.copy_(torch.from_numpy(targets.mean(0)))
            last.target_std.copy_(torch.from_numpy(targets.std(0)))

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


def _in_own_units(last: Any, inputs: Any, output: Tensor) -> Tensor:
    return output.float() * last.target_std + last.target_mean


def _scaled_parts(net: nn.Module) -> list[Any]:
    return [module for module in net.modules() if "target_std" in module._buffers]
