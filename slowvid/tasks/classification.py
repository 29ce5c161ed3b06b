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
from slowvid.datasets import Dataset
from slowvid.datasets.transforms.colours import COLOUR_KEYS, build_colour_augmentation
from slowvid.datasets.transforms.mixing import Mixing
from slowvid.meters.classification import BinaryAuc, Predictions, TopK
from slowvid.meters.metric import Metric
from slowvid.meters.per_class import ConfusionMatrix, PrecisionRecall
from slowvid.models import VideoModel, build_model, pack_pathways, pathway_alpha, set_norm_mode
from slowvid.solver.multigrid import MULTIGRID_KEYS, Plan, build_plan, norm_groups
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step, Task
from slowvid.tasks.clips import combine_scores, first_views, normalize_clips, over_views
from slowvid.tasks.cost import describe_cost
from slowvid.tasks.objective import CROSS_ENTROPY_KEYS, CrossEntropy, build_cross_entropy
from slowvid.tasks.probabilities import checked_scores, try_on_a_copy
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output, Phase

logger = logging.getLogger(__name__)


@TASK_REGISTRY.register()
class Classification(Task):
    """Batches hold `frames`, uint8 N x views x T x H x W x 3, and `label`, N."""

    recipe_keys: Sequence[str] = (
        "MIXUP.ENABLE",
        *CROSS_ENTROPY_KEYS,
        *COLOUR_KEYS,
        *MULTIGRID_KEYS,
    )

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.colours = build_colour_augmentation(cfg)
        # They decide which samples each step draws.
        cycles = ("SOLVER.MAX_EPOCH", "SOLVER.STEPS") if cfg.MULTIGRID.LONG_CYCLE else ()
        self.fixed_keys = (*self.fixed_keys, "MULTIGRID", *cycles)

    def build_nets(self) -> dict[str, nn.Module]:
        return {"model": build_model(self.cfg)}

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        def evaluate(net: nn.Module) -> None:
            size = self.cfg.DATA.TRAIN_CROP_SIZE
            shape = (2, self.cfg.DATA.NUM_FRAMES, size, size, 3)
            clips = torch.randint(256, shape, dtype=torch.uint8, device=self._device())
            self.eval_step({"model": net}, self.example_batch(clips))

        try_on_a_copy(evaluate, next(iter(nets.values())), self.cfg, self._device())

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        count, views = batch["frames"].shape[:2]
        clips, own_share = self.colours(batch["frames"].flatten(0, 1)), 1.0
        # Precise batch norm runs without gradients, and must see clips as evaluation will.
        if self.cfg.MIXUP.ENABLE and torch.is_grad_enabled():
            clips, own_share = self._mixing(clips)
        logits = nets["model"](self.pathways(clips)).float()
        labels = batch["label"][:, None].expand(count, views).flatten()
        loss = self._cross_entropy(logits, labels, own_share)
        step.backward(loss)
        scores = logits.detach().softmax(1).unflatten(0, (count, views)).mean(1)
        return Output({"loss": loss}, {"scores": scores}, first_views(batch))

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        scores = self.score_videos(nets["model"], batch["frames"])
        are_logits = self.cfg.MODEL.HEAD_ACT == "none"
        logs = scores.log_softmax(1) if are_logits else scores.clamp_min(1e-30).log()
        loss = functional.nll_loss(logs, batch["label"])
        return Output({"loss": loss}, {"scores": scores}, first_views(batch))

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

    def uses_all_parameters(self) -> bool:
        return not self.cfg.MODEL.DETACH_FINAL_FC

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
            metrics.append(Predictions(cfg.MODEL.CLASS_NAMES, cfg.TEST.SAVE_RESULTS_PATH, scale))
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

    def describe(self, nets: Nets) -> str:
        net = next(iter(nets.values()))
        frames, size = self.cfg.DATA.NUM_FRAMES, self.cfg.DATA.TEST_CROP_SIZE
        device = self._device()
        clip = torch.zeros(1, frames, size, size, 3, dtype=torch.uint8, device=device)
        cost = describe_cost(net, self.example_inputs(clip), device)
        return f"{super().describe(nets)}. One test view of {frames}x{size}x{size}: {cost}."

    def example_inputs(self, clip: Tensor) -> tuple[Any, ...]:
        """Return the main network's arguments for a batch of one clip, to count its FLOPs."""
        inputs = (self.pathways(clip),)
        return (*inputs, clip.new_zeros(1, 5).float()) if self.cfg.DETECTION.ENABLE else inputs

    def example_batch(self, clips: Tensor) -> Batch:
        """Return a batch for `eval_step`, to try a user's model on before training."""
        return {"frames": clips[:, None], "label": clips.new_zeros(len(clips), dtype=torch.long)}

    def pathways(self, frames: Tensor) -> list[Tensor]:
        """Turn uint8 N x T x H x W x 3 into the model's input."""
        return pack_pathways(normalize_clips(frames, self.cfg), pathway_alpha(self.cfg))

    @functools.cached_property
    def _cross_entropy(self) -> CrossEntropy:
        return build_cross_entropy(self.cfg)

    @functools.cached_property
    def _mixing(self) -> Mixing:
        keys = self.cfg.MIXUP
        if keys.PROB and self._videos_at_once() == 1:
            logger.warning("MIXUP has no other video to mix with: each rank takes one at a time.")
        return Mixing(keys.ALPHA, keys.CUTMIX_ALPHA, keys.PROB, keys.SWITCH_PROB)

    @functools.cached_property
    def _plan(self) -> Plan:
        return build_plan(self.cfg)

    def _device(self) -> torch.device:
        return torch.device("cuda" if self.cfg.NUM_GPUS and torch.cuda.is_available() else "cpu")

    def _videos_at_once(self) -> int:
        cfg = self.cfg
        return cfg.TRAIN.BATCH_SIZE // (procs_per_machine(cfg) * cfg.SOLVER.ACCUM_STEPS)
