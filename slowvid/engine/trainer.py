"""A training run, and what happens between its steps: stopping, saving and validating."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from slowvid.checkpoint.store import Kind
from slowvid.engine.best import BestScores
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.feed import Feed
from slowvid.engine.hooks.base import Run
from slowvid.engine.log_records import TrainLog, evaluation_fields
from slowvid.engine.loops import eval_epoch, train_epoch
from slowvid.engine.resume_points import ResumePoints, StepEnd
from slowvid.engine.step.agreement import Agreement, Verdict
from slowvid.engine.step.precise_norm import update_norm_statistics
from slowvid.engine.step.stepper import Stepper
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import seed_all
from slowvid.utils.signals import Stopped
from slowvid.utils.types import Output

logger = logging.getLogger(__name__)

T = TypeVar("T")


class _Ended(Exception):
    """Training is over before its last step, as a hook or `TRAIN.PATIENCE` asked."""


class Cadence(NamedTuple):
    """How often a run validates and saves."""

    validation: Period
    checkpoint: Period
    #: Between resume points.
    seconds: float
    #: The batches of precise batch norm before each validation or checkpoint; 0 for none.
    precise_batches: int


@dataclass
class Trainer:
    run: Run
    feed: Feed
    stepper: Stepper
    log: TrainLog
    validation_sets: Sequence[Evaluation]
    best: BestScores
    resume_points: ResumePoints
    cadence: Cadence
    #: What to tell a user whose job is stopped.
    how_to_resume: str

    def __post_init__(self) -> None:
        self._agreement = Agreement(self.stepper.precision.device)
        self._hosts = du.new_host_group() if self.stepper.parallel.is_sharded else None
        self._is_between_steps = True
        #: Whether all ranks know that a hook has made this step the last.
        self._is_last = False

    def train(self, steps_taken: int, end: StepEnd, before_steps: Callable[[], None]) -> None:
        """Run to the end. After an error, save the last whole step if there is one.

        `before_steps` is not called if a resumed run turns out to have ended early.
        """
        if steps_taken:
            self._advance_to(self.feed.plan.clock(steps_taken - 1))
        for hook in self.run.hooks:
            hook.before_train(self.run)
        try:
            with contextlib.ExitStack() as loaders:
                loaders.enter_context(self.feed.loader)
                for evaluation in self.validation_sets:
                    loaders.enter_context(evaluation.loader)
                if steps_taken:
                    self._finish_step(self.feed.plan.clock(steps_taken - 1), end)
                before_steps()
                for batches in self.feed.epochs(steps_taken):
                    train_epoch(self.run, batches, self.stepper, self.log, self)
        except _Ended as reason:
            logger.info(f"Training ends after step {self.run.step}: {reason}.")
        except Exception:
            self._save_after_error()
            raise

    def on_all_ranks(self, batches: Iterator[T]) -> Iterator[T]:
        """A sharded save takes every rank, so all must hear before a step that one cannot read."""
        if not self.stepper.parallel.is_sharded:
            yield from batches
            return
        while True:
            try:
                batch, error = next(batches, None), None
            except UserError as own:
                batch, error = None, own
            if error := next(filter(None, du.all_gather_unaligned(error, self._hosts)), None):
                if self.run.step > self.resume_points.saved_step:
                    self._agreement.settle()
                    clock = self.feed.plan.clock(self.run.step - 1)
                    path = self.resume_points.save("resume", clock, StepEnd())
                    logger.info(f"Saved the last whole step to {path}.")
                raise error
            if batch is None:
                return
            yield batch

    @contextlib.contextmanager
    def completing(self, clock: Clock) -> Iterator[None]:
        """Inside, the state belongs to neither step, and an error must not save it."""
        self._is_between_steps = False
        self._advance_to(clock)
        yield
        self._is_between_steps = True

    def agree(self, clock: Clock, outputs: Sequence[Output]) -> Verdict:
        overdue = time.monotonic() - self.resume_points.saved_at > self.cadence.seconds
        scalars = [out.scalars for out in outputs]
        return self._agreement.vote(
            clock, scalars, self.run.stop.signal, overdue, self.run.is_ending
        )

    def _validation_due(self, clock: Clock) -> bool:
        is_due = self.cadence.validation.ends_with(clock) or clock.ends_run or self._is_last
        return is_due and bool(self.validation_sets)

    def save_and_validate(self, clock: Clock, verdict: Verdict) -> None:
        """Every validation follows a save, so that a run stopped during it replays it."""
        self._is_last |= verdict.end
        self.run.is_ending |= verdict.end  # So that the master saves it.
        periodic = self.cadence.checkpoint.ends_with(clock) or clock.ends_run or self._is_last
        validating = self._validation_due(clock)
        if not (periodic or validating or verdict.save or verdict.signal):
            return
        with self.log.meter.paused():
            with self.completing(clock):
                signal = self._agreement.settle().signal or verdict.signal
            if self.cadence.precise_batches and (periodic or validating):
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
        path = self.resume_points.save(kind, clock, end)
        if signal:
            raise Stopped(signal, f"saved {path}. {self.how_to_resume}")
        if kind != "resume":
            logger.info(f"Saved {path}.")

    def _validate(self, clock: Clock) -> None:
        for evaluation in self.validation_sets:
            with self.stepper.for_evaluation() as nets:
                total = eval_epoch(self.run, evaluation, nets)
            fields = evaluation_fields(evaluation, total)
            self.run.emit("val_epoch", fields | self.best.least_errors(evaluation.name, fields))
            if self.best.is_new_best(evaluation.name, fields):
                self.resume_points.save_best(clock, self.best.judged_on)
        if self.best.is_out_of_patience and not clock.ends_run:
            raise _Ended(f"{self.best.field} has not improved within TRAIN.PATIENCE")
        if any(du.all_gather_unaligned(self.run.is_ending)):
            raise _Ended("a hook asked for it")

    def _update_norm_statistics(self, clock: Clock) -> None:
        stepper = self.stepper
        seed_all(stepper.seed, "precise norms", clock.step, du.get_rank())
        with (
            self.feed.batches_of_whole_epoch(clock, self.cadence.precise_batches) as batches,
            stepper.for_evaluation() as nets,
        ):
            update_norm_statistics(stepper.task, nets, batches, clock, stepper.precision)

    def _finish_step(self, clock: Clock, end: StepEnd) -> None:
        if not end.step_is_closed:
            self.save_and_validate(clock, Verdict(end=self.run.is_ending))
        elif end.validation_due:
            self._validate(clock)
        elif self.run.is_ending:
            raise _Ended("a hook asked for it")

    def _advance_to(self, clock: Clock) -> None:
        self.run.step, self.run.epoch = clock.step + 1, clock.epoch + 1
        self.run.samples_seen = self.feed.plan.samples_in(clock.step + 1)

    def _save_after_error(self) -> None:
        is_unsaved = self.run.step > self.resume_points.saved_step
        is_whole = self._is_between_steps and not self.stepper.is_mid_step
        if du.is_master() and is_whole and is_unsaved and not self.stepper.parallel.is_sharded:
            try:
                clock = self.feed.plan.clock(self.run.step - 1)
                path = self.resume_points.save_alone(clock, StepEnd(step_is_closed=False))
                logger.info(f"Saved the last whole step to {path}.")
            except Exception as error:  # The first error is the one to raise.
                logger.warning(f"The last whole step could not be saved. {error}")
