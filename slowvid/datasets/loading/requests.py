"""The distributed samplers, which split each training or evaluation batch among the ranks."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from slowvid.config import CfgNode
from slowvid.datasets.base import Dataset, SampleKey
from slowvid.datasets.loading.batch_plan import GlobalBatch
from slowvid.datasets.loading.samplers import SAMPLER_REGISTRY
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup
from slowvid.utils.seeding import derive_seed, seed_cpu


class Request(NamedTuple):
    """The samples that one rank loads for one batch."""

    #: The index of the data set.
    source: int
    keys: list[SampleKey]
    #: Each sample's id, which seeds it and is the same for any number of ranks.
    ids: list[int]


class TrainSampler:
    """Gives each rank an equal slice of each global batch.

    Args:
        datasets: The training sets.
        seed: The run's seed.
        shuffle: Whether a set without a `TRAIN.SAMPLER` is shuffled for each epoch.
        rank: This process's rank.
        world_size: The number of ranks.
        configs: The config of each training set, which may name a `TRAIN.SAMPLER`.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        seed: int,
        shuffle: bool,
        rank: int,
        world_size: int,
        configs: Sequence[CfgNode] = (),
    ) -> None:
        self.datasets, self.seed, self.shuffle = datasets, seed, shuffle
        self.rank, self.world_size = rank, world_size
        self._cached_order = functools.lru_cache(maxsize=2 * len(datasets))(self._make_order)
        self._sampled = {source: cfg for source, cfg in enumerate(configs) if cfg.TRAIN.SAMPLER}
        #: The number of samples in one pass over each training set.
        self.lengths = [len(dataset) * dataset.repeats for dataset in datasets]
        for source in self._sampled:
            self.lengths[source] = len(self._run_sampler(source, epoch=0))

    def request(self, batch: GlobalBatch) -> Request:
        """Return this rank's slice of a global batch."""
        order = self._cached_order(batch.source, batch.epoch)
        num_items = len(self.datasets[batch.source])
        rank_batch_size = batch.size // self.world_size
        offsets = range(self.rank * rank_batch_size, (self.rank + 1) * rank_batch_size)
        # Positions wrap around, which fills up an incomplete last batch when that is not dropped.
        positions = [(batch.start + offset) % len(order) for offset in offsets]
        keys = []
        for sample in order[positions].tolist():
            # The order holds each item `Dataset.repeats` times.
            view, index = divmod(sample, num_items)
            keys.append(SampleKey(index, view, batch.epoch, dict(batch.options)))
        return Request(batch.source, keys, [batch.samples_before + offset for offset in offsets])

    def _make_order(self, source: int, epoch: int) -> torch.Tensor:
        dataset, length = self.datasets[source], self.lengths[source]
        if source not in self._sampled:
            return _order(length, self.shuffle, self.seed, source, epoch)
        indices = self._run_sampler(source, epoch)
        if len(indices) != length:
            raise UserError(
                f"TRAIN.SAMPLER returned {length} indices for epoch 0, but {len(indices)} for "
                f"epoch {epoch}. Every epoch must have the same length."
            )
        # An item that comes several times takes its views in turn.
        views = defaultdict[int, Iterator[int]](lambda: itertools.cycle(range(dataset.repeats)))
        return torch.tensor([next(views[index]) * len(dataset) + index for index in indices])

    def _run_sampler(self, source: int, epoch: int) -> list[int]:
        """Return the indices that a set's `TRAIN.SAMPLER` chooses for an epoch."""
        cfg, dataset = self._sampled[source], self.datasets[source]
        sampler = lookup(SAMPLER_REGISTRY, cfg.TRAIN.SAMPLER, "TRAIN.SAMPLER")
        seed_cpu("sampler", self.seed, source, epoch)
        indices = [operator.index(index) for index in sampler(cfg, dataset, epoch)]
        if not indices or min(indices) < 0 or max(indices) >= len(dataset):
            raise UserError(
                f"TRAIN.SAMPLER {cfg.TRAIN.SAMPLER} must return at least one index, and only "
                f"indices from 0 to {len(dataset) - 1}."
            )
        return indices


def eval_items(
    length: int, seed: int, shuffle: bool, max_samples: int, multiple_of: int = 1
) -> list[int]:
    """Return the indices of the items to evaluate: at most `max_samples`, unless that is 0.

    Items are dropped from the end until their number is a multiple of `multiple_of`.
    """
    items = _order(length, shuffle, seed, "eval")[: max_samples or None].tolist()
    return items[: len(items) - len(items) % multiple_of]


def eval_requests(
    items: Sequence[int], batch_size: int, rank: int, world_size: int
) -> Iterator[Request]:
    """Assign whole items to ranks without padding: ranks may get unequal numbers, or none."""
    rank_items = list(items[rank::world_size])
    for start in range(0, len(rank_items), batch_size):
        ids = rank_items[start : start + batch_size]
        yield Request(0, [SampleKey(index, options={}) for index in ids], ids)


def _order(length: int, shuffle: bool, *seed: int | str) -> torch.Tensor:
    if not shuffle:
        return torch.arange(length)
    generator = torch.Generator().manual_seed(derive_seed("order", *seed))
    return torch.randperm(length, generator=generator)
