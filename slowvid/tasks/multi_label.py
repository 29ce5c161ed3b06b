"""Multi-label classification, in which a video may have any number of classes."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from slowvid.meters.metric import Metric
from slowvid.meters.multi_label import MultiLabelMap, MultiLabelPredictions
from slowvid.solver.multigrid import MULTIGRID_KEYS
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.clip_task import ClipTask
from slowvid.tasks.clips import saved_score_scale
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output


@TASK_REGISTRY.register()
class MultiLabel(Classification):
    """Trains a model to score each class independently, with a sigmoid.

    A batch holds `frames`, uint8 N x views x T x H x W x 3, and `label`, N x classes of 0 or 1.

    Args:
        cfg: The run's config.
    """

    recipe_keys = (*ClipTask.recipe_keys, "MODEL.LOSS_FUNC", *MULTIGRID_KEYS)
    unused_keys: Sequence[str] = ("TOP_K",)
    target_kind = "several labels"

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        return self.train_unmixed(nets, batch, step)

    def scores_of_logits(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def loss_of_logits(self, logits: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        targets = _targets(labels)[:, None].expand_as(logits)
        return self._named_loss(logits.flatten(0, 1), targets.flatten(0, 1)).mean()

    def loss_of_scores(self, scores: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        return functional.binary_cross_entropy_with_logits(to_logits(scores), _targets(labels))

    def metrics(self, split: str) -> list[Metric]:
        cfg = self.cfg
        if split == "val":
            return [MultiLabelMap()]
        if split != "test":
            return []
        predictions = MultiLabelPredictions(
            cfg.MODEL.CLASS_NAMES, cfg.TEST.SAVE_RESULTS_PATH, saved_score_scale(cfg)
        )
        return [MultiLabelMap(), predictions]


def to_logits(probabilities: Tensor) -> Tensor:
    """Undo a sigmoid. `binary_cross_entropy` on probabilities is not allowed under autocast."""
    return probabilities.float().logit(eps=1e-7)


def _targets(labels: Tensor) -> Tensor:
    if labels.dim() != 2:
        raise UserError(
            "DATA.MULTI_LABEL is set, but this data set gives one label to a video. Turn it off, "
            "or let the data set's `label_of` return a 0 or a 1 for each class."
        )
    return labels.float()
