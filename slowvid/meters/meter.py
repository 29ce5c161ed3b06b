"""Collecting one rank's rows and times, and turning all ranks' into log fields."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from torch import Tensor

from slowvid.meters.fields import FieldOwners
from slowvid.meters.intervals import intervals
from slowvid.meters.metric import Metric
from slowvid.meters.state import MeterState, join, join_ranks
from slowvid.meters.statistics import Statistic
from slowvid.utils import distributed as du
from slowvid.utils.distributed import waiting
from slowvid.utils.errors import UserError
from slowvid.utils.tensors import map_tensors, to_cpu
from slowvid.utils.types import Batch, Output, Record

T = TypeVar("T")


class Meter:
    """Rows stay on the device until a window is closed, so steps never wait for the GPU."""

    def __init__(
        self,
        metrics: Sequence[Metric],
        clips_per_sample: int = 1,
        later_metrics: Sequence[Metric] = (),
    ) -> None:
        """`later_metrics` will join these in a test. Their field names are kept free from now."""
        self.metrics, self._later_metrics = metrics, later_metrics
        self.clips_per_sample = clips_per_sample
        self._window: list[MeterState] = []
        self._closed: list[MeterState] = []
        self._is_paused = False
        self._start_lap()

    def timed(self, batches: Iterable[T]) -> Iterator[T]:
        """Yield the batches, counting each as a step and noting how long it was waited for."""
        self._start_lap()
        asked = self._lap_start
        for batch in batches:
            self._window.append(MeterState(steps=1, seconds_waiting=time.perf_counter() - asked))
            yield batch
            asked = time.perf_counter()

    def update(
        self,
        out: Output,
        batch: Batch,
        ids: Sequence[int],
        more: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`more` holds further scalars. Each is averaged over the steps where it is finite."""
        tables = []
        for metric in self.metrics:
            tables.append(map_tensors(Tensor.detach, dict(metric.rows(out, batch))))
            for name, column in tables[-1].items():
                if getattr(column, "ndim", 1) == 0 or len(column) != len(ids):
                    raise UserError(
                        f"{type(metric).__name__}.rows must give {name!r} one entry for each of "
                        f"the batch's {len(ids)} samples."
                    )
        sums = {name: value.detach().double() * len(ids) for name, value in out.scalars.items()}
        counts: dict[str, Any] = dict.fromkeys(sums, len(ids))
        for name, value in (more or {}).items():  # A gradient scaler makes some norms infinite.
            counts[name] = value.isfinite() * len(ids)
            sums[name] = value.double().nan_to_num(0, 0, 0) * len(ids)
        self._window.append(MeterState(list(ids), tables, sums, counts))

    def discard(self, ids: Sequence[int]) -> None:
        """Forget the updates of these samples since the last window was closed."""
        undone = set(ids)
        self._window = [tally for tally in self._window if undone.isdisjoint(tally.ids)]

    @contextlib.contextmanager
    def unchanged_on_error(self) -> Iterator[None]:
        """After an error inside, have the rows again that `close` or `close_window` took out."""
        window, closed = list(self._window), list(self._closed)
        try:
            yield
        except Exception:
            self._window, self._closed = window, closed
            raise

    def note_unreadable(self, reasons: Mapping[str, str]) -> None:
        if reasons:
            self._window.append(MeterState(unreadable=dict(reasons)))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time inside out of the throughput."""
        self._settle()
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self._start_lap()

    def close_window(self) -> MeterState:
        """Return this rank's tally since the last window."""
        self._settle()
        self._closed.append(join(self._window))
        self._window = []
        return self._closed[-1]

    def close(self) -> MeterState:
        """Return this rank's tally since the start, and start again."""
        self.close_window()
        closed, self._closed = self._closed, []
        return join(closed)

    def iteration_fields(self, window: MeterState) -> Record:
        fields = {**window.means(), **self._compute(window, "window")}
        if any(_in_iterations(metric) == "running" for metric in self.metrics):
            self._closed = [join(self._closed)]
            running = self._compute(self._closed[0], "running")
            fields.update({f"{name}_this_rank": value for name, value in running.items()})
        return fields

    def epoch_fields(self, total: MeterState) -> Record:
        counts = {"num_videos": len(total.ids), "num_skipped": len(total.unreadable)}
        return {**total.means(), **self._compute(total), **counts}

    def interval_fields(
        self, total: MeterState, groups: Sequence[str], variance_factor: float = 1.0
    ) -> Record:
        """`groups` has one for each of the tally's samples."""
        found: dict[str, Statistic] = {}
        for metric, table in zip(self.metrics, total.tables, strict=True):
            found |= metric.with_intervals(table) if isinstance(metric, Metric) else {}
        ends = intervals(found, groups, variance_factor) if found else {}
        fields = {
            f"{n}_{end}": it for n in ends for end, it in zip(("low", "high"), ends[n], strict=True)
        }
        return {**fields, "num_groups": len(set(groups))} if found else {}

    def speed_fields(self, tally: MeterState, ranks: int) -> Record:
        """`tally` covers that many ranks. Times are seconds a step."""
        steps = max(tally.steps, 1)
        rate = len(tally.ids) * self.clips_per_sample / max(tally.seconds, 1e-9)
        own_rates = [self.own_rate(rank) for rank in tally.ranks or [tally]]
        fields = {
            "dt": tally.seconds / steps,
            "dt_data": tally.seconds_waiting / steps,
            "dt_net": (tally.seconds - tally.seconds_waiting) / steps,
            "samples_per_sec_worker": statistics.fmean([own for own in own_rates if own] or [0]),
        }
        if ranks == du.get_world_size():
            fields["samples_per_sec"] = rate
        by_rank = {"samples_per_sec_by_rank": list(map(_rounded, own_rates))} if ranks > 1 else {}
        return {name: _rounded(value) for name, value in fields.items()} | by_rank

    def own_rate(self, tally: MeterState) -> float:
        """Return one rank's samples a second, were it never to wait for another."""
        return len(tally.ids) * self.clips_per_sample / max(tally.own_seconds, 1e-9)

    def state_dict(self) -> dict[str, Any]:
        self._settle()
        return {"window": vars(join(self._window)), "closed": vars(join(self._closed))}

    def load_states(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Take over the states of any number of ranks."""
        self._window = [join_ranks([_restored(state["window"]) for state in states])]
        self._closed = [join_ranks([_restored(state["closed"]) for state in states])]

    def _settle(self) -> None:
        """Wait for the device, and only then read the time."""
        self._window = [MeterState(**to_cpu(vars(tally))) for tally in self._window]
        start, waited = self._lap_start, self._waited
        self._start_lap()
        if not self._is_paused:
            seconds = self._lap_start - start
            own = max(seconds - (self._waited - waited), 0)
            self._window.append(MeterState(seconds=seconds, own_seconds=own))

    def _start_lap(self) -> None:
        self._waited = waiting.seconds_so_far()
        self._lap_start = time.perf_counter()

    def _compute(self, tally: MeterState, only: str | None = None) -> Record:
        fields: Record = {}
        owners = FieldOwners(tally.sums)
        for metric in self._later_metrics:
            owners.add(metric, getattr(metric, "field_names", ()))
        for metric, table in zip(self.metrics, tally.tables, strict=False):
            if table is not None and only in (None, _in_iterations(metric)):
                partial = only is not None and hasattr(metric, "compute_partial")
                values = metric.compute_partial(table) if partial else metric.compute(table)
                owners.add(metric, values)
                fields.update({name: _plain(value) for name, value in values.items()})
        all_metrics = [*self.metrics, *self._later_metrics]
        owners.check_derived_fields(metric for metric in all_metrics if _has_intervals(metric))
        return fields


def gather(tally: MeterState) -> MeterState:
    """Return the tally of all ranks, with each sample once and in order. A collective."""
    tallies = du.all_gather_unaligned(tally)
    ranks = [dataclasses.replace(own, tables=[]) for own in tallies]
    return dataclasses.replace(join_ranks(tallies).sorted_by_id(), ranks=ranks)


def _restored(state: Mapping[str, Any]) -> MeterState:
    return MeterState(**{"own_seconds": state["seconds"], **state})  # Older checkpoints lack it.


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def _has_intervals(metric: Metric) -> bool:
    return isinstance(metric, Metric) and type(metric).with_intervals is not Metric.with_intervals


def _in_iterations(metric: Metric) -> str | None:
    return getattr(metric, "in_iterations", None)  # A metric need not derive from Metric.


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
