"""A meter's accumulated results, in a form that can be merged, sent between ranks and saved."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from slowvid.meters.metric import Table


@dataclass
class MeterState:
    """The metric rows, scalar sums and timings of some steps. Checkpoints store these fields."""

    #: The id of each sample, in the order of the tables' rows.
    ids: list[int] = field(default_factory=list)
    #: One table per metric, or an empty list if there are no samples. A metric that was added or
    #: edited during a training epoch has missed samples, and has None in place of a table. So has
    #: a metric that is not computed on this split.
    tables: list[Any] = field(default_factory=list)
    #: For each scalar, such as the loss: its sum over samples, and the number of those samples.
    sums: dict[str, Any] = field(default_factory=dict)
    counts: dict[str, Any] = field(default_factory=dict)
    #: Maps each skipped video to why it could not be read.
    unreadable: dict[str, str] = field(default_factory=dict)
    steps: int = 0
    seconds: float = 0.0
    #: The part of `seconds` that was spent waiting for the data loader.
    seconds_waiting: float = 0.0
    #: `seconds` minus the time spent waiting for other ranks. Merging ranks sums this field.
    own_seconds: float = 0.0
    #: After `gather`, the state of each rank, without its tables.
    ranks: list["MeterState"] = field(default_factory=list)

    def means(self) -> dict[str, float]:
        """Return each scalar's mean over the samples."""
        return {name: self.sums[name] / count for name, count in self.counts.items() if count}

    def sorted_by_id(self) -> "MeterState":
        """Return a copy with the rows in an order that does not depend on ranks or batches."""
        order = sorted(range(len(self.ids)), key=lambda row: self.ids[row])
        if len(set(self.ids)) < len(self.ids):
            [(repeated_id, _)] = Counter(self.ids).most_common(1)
            raise RuntimeError(f"Sample {repeated_id} was counted more than once.")
        return self.select(order)

    def select(self, rows: list[int]) -> "MeterState":
        """Return a copy with only these rows of the ids and the tables, in this order."""
        tables = [_reordered(table, rows) for table in self.tables]
        return replace(self, ids=[self.ids[row] for row in rows], tables=tables)


def join(states: Iterable[MeterState]) -> MeterState:
    """Merge consecutive states of one rank. Their times add up."""
    result = MeterState()
    tables = []
    for state in states:
        result.ids += state.ids
        if state.ids:
            tables.append(state.tables)
        for name, total in state.sums.items():
            result.sums[name] = result.sums.get(name, 0.0) + float(total)
            result.counts[name] = result.counts.get(name, 0) + int(state.counts[name])
        result.unreadable.update(state.unreadable)
        result.steps += state.steps
        result.seconds += state.seconds
        result.seconds_waiting += state.seconds_waiting
        result.own_seconds += state.own_seconds
    result.tables = [_join_tables(parts) for parts in zip(*tables, strict=True)]
    return result


def join_ranks(states: Sequence[MeterState]) -> MeterState:
    """Merge the states of ranks that ran in parallel. The slowest rank sets the time."""
    result = join(states)
    result.steps = max((state.steps for state in states), default=0)
    result.seconds = max((state.seconds for state in states), default=0.0)
    result.seconds_waiting = max((state.seconds_waiting for state in states), default=0.0)
    return result


def _join_tables(parts: Sequence[Table]) -> Table | None:
    if any(part is None for part in parts):
        return None
    return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], torch.Tensor):
        return torch.cat(parts)
    return [item for part in parts for item in part]


def _reordered(table: Table | None, order: list[int]) -> Table | None:
    if table is None:
        return None
    reordered: Table = {}
    for name, column in table.items():
        if isinstance(column, torch.Tensor):
            reordered[name] = column[order]
        else:
            reordered[name] = [column[row] for row in order]
    return reordered
