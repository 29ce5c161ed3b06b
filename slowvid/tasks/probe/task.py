"""The probe: several heads train at once on cached features, and held-out videos pick the best."""

import functools
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.config.defaults.weights import chooses_head, has_prompts
from slowvid.datasets import Dataset, SampleKey, build_dataset
from slowvid.models.pretrained.head import FeatureHead
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.cross_entropy import CROSS_ENTROPY_KEYS
from slowvid.tasks.multi_label import MultiLabel
from slowvid.tasks.probe.candidates import CandidateHeads, apply_to_views, classifier_inputs
from slowvid.tasks.probe.cross_validation import TrainingVideos, cluster_groups, train_on_folds
from slowvid.tasks.probe.features import WITHOUT_CACHE, CachedFeatures
from slowvid.tasks.probe.inputs import CachedFeaturesAndInputs
from slowvid.tasks.probe.lookalikes import held_out_score
from slowvid.tasks.regression import Regression
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.types import Batch, Output, Record

logger = logging.getLogger(__name__)

# The most videos whose features are in memory at once. Enough for a mean and a standard deviation.
_MAX_VIDEOS_IN_MEMORY = 1024
# Scores on fewer independent videos than this are mostly noise.
_FEW_GROUPS = 50


@TASK_REGISTRY.register()
class Probe(Classification):
    """Classification by a head on a frozen backbone, whose features are computed once.

    A batch holds `label`, and `features` of N x views x (1 + steps) x width in place of `frames`.
    Extra inputs are cached too, and the heads read statistics of them beside the features.
    One head is trained for each pair of `PROBE.LR_FACTORS` and `PROBE.DECAY_FACTORS`. The optimizer
    never updates the model itself: after each step, the model gets a copy of the best head.
    The best head has the lowest loss on validation and, if that set is small or missing, in a
    cross-validation inside the training set. That loss also decides the weight of `MODEL.PROMPTS`.

    Args:
        cfg: The config.
    """

    recipe_keys: Sequence[str] = CROSS_ENTROPY_KEYS
    fixed_keys: Sequence[str] = (
        *("PROBE", "TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS"),
        *("TEST.SINGLE_CLIP", "TEST.SINGLE_CROP"),
    )
    unused_keys: Sequence[str] = (
        *("DATA.RANDOM_FLIP", "DATA.TRAIN_CLIPS_PER_VIDEO", "DATA.TRAIN_JITTER_FPS"),
        *("DATA.TRAIN_JITTER_SCALES_RELATIVE", "DATA.INV_UNIFORM_SAMPLE"),
    )
    unused_keys_advice = (
        f"Its features are computed once. To augment with a frozen backbone, {WITHOUT_CACHE}"
    )
    caches_features = True
    can_shard = False
    _training_set: Any = None
    _validation_set: Any = None
    _latest_choice = ""
    # A result of the config and the data alone, so a resumed job computes the same again.
    _fold_losses: Tensor | None = None

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> CachedFeatures:
        """Wrap a split's videos in a data set of their features.

        Args:
            cfg: The config.
            split: "train", "val" or "test".

        Returns:
            The data set. Its features are computed later, when the job fills the caches.
        """
        if cfg.MODEL.TUNING != "frozen":
            raise UserError("A probe needs a MODEL.BACKBONE, and MODEL.TUNING frozen.")
        if split == "train" and cfg.TRAIN.ENABLE:
            _check_training_options(cfg)
        dataset_class = CachedFeaturesAndInputs if cfg.INPUTS.EXTRA else CachedFeatures
        return dataset_class(cfg, split, build_dataset(cfg, split))

    def build_nets(self) -> dict[str, nn.Module]:
        """Build the networks.

        Returns:
            The frozen "model", which checkpoints save, and the trainable candidate "heads".
        """
        model: Any = super().build_nets()["model"].requires_grad_(False)
        factors = list(itertools.product(self.cfg.PROBE.LR_FACTORS, self.cfg.PROBE.DECAY_FACTORS))
        heads = CandidateHeads(model.head, factors, has_prompts(self.cfg))
        return {"model": model, "heads": heads.requires_grad_(True)}

    def load_pretrained(self, nets: Nets) -> None:
        """Embed the sentences of `MODEL.PROMPTS`, if there are any.

        Args:
            nets: The networks by name.
        """
        super().load_pretrained(nets)
        if prompts := cast(CandidateHeads, nets["heads"]).prompts:
            prompts.embed(self.cfg)

    def uses_all_parameters(self) -> bool:
        """Return True, because every head gets a gradient in every step."""
        return True

    def use_training_sets(self, training_sets: Mapping[str, Dataset]) -> None:
        """Keep the first training set, for cross-validation.

        Args:
            training_sets: The training sets by name.
        """
        self._training_set = next(iter(training_sets.values()))

    def use_validation_sets(self, validation_sets: Sequence[Dataset]) -> None:
        """Keep the first validation set, on which the best head is chosen.

        Args:
            validation_sets: The job's validation sets. There may be none.
        """
        self._validation_set = validation_sets[0] if validation_sets else None
        if chooses_head(self.cfg) and not (validation_sets or self.cfg.PROBE.FOLDS):
            raise UserError("Without validation, choosing the head needs PROBE.FOLDS, such as 5.")

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Make every head standardise its input by the statistics of the training features.

        Args:
            nets: The networks by name.
            training_sets: The training sets by name.
        """
        super().before_first_step(nets, training_sets)
        samples = []
        for dataset in training_sets.values():
            evenly_spaced = np.linspace(0, len(dataset) - 1, _MAX_VIDEOS_IN_MEMORY).astype(int)
            samples += _readable_samples(dataset, np.unique(evenly_spaced).tolist())
        if not samples:
            raise UserError("No training video can be read. `slowvid check` lists every bad file.")
        features = torch.cat([sample["features"] for sample in samples])
        for net in nets.values():
            for module in net.modules():
                if isinstance(module, FeatureHead):
                    module.standardise_by(features)
        candidates = cast(CandidateHeads, nets["heads"])
        if candidates.prompts:
            inputs = self._classifier_inputs(candidates)
            candidates.prompts.standardise_by(inputs, candidates.heads[0].scale[0])

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        """Run the forward and backward passes of all heads.

        Args:
            nets: The networks by name.
            batch: `features` and `label`, as the class describes them.
            step: Runs the backward pass.

        Returns:
            The "loss" and the N x classes "scores" of the head that is the best so far.
        """
        heads = nets["heads"]
        logits = heads(batch["features"], self.extra_inputs(batch)).float()
        losses = self._losses_by_head(heads, logits, batch["label"])
        step.backward(losses.sum(), "heads")
        # `chosen` is the first buffer, also inside DDP's wrapper. Indexing with a 1-D tensor, in
        # contrast to a scalar, does not wait for the GPU.
        chosen = next(heads.buffers()).view(1)
        scores = self.scores_of_logits(logits.detach()[chosen][0])
        return Output({"loss": losses[chosen][0]}, {"scores": scores.mean(1)})

    def after_step(self, nets: Nets, clock: Clock) -> None:
        """Copy the best head into the model. Before a validation, choose the best head again.

        Args:
            nets: The networks by name.
            clock: The step that has just ended.
        """
        model: Any = nets["model"]
        candidates = cast(CandidateHeads, nets["heads"])
        train = self.cfg.TRAIN
        validation_period = Period(train.EVAL_PERIOD, train.EVAL_UNIT, train.EVAL_START)
        if self._validation_set is None:
            is_due = clock.step == 0  # Cross-validation does not depend on the run's progress.
        else:
            is_due = validation_period.ends_with(clock)
        if chooses_head(self.cfg) and (is_due or clock.ends_run):
            self._choose(candidates)
        model.head.load_state_dict(candidates.chosen_state())

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Score cached features with the model's head, and combine each video's views.

        Args:
            nets: The networks by name.
            batch: `features` and `label`, as the class describes them.

        Returns:
            The "loss", and "scores" of N x classes.
        """
        model: Any = nets["model"]
        view_scores = apply_to_views(model.head, batch["features"], self.extra_inputs(batch))
        scores = combine_scores(view_scores.float(), self.cfg)
        return self.judged(scores, batch["label"], model.head, {})

    def training_summary(self) -> str:
        """Return the sentence that says which head was chosen last, or "" if none was."""
        return self._latest_choice

    def lookalike_check(self, nets: Nets) -> Record:
        """Cross-validate the best head twice: split by video, and by cluster of similar videos.

        Args:
            nets: The trained networks by name.

        Returns:
            The name of the "metric", and its values "by_video" and "by_cluster". The result is
            empty if the data declares groups, which keep similar videos together already, or if
            there are too few videos to tell.
        """
        videos = self._training_videos if self.cfg.PROBE.FOLDS else None
        if not videos or videos.has_declared_groups or len(set(videos.groups)) < _FEW_GROUPS:
            return {}
        best = cast(CandidateHeads, nets["heads"]).only_chosen()
        prompt_weight = best.prompts.chosen_weight if best.prompts else 0.0
        splits = {"by_video": videos.groups, "by_cluster": self._clusters(best, videos.groups)}
        check: Record = {}
        for name, groups in splits.items():
            scores, labels = [], []
            for heads, batch in train_on_folds(self.cfg, best, videos, groups, self._loss_of_heads):
                scores.append(self._scores_of_head(heads, 0, prompt_weight, batch))
                labels.append(batch["label"])
            all_scores = torch.cat(scores).nan_to_num()
            check["metric"], check[name] = held_out_score(
                self.target_kind, all_scores, torch.cat(labels)
            )
        return check

    def _losses_by_head(self, heads: nn.Module, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.stack([self.loss_of_logits(rows, labels, heads) for rows in logits])

    def _loss_of_heads(self, heads: CandidateHeads, batch: Batch) -> Tensor:
        logits = heads(batch["features"], self.extra_inputs(batch))
        return self._losses_by_head(heads, logits, batch["label"]).sum()

    @torch.no_grad()
    def _scores_of_head(
        self, heads: CandidateHeads, index: int, prompt_weight: float | Tensor, batch: Batch
    ) -> Tensor:
        scores = heads.scores(index, prompt_weight, batch["features"], self.extra_inputs(batch))
        return combine_scores(scores, self.cfg)

    def _summed_losses(self, heads: CandidateHeads, batch: Batch) -> Tensor:
        """Return the evaluation loss, summed over a batch's videos, as heads x prompt weights."""
        losses = [
            self.loss_of_scores(
                self._scores_of_head(heads, index, prompt_weight, batch), batch["label"], heads
            )
            for index in range(len(heads.heads))
            for prompt_weight in heads.prompt_weights
        ]
        return torch.stack(losses).view(len(heads.heads), -1).double() * len(batch["label"])

    def _choose(self, candidates: CandidateHeads) -> None:
        """Choose the head and the weight of the prompts with the lowest loss on unseen videos."""
        shape = len(candidates.heads), len(candidates.prompt_weights)
        losses, judges = torch.zeros(shape, dtype=torch.float64), []
        if self._validation_set is not None:
            losses += self._validation_losses(candidates).cpu()
            judges.append("validation")
        if self._needs_cross_validation:
            if self._fold_losses is None:
                self._fold_losses = du.on_master(lambda: self._cross_validate(candidates))
            losses += self._fold_losses
            judges.append("cross-validation")
        best, weight_index = divmod(int(losses.nan_to_num(math.inf).argmin()), shape[1])
        candidates.choose(best)
        lr_factor, weight_decay_factor = candidates.factors[best]
        message = (
            f"Of {shape[0]} heads, the one with learning rate "
            f"{lr_factor * self.cfg.SOLVER.BASE_LR:g} and weight decay "
            f"{weight_decay_factor * self.cfg.SOLVER.WEIGHT_DECAY:g} has the lowest "
            f"{' and '.join(judges)} loss"
        )
        if candidates.prompts:
            prompt_weight = candidates.prompt_weights[weight_index]
            candidates.prompts.chosen_weight.fill_(prompt_weight)
            message += f", with a weight of {prompt_weight:g} on the prompts"
        self._latest_choice = f"{message}."
        logger.info(self._latest_choice, extra={FILE_ONLY: True})

    def _validation_losses(self, candidates: CandidateHeads) -> Tensor:
        """Return `_summed_losses` of the validation set. All ranks share the videos."""
        dataset, device = self._validation_set, candidates.chosen.device
        shape = len(candidates.heads), len(candidates.prompt_weights)
        losses = torch.zeros(shape, dtype=torch.float64, device=device)
        rank_indices = range(du.get_rank(), len(dataset), du.get_world_size())
        if all(dataset.name(index) in dataset.unreadable for index in range(len(dataset))):
            raise UserError("No validation video can be read. `slowvid check` lists the bad files.")
        candidates.eval()
        for start in range(0, len(rank_indices), _MAX_VIDEOS_IN_MEMORY):
            indices = rank_indices[start : start + _MAX_VIDEOS_IN_MEMORY]
            if samples := _readable_samples(dataset, indices):
                batch = {name: rows.to(device) for name, rows in dataset.collate(samples).items()}
                losses += self._summed_losses(candidates, batch)
        return du.all_reduce([losses], op="sum")[0]

    @functools.cached_property
    def _needs_cross_validation(self) -> bool:
        """Whether the validation set is missing, or too small to choose a head by itself."""
        dataset = self._validation_set or ()
        groups = {self._validation_set.group_of(index) for index in range(len(dataset))}
        return bool(self.cfg.PROBE.FOLDS) and len(groups) < _FEW_GROUPS

    def _cross_validate(self, candidates: CandidateHeads) -> Tensor:
        """Return `_summed_losses` of the training videos, from heads that did not train on them."""
        videos, untrained = self._training_videos, candidates.at_initial_weights()
        groups, labels = videos.groups, videos.batch["label"]
        num_classes = len(labels.unique()) if labels.dim() == 1 else 1
        if len(set(groups)) < 2 * num_classes:
            # Holding out one of so few recordings could take a whole class out of training.
            groups = self._clusters(untrained, np.arange(len(groups)))
        elif not videos.has_declared_groups:
            groups = self._clusters(untrained, groups)
        folds = train_on_folds(self.cfg, untrained, videos, groups, self._loss_of_heads)
        return torch.stack([self._summed_losses(heads, batch) for heads, batch in folds]).sum(0)

    def _clusters(self, heads: CandidateHeads, groups: np.ndarray) -> np.ndarray:
        return cluster_groups(groups, self._classifier_inputs(heads))

    def _classifier_inputs(self, heads: CandidateHeads) -> Tensor:
        batch = self._training_videos.batch
        return classifier_inputs(heads.heads[0], batch["features"], self.extra_inputs(batch))

    @functools.cached_property
    def _training_videos(self) -> TrainingVideos:
        """The first training set or, if it is large, a random part of it."""
        dataset = self._training_set
        shuffled = np.random.default_rng(0).permutation(len(dataset)).tolist()
        readable = [index for index in shuffled if dataset.name(index) not in dataset.unreadable]
        indices = sorted(readable[:_MAX_VIDEOS_IN_MEMORY])
        _, groups = np.unique([dataset.group_of(index) for index in indices], return_inverse=True)
        has_groups = any(kind != "videos" for _, kind in dataset.named_groups().groups)
        batch = dataset.collate(_readable_samples(dataset, indices))
        tensors = {name: rows for name, rows in batch.items() if isinstance(rows, Tensor)}
        return TrainingVideos(tensors, groups, has_groups)


@TASK_REGISTRY.register()
class MultiLabelProbe(Probe, MultiLabel):
    """A `Probe` for multi-label data, where a batch's `label` is N x classes of 0 or 1.

    Args:
        cfg: The config.
    """

    recipe_keys = ("MODEL.LOSS_FUNC",)


@TASK_REGISTRY.register()
class RegressionProbe(Probe, Regression):
    """A `Probe` that predicts numbers, where a batch's `label` is N x targets."""

    recipe_keys = ("MODEL.LOSS_FUNC",)


def _readable_samples(dataset: Any, indices: Sequence[int]) -> list[dict[str, Any]]:
    readable = (index for index in indices if dataset.name(index) not in dataset.unreadable)
    return [dataset[SampleKey(index)] for index in readable]


def _check_training_options(cfg: CfgNode) -> None:
    """Raise an error for an option that would have no effect on a probe."""
    if cfg.SOLVER.FREEZE or cfg.SOLVER.LR_MULTIPLIERS:
        raise UserError("A probe takes PROBE.LR_FACTORS, not SOLVER.FREEZE or LR_MULTIPLIERS.")
    if cfg.TRAIN.CHECKPOINT_FILE_PATH:
        raise UserError(
            "A probe starts from a new head, and not from TRAIN.CHECKPOINT_FILE_PATH. To probe "
            "those weights, name them in MODEL.BACKBONE."
        )
