"""The probe: several heads train at once on cached features, and validation picks the best."""

import copy
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.datasets import Dataset, SampleKey, build_dataset
from slowvid.models.pretrained.head import FeatureHead
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.classification import Classification
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.cross_entropy import CROSS_ENTROPY_KEYS
from slowvid.tasks.extra_inputs import Inputs
from slowvid.tasks.multi_label import MultiLabel
from slowvid.tasks.probe.features import WITHOUT_CACHE, CachedFeatures
from slowvid.tasks.probe.inputs import CachedFeaturesAndInputs
from slowvid.tasks.regression import Regression
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)

# The most videos whose features are in memory at once. Enough for a mean and a standard deviation.
_MAX_VIDEOS_IN_MEMORY = 1024


class CandidateHeads(nn.Module):
    """Copies of a head that train side by side, each with its own learning rate and weight decay.

    Args:
        head: The head to copy.
        factors: For each copy, the factors on `SOLVER.BASE_LR` and on `SOLVER.WEIGHT_DECAY`.
    """

    #: The index of the head that has been the best on validation.
    chosen: Tensor

    def __init__(self, head: FeatureHead, factors: Sequence[tuple[float, float]]) -> None:
        super().__init__()
        self.factors = factors
        self.heads: Any = nn.ModuleList(copy.deepcopy(head) for _ in factors)
        self.register_buffer("chosen", torch.zeros((), dtype=torch.long))
        #: A copy of `chosen` on the host. Reading the buffer in each step would wait for the GPU.
        self.chosen_index = 0
        self.register_load_state_dict_post_hook(CandidateHeads._read_chosen)

    def choose(self, index: int) -> None:
        """Mark a head as the best."""
        self.chosen.fill_(index)
        self.chosen_index = index

    def _read_chosen(self, incompatible_keys: object) -> None:
        self.chosen_index = int(self.chosen)

    def lr_and_weight_decay_factors(self, parameter_name: str) -> tuple[float, float]:
        """Give the optimizer the factors of a parameter, whose name is like "heads.2.weight"."""
        head_index = int(parameter_name.split(".")[1])
        return self.factors[head_index]

    def forward(self, features: Tensor, inputs: Inputs | None = None) -> Tensor:
        """Turn N x views x (1 + steps) x width into heads x N x views x classes."""
        return torch.stack([_apply_to_views(head, features, inputs) for head in self.heads])


@TASK_REGISTRY.register()
class Probe(Classification):
    """Classification by a head on a frozen backbone, whose features are computed once.

    A batch holds `label`, and `features` of N x views x (1 + steps) x width in place of `frames`.
    Extra inputs are cached too, and the heads read statistics of them beside the features.
    One head is trained for each pair of `PROBE.LR_FACTORS` and `PROBE.DECAY_FACTORS`. The optimizer
    never updates the model itself: after each step, the model gets a copy of the best head.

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
    _validation_set: Any = None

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
        return {"model": model, "heads": CandidateHeads(model.head, factors).requires_grad_(True)}

    def uses_all_parameters(self) -> bool:
        """Return True, because every head gets a gradient in every step."""
        return True

    def use_validation_sets(self, validation_sets: Sequence[Dataset]) -> None:
        """Keep the first validation set, on which the best head is chosen.

        Args:
            validation_sets: The job's validation sets. There may be none.
        """
        self._validation_set = validation_sets[0] if validation_sets else None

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
        losses = torch.stack(
            [self.loss_of_logits(head_logits, batch["label"], heads) for head_logits in logits]
        )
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
        can_choose = len(candidates.heads) > 1 and self._validation_set is not None
        if can_choose and (validation_period.ends_with(clock) or clock.ends_run):
            self._choose(candidates)
        model.head.load_state_dict(candidates.heads[candidates.chosen_index].state_dict())

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Score cached features with the model's head, and combine each video's views.

        Args:
            nets: The networks by name.
            batch: `features` and `label`, as the class describes them.

        Returns:
            The "loss", and "scores" of N x classes.
        """
        model: Any = nets["model"]
        view_scores = _apply_to_views(model.head, batch["features"], self.extra_inputs(batch))
        scores = combine_scores(view_scores.float(), self.cfg)
        return self.judged(scores, batch["label"], model.head, {})

    def _choose(self, candidates: CandidateHeads) -> None:
        """Choose the head with the lowest validation loss. All ranks share the videos."""
        dataset, device = self._validation_set, candidates.chosen.device
        losses = torch.zeros(len(candidates.heads), dtype=torch.float64, device=device)
        rank_indices = range(du.get_rank(), len(dataset), du.get_world_size())
        if all(dataset.name(index) in dataset.unreadable for index in range(len(dataset))):
            raise UserError("No validation video can be read. `slowvid check` lists the bad files.")
        candidates.eval()
        for start in range(0, len(rank_indices), _MAX_VIDEOS_IN_MEMORY):
            indices = rank_indices[start : start + _MAX_VIDEOS_IN_MEMORY]
            samples = _readable_samples(dataset, indices)
            if not samples:
                continue
            batch = {name: tensor.to(device) for name, tensor in dataset.collate(samples).items()}
            scores_by_head = candidates(batch["features"], self.extra_inputs(batch))
            for head_index, view_scores in enumerate(scores_by_head):
                scores = combine_scores(view_scores, self.cfg)
                loss = self.loss_of_scores(scores, batch["label"], candidates)
                losses[head_index] += loss * len(samples)
        best = int(du.all_reduce([losses], op="sum")[0].argmin())
        candidates.choose(best)
        lr_factor, weight_decay_factor = candidates.factors[best]
        logger.info(
            f"Of {len(losses)} heads, the one with learning rate "
            f"{lr_factor * self.cfg.SOLVER.BASE_LR:g} and weight decay "
            f"{weight_decay_factor * self.cfg.SOLVER.WEIGHT_DECAY:g} has the lowest validation "
            "loss."
        )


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


def _apply_to_views(head: nn.Module, features: Tensor, inputs: Inputs | None) -> Tensor:
    """Turn N x views x (1 + steps) x width into N x views x classes."""
    return head([features.flatten(0, 1)], None, inputs).unflatten(0, features.shape[:2])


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
    if len(cfg.PROBE.LR_FACTORS) * len(cfg.PROBE.DECAY_FACTORS) > 1 and not cfg.TRAIN.EVAL_PERIOD:
        raise UserError("Choosing among the PROBE factors needs validation: set TRAIN.EVAL_PERIOD.")
