"""A training run: its parts, and what happens between steps."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from slowvid.checkpoint.store import Kind
from slowvid.config import CfgNode
from slowvid.datasets.loading.worker import Loaded
from slowvid.engine.best import BestScores
from slowvid.engine.cluster.environment import how_to_resume
from slowvid.engine.evaluation import Evaluation, build_metrics
from slowvid.engine.feed import Feed
from slowvid.engine.hooks.base import Run
from slowvid.engine.job.provenance import Provenance
from slowvid.engine.log_records import TrainReports, evaluation_fields
from slowvid.engine.loops import eval_epoch, train_epoch
from slowvid.engine.resume import RunState
from slowvid.engine.step.agreement import Agreement, Verdict
from slowvid.engine.step.precise_norm import update_norm_statistics
from slowvid.engine.step.stepper import Stepper
from slowvid.meters.meter import Meter
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.seeding import seed_all
from slowvid.utils.signals import Stopped
from slowvid.utils.types import Output

logger = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        cfg: CfgNode,
        run: Run,
        stepper: Stepper,
        feed: Feed,
        sets: Sequence[Evaluation],
        provenance: Provenance,
    ) -> None:
        self.run, self.stepper, self.feed, self.validation_sets = run, stepper, feed, sets
        self.timeline = feed.timeline
        self.meter = Meter(build_metrics(stepper.task, cfg, "train"))
        log_period = Period(cfg.LOG_PERIOD, cfg.LOG_UNIT)
        self.reports = TrainReports(
            run, self.meter, log_period, feed.num_items, cfg.DATA_LOADER.MAX_UNREADABLE
        )
        train = cfg.TRAIN
        self.best = BestScores(train.BEST_METRIC, train.BEST_MODE, sets)
        self.state = RunState(self, cfg, feed.description, provenance)
        self._agreement = Agreement(stepper.precision.device)
        self._eval_period = Period(train.EVAL_PERIOD, train.EVAL_UNIT, train.EVAL_START)
        self._checkpoint_period = Period(train.CHECKPOINT_PERIOD, train.CHECKPOINT_UNIT)
        self._checkpoint_seconds = 60 * train.CHECKPOINT_MINUTES or float("inf")
        self._precise_batches = cfg.BN.NUM_BATCHES_PRECISE if cfg.BN.USE_PRECISE_STATS else 0
        self._how_to_resume = how_to_resume(cfg)
        self._batches: Iterator[Loaded] = iter(())
        self._resumed: Mapping[str, Any] = {}
        self._is_between_steps = True

    def resume(self, path: str, content: Mapping[str, Any]) -> None:
        self._advance_to(self.timeline.clock(self.state.restore(path, content) - 1))
        self._resumed = content.get("resume", {})
        logger.info(f"Resuming from {path}, after step {self.run.step}.")

    def check_best_metric(self, has_worked: bool) -> None:
        """Validate once, unrecorded, so that a metric that cannot work costs no training."""
        if (judge := self.best.judge) and not has_worked:
            with judge.loader:
                total = eval_epoch(Run((), self.run.stop), judge, self.stepper.eval_nets)
            self.best.check_field(du.on_master(lambda: judge.meter.epoch_fields(total)))
        self.best.check_direction()

    def train(self) -> None:
        """Run to the end. After an error, save the last whole step if there is one."""
        for hook in self.run.hooks:
            hook.before_train(self.run)
        try:
            with contextlib.ExitStack() as loaders:
                loaders.enter_context(self.feed.loader)
                for evaluation in self.validation_sets:
                    loaders.enter_context(evaluation.loader)
                self._finish_resumed_step()
                self._batches = self.feed.batches(self.run.step)
                while self.run.step < self.timeline.num_steps:
                    train_epoch(self)
        except Exception:
            self._save_after_error()
            raise

    def batches_of_epoch(self) -> Iterator[tuple[Clock, Loaded]]:
        """One stream serves all epochs, so workers read ahead across their ends."""
        for step in itertools.count(self.run.step):
            clock = self.timeline.clock(step)
            yield clock, next(self._batches)
            if clock.ends_epoch or clock.ends_run:
                return

    @contextlib.contextmanager
    def completing(self, clock: Clock) -> Iterator[None]:
        """Inside, the state belongs to neither step, and an error must not save it."""
        self._is_between_steps = False
        self._advance_to(clock)
        yield
        self._is_between_steps = True

    def agree(self, clock: Clock, outputs: Sequence[Output]) -> Verdict:
        overdue = time.monotonic() - self.state.saved_at > self._checkpoint_seconds
        scalars = [out.scalars for out in outputs]
        return self._agreement.vote(clock, scalars, self.run.stop.signal, overdue)

    def validation_due(self, clock: Clock) -> bool:
        return bool(self.validation_sets) and (self._eval_period.ends_with(clock) or clock.ends_run)

    def save_and_validate(self, clock: Clock, verdict: Verdict) -> None:
        """Every validation follows a save, so that a run stopped during it replays it."""
        periodic = self._checkpoint_period.ends_with(clock) or clock.ends_run
        validating = self.validation_due(clock)
        if not (periodic or validating or verdict.save or verdict.signal):
            return
        with self.meter.paused():
            with self.completing(clock):
                signal = self._agreement.settle().signal or verdict.signal
            if self._precise_batches and (periodic or validating):
                # These statistics can take longer than a launcher waits after a signal.
                self._save("resume", clock, signal, step_is_closed=False)
                self._update_norm_statistics(clock)
            kind: Kind = ("epoch" if clock.ends_epoch else "iter") if periodic else "resume"
            self._save(kind, clock, signal)
            if validating:
                self._validate(clock)

    def _save(self, kind: Kind, clock: Clock, signal: int, step_is_closed: bool = True) -> None:
        path = self.state.save(kind, clock, step_is_closed)
        if signal:
            raise Stopped(signal, f"saved {path}. {self._how_to_resume}")
        if kind != "resume":
            logger.info(f"Saved {path}.")

    def _validate(self, clock: Clock) -> None:
        for evaluation in self.validation_sets:
            total = eval_epoch(self.run, evaluation, self.stepper.eval_nets)
            fields = evaluation_fields(evaluation, total)
            self.run.emit("val_epoch", fields | self.best.least_errors(evaluation.name, fields))
            if self.best.is_new_best(evaluation.name, fields):
                self.state.save_best(clock)

    def _update_norm_statistics(self, clock: Clock) -> None:
        stepper = self.stepper
        seed_all(stepper.seed, "precise norms", clock.step, du.get_rank())
        with self.feed.batches_of_whole_epoch(clock, self._precise_batches) as batches:
            update_norm_statistics(
                stepper.task, stepper.eval_nets, batches, clock, stepper.precision
            )

    def _finish_resumed_step(self) -> None:
        if self._resumed:
            clock = self.timeline.clock(self.run.step - 1)
            if not self._resumed["step_is_closed"]:
                self.save_and_validate(clock, Verdict())
            elif self._resumed["validation_due"]:
                self._validate(clock)

    def _advance_to(self, clock: Clock) -> None:
        self.run.step, self.run.epoch = clock.step + 1, clock.epoch + 1
        self.run.samples_seen = self.timeline.samples_in(clock.step + 1)

    def _save_after_error(self) -> None:
        if du.is_master() and self._is_between_steps and self.run.step > self.state.saved_step:
            try:
                path = self.state.save_alone(self.timeline.clock(self.run.step - 1))
                logger.info(f"Saved the last whole step to {path}.")
            except Exception as error:  # The first error is the one to raise.
                logger.warning(f"The last whole step could not be saved. {error}")
