"""Rows, sums and times of some samples, in a form that can be joined, sent and saved."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from slowvid.meters.metric import Table


@dataclass
class MeterState:
    ids: list[int] = field(default_factory=list)
    #: One for each metric, or an empty list without samples. A metric that was added or edited
    #: during a training epoch has not seen all its samples, and has None in place of a table.
    tables: list[Any] = field(default_factory=list)
    sums: dict[str, Any] = field(default_factory=dict)  # Of scalars, weighted by samples.
    counts: dict[str, Any] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    steps: int = 0
    seconds: float = 0.0
    seconds_waiting: float = 0.0  # For data.
    own_seconds: float = 0.0  # `seconds` less the wait for other ranks. Ranks' add up.
    #: Once gathered, each rank's samples and times, without its rows.
    ranks: list["MeterState"] = field(default_factory=list)

    def means(self) -> dict[str, float]:
        return {name: self.sums[name] / count for name, count in self.counts.items() if count}

    def sorted_by_id(self) -> "MeterState":
        """Put the rows in an order that does not depend on ranks or batches."""
        order = sorted(range(len(self.ids)), key=self.ids.__getitem__)
        if len(set(self.ids)) < len(self.ids):
            repeated = Counter(self.ids).most_common(1)[0][0]
            raise RuntimeError(f"Sample {repeated} was counted more than once.")
        tables = [
            table and {name: _take(column, order) for name, column in table.items()}
            for table in self.tables
        ]
        return MeterState(**{**vars(self), "ids": sorted(self.ids), "tables": tables})


def join(tallies: Iterable[MeterState]) -> MeterState:
    """Join tallies of one rank that follow each other in time."""
    result = MeterState()
    tables = []
    for tally in tallies:
        result.ids += tally.ids
        tables += [tally.tables] if tally.ids else []
        for name, total in tally.sums.items():
            result.sums[name] = result.sums.get(name, 0.0) + float(total)
            result.counts[name] = result.counts.get(name, 0) + int(tally.counts[name])
        result.unreadable.update(tally.unreadable)
        result.steps += tally.steps
        result.seconds += tally.seconds
        result.seconds_waiting += tally.seconds_waiting
        result.own_seconds += tally.own_seconds
    result.tables = [_join_tables(parts) for parts in zip(*tables, strict=True)]
    return result


def join_ranks(tallies: Sequence[MeterState]) -> MeterState:
    """Join tallies that ran side by side: the slowest rank sets the time."""
    result = join(tallies)
    result.steps = max((tally.steps for tally in tallies), default=0)
    result.seconds = max((tally.seconds for tally in tallies), default=0.0)
    result.seconds_waiting = max((tally.seconds_waiting for tally in tallies), default=0.0)
    return result


def _join_tables(parts: Sequence[Table]) -> Table | None:
    if any(part is None for part in parts):
        return None
    return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], torch.Tensor):
        return torch.cat(parts)
    return [item for part in parts for item in part]


def _take(column: Any, order: list[int]) -> Any:
    return column[order] if isinstance(column, torch.Tensor) else [column[i] for i in order]
