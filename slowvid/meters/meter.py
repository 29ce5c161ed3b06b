"""The meter: it accumulates one rank's losses, metric rows and timings, and computes log fields.

A "window" is the steps since the previous log entry. The training loop calls `update` after each
step, `close_window` for each log entry, and `close` at the end of the epoch. `gather` combines the
resulting `MeterState` of all ranks, and the `*_fields` methods turn a state into log fields.
"""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from torch import Tensor

from slowvid.meters.fields import FieldOwners
from slowvid.meters.intervals import intervals
from slowvid.meters.metric import Metric, Table
from slowvid.meters.state import MeterState, join, join_ranks
from slowvid.meters.statistics import Statistic
from slowvid.utils import distributed as du
from slowvid.utils.distributed import waiting
from slowvid.utils.errors import UserError
from slowvid.utils.tensors import map_tensors, to_cpu
from slowvid.utils.types import Batch, Output, Record

T = TypeVar("T")


class Meter:
    """Accumulates the results of one rank's steps.

    Tensors stay on the device until a window is closed, so a step never waits for the GPU.

    Args:
        metrics: The metrics to compute.
        clips_per_sample: How many clips a sample counts as in the throughput.
        later_metrics: The metrics that the final test will add. Their log field names are reserved
            now, so that a name clash is reported before training rather than after it.
        split: "train", "val" or "test". A metric whose `splits` lack it is not computed.
    """

    def __init__(
        self,
        metrics: Sequence[Metric],
        clips_per_sample: int = 1,
        later_metrics: Sequence[Metric] = (),
        split: str = "test",
    ) -> None:
        self.metrics = metrics
        self._is_computed = [_is_computed_on(split, metric) for metric in metrics]
        self._later_metrics = later_metrics
        self.clips_per_sample = clips_per_sample
        self._window: list[MeterState] = []
        self._closed: list[MeterState] = []
        self._is_paused = False
        self._start_lap()

    def timed(self, batches: Iterable[T]) -> Iterator[T]:
        """Yield the batches, while counting steps and timing how long each batch takes to load."""
        self._start_lap()
        requested_at = self._lap_start
        for batch in batches:
            self._window.append(
                MeterState(steps=1, seconds_waiting=time.perf_counter() - requested_at)
            )
            yield batch
            requested_at = time.perf_counter()

    def update(
        self,
        out: Output,
        batch: Batch,
        ids: Sequence[int],
        extra_scalars: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Add the results of one batch or micro-batch.

        Args:
            out: The output of the task's step. Its scalars are averaged over samples.
            batch: The batch, which is passed to each metric's `rows`.
            ids: A unique id for each sample of the batch.
            extra_scalars: Further values to log, such as gradient norms. Each is averaged over the
                steps in which it is finite.
        """
        tables: list[Table | None] = []
        for metric, is_computed in zip(self.metrics, self._is_computed, strict=True):
            if not is_computed:
                tables.append(None)
                continue
            table = map_tensors(Tensor.detach, dict(metric.rows(out, batch)))
            tables.append(table)
            for name, column in table.items():
                if getattr(column, "ndim", 1) == 0 or len(column) != len(ids):
                    raise UserError(
                        f"{type(metric).__name__}.rows must give {name!r} one entry for each of "
                        f"the batch's {len(ids)} samples."
                    )
        sums = {name: value.detach().double() * len(ids) for name, value in out.scalars.items()}
        counts: dict[str, Any] = dict.fromkeys(sums, len(ids))
        # A gradient scaler makes some norms infinite. An `if` on them would wait for the GPU.
        for name, value in (extra_scalars or {}).items():
            counts[name] = value.isfinite().long() * len(ids)
            sums[name] = value.double().nan_to_num(nan=0, posinf=0, neginf=0) * len(ids)
        self._window.append(MeterState(list(ids), tables, sums, counts))

    def discard(self, ids: Sequence[int]) -> None:
        """Remove the updates of these samples from the open window, after a step was undone."""
        undone = set(ids)
        self._window = [state for state in self._window if undone.isdisjoint(state.ids)]

    @contextlib.contextmanager
    def unchanged_on_error(self) -> Iterator[None]:
        """Undo any `close` or `close_window` in the block if the block raises an exception."""
        window, closed = list(self._window), list(self._closed)
        try:
            yield
        except Exception:
            self._window, self._closed = window, closed
            raise

    def note_unreadable(self, reasons: Mapping[str, str]) -> None:
        """Record skipped videos. `reasons` maps each video to why it could not be read."""
        if reasons:
            self._window.append(MeterState(unreadable=dict(reasons)))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Exclude the time spent in the block from the throughput."""
        self._synchronize()
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self._start_lap()

    def close_window(self) -> MeterState:
        """Return this rank's state over the open window, and open a new window."""
        self._synchronize()
        self._closed.append(join(self._window))
        self._window = []
        return self._closed[-1]

    def close(self) -> MeterState:
        """Return this rank's state over all windows, and reset the meter."""
        self.close_window()
        closed, self._closed = self._closed, []
        return join(closed)

    def iteration_fields(self, window: MeterState) -> Record:
        """Return the mean scalars and the metrics for a log entry during an epoch."""
        fields = {**window.means(), **self._compute(window, "window")}
        if any(_in_iterations(metric) == "running" for metric in self.metrics):
            self._closed = [join(self._closed)]
            running = self._compute(self._closed[0], "running")
            fields.update({f"{name}_this_rank": value for name, value in running.items()})
        return fields

    def epoch_fields(self, total: MeterState) -> Record:
        """Return the mean scalars, all metrics and the video counts of a whole epoch or test."""
        counts = {"num_videos": len(total.ids), "num_skipped": len(total.unreadable)}
        return {**total.means(), **self._compute(total), **counts}

    def subset_fields(self, subset: MeterState) -> Record:
        """Return all metrics and the video count of some rows of an evaluation."""
        return {**self._compute(subset, is_partial=True), "num_videos": len(subset.ids)}

    def interval_fields(
        self, total: MeterState, groups: Sequence[str], variance_factor: float = 1.0
    ) -> Record:
        """Return the confidence intervals, as the fields `<name>_low` and `<name>_high`.

        Args:
            total: The gathered state of a whole test.
            groups: The group of each sample in `total`.
            variance_factor: See `intervals`.
        """
        field_statistics: dict[str, Statistic] = {}
        for metric, table in zip(self.metrics, total.tables, strict=True):
            if isinstance(metric, Metric) and table is not None:
                field_statistics |= metric.with_intervals(table)
        if not field_statistics:
            return {}
        fields: Record = {}
        for name, (low, high) in intervals(field_statistics, groups, variance_factor).items():
            fields[f"{name}_low"], fields[f"{name}_high"] = low, high
        fields["num_groups"] = len(set(groups))
        return fields

    def speed_fields(self, state: MeterState, ranks: int) -> Record:
        """Return the throughput, and the step times in seconds.

        Args:
            state: One rank's state, or the gathered state of all ranks.
            ranks: The number of ranks that `state` covers.
        """
        steps = max(state.steps, 1)
        throughput = len(state.ids) * self.clips_per_sample / max(state.seconds, 1e-9)
        rank_throughputs = [
            self.rank_throughput(rank_state) for rank_state in state.ranks or [state]
        ]
        busy_throughputs = [value for value in rank_throughputs if value]
        speeds = {
            "dt": state.seconds / steps,
            "dt_data": state.seconds_waiting / steps,
            "dt_net": (state.seconds - state.seconds_waiting) / steps,
            "samples_per_sec_worker": statistics.fmean(busy_throughputs or [0]),
        }
        if ranks == du.get_world_size():
            speeds["samples_per_sec"] = throughput
        fields: Record = {name: _rounded(value) for name, value in speeds.items()}
        if ranks > 1:
            fields["samples_per_sec_by_rank"] = [_rounded(value) for value in rank_throughputs]
        return fields

    def rank_throughput(self, state: MeterState) -> float:
        """Return one rank's clips per second, not counting the time it waited for other ranks."""
        return len(state.ids) * self.clips_per_sample / max(state.own_seconds, 1e-9)

    def state_dict(self) -> dict[str, Any]:
        """Return this rank's accumulated results, to save in a checkpoint."""
        self._synchronize()
        return {"window": vars(join(self._window)), "closed": vars(join(self._closed))}

    def load_states(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Load the combined `state_dict`s of any number of ranks."""
        self._window = [join_ranks([_restored(state["window"]) for state in states])]
        self._closed = [join_ranks([_restored(state["closed"]) for state in states])]

    def _synchronize(self) -> None:
        """Move the open window to the CPU, which waits for the GPU, and then record its time."""
        self._window = [MeterState(**to_cpu(vars(state))) for state in self._window]
        start, waited = self._lap_start, self._waited
        self._start_lap()
        if not self._is_paused:
            seconds = self._lap_start - start
            without_waiting = max(seconds - (self._waited - waited), 0)
            self._window.append(MeterState(seconds=seconds, own_seconds=without_waiting))

    def _start_lap(self) -> None:
        self._waited = waiting.seconds_so_far()
        self._lap_start = time.perf_counter()

    def _compute(
        self, state: MeterState, in_iterations: str | None = None, is_partial: bool = False
    ) -> Record:
        """Compute the metrics with this value of `Metric.in_iterations`, or all metrics if None."""
        fields: Record = {}
        owners = FieldOwners(state.sums)
        for metric in self._later_metrics:
            owners.add(metric, getattr(metric, "field_names", ()))
        for metric, table in zip(self.metrics, state.tables, strict=False):
            if table is None or in_iterations not in (None, _in_iterations(metric)):
                continue
            if (in_iterations or is_partial) and hasattr(metric, "compute_partial"):
                values = metric.compute_partial(table)
            else:
                values = metric.compute(table)
            owners.add(metric, values)
            fields.update({name: _to_python(value) for name, value in values.items()})
        all_metrics = [*self.metrics, *self._later_metrics]
        with_intervals = [metric for metric in all_metrics if _has_intervals(metric)]
        owners.check_derived_fields(with_intervals)
        return fields


def gather(state: MeterState) -> MeterState:
    """All-gather the states of all ranks into one, sorted by sample id. Every rank must call it."""
    states = du.all_gather_unaligned(state)
    ranks = [dataclasses.replace(rank_state, tables=[]) for rank_state in states]
    return dataclasses.replace(join_ranks(states).sorted_by_id(), ranks=ranks)


def _restored(state: Mapping[str, Any]) -> MeterState:
    # Older checkpoints lack `own_seconds`.
    return MeterState(**{"own_seconds": state["seconds"], **state})


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def _is_computed_on(split: str, metric: Metric) -> bool:
    splits = getattr(metric, "splits", Metric.splits)  # A metric need not derive from Metric.
    if isinstance(splits, str) or not splits or not set(splits) <= set(Metric.splits):
        raise UserError(
            f"{type(metric).__name__}.splits is {splits!r}. It must be a list of some of "
            f"{list(Metric.splits)}."
        )
    return split in splits


def _has_intervals(metric: Metric) -> bool:
    return isinstance(metric, Metric) and type(metric).with_intervals is not Metric.with_intervals


def _in_iterations(metric: Metric) -> str | None:
    return getattr(metric, "in_iterations", None)  # A metric need not derive from Metric.


def _to_python(value: Any) -> Any:
    """Turn a tensor or a NumPy value into a plain number or list, which JSON can hold."""
    return value.tolist() if hasattr(value, "tolist") else value
