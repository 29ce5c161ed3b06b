"""A training run, and what happens between its steps: stopping, saving and validating."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from slowvid.checkpoint.store import Kind
from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.best import BestScores
from slowvid.engine.checkpointer import Checkpointer, StepEnd
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.engine.log_records import TrainLog, evaluation_fields
from slowvid.engine.loops import Requests, eval_epoch, train_epoch
from slowvid.engine.step.finite import NonFiniteStep
from slowvid.engine.step.precise_norm import update_norm_statistics
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.distributed.failures import RankFailed, is_failed_collective
from slowvid.utils.seeding import seed_all
from slowvid.utils.signals import Stopped

logger = logging.getLogger(__name__)


class _Ended(Exception):
    """Training is over before its last step, as a hook or `TRAIN.PATIENCE` asked."""


class TrainPeriods(NamedTuple):
    """How often a run validates and saves."""

    validation: Period
    checkpoint: Period
    #: Between resume points.
    resume_seconds: float
    #: The batches of precise batch norm before each validation or checkpoint; 0 for none.
    precise_bn_batches: int


class _RecentBatch(NamedTuple):
    """What is kept of a batch until its step is known to be finite."""

    step: int
    source: int
    sample_ids: list[int]
    #: For each part, its videos' indices in the data set. They stay on the device.
    indices: list[Any]


@dataclass
class Trainer:
    run: Run
    train_loader: TrainLoader
    engine: TrainEngine
    log: TrainLog
    validation_sets: Sequence[Evaluation]
    best: BestScores
    checkpointer: Checkpointer
    periods: TrainPeriods
    #: What to tell a user whose job is stopped.
    how_to_resume: str

    def __post_init__(self) -> None:
        # On a GPU, a step is checked during the next one.
        self._recent_batches: deque[_RecentBatch] = deque(maxlen=2)
        #: Whether all ranks know that a hook has made this step the last.
        self._is_last = False

    def train(self, steps_taken: int, end: StepEnd, before_steps: Callable[[], None]) -> None:
        """Run to the end. After an error, save the last complete step if there is one.

        `before_steps` is not called if a resumed run turns out to have ended early.
        """
        self.engine.steps_taken = steps_taken
        if steps_taken:
            self.advance_to(self.train_loader.plan.clock(steps_taken - 1))
        try:
            for hook in self.run.hooks:
                hook.before_train(self.run)
            with contextlib.ExitStack() as loaders:
                loaders.enter_context(self.train_loader.loader)
                for evaluation in self.validation_sets:
                    loaders.enter_context(evaluation.loader)
                if steps_taken:
                    self._finish_step(self.train_loader.plan.clock(steps_taken - 1), end)
                before_steps()
                for batches in self.train_loader.epochs(steps_taken):
                    train_epoch(self.run, batches, self.engine, self.log, self)
        except _Ended as reason:
            logger.info(f"Training ends after step {self.run.step}: {reason}.")
        except Stopped:
            raise
        except NonFiniteStep as bad_step:
            error = bad_step.explain(self._videos_of(bad_step.clock), self.how_to_resume)
            self._save_after_error(error)
            raise error from None
        except Exception as error:
            self._save_after_error(error)
            if is_failed_collective(error) and (failure := du.failure_monitor().failure):
                raise RankFailed(failure) from None  # So that the log file names the cause.
            raise

    def remember_videos(self, clock: Clock, batch: LoadedBatch) -> None:
        sample_ids = [sample_id for part in batch.ids for sample_id in part]
        indices = [part.get("index", []) for part in batch.micro_batches]
        self._recent_batches.append(_RecentBatch(clock.step, batch.source, sample_ids, indices))

    def own_requests(self) -> Requests:
        is_overdue = time.monotonic() - self.checkpointer.saved_at > self.periods.resume_seconds
        return Requests(self.run.stop.signal, int(is_overdue), int(self.run.is_ending))

    def advance_to(self, clock: Clock) -> None:
        self.run.step, self.run.epoch = clock.step + 1, clock.epoch + 1
        self.run.samples_seen = self.train_loader.plan.samples_in(clock.step + 1)

    def _validation_due(self, clock: Clock) -> bool:
        is_due = self.periods.validation.ends_with(clock) or clock.ends_run or self._is_last
        return is_due and bool(self.validation_sets)

    def save_and_validate(self, clock: Clock, requests: Requests) -> None:
        """Every validation follows a save, so that a run stopped during it replays it."""
        if requests.end_training:
            self._is_last = self.run.is_ending = True  # The master saves `is_ending`.
        signal = requests.stop_signal
        periodic = self.periods.checkpoint.ends_with(clock) or clock.ends_run or self._is_last
        validating = self._validation_due(clock)
        if not (periodic or validating or requests.save or signal):
            return
        with self.log.meter.paused():
            self.engine.check_last_step_is_finite()
            if self.periods.precise_bn_batches and (periodic or validating):
                # These statistics can take longer than a launcher waits after a signal.
                self._save("resume", clock, signal, step_is_closed=False)
                self._update_norm_statistics(clock)
            kind: Kind = ("epoch" if clock.ends_epoch else "iter") if periodic else "resume"
            self._save(kind, clock, signal)
            if validating:
                self._validate(clock)
            if self._is_last:
                raise _Ended("a hook asked for it")

    def _save(self, kind: Kind, clock: Clock, signal: int, step_is_closed: bool = True) -> None:
        end = StepEnd(self._validation_due(clock), step_is_closed)
        path = self.checkpointer.save(kind, clock, end)
        if signal:
            raise Stopped(signal, f"saved {path}. {self.how_to_resume}")
        if kind != "resume":
            logger.info(f"Saved {path}.")

    def _validate(self, clock: Clock) -> None:
        for evaluation in self.validation_sets:
            du.check_in()
            with self.engine.for_evaluation() as nets:
                total = eval_epoch(self.run, evaluation, nets)
            fields = evaluation_fields(evaluation, total)
            self.run.emit("val_epoch", fields | self.best.least_errors(evaluation.name, fields))
            if self.best.is_new_best(evaluation.name, fields):
                self.checkpointer.save_best(clock, self.best.judged_on)
        if self.best.is_out_of_patience and not clock.ends_run:
            raise _Ended(f"{self.best.field} has not improved within TRAIN.PATIENCE")
        if any(du.all_gather_unaligned(self.run.is_ending)):
            raise _Ended("a hook asked for it")

    def _update_norm_statistics(self, clock: Clock) -> None:
        engine = self.engine
        seed_all(engine.seed, "precise norms", clock.step, du.get_rank())
        with (
            self.train_loader.batches_of_whole_epoch(
                clock, self.periods.precise_bn_batches
            ) as batches,
            engine.for_evaluation() as nets,
        ):
            engine.modes.enter(nets, clock.step)
            update_norm_statistics(engine.task, nets, batches, clock, engine.precision)

    def _finish_step(self, clock: Clock, end: StepEnd) -> None:
        if not end.step_is_closed:
            self.log.write_records(clock, self.engine.learning_rates(clock))
            self.save_and_validate(clock, Requests(end_training=int(self.run.is_ending)))
        elif end.validation_due:
            self._validate(clock)
        elif self.run.is_ending:
            raise _Ended("a hook asked for it")

    def _videos_of(self, clock: Clock) -> list[str]:
        [batch] = (batch for batch in self._recent_batches if batch.step == clock.step)
        dataset = self.train_loader.datasets[batch.source]
        return [dataset.name(int(index)) for part in batch.indices for index in part]

    def _save_after_error(self, error: Exception) -> None:
        """Save with all ranks if they can still work together, and else on the master alone."""
        monitor, engine = du.failure_monitor(), self.engine
        monitor.report(error)
        try:
            with_all_ranks = du.get_world_size() == 1 or monitor.ranks_are_in_step
            if not with_all_ranks and not monitor.abort_collectives():
                return
            step = self._return_to_last_complete_step()
            with_all_ranks = with_all_ranks and len(set(du.all_gather_unaligned(step))) == 1
            can_save = with_all_ranks or (du.is_master() and not engine.parallel.is_sharded)
            if can_save and step is not None and step > self.checkpointer.saved_step:
                self.advance_to(clock := self.train_loader.plan.clock(step - 1))
                path = self.checkpointer.save_after_error(clock, with_all_ranks)
                logger.info(f"Saved the last complete step to {path}.")
        except Exception as second_error:  # The first error is the one to raise.
            logger.warning(f"The last complete step could not be saved. {second_error}")

    def _return_to_last_complete_step(self) -> int | None:
        """Return the number of complete steps, or None if the error came during an update."""
        if self.engine.is_mid_step:
            return None
        self.engine.undo_unfinished_step()
        with contextlib.suppress(NonFiniteStep):
            self.engine.check_last_step_is_finite()
        for batch in self._recent_batches:
            if batch.step >= self.engine.steps_taken:
                self.log.meter.discard(batch.sample_ids)
        return self.engine.steps_taken
