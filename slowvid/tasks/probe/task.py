"""The probe: several heads train at once on cached features, and held-out videos pick the best."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from slowvid.config import CfgNode
from slowvid.config.defaults.weights import chooses_head, has_prompts
from slowvid.datasets import Dataset, build_dataset
from slowvid.models.pretrained.head import FeatureHead
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.cross_entropy import CROSS_ENTROPY_KEYS
from slowvid.tasks.multi_label import MultiLabel
from slowvid.tasks.probe.candidates import CandidateHeads, apply_to_views
from slowvid.tasks.probe.features import WITHOUT_CACHE, CachedFeatures
from slowvid.tasks.probe.inputs import CachedFeaturesAndInputs
from slowvid.tasks.probe.selection import MAX_VIDEOS_IN_MEMORY, HeadSelector, readable_samples
from slowvid.tasks.regression import Regression
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output, Record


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
        self._selector.training_set = next(iter(training_sets.values()))

    def use_validation_sets(self, validation_sets: Sequence[Dataset]) -> None:
        """Keep the first validation set, on which the best head is chosen.

        Args:
            validation_sets: The job's validation sets. There may be none.
        """
        self._selector.validation_set = validation_sets[0] if validation_sets else None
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
            evenly_spaced = np.linspace(0, len(dataset) - 1, MAX_VIDEOS_IN_MEMORY).astype(int)
            samples += readable_samples(dataset, np.unique(evenly_spaced).tolist())
        if not samples:
            raise UserError("No training video can be read. `slowvid check` lists every bad file.")
        features = torch.cat([sample["features"] for sample in samples])
        for net in nets.values():
            for module in net.modules():
                if isinstance(module, FeatureHead):
                    module.standardise_by(features)
        candidates = cast(CandidateHeads, nets["heads"])
        if candidates.prompts:
            inputs = self._selector.classifier_inputs(candidates)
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
        losses = self._selector.losses_by_head(heads, logits, batch["label"])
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
        if self._selector.validation_set is None:
            is_due = clock.step == 0  # Cross-validation does not depend on the run's progress.
        else:
            is_due = validation_period.ends_with(clock)
        if chooses_head(self.cfg) and (is_due or clock.ends_run):
            self._selector.choose(candidates)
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
        return self._selector.latest_choice

    def lookalike_check(self, nets: Nets) -> Record:
        """Cross-validate the best head twice: split by video, and by cluster of similar videos.

        Args:
            nets: The trained networks by name.

        Returns:
            The name of the "metric", and its values "by_video" and "by_cluster". The result is
            empty if the data declares groups, which keep similar videos together already, or if
            there are too few videos to tell.
        """
        return self._selector.lookalike_check(cast(CandidateHeads, nets["heads"]))

    @functools.cached_property
    def _selector(self) -> HeadSelector:
        return HeadSelector(self)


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


def _check_training_options(cfg: CfgNode) -> None:
    """Raise an error for an option that would have no effect on a probe."""
    if cfg.SOLVER.FREEZE or cfg.SOLVER.LR_MULTIPLIERS:
        raise UserError("A probe takes PROBE.LR_FACTORS, not SOLVER.FREEZE or LR_MULTIPLIERS.")
    if cfg.TRAIN.CHECKPOINT_FILE_PATH:
        raise UserError(
            "A probe starts from a new head, and not from TRAIN.CHECKPOINT_FILE_PATH. To probe "
            "those weights, name them in MODEL.BACKBONE."
        )
