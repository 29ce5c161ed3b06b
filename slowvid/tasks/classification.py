"""Supervised classification of clips."""

import functools
import logging
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.tasks import TargetKind
from slowvid.datasets import Dataset
from slowvid.meters.classification import BinaryAuc, PredictionColumns, TopK
from slowvid.meters.metric import Metric
from slowvid.meters.per_class import ConfusionMatrix, PrecisionRecall
from slowvid.models import VideoModel, set_norm_mode
from slowvid.solver.multigrid import MULTIGRID_KEYS, MultigridPlan, build_plan, norm_groups
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.clip_task import ClipTask
from slowvid.tasks.clips import combine_scores, first_views, over_views
from slowvid.tasks.losses import Loss, build_loss
from slowvid.tasks.objective import CROSS_ENTROPY_KEYS, CrossEntropy, build_cross_entropy
from slowvid.tasks.probabilities import checked_scores
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output, Phase

logger = logging.getLogger(__name__)


@TASK_REGISTRY.register()
class Classification(ClipTask):
    """Batches hold `frames`, uint8 N x views x T x H x W x 3, and `label`, N."""

    recipe_keys: Sequence[str] = (
        *ClipTask.recipe_keys,
        "MIXUP.ENABLE",
        *CROSS_ENTROPY_KEYS,
        *MULTIGRID_KEYS,
    )
    predicts = "scores"
    target_kind: TargetKind = "one label"

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        # They decide which samples each step draws.
        cycles = ("SOLVER.MAX_EPOCH", "SOLVER.STEPS") if cfg.MULTIGRID.LONG_CYCLE else ()
        self.fixed_keys = (*self.fixed_keys, "MULTIGRID", *cycles)

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        super().before_first_step(nets, training_sets)
        if self.cfg.MIXUP.ENABLE and self.cfg.MIXUP.PROB and self._videos_at_once() == 1:
            logger.warning("MIXUP has no other video to mix with: each rank takes one at a time.")

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        count, views = batch["frames"].shape[:2]
        clips, own_share = self.pipeline.on_device(batch["frames"].flatten(0, 1)), 1.0
        # Precise batch norm runs without gradients, and must see clips as evaluation will.
        if torch.is_grad_enabled():
            clips, own_share = self.pipeline.mixing(clips)
        logits = nets["model"](self.pathways(clips)).float()
        labels = batch["label"][:, None].expand(count, views).flatten()
        loss = self._cross_entropy(logits, labels, own_share)
        step.backward(loss)
        scores = logits.detach().softmax(1).unflatten(0, (count, views)).mean(1)
        pictures = first_views(clips.unflatten(0, (count, views)))
        return Output({"loss": loss}, {"scores": scores}, pictures)

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        scores = self.score_videos(nets["model"], batch["frames"])
        return self.judged(scores, batch["label"], nets["model"], first_views(batch["frames"]))

    def judged(
        self, scores: Tensor, labels: Tensor, net: nn.Module, pictures: dict[str, Tensor]
    ) -> Output:
        """Return the output of an evaluation step."""
        return Output(
            {"loss": self.loss_of_scores(scores, labels, net)}, {"scores": scores}, pictures
        )

    def train_unmixed(self, nets: Nets, batch: Batch, step: Step) -> Output:
        """A `train_step` for labels that cannot be mixed."""
        frames, net = batch["frames"], nets["model"]
        clips = self.pipeline.on_device(frames.flatten(0, 1))
        logits = net(self.pathways(clips)).float().unflatten(0, frames.shape[:2])
        loss = self.loss_of_logits(logits, batch["label"], net)
        step.backward(loss)
        scores = self.scores_of_logits(logits.detach()).mean(1)
        pictures = first_views(clips.unflatten(0, frames.shape[:2]))
        return Output({"loss": loss}, {"scores": scores}, pictures)

    def scores_of_logits(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def loss_of_logits(self, logits: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        """Return the training loss of N x views x classes."""
        return self._cross_entropy(logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1]))

    def loss_of_scores(self, scores: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        """Return the evaluation loss of N x classes."""
        are_logits = self.cfg.MODEL.HEAD_ACT == "none"
        logs = scores.log_softmax(1) if are_logits else scores.clamp_min(1e-30).log()
        return functional.nll_loss(logs, labels)

    def score_videos(self, net: nn.Module, frames: Tensor) -> Tensor:
        """Return N x classes: the scores of each video's views, combined."""
        views = over_views(functools.partial(self.clip_scores, net), frames, self.cfg)
        # Checked here too, as a subclass may have a `clip_scores` of its own.
        return combine_scores(checked_scores(views, net, self.cfg), self.cfg)

    def clip_scores(self, net: nn.Module, clips: Tensor) -> Tensor:
        return checked_scores(net(self.pathways(clips)).float(), net, self.cfg)

    def clip_features(self, net: nn.Module, clips: Tensor) -> Tensor:
        if not isinstance(net, VideoModel):
            raise UserError(f"{type(net).__name__} must be a VideoModel to give features.")
        return net.features(self.pathways(clips)).float()

    def metrics(self, split: str) -> list[Metric]:
        cfg = self.cfg
        ks = [k for k in cfg.TOP_K if k <= cfg.MODEL.NUM_CLASSES]
        metrics: list[Metric] = [TopK(ks, accuracy=split == "test")]
        if cfg.MODEL.NUM_CLASSES == 2:
            metrics.append(BinaryAuc())
            metrics += [PrecisionRecall(), ConfusionMatrix()] if split == "test" else []
        if split == "test":
            views = cfg.TEST.NUM_ENSEMBLE_VIEWS * cfg.TEST.NUM_SPATIAL_CROPS
            scale = views if cfg.DATA.ENSEMBLE_METHOD == "sum" else 1
            metrics.append(
                PredictionColumns(cfg.MODEL.CLASS_NAMES, cfg.TEST.SAVE_RESULTS_PATH, scale)
            )
        return metrics

    def phases(self, epoch: int, num_epochs: int) -> Sequence[Phase]:
        return self._plan.stage(epoch).phases

    def before_step(self, nets: Nets, clock: Clock) -> None:
        cfg = self.cfg
        if cfg.MULTIGRID.LONG_CYCLE:
            ranks = procs_per_machine(cfg)
            batch = self._videos_at_once() * self._plan.stage(clock.epoch).batch_factor
            batch *= cfg.AUG.NUM_SAMPLE if cfg.AUG.ENABLE else 1
            splits, sync = norm_groups(batch, cfg.MULTIGRID.BN_BASE_SIZE, ranks)
            set_norm_mode(nets["model"], splits=splits, sync=sync)

    @functools.cached_property
    def _cross_entropy(self) -> CrossEntropy:
        return build_cross_entropy(self.cfg)

    @functools.cached_property
    def _named_loss(self) -> Loss:
        return build_loss(self.cfg, self.target_kind)

    @functools.cached_property
    def _plan(self) -> MultigridPlan:
        return build_plan(self.cfg)

    def _videos_at_once(self) -> int:
        cfg = self.cfg
        return cfg.TRAIN.BATCH_SIZE // (procs_per_machine(cfg) * cfg.SOLVER.ACCUM_STEPS)
