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
from slowvid.engine.loops import StepFlags, eval_epoch, train_epoch
from slowvid.engine.step.finite import NonFiniteStep
from slowvid.engine.step.precise_norm import update_norm_statistics
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.distributed.failures import RankFailed, is_failed_collective
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.progress import with_progress
from slowvid.utils.seeding import seed_all
from slowvid.utils.signals import Stopped

logger = logging.getLogger(__name__)


class _TrainingEnded(Exception):
    """Training is over before its last step, because of a hook or `TRAIN.PATIENCE`."""


class TrainPeriods(NamedTuple):
    """How often a run validates and saves."""

    validation: Period
    checkpoint: Period
    #: The seconds after any save at which a checkpoint for resuming is due.
    resume_seconds: float
    #: The number of batches for precise batch norm before each validation or checkpoint, or 0.
    precise_bn_batches: int


class _RecentBatch(NamedTuple):
    """What is kept of a batch until its step is known to be finite."""

    step: int
    dataset_index: int
    sample_ids: list[int]
    #: For each micro-batch, its videos' indices in the data set. They stay on the device.
    video_indices: list[Any]


@dataclass
class Trainer:
    """Calls `train_epoch` for each epoch, and saves, validates and stops between its steps."""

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
    #: Given the clock of a step that was not finite, returns a sentence on the layer at fault.
    find_anomaly: Callable[[Clock], str] = lambda clock: (
        "To find the layer at fault, add TRAIN.DETECT_ANOMALY True."
    )

    def __post_init__(self) -> None:
        # Two, because on a GPU a step is checked for NaN during the next step.
        self._recent_batches: deque[_RecentBatch] = deque(maxlen=2)
        #: Whether all ranks know that a hook has made this step the last.
        self._is_last_step = False

    def train(self, steps_taken: int, end: StepEnd, before_steps: Callable[[], None]) -> None:
        """Train to the end of the run. After an error, save the last complete step.

        Args:
            steps_taken: The step count of the resumed checkpoint, or 0 for a new run.
            end: What was still to do for the checkpoint's last step when it was saved.
            before_steps: Called before the first epoch, but not if a resumed run turns out to
                have ended early.
        """
        plan = self.train_loader.plan
        self.engine.steps_taken = steps_taken
        if steps_taken:
            self.count_step(plan.clock(steps_taken - 1))
        self.run.validation_sets = [evaluation.name for evaluation in self.validation_sets]
        try:
            for hook in self.run.hooks:
                hook.before_train(self.run)
            with contextlib.ExitStack() as loaders:
                loaders.enter_context(self.train_loader.loader)
                for evaluation in self.validation_sets:
                    loaders.enter_context(evaluation.loader)
                if steps_taken:
                    self._finish_resumed_step(plan.clock(steps_taken - 1), end)
                before_steps()
                for batches in self.train_loader.epochs(steps_taken):
                    train_epoch(self.run, batches, self.engine, self.log, self)
        except _TrainingEnded as reason:
            logger.info(f"Training ends after step {self.run.step}: {reason}.")
        except Stopped:
            raise
        except NonFiniteStep as bad_step:
            videos, anomaly = self._videos_of(bad_step.clock), self.find_anomaly(bad_step.clock)
            error = bad_step.explain(videos, anomaly, self.how_to_resume)
            self._save_after_error(error)
            raise error from None
        except Exception as error:
            self._save_after_error(error)
            failure = du.failure_monitor().failure
            if failure and is_failed_collective(error):
                raise RankFailed(failure) from None  # So that the log file names the cause.
            raise

    def remember_batch(self, clock: Clock, batch: LoadedBatch) -> None:
        """Keep a batch's sample ids and videos, in case its step has to be undone."""
        sample_ids = [sample_id for ids in batch.ids for sample_id in ids]
        indices = [micro_batch.get("index", []) for micro_batch in batch.micro_batches]
        self._recent_batches.append(_RecentBatch(clock.step, batch.source, sample_ids, indices))

    def local_flags(self) -> StepFlags:
        """Return what this rank asks all ranks to do after the current step."""
        seconds_since_save = time.monotonic() - self.checkpointer.saved_at
        return StepFlags(
            stop_signal=self.run.stop.signal,
            save_checkpoint=int(seconds_since_save > self.periods.resume_seconds),
            end_training=int(self.run.is_ending),
        )

    def count_step(self, clock: Clock) -> None:
        """Count the clock's step as done, in the counters that hooks and checkpoints read."""
        self.run.step = clock.step + 1
        self.run.epoch = clock.epoch + 1
        self.run.samples_seen = self.train_loader.plan.samples_in(clock.step + 1)

    def save_and_validate_if_due(self, clock: Clock, flags: StepFlags) -> None:
        """Save a checkpoint and validate, if the periods or the all-reduced `flags` call for it.

        Every validation follows a save, so a run that is stopped while validating loses no step.
        """
        if flags.end_training:
            self._is_last_step = True
            self.run.is_ending = True  # On the master too, which writes it to the checkpoint.
        signal = flags.stop_signal
        checkpoint_due = self._is_due(self.periods.checkpoint, clock)
        validation_due = self._validation_due(clock)
        if not (checkpoint_due or validation_due or flags.save_checkpoint or signal):
            return

        kind: Kind = "resume"
        if checkpoint_due:
            kind = "epoch" if clock.ends_epoch else "iter"
        with self.log.meter.paused():
            self.engine.check_last_step_is_finite()
            if self.periods.precise_bn_batches and (checkpoint_due or validation_due):
                # Save first: precise batch norm can take longer than a launcher waits after a
                # signal.
                self._save("resume", clock, signal, step_is_closed=False)
                self._run_precise_batch_norm(clock)
            self._save(kind, clock, signal)
            if validation_due:
                self._validate(clock)
            if self._is_last_step:
                raise _TrainingEnded("a hook or a debugging option asked for it")

    def _is_due(self, period: Period, clock: Clock) -> bool:
        return period.ends_with(clock) or clock.ends_run or self._is_last_step

    def _validation_due(self, clock: Clock) -> bool:
        return self._is_due(self.periods.validation, clock) and bool(self.validation_sets)

    def _save(self, kind: Kind, clock: Clock, signal: int, step_is_closed: bool = True) -> None:
        """Save a checkpoint, and then raise `Stopped` if a rank got a stop `signal`."""
        end = StepEnd(self._validation_due(clock), step_is_closed)
        path = self.checkpointer.save(kind, clock, end)
        if signal:
            raise Stopped(signal, f"saved {path}. {self.how_to_resume}")
        if kind != "resume":
            logger.info(f"Saved {path}.", extra={FILE_ONLY: True})

    def _validate(self, clock: Clock) -> None:
        """Evaluate each validation set, save a new best checkpoint, and stop early if asked."""
        for evaluation in self.validation_sets:
            du.raise_if_any_rank_failed()
            with self.engine.for_evaluation() as nets:
                predictions = eval_epoch(self.run, evaluation, nets)
            fields = evaluation_fields(evaluation, predictions)
            min_errors = self.best.update_min_errors(evaluation.name, fields)
            self.run.emit("val_epoch", fields | min_errors)
            if self.best.update_best(evaluation.name, fields):
                self.checkpointer.save_best(clock, self.best.judged_on)
        if self.best.is_out_of_patience and not clock.ends_run:
            raise _TrainingEnded(f"{self.best.field} has not improved within TRAIN.PATIENCE")
        if any(du.all_gather_unaligned(self.run.is_ending)):
            raise _TrainingEnded("a hook or a debugging option asked for it")

    def _run_precise_batch_norm(self, clock: Clock) -> None:
        engine, num_batches = self.engine, self.periods.precise_bn_batches
        seed_all(engine.seed, "precise norms", clock.step, du.get_rank())
        with (
            self.train_loader.batches_of_whole_epoch(clock, num_batches) as batches,
            engine.for_evaluation() as nets,
        ):
            engine.modes.enter(nets, clock.step)
            shown = with_progress(batches, "Precise batch norm", num_batches, "batches")
            update_norm_statistics(engine.task, nets, shown, clock, engine.precision)

    def _finish_resumed_step(self, clock: Clock, end: StepEnd) -> None:
        """Do the logging, saving or validation that the checkpoint's last step still lacked."""
        if not end.step_is_closed:
            self.log.log_stats(clock, self.engine.learning_rates(clock))
            self.save_and_validate_if_due(clock, StepFlags(end_training=int(self.run.is_ending)))
        elif end.validation_due:
            self._validate(clock)
        elif self.run.is_ending:
            raise _TrainingEnded("a hook or a debugging option asked for it")

    def _videos_of(self, clock: Clock) -> list[str]:
        """Return the names of the videos in this rank's batch at a recent step."""
        [batch] = (batch for batch in self._recent_batches if batch.step == clock.step)
        dataset = self.train_loader.datasets[batch.dataset_index]
        return [dataset.name(int(index)) for indices in batch.video_indices for index in indices]

    def _save_after_error(self, error: Exception) -> None:
        """Save with all ranks if they can still work together, and else on the master alone."""
        monitor = du.failure_monitor()
        monitor.report(error)
        try:
            with_all_ranks = du.get_world_size() == 1 or monitor.ranks_are_in_step
            if not with_all_ranks:
                weights_are_valid = monitor.abort_collectives()
                if not weights_are_valid:
                    return
            step = self._return_to_last_complete_step()
            if with_all_ranks:  # The ranks must also have returned to the same step.
                with_all_ranks = len(set(du.all_gather_unaligned(step))) == 1
            can_save_alone = du.is_master() and not self.engine.parallel.is_sharded
            if not (with_all_ranks or can_save_alone):
                return
            if step is not None and step > self.checkpointer.saved_step:
                clock = self.train_loader.plan.clock(step - 1)
                self.count_step(clock)
                path = self.checkpointer.save_after_error(clock, with_all_ranks)
                logger.info(f"Saved the last complete step to {path}.")
        except Exception as second_error:  # The caller raises the first error.
            logger.warning(f"The last complete step could not be saved. {second_error}")

    def _return_to_last_complete_step(self) -> int | None:
        """Undo any unfinished or non-finite step, in the networks and in the meter.

        Returns:
            The number of complete steps, or None if the error came while weights were changing.
        """
        if self.engine.is_mid_step:
            return None
        self.engine.undo_unfinished_step()
        with contextlib.suppress(NonFiniteStep):
            self.engine.check_last_step_is_finite()
        for batch in self._recent_batches:
            if batch.step >= self.engine.steps_taken:
                self.log.meter.discard(batch.sample_ids)
        return self.engine.steps_taken
