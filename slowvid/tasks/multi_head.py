"""Classification with several heads, such as one for a verb and one for a noun.

This file uses only slowvid's public names, so a copy of it can be the start of a task of your own.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode, LabelHead, label_heads, with_keys
from slowvid.meters import (
    BinaryAuc,
    ClassAccuracy,
    JointAccuracy,
    Metric,
    PerHead,
    PredictionColumns,
    TopK,
)
from slowvid.models import VideoModel
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.cross_entropy import CrossEntropy, build_cross_entropy
from slowvid.tasks.probe import Probe
from slowvid.utils.types import Batch, Output


@TASK_REGISTRY.register()
class MultiHead(Classification):
    """Trains a model to give each video one class for each of `DATA.LABEL_COLUMNS`.

    The model's last linear layer has an output for every class of every head, which is the same as
    a linear layer for each head. Each head's outputs get a softmax and a cross-entropy of their
    own, and the loss is the weighted sum over the heads.

    A batch holds `frames`, uint8 N x views x T x H x W x 3, and `label`, N x classes with a 1 at
    the true class of each head. A step's output holds `scores`, N x classes.

    Args:
        cfg: The run's config.

    Attributes:
        heads: Each head's name and classes, and its part of the scores and labels.
        loss_weights: The weight of each head's loss.
    """

    recipe_keys: Sequence[str] = tuple(
        key for key in Classification.recipe_keys if key != "MIXUP.ENABLE"
    )
    target_kind = "one label per head"
    frozen_task = "multiheadprobe"

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.heads = label_heads(cfg)
        self.loss_weights = cfg.MODEL.HEAD_LOSS_WEIGHTS or [1.0] * len(self.heads)

    def build_nets(self) -> dict[str, nn.Module]:
        nets = super().build_nets()
        model = nets["model"]
        classifier = model.head if isinstance(model, VideoModel) else model
        classifier.register_forward_hook(functools.partial(_activate_in_eval_mode, self.heads))
        return nets

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        return self.train_unmixed(nets, batch, step)

    def scores_of_logits(self, logits: Tensor) -> Tensor:
        return _softmax_by_head(self.heads, logits)

    def loss_of_logits(self, logits: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        logits, labels = logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1], dim=0)
        losses = [
            cross_entropy(logits[:, head.outputs], labels[:, head.outputs].argmax(1))
            for head, cross_entropy in zip(self.heads, self._cross_entropies, strict=True)
        ]
        return self._weighted_sum(losses)

    def loss_of_scores(self, scores: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        terms = -labels * scores.clamp_min(1e-30).log()
        return self._weighted_sum([terms[:, head.outputs].sum(1).mean() for head in self.heads])

    def metrics(self, split: str) -> list[Metric]:
        def top_k(head: LabelHead) -> Metric:
            ks = [k for k in self.cfg.TOP_K if k <= len(head.class_names)]
            return TopK(ks, accuracy=split == "test")

        metrics = [PerHead(self.heads, top_k), JointAccuracy(self.heads, accuracy=split == "test")]
        if split != "train":
            metrics.append(PerHead(self.heads, lambda head: ClassAccuracy()))
        if binary_heads := [head for head in self.heads if len(head.class_names) == 2]:
            metrics.append(PerHead(binary_heads, lambda head: BinaryAuc()))
        if split == "test":
            metrics.append(PerHead(self.heads, lambda head: PredictionColumns(head.class_names)))
        return metrics

    @functools.cached_property
    def _cross_entropies(self) -> list[CrossEntropy]:
        """The training loss of each head, with the head's part of `MODEL.CLASS_WEIGHTS`."""
        build_cross_entropy(self.cfg)  # Checks that there is a weight for every class.
        losses = []
        for head in self.heads:
            options = {
                "MODEL.NUM_CLASSES": len(head.class_names),
                "MODEL.CLASS_WEIGHTS": self.cfg.MODEL.CLASS_WEIGHTS[head.outputs],
            }
            losses.append(build_cross_entropy(with_keys(self.cfg, options)))
        return losses

    def _weighted_sum(self, losses: Sequence[Tensor]) -> Tensor:
        weighted = [weight * loss for weight, loss in zip(self.loss_weights, losses, strict=True)]
        return torch.stack(weighted).sum()


@TASK_REGISTRY.register()
class MultiHeadProbe(Probe, MultiHead):
    """A `Probe` with a head for each of `DATA.LABEL_COLUMNS`. Labels are as in `MultiHead`.

    Args:
        cfg: The run's config.
    """


def _softmax_by_head(heads: Sequence[LabelHead], logits: Tensor) -> Tensor:
    """Turn ... x classes logits into probabilities that add up to 1 within each head."""
    return torch.cat([logits[..., head.outputs].float().softmax(-1) for head in heads], dim=-1)


def _activate_in_eval_mode(
    heads: Sequence[LabelHead], module: nn.Module, inputs: object, logits: Tensor
) -> Tensor:
    """A forward hook, so that the model gives probabilities in eval mode as every model does."""
    return logits if module.training else _softmax_by_head(heads, logits)
