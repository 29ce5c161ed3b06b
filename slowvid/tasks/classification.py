"""Supervised classification of clips."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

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
from slowvid.tasks.extra_inputs import (
    Inputs,
    add_fusion,
    fit_standardisation,
    inputs_argument,
    made_up_inputs,
    takes_inputs,
)
from slowvid.tasks.losses import Loss, build_loss
from slowvid.tasks.probabilities import checked_scores
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output, Phase

logger = logging.getLogger(__name__)

# Enough videos to measure the mean and the standard deviation of an extra input.
_VIDEOS_FOR_STANDARDISATION = 64


@TASK_REGISTRY.register()
class Classification(ClipTask):
    """Trains a model to give each video one class, with cross-entropy.

    A batch holds `frames`, uint8 N x views x T x H x W x 3, and `label`, N class numbers. A view is
    one crop of one clip. A step's output holds `scores`, N x classes, combined over the views.
    Each of `INPUTS.EXTRA` adds a field of N x views x its shape, which the model's head reads.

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
    takes_extra_inputs = True
    target_kind: TargetKind = "one label"

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        # With multigrid, these options decide which samples each step draws.
        schedule_keys = ("SOLVER.MAX_EPOCH", "SOLVER.STEPS") if cfg.MULTIGRID.LONG_CYCLE else ()
        self.fixed_keys = (*self.fixed_keys, "MULTIGRID", *schedule_keys)

    def build_nets(self) -> dict[str, nn.Module]:
        nets = super().build_nets()
        if self.pipeline.inputs:
            for name in ("clip_scores", "score_videos"):
                if not takes_inputs(getattr(self, name)):
                    raise UserError(
                        f"With INPUTS.EXTRA, {type(self).__name__}.{name} needs an argument "
                        "`inputs`, which it passes on to the network."
                    )
            add_fusion(nets["model"], self.pipeline.inputs, self.cfg, self.caches_features)
        return nets

    def standardise_inputs(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Measure the extra inputs on training videos. `before_first_step` calls this.

        Args:
            nets: The unwrapped networks, which keep the means and scales as buffers.
            training_sets: The training sets by name.
        """
        # Cached inputs cost nothing to read.
        num_videos = _VIDEOS_FOR_STANDARDISATION * (16 if self.caches_features else 1)
        fit_standardisation(nets, self.pipeline.inputs, training_sets, num_videos)

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        self.standardise_inputs(nets, training_sets)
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
        inputs = self.extra_inputs(batch)
        if lam < 1:  # Each clip was mixed with the clip at the other end of the batch.
            inputs = {name: rows.flip(0).lerp(rows, lam) for name, rows in inputs.items()}
        logits = nets["model"](self.pathways(clips), **inputs_argument(inputs)).float()
        labels = batch["label"][:, None].expand(num_videos, num_views).flatten()
        loss = self._cross_entropy(logits, labels, lam)
        step.backward(loss)
        scores = logits.detach().softmax(1).unflatten(0, (num_videos, num_views)).mean(1)
        pictures = first_views(clips.unflatten(0, (num_videos, num_views)))
        return Output({"loss": loss}, {"scores": scores}, pictures)

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        inputs = inputs_argument(self.extra_inputs(batch))
        scores = self.score_videos(nets["model"], batch["frames"], **inputs)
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
        inputs = inputs_argument(self.extra_inputs(batch))
        logits = net(self.pathways(clips), **inputs).float().unflatten(0, frames.shape[:2])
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

    def score_videos(self, net: nn.Module, frames: Tensor, inputs: Inputs | None = None) -> Tensor:
        """Score every view, and combine each video's views by `DATA.ENSEMBLE_METHOD`.

        Args:
            net: The network, in eval mode.
            frames: uint8 N x views x T x H x W x 3.
            inputs: The result of `extra_inputs`, which is passed only if there are any.

        Returns:
            N x classes.
        """
        view_scores = over_views(functools.partial(self.clip_scores, net), frames, self.cfg, inputs)
        # The scores are checked here too, as a subclass may override `clip_scores`.
        return combine_scores(checked_scores(view_scores, net, self.cfg), self.cfg)

    def clip_scores(self, net: nn.Module, clips: Tensor, inputs: Inputs | None = None) -> Tensor:
        scores = net(self.pathways(clips), **inputs_argument(inputs))
        return checked_scores(scores.float(), net, self.cfg)

    def example_inputs(self, clip: Tensor) -> tuple[Any, ...]:
        inputs = made_up_inputs(self.pipeline.inputs, clip)
        return (self.pathways(clip), None, inputs) if inputs else super().example_inputs(clip)

    def example_batch(self, clips: Tensor) -> Batch:
        inputs = made_up_inputs(self.pipeline.inputs, clips)
        return super().example_batch(clips) | {name: rows[:, None] for name, rows in inputs.items()}

    def grad_cam_inputs(self, clips: Tensor) -> list[Tensor] | None:
        # A heat map of the pictures would claim to explain what another input may have decided.
        return None if self.pipeline.inputs else super().grad_cam_inputs(clips)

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
