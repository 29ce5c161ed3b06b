"""Regression: predicting one or more numbers for each video."""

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

# The starting weights' scale is given up if the new targets differ from it by a larger factor.
_MAX_SCALE_RATIO = 10


@TASK_REGISTRY.register()
class Regression(Classification):
    """Trains a model to predict numbers. Each target takes the place of a class.

    A batch holds `frames`, uint8 N x views x T x H x W x 3, and `label`, N x targets. The network
    learns standardised targets, and a forward hook converts its output back to their units. The
    evaluation loss is the mean squared error of the standardised targets.

    Args:
        cfg: The run's config.
    """

    recipe_keys: Sequence[str] = (*ClipTask.recipe_keys, "MODEL.LOSS_FUNC")
    unused_keys: Sequence[str] = ("TOP_K",)
    target_kind = "numbers"
    frozen_task = "regressionprobe"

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
        head: Any = getattr(nets["model"], "head", nets["model"])
        head.register_buffer("target_mean", torch.zeros(self.cfg.MODEL.NUM_CLASSES))
        head.register_buffer("target_std", torch.ones(self.cfg.MODEL.NUM_CLASSES))
        head.register_forward_hook(_unstandardise)
        return nets

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Store the mean and the standard deviation of the training targets in the head."""
        self.standardise_inputs(nets, training_sets)
        mean, std = self.target_scale(training_sets)
        for net in nets.values():
            for head in _scaled_heads(net):
                if not _keeps_trained_scale(head, mean, std):
                    head.target_mean.copy_(mean)
                    head.target_std.copy_(std)

    def target_scale(self, training_sets: Mapping[str, Dataset]) -> tuple[Tensor, Tensor]:
        """Measure the targets, for standardising them.

        Args:
            training_sets: The training sets by name.

        Returns:
            The mean and the standard deviation of each target.
        """
        # A data set of cached features keeps the data set of its videos as `videos`.
        video_sets: list[Any] = [
            getattr(dataset, "videos", dataset) for dataset in training_sets.values()
        ]
        targets = np.concatenate([videos.catalog.targets for videos in video_sets])
        targets = targets.astype(np.float64)
        for name, deviation in zip(self.cfg.MODEL.CLASS_NAMES, targets.std(0), strict=True):
            if deviation == 0:
                raise UserError(
                    f"{name} is the same for all training videos, so there is nothing to learn."
                )
        return torch.from_numpy(targets.mean(0)).float(), torch.from_numpy(targets.std(0)).float()

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        return self.train_unmixed(nets, batch, step)

    def scores_of_logits(self, logits: Tensor) -> Tensor:
        return logits

    def loss_of_logits(self, logits: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        head = _scaled_heads(net)[0]

        def standardised(values: Tensor) -> Tensor:
            return ((values - head.target_mean) / head.target_std).flatten(0, 1)

        outputs, targets = standardised(logits), standardised(labels[:, None].expand_as(logits))
        return self._named_loss(outputs, targets).mean()

    def loss_of_scores(self, scores: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        return ((scores - labels) / _scaled_heads(net)[0].target_std).square().mean()

    def metrics(self, split: str) -> list[Metric]:
        return [RegressionErrors()]


def _keeps_trained_scale(head: Any, mean: Tensor, std: Tensor) -> bool:
    """Tell whether the head has a scale from its starting weights that suits the new targets.

    Such a scale is kept, because changing it would change what the trained head predicts.
    """
    old_mean, old_std = head.target_mean.cpu(), head.target_std.cpu()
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


def _unstandardise(head: Any, inputs: Any, output: Tensor) -> Tensor:
    """A forward hook that converts standardised outputs to the targets' units."""
    return output.float() * head.target_std + head.target_mean


def _scaled_heads(net: nn.Module) -> list[Any]:
    """Return the modules that hold the targets' mean and standard deviation."""
    return [module for module in net.modules() if "target_std" in module._buffers]
