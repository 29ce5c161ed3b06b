"""The probe: several heads learn at once, and the model gets the best on validation."""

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
from slowvid.tasks.multi_label import MultiLabel
from slowvid.tasks.objective import CROSS_ENTROPY_KEYS
from slowvid.tasks.probe.features import WITHOUT_CACHE, CachedFeatures
from slowvid.tasks.regression import Regression
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)

# Enough for a mean and a deviation.
_MOST_VIDEOS_AT_ONCE = 1024


class Candidates(nn.Module):
    """A copy of a head for each pair of factors on the rate and the decay."""

    chosen: Tensor

    def __init__(self, head: FeatureHead, factors: Sequence[tuple[float, float]]) -> None:
        super().__init__()
        self.factors = factors
        self.heads: Any = nn.ModuleList(copy.deepcopy(head) for _ in factors)
        self.register_buffer("chosen", torch.zeros((), dtype=torch.long))
        #: A copy of `chosen` on the host. Reading the buffer in each step would wait for the GPU.
        self.chosen_index = 0
        self.register_load_state_dict_post_hook(Candidates._read_chosen)

    def choose(self, index: int) -> None:
        self.chosen.fill_(index)
        self.chosen_index = index

    def _read_chosen(self, incompatible_keys: object) -> None:
        self.chosen_index = int(self.chosen)

    def rate_and_decay_factors(self, parameter_name: str) -> tuple[float, float]:
        return self.factors[int(parameter_name.split(".")[1])]

    def forward(self, features: Tensor) -> Tensor:
        """Return candidates x N x views x classes."""
        return torch.stack([_of_views(head, features) for head in self.heads])


@TASK_REGISTRY.register()
class Probe(Classification):
    """Batches hold `features` in place of `frames`. The model itself is never stepped."""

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
        if cfg.MODEL.TUNING != "frozen":
            raise UserError("A probe needs a MODEL.BACKBONE, and MODEL.TUNING frozen.")
        if split == "train" and cfg.TRAIN.ENABLE:
            _refuse_idle_keys(cfg)
        return CachedFeatures(cfg, split, build_dataset(cfg, split))

    def build_nets(self) -> dict[str, nn.Module]:
        model: Any = super().build_nets()["model"].requires_grad_(False)
        factors = list(itertools.product(self.cfg.PROBE.LR_FACTORS, self.cfg.PROBE.DECAY_FACTORS))
        return {"model": model, "heads": Candidates(model.head, factors).requires_grad_(True)}

    def uses_all_parameters(self) -> bool:
        return True

    def use_validation_sets(self, validation_sets: Sequence[Dataset]) -> None:
        self._validation_set = next(iter(validation_sets), None)

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        super().before_first_step(nets, training_sets)
        samples = []
        for dataset in training_sets.values():
            spread = np.linspace(0, len(dataset) - 1, _MOST_VIDEOS_AT_ONCE).astype(int)
            samples += _readable(dataset, np.unique(spread).tolist())
        if not samples:
            raise UserError("No training video can be read. `slowvid check` lists every bad file.")
        features = torch.cat([sample["features"] for sample in samples])
        for head in (it for net in nets.values() for it in net.modules()):
            if isinstance(head, FeatureHead):
                head.standardise_by(features)

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        logits = nets["heads"](batch["features"]).float()
        losses = torch.stack(
            [self.loss_of_logits(it, batch["label"], nets["heads"]) for it in logits]
        )
        step.backward(losses.sum(), "heads")
        chosen = next(nets["heads"].buffers()).view(1)
        scores = self.scores_of_logits(logits.detach()[chosen][0])
        return Output({"loss": losses[chosen][0]}, {"scores": scores.mean(1)})

    def after_step(self, nets: Nets, clock: Clock) -> None:
        model, candidates = (cast(Any, nets[name]) for name in ("model", "heads"))
        keys = self.cfg.TRAIN
        validation = Period(keys.EVAL_PERIOD, keys.EVAL_UNIT, keys.EVAL_START)
        can_choose = len(candidates.heads) > 1 and self._validation_set is not None
        if can_choose and (validation.ends_with(clock) or clock.ends_run):
            self._choose(candidates)
        model.head.load_state_dict(candidates.heads[candidates.chosen_index].state_dict())

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        model: Any = nets["model"]
        scores = combine_scores(_of_views(model.head, batch["features"]).float(), self.cfg)
        return self.judged(scores, batch["label"], model.head, {})

    def _choose(self, candidates: Candidates) -> None:
        dataset, device = self._validation_set, candidates.chosen.device
        losses = torch.zeros(len(candidates.heads), dtype=torch.float64, device=device)
        mine = range(du.get_rank(), len(dataset), du.get_world_size())
        if all(dataset.name(index) in dataset.unreadable for index in range(len(dataset))):
            raise UserError("No validation video can be read. `slowvid check` lists the bad files.")
        candidates.eval()
        for start in range(0, len(mine), _MOST_VIDEOS_AT_ONCE):
            if samples := _readable(dataset, mine[start : start + _MOST_VIDEOS_AT_ONCE]):
                batch = {name: it.to(device) for name, it in dataset.collate(samples).items()}
                for number, views in enumerate(candidates(batch["features"])):
                    loss = self.loss_of_scores(
                        combine_scores(views, self.cfg), batch["label"], candidates
                    )
                    losses[number] += loss * len(samples)
        best = int(du.all_reduce([losses], op="sum")[0].argmin())
        candidates.choose(best)
        (rate, decay), solver = candidates.factors[best], self.cfg.SOLVER
        logger.info(
            f"Of {len(losses)} heads, that with the rate {rate * solver.BASE_LR:g} and the decay "
            f"{decay * solver.WEIGHT_DECAY:g} has the least validation loss."
        )


@TASK_REGISTRY.register()
class MultiLabelProbe(Probe, MultiLabel):
    recipe_keys = ("MODEL.LOSS_FUNC",)


@TASK_REGISTRY.register()
class RegressionProbe(Probe, Regression):
    recipe_keys = ("MODEL.LOSS_FUNC",)


def _of_views(head: nn.Module, features: Tensor) -> Tensor:
    return head([features.flatten(0, 1)]).unflatten(0, features.shape[:2])


def _readable(dataset: Any, indices: Sequence[int]) -> list[dict[str, Any]]:
    readable = (index for index in indices if dataset.name(index) not in dataset.unreadable)
    return [dataset[SampleKey(index)] for index in readable]


def _refuse_idle_keys(cfg: CfgNode) -> None:
    if cfg.SOLVER.FREEZE or cfg.SOLVER.LR_MULTIPLIERS:
        raise UserError("A probe takes PROBE.LR_FACTORS, not SOLVER.FREEZE or LR_MULTIPLIERS.")
    if cfg.TRAIN.CHECKPOINT_FILE_PATH:
        raise UserError(
            "A probe starts from a new head, and not from TRAIN.CHECKPOINT_FILE_PATH. To probe "
            "those weights, name them in MODEL.BACKBONE."
        )
    if len(cfg.PROBE.LR_FACTORS) * len(cfg.PROBE.DECAY_FACTORS) > 1 and not cfg.TRAIN.EVAL_PERIOD:
        raise UserError("Choosing among the PROBE factors needs validation: set TRAIN.EVAL_PERIOD.")
