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
from slowvid.tasks.clips import combine_scores, first_views, over_views, saved_score_scale
from slowvid.tasks.cross_entropy import CROSS_ENTROPY_KEYS, CrossEntropy, build_cross_entropy
from slowvid.tasks.losses import Loss, build_loss
from slowvid.tasks.probabilities import checked_scores
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output, Phase

logger = logging.getLogger(__name__)


@TASK_REGISTRY.register()
class Classification(ClipTask):
    """Trains a model to give each video one class, with cross-entropy.

    A batch holds `frames`, uint8 N x views x T x H x W x 3, and `label`, N class numbers. A view is
    one crop of one clip. A step's output holds `scores`, N x classes, combined over the views.

    Args:
        cfg: The run's config.
    """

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
        # With multigrid, these options decide which samples each step draws.
        schedule_keys = ("SOLVER.MAX_EPOCH", "SOLVER.STEPS") if cfg.MULTIGRID.LONG_CYCLE else ()
        self.fixed_keys = (*self.fixed_keys, "MULTIGRID", *schedule_keys)

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        super().before_first_step(nets, training_sets)
        if self.cfg.MIXUP.ENABLE and self.cfg.MIXUP.PROB and self._micro_batch_size() == 1:
            logger.warning("MIXUP has no other video to mix with: the micro-batch size is 1.")

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        num_videos, num_views = batch["frames"].shape[:2]
        clips = self.pipeline.on_device(batch["frames"].flatten(0, 1))
        lam = 1.0  # Mixup's weight of each clip's original label.
        # Precise batch norm runs without gradients, and must see clips as evaluation will.
        if torch.is_grad_enabled():
            clips, lam = self.pipeline.mixing(clips)
        logits = nets["model"](self.pathways(clips)).float()
        labels = batch["label"][:, None].expand(num_videos, num_views).flatten()
        loss = self._cross_entropy(logits, labels, lam)
        step.backward(loss)
        scores = logits.detach().softmax(1).unflatten(0, (num_videos, num_views)).mean(1)
        pictures = first_views(clips.unflatten(0, (num_videos, num_views)))
        return Output({"loss": loss}, {"scores": scores}, pictures)

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        scores = self.score_videos(nets["model"], batch["frames"])
        return self.judged(scores, batch["label"], nets["model"], first_views(batch["frames"]))

    def judged(
        self, scores: Tensor, labels: Tensor, net: nn.Module, pictures: dict[str, Tensor]
    ) -> Output:
        """Build the output of an evaluation step.

        Args:
            scores: N x classes.
            labels: The batch's `label`.
            net: The network that gave the scores.
            pictures: Images to log, by name.

        Returns:
            An output with the scalar `loss` and the values `scores`.
        """
        return Output(
            {"loss": self.loss_of_scores(scores, labels, net)}, {"scores": scores}, pictures
        )

    def train_unmixed(self, nets: Nets, batch: Batch, step: Step) -> Output:
        """Do a `train_step` without mixup, for labels that cannot be mixed.

        Args:
            nets: The wrapped networks.
            batch: A micro-batch.
            step: Takes the loss, which comes from `loss_of_logits`.

        Returns:
            An output with the scalar `loss` and the values `scores`, N x classes.
        """
        frames, net = batch["frames"], nets["model"]
        clips = self.pipeline.on_device(frames.flatten(0, 1))
        logits = net(self.pathways(clips)).float().unflatten(0, frames.shape[:2])
        loss = self.loss_of_logits(logits, batch["label"], net)
        step.backward(loss)
        scores = self.scores_of_logits(logits.detach()).mean(1)
        pictures = first_views(clips.unflatten(0, frames.shape[:2]))
        return Output({"loss": loss}, {"scores": scores}, pictures)

    def scores_of_logits(self, logits: Tensor) -> Tensor:
        """Apply the activation that the head leaves out in training mode.

        Args:
            logits: ... x classes.

        Returns:
            The scores, of the same shape.
        """
        return logits.softmax(-1)

    def loss_of_logits(self, logits: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        """Compute the training loss.

        Args:
            logits: N x views x classes.
            labels: The batch's `label`.
            net: The network that gave the logits.

        Returns:
            The mean loss, a scalar.
        """
        return self._cross_entropy(logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1]))

    def loss_of_scores(self, scores: Tensor, labels: Tensor, net: nn.Module) -> Tensor:
        """Compute the evaluation loss.

        Args:
            scores: N x classes, combined over each video's views.
            labels: The batch's `label`.
            net: The network that gave the scores.

        Returns:
            The mean loss, a scalar.
        """
        are_logits = self.cfg.MODEL.HEAD_ACT == "none"
        log_probs = scores.log_softmax(1) if are_logits else scores.clamp_min(1e-30).log()
        return functional.nll_loss(log_probs, labels)

    def score_videos(self, net: nn.Module, frames: Tensor) -> Tensor:
        """Score every view, and combine each video's views by `DATA.ENSEMBLE_METHOD`.

        Args:
            net: The network, in eval mode.
            frames: uint8 N x views x T x H x W x 3.

        Returns:
            N x classes.
        """
        view_scores = over_views(functools.partial(self.clip_scores, net), frames, self.cfg)
        # The scores are checked here too, as a subclass may override `clip_scores`.
        return combine_scores(checked_scores(view_scores, net, self.cfg), self.cfg)

    def clip_scores(self, net: nn.Module, clips: Tensor) -> Tensor:
        return checked_scores(net(self.pathways(clips)).float(), net, self.cfg)

    def clip_features(self, net: nn.Module, clips: Tensor) -> Tensor:
        if not isinstance(net, VideoModel):
            raise UserError(f"{type(net).__name__} must be a VideoModel to give features.")
        return net.features(self.pathways(clips)).float()

    def metrics(self, split: str) -> list[Metric]:
        cfg = self.cfg
        top_ks = [k for k in cfg.TOP_K if k <= cfg.MODEL.NUM_CLASSES]
        metrics: list[Metric] = [TopK(top_ks, accuracy=split == "test")]
        if cfg.MODEL.NUM_CLASSES == 2:
            metrics.append(BinaryAuc())
            if split == "test":
                metrics += [PrecisionRecall(), ConfusionMatrix()]
        if split == "test":
            scale = saved_score_scale(cfg)
            metrics.append(
                PredictionColumns(cfg.MODEL.CLASS_NAMES, cfg.TEST.SAVE_RESULTS_PATH, scale)
            )
        return metrics

    def phases(self, epoch: int, num_epochs: int) -> Sequence[Phase]:
        return self._multigrid_plan.stage(epoch).phases

    def before_step(self, nets: Nets, clock: Clock) -> None:
        """Keep batch norm's batch size constant through multigrid's long cycle."""
        cfg = self.cfg
        if cfg.MULTIGRID.LONG_CYCLE:
            ranks = procs_per_machine(cfg)
            num_clips = (
                self._micro_batch_size() * self._multigrid_plan.stage(clock.epoch).batch_factor
            )
            if cfg.AUG.ENABLE:
                num_clips *= cfg.AUG.NUM_SAMPLE
            splits, sync = norm_groups(num_clips, cfg.MULTIGRID.BN_BASE_SIZE, ranks)
            set_norm_mode(nets["model"], splits=splits, sync=sync)

    @functools.cached_property
    def _cross_entropy(self) -> CrossEntropy:
        return build_cross_entropy(self.cfg)

    @functools.cached_property
    def _named_loss(self) -> Loss:
        return build_loss(self.cfg, self.target_kind)

    @functools.cached_property
    def _multigrid_plan(self) -> MultigridPlan:
        return build_plan(self.cfg)

    def _micro_batch_size(self) -> int:
        """Return the number of videos in one rank's micro-batch."""
        cfg = self.cfg
        return cfg.TRAIN.BATCH_SIZE // (procs_per_machine(cfg) * cfg.SOLVER.ACCUM_STEPS)
