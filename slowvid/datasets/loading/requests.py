"""Assigning samples to ranks."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from slowvid.datasets.base import Dataset, SampleKey
from slowvid.datasets.loading.batch_plan import Draw
from slowvid.utils.seeding import derive_seed


class Request(NamedTuple):
    """One rank's batch. A sample's id seeds it, and is the same for any number of ranks."""

    source: int
    keys: list[SampleKey]
    ids: list[int]


class TrainSampler:
    """Gives each rank an equal slice of each global batch."""

    def __init__(
        self, datasets: Sequence[Dataset], seed: int, shuffle: bool, rank: int, world_size: int
    ) -> None:
        self.datasets, self.seed, self.shuffle = datasets, seed, shuffle
        self.rank, self.world_size = rank, world_size
        self._order = functools.lru_cache(2 * len(datasets))(self._make_order)

    def request(self, draw: Draw) -> Request:
        order, items = self._order(draw.source, draw.epoch), len(self.datasets[draw.source])
        share = draw.size // self.world_size
        offsets = range(self.rank * share, (self.rank + 1) * share)
        # Past the end it wraps around, which fills up the last batch when that is kept.
        picks = order[[(draw.start + offset) % len(order) for offset in offsets]].tolist()
        keys = [SampleKey(p % items, p // items, draw.epoch, dict(draw.options)) for p in picks]
        return Request(draw.source, keys, [draw.samples_before + offset for offset in offsets])

    def _make_order(self, source: int, epoch: int) -> torch.Tensor:
        length = len(self.datasets[source]) * self.datasets[source].repeats
        return _order(length, self.shuffle, self.seed, source, epoch)


def eval_items(
    length: int, seed: int, shuffle: bool, max_samples: int, multiple_of: int = 1
) -> list[int]:
    """Return the items to evaluate."""
    items = _order(length, shuffle, seed, "eval")[: max_samples or None].tolist()
    return items[: len(items) - len(items) % multiple_of]


def eval_requests(
    items: Sequence[int], batch_size: int, rank: int, world_size: int
) -> Iterator[Request]:
    """Assign whole items to ranks without padding: ranks may get unequal numbers, or none."""
    mine = list(items[rank::world_size])
    for start in range(0, len(mine), batch_size):
        ids = mine[start : start + batch_size]
        yield Request(0, [SampleKey(index, options={}) for index in ids], ids)


def _order(length: int, shuffle: bool, *seed: int | str) -> torch.Tensor:
    if not shuffle:
        return torch.arange(length)
    generator = torch.Generator().manual_seed(derive_seed("order", *seed))
    return torch.randperm(length, generator=generator)
