"""From meters to log records, and to warnings and errors about what they counted."""

import logging
import math
import statistics
from collections.abc import Mapping, Sequence

import psutil
import torch

from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.meters.meter import Meter, gather
from slowvid.meters.per_class import OF_ONE_CLASS
from slowvid.meters.state import MeterState
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)

_GIB = 2**30
# A rank lags if it is below this share of the others' rate, and costs an epoch this many seconds.
_LAGGING_SHARE, _LAGGING_SECONDS = 0.75, 0.1


class TrainLog:
    """Writes `train_iter` and `train_epoch` records, and keeps count of unreadable videos."""

    def __init__(
        self, run: Run, meter: Meter, period: Period, num_items: int, max_unreadable: float
    ) -> None:
        self.run, self.meter, self.period = run, meter, period
        self._limit = math.ceil(max_unreadable * num_items)
        self._unreadable: dict[str, str] = {}

    def is_due(self, clock: Clock) -> bool:
        return self.period.ends_with(clock) or clock.ends_epoch or clock.ends_run

    def write_records(self, clock: Clock, rates: Record) -> None:
        """Write the records that are due after this step and not yet written. A collective.

        If a metric fails, the meter keeps its rows, so that a resumed run can write the record.
        """
        if self.period.ends_with(clock):
            self._write_iteration(clock, rates)
        if clock.ends_epoch or clock.ends_run:
            self._write_epoch(clock, rates)

    def _write_iteration(self, clock: Clock, rates: Record) -> None:
        with self.meter.unchanged_on_error():
            window = self._gather(self.meter.close_window())
            if not window.ids:
                return
            fields = self.meter.iteration_fields(window) if du.is_master() else {}
            du.check_in()  # If a metric has failed on the master, all ranks keep their rows.
        if du.is_master():
            place = {"iter": clock.step_in_epoch + 1, "num_iters": clock.steps_in_epoch}
            self.run.emit("train_iter", fields | place | rates | self._speed(window, clock))

    def _write_epoch(self, clock: Clock, rates: Record) -> None:
        with self.meter.unchanged_on_error():
            total = self._gather(self.meter.close())
            if not total.ids:
                return
            fields = self.meter.epoch_fields(total) if du.is_master() else {}
            du.check_in()
        if du.is_master():
            self.run.emit("train_epoch", fields | rates | self._speed(total, clock))
            self._name_lagging_rank(total.ranks)

    def check_unreadable(self) -> None:
        if len(self._unreadable) > self._limit:
            raise UserError(
                f"{len(self._unreadable)} training videos cannot be read, and "
                f"DATA_LOADER.MAX_UNREADABLE allows {self._limit}: {some_of(self._unreadable)}. "
                "`slowvid check` lists every bad file."
            )

    def _gather(self, tally: MeterState) -> MeterState:
        total = gather(tally)
        new = {name: why for name, why in total.unreadable.items() if name not in self._unreadable}
        _name_unreadable(new, "Another video takes the place of")
        self._unreadable.update(new)
        return total

    def _name_lagging_rank(self, ranks: Sequence[MeterState]) -> None:
        rates = {rank: self.meter.own_rate(own) for rank, own in enumerate(ranks) if own.ids}
        if len(rates) < 2:
            return
        slowest = min(rates, key=rates.__getitem__)
        rate, own = rates.pop(slowest), ranks[slowest]
        usual = statistics.median(rates.values())
        lost = own.own_seconds * (1 - rate / usual)
        if rate < _LAGGING_SHARE * usual and lost > _LAGGING_SECONDS:
            logger.warning(
                f"Rank {slowest} (shard {slowest // du.get_local_size()}) holds the job up: it "
                f"takes {rate:.4g} samples a second, and the others {usual:.4g}. It waited "
                f"{own.seconds_waiting:.1f} of its {own.own_seconds:.1f} s for data."
            )

    def _speed(self, tally: MeterState, clock: Clock) -> Record:
        fields = self.meter.speed_fields(tally, du.get_world_size())
        eta = round(fields["dt"] * (clock.num_steps - clock.step - 1), 1)
        return {**fields, "eta": eta, "num_epochs": clock.num_epochs, **_memory()}


def log_eval_iteration(run: Run, evaluation: Evaluation, step: int) -> None:
    """Ranks take unequal steps here, so the record can only speak of the master's samples."""
    if du.is_master() and evaluation.log_every and step % evaluation.log_every == 0:
        meter, num_steps = evaluation.meter, len(evaluation.requests)
        window = meter.close_window()
        speed = meter.speed_fields(window, ranks=1)
        place = {"iter": step, "num_iters": num_steps, "scope": "this_rank", **evaluation.labels}
        times = {"time_diff": speed["dt"], "eta": round(speed["dt"] * (num_steps - step), 1)}
        run.emit("val_iter", meter.iteration_fields(window) | place | speed | times | _memory())


def evaluation_fields(evaluation: Evaluation, total: MeterState) -> Record:
    """Return the fields of a `val_epoch` or `test_final` record. A collective."""
    fields = du.on_master(lambda: evaluation.meter.epoch_fields(total))
    if evaluation.split == "test":
        fields |= du.on_master(
            lambda: evaluation.meter.interval_fields(total, evaluation.groups(total))
        )
    speed = evaluation.meter.speed_fields(total, du.get_world_size())
    return evaluation.labels | fields | speed | {"time_diff": round(total.seconds, 3)} | _memory()


def result_summary(fields: Record, class_names: Sequence[str]) -> str:
    """Return the scores of `evaluation_fields` as text. Of two classes, each is given by name."""
    names = list(fields)[: list(fields).index("num_videos")]
    scores = {name: fields[name] for name in names if isinstance(fields[name], float)}
    if "positive_class" not in fields:
        return _listed(scores, fields)
    by_class = {name: fields[f"class_{name}"] for name in OF_ONE_CLASS if f"class_{name}" in names}
    parts = [
        _listed({name: value for name, value in scores.items() if name not in by_class}, fields)
    ]
    for label, name in enumerate(map(str, class_names or (0, 1))):
        title = f"{name} (positive)" if name == fields["positive_class"] else name
        ends = fields if name == fields["positive_class"] else {}
        parts.append(
            f"{title}: {_listed({key: row[label] for key, row in by_class.items()}, ends)}"
        )
    return "; ".join(filter(None, parts))


def check_evaluation(evaluation: Evaluation, total: MeterState) -> None:
    """Name the skipped videos, and refuse to report scores that would mislead."""
    _name_unreadable(total.unreadable, f"The {evaluation.title} set goes without")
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


def _listed(scores: Mapping[str, float | None], fields: Record) -> str:
    def interval(name: str) -> str:
        low, high = fields.get(f"{name}_low"), fields.get(f"{name}_high")
        return "" if low is None else f" [{low:.4g}, {high:.4g}]"

    return ", ".join(
        f"{name} undefined" if value is None else f"{name} {value:.4f}{interval(name)}"
        for name, value in scores.items()
    )


def interval_note(fields: Record) -> str:
    """Say what the brackets of `result_summary` are."""
    if "num_groups" not in fields:
        return ""
    count, has_any = fields["num_groups"], any(name.endswith("_low") for name in fields)
    brackets = (
        f"Brackets are 95% intervals, over {count} groups."
        if has_any
        else f"{count} groups give no interval."
    )
    return f" {brackets}"


def _name_unreadable(reasons: Mapping[str, str], consequence: str) -> None:
    for name, reason in sorted(reasons.items()) if du.is_master() else []:
        logger.warning(f"{consequence} {name}. {reason}")


def _memory() -> Record:
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
    memory = psutil.virtual_memory()
    used = memory.total - memory.available
    return {"gpu_mem": round(peak / _GIB, 3), "RAM": round(used / _GIB, 3)}
