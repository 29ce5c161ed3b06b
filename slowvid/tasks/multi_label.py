"""Classification of clips that have any number of labels."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from slowvid.meters.metric import Metric
from slowvid.meters.multi_label import MultiLabelMap, MultiLabelPredictions
from slowvid.solver.multigrid import MULTIGRID_KEYS
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.clip_task import ClipTask
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output


@TASK_REGISTRY.register()
class MultiLabel(Classification):
    """Batches hold `frames`, uint8 N x views x T x H x W x 3, and `label`, N x classes (0, 1)."""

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
        if split != "test":
            return [MultiLabelMap()] if split == "val" else []
        views = cfg.TEST.NUM_ENSEMBLE_VIEWS * cfg.TEST.NUM_SPATIAL_CROPS
        scale = views if cfg.DATA.ENSEMBLE_METHOD == "sum" else 1
        predictions = MultiLabelPredictions(
            cfg.MODEL.CLASS_NAMES, cfg.TEST.SAVE_RESULTS_PATH, scale
        )
        return [MultiLabelMap(), predictions]


def to_logits(probabilities: Tensor) -> Tensor:
    """For a loss: the cross-entropy of probabilities is refused under autocast."""
    return probabilities.float().logit(eps=1e-7)


def _targets(labels: Tensor) -> Tensor:
    if labels.dim() != 2:
        raise UserError(
            "DATA.MULTI_LABEL is set, but this data set gives one label to a video. Turn it off, "
            "or list labelled frames and set TRAIN.DATASET charades."
        )
    return labels.float()
