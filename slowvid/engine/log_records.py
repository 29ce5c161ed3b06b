"""Turning meters into log records, and into warnings about unreadable videos and slow ranks."""

import logging
import math
import statistics
from collections.abc import Mapping, Sequence

import psutil
import torch

from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.meters.breakdown import breakdown_fields
from slowvid.meters.meter import Meter, gather
from slowvid.meters.per_class import POSITIVE_CLASS_FIELDS
from slowvid.meters.state import MeterState
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)

_GIB = 2**30
_MAX_VALUES_SHOWN = 20
# A rank is reported as slow if its throughput is below this share of the other ranks' median, and
# if that costs an epoch more than this many seconds.
_SLOW_RANK_SHARE = 0.75
_SLOW_RANK_SECONDS = 0.1


class TrainLog:
    """Writes the `train_iter` and `train_epoch` records, and counts unreadable videos.

    Args:
        run: Receives the records, and passes them to its hooks.
        meter: This rank's training meter.
        period: How often to write a `train_iter` record.
        num_items: The number of training videos.
        max_unreadable: The fraction of the videos that may fail to decode.
    """

    def __init__(
        self, run: Run, meter: Meter, period: Period, num_items: int, max_unreadable: float
    ) -> None:
        self.run, self.meter, self.period = run, meter, period
        self._max_unreadable = math.ceil(max_unreadable * num_items)
        #: For each video that some rank could not decode, the reason.
        self._unreadable: dict[str, str] = {}

    def is_due(self, clock: Clock) -> bool:
        return self.period.ends_with(clock) or clock.ends_epoch or clock.ends_run

    def log_stats(self, clock: Clock, learning_rates: Record) -> None:
        """Write the records that are due after this step. All ranks must call this.

        If a metric fails, the meter keeps its rows, so that a resumed run can write the record.
        """
        if self.period.ends_with(clock):
            self._log_iter_stats(clock, learning_rates)
        if clock.ends_epoch or clock.ends_run:
            self._log_epoch_stats(clock, learning_rates)

    def raise_if_too_many_unreadable(self) -> None:
        if len(self._unreadable) > self._max_unreadable:
            raise UserError(
                f"{len(self._unreadable)} training videos cannot be read, and "
                f"DATA_LOADER.MAX_UNREADABLE allows {self._max_unreadable}: "
                f"{some_of(self._unreadable)}. `slowvid check` lists every bad file."
            )

    def _log_iter_stats(self, clock: Clock, learning_rates: Record) -> None:
        with self.meter.unchanged_on_error():
            window = self._gather(self.meter.close_window())
            if not window.ids:  # The record was written before the run was resumed.
                return
            fields = self.meter.iteration_fields(window) if du.is_master() else {}
            # If a metric has failed on the master, all ranks must keep their rows.
            du.raise_if_any_rank_failed()
        if du.is_master():
            position = {"iter": clock.step_in_epoch + 1, "num_iters": clock.steps_in_epoch}
            speed = self._speed_fields(window, clock)
            self.run.emit("train_iter", fields | position | learning_rates | speed)

    def _log_epoch_stats(self, clock: Clock, learning_rates: Record) -> None:
        with self.meter.unchanged_on_error():
            total = self._gather(self.meter.close())
            if not total.ids:
                return
            fields = self.meter.epoch_fields(total) if du.is_master() else {}
            du.raise_if_any_rank_failed()
        if du.is_master():
            self.run.emit("train_epoch", fields | learning_rates | self._speed_fields(total, clock))
            self._warn_of_slow_rank(total.ranks)

    def _gather(self, local_state: MeterState) -> MeterState:
        """All-gather the meters' states, and warn once of each video that cannot be read."""
        total = gather(local_state)
        newly_unreadable = {
            name: reason
            for name, reason in total.unreadable.items()
            if name not in self._unreadable
        }
        _warn_of_unreadable(newly_unreadable, "Another video takes the place of")
        self._unreadable.update(newly_unreadable)
        return total

    def _warn_of_slow_rank(self, states: Sequence[MeterState]) -> None:
        """`states` has each rank's meter state. Time spent waiting for other ranks is left out."""
        throughputs = {
            rank: self.meter.rank_throughput(state)
            for rank, state in enumerate(states)
            if state.ids
        }
        if len(throughputs) < 2:
            return
        slow_rank = min(throughputs, key=lambda rank: throughputs[rank])
        slow_throughput = throughputs.pop(slow_rank)
        usual_throughput = statistics.median(throughputs.values())
        state = states[slow_rank]
        seconds_lost = state.own_seconds * (1 - slow_throughput / usual_throughput)
        is_slow = slow_throughput < _SLOW_RANK_SHARE * usual_throughput
        if is_slow and seconds_lost > _SLOW_RANK_SECONDS:
            logger.warning(
                f"Rank {slow_rank} (shard {slow_rank // du.get_local_size()}) holds the job up: "
                f"its throughput is {slow_throughput:.4g} samples/s, and that of the other ranks "
                f"{usual_throughput:.4g}. It waited {state.seconds_waiting:.1f} of its "
                f"{state.own_seconds:.1f} s for data."
            )

    def _speed_fields(self, state: MeterState, clock: Clock) -> Record:
        fields = self.meter.speed_fields(state, du.get_world_size())
        eta = round(fields["dt"] * (clock.num_steps - clock.step - 1), 1)
        return {**fields, "eta": eta, "num_epochs": clock.num_epochs, **_memory_fields()}


def log_eval_iter_stats(run: Run, evaluation: Evaluation, step: int) -> None:
    """Write a `val_iter` record if one is due.

    Ranks take unequal numbers of steps in evaluation, so the record has only the master's samples.
    """
    is_due = evaluation.log_every and step % evaluation.log_every == 0
    if not (is_due and du.is_master()):
        return
    meter, num_steps = evaluation.meter, len(evaluation.requests)
    window = meter.close_window()
    speed = meter.speed_fields(window, ranks=1)
    position = {"iter": step, "num_iters": num_steps, "scope": "this_rank", **evaluation.labels}
    times = {"time_diff": speed["dt"], "eta": round(speed["dt"] * (num_steps - step), 1)}
    fields = meter.iteration_fields(window)
    run.emit("val_iter", fields | position | speed | times | _memory_fields())


def evaluation_fields(evaluation: Evaluation, total: MeterState) -> Record:
    """Compute the fields of a `val_epoch` or `test_final` record from `eval_epoch`'s result.

    All ranks must call this.
    """
    meter = evaluation.meter

    def compute_metrics() -> Record:
        fields = meter.epoch_fields(total)
        groups = evaluation.groups(total) if evaluation.split == "test" else None
        if groups is not None:  # Only a test has confidence intervals.
            fields |= meter.interval_fields(total, groups)
        return fields | breakdown_fields(meter, total, evaluation.breakdown_columns(total), groups)

    fields = du.on_master(compute_metrics)
    speed = meter.speed_fields(total, du.get_world_size())
    duration = {"time_diff": round(total.seconds, 3)}
    return evaluation.labels | fields | speed | duration | _memory_fields()


def check_evaluation(evaluation: Evaluation, total: MeterState) -> None:
    """Warn of skipped videos, and raise an error if the scores would mislead."""
    _warn_of_unreadable(total.unreadable, f"The {evaluation.title} set skips")
    for item in set(evaluation.items).symmetric_difference(total.ids):
        if evaluation.dataset.name(item) not in total.unreadable:
            raise RuntimeError(f"The ranks did not evaluate sample {item} exactly once.")
    if not total.ids:
        raise UserError(f"No video of the {evaluation.title} set can be read.")
    for name, mean in total.means().items():
        if not math.isfinite(mean):
            raise UserError(
                f"{name} is not finite on the {evaluation.title} set, so its scores would mean "
                "nothing. The weights have diverged, or overflow in TRAIN.AMP_DTYPE."
            )


def result_summary(fields: Record, class_names: Sequence[str]) -> str:
    """Return the scores of `evaluation_fields` as text. A binary task also gets each class's."""
    # The metrics' fields come before `num_videos`, and the timings after it.
    metric_names = list(fields)[: list(fields).index("num_videos")]
    scores = {name: fields[name] for name in metric_names if isinstance(fields[name], float)}
    if "positive_class" not in fields:
        return _format_scores(scores, intervals=fields)

    per_class = {
        name: fields[f"class_{name}"]
        for name in POSITIVE_CLASS_FIELDS
        if f"class_{name}" in metric_names
    }
    overall = {name: value for name, value in scores.items() if name not in per_class}
    sections = [_format_scores(overall, intervals=fields)] if overall else []
    for label, class_name in enumerate(map(str, class_names or (0, 1))):
        class_scores = {name: values[label] for name, values in per_class.items()}
        if class_name == fields["positive_class"]:  # Only this class has confidence intervals.
            text = _format_scores(class_scores, intervals=fields)
            sections.append(f"{class_name} (positive): {text}")
        else:
            sections.append(f"{class_name}: {_format_scores(class_scores, intervals={})}")
    return "; ".join(sections)


def breakdown_summary(fields: Record, class_names: Sequence[str]) -> str:
    """Return a further line of scores for each value of each column in `METRICS_BY`."""
    text = ""
    for column, fields_by_value in fields.get("metrics_by", {}).items():
        for value, own in list(fields_by_value.items())[:_MAX_VALUES_SHOWN]:
            summary = result_summary(own, class_names) or "no score is defined"
            videos = "1 video" if own["num_videos"] == 1 else f"{own['num_videos']} videos"
            text += f"\n  {column} {value!r}, {videos}: {summary}"
        if len(fields_by_value) > _MAX_VALUES_SHOWN:
            text += f"\n  metrics.jsonl has all {len(fields_by_value)} values of {column}."
    return text


def interval_note(fields: Record) -> str:
    """Return a sentence that explains the confidence intervals in `result_summary`."""
    if "num_groups" not in fields:
        return ""
    if any(name.endswith("_low") for name in fields):
        return f" Brackets are 95% intervals, over {fields['num_groups']} groups."
    return f" {fields['num_groups']} groups give no interval."


def _format_scores(scores: Mapping[str, float | None], intervals: Record) -> str:
    """List the scores, each with its `NAME_low` and `NAME_high` if `intervals` has them."""
    texts = []
    for name, value in scores.items():
        low, high = intervals.get(f"{name}_low"), intervals.get(f"{name}_high")
        if value is None:
            texts.append(f"{name} undefined")
        elif low is None:
            texts.append(f"{name} {value:.4f}")
        else:
            texts.append(f"{name} {value:.4f} [{low:.4g}, {high:.4g}]")
    return ", ".join(texts)


def _warn_of_unreadable(reasons: Mapping[str, str], consequence: str) -> None:
    if du.is_master():
        for name, reason in sorted(reasons.items()):
            logger.warning(f"{consequence} {name}. {reason}")


def _memory_fields() -> Record:
    """Return the peak GPU memory and the machine's used RAM, in GiB."""
    gpu_peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
    memory = psutil.virtual_memory()
    used = memory.total - memory.available
    return {"gpu_mem": round(gpu_peak / _GIB, 3), "RAM": round(used / _GIB, 3)}
