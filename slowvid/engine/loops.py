"""The two loops that every task runs through. They never read the config."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

import torch

from slowvid.datasets.loading.worker import Loaded
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import EvalProgress, Run
from slowvid.engine.log_records import TrainLog, check_evaluation, log_eval_iteration
from slowvid.engine.step.agreement import Verdict
from slowvid.engine.step.stepper import Stepper
from slowvid.meters.meter import gather
from slowvid.meters.tally import Tally
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.signals import Stopped
from slowvid.utils.types import Output

T = TypeVar("T")


class BetweenSteps(Protocol):
    """What a run does around its steps. `Trainer` is the one that saves and validates."""

    def on_all_ranks(self, batches: Iterator[T]) -> Iterator[T]: ...
    def completing(self, clock: Clock) -> AbstractContextManager[None]: ...
    def agree(self, clock: Clock, outputs: Sequence[Output]) -> Verdict: ...
    def save_and_validate(self, clock: Clock, verdict: Verdict) -> None: ...


def train_epoch(
    run: Run,
    batches: Iterable[tuple[Clock, Loaded]],
    stepper: Stepper,
    log: TrainLog,
    between_steps: BetweenSteps,
) -> None:
    """Take a step on each batch."""
    meter = log.meter
    for clock, loaded in between_steps.on_all_ranks(meter.timed(batches)):
        outputs = stepper.compute_gradients(loaded.parts, clock)
        with between_steps.completing(clock):
            norms = stepper.update_weights()
            verdict = between_steps.agree(clock, outputs)
            meter.note_unreadable(loaded.unreadable)
            for out, part, ids in zip(outputs, loaded.parts, loaded.ids, strict=True):
                meter.update(out, part, ids, norms)
            log.after_step(clock, stepper.rates(clock))
        for hook in run.hooks:
            hook.after_step(run, clock, loaded.parts[-1], outputs[-1])
        log.check_unreadable()
        between_steps.save_and_validate(clock, verdict)


@torch.no_grad()
def eval_epoch(run: Run, evaluation: Evaluation, nets: Nets) -> Tally:
    """Score each sample of a validation or test set once, and return the rows of all ranks."""
    meter, num_steps = evaluation.meter, len(evaluation.requests)
    for net in nets.values():
        du.broadcast(list(net.buffers()))  # So that every rank scores what the master saves.
        net.eval()
    for step, loaded in enumerate(meter.timed(evaluation.loader.read(evaluation.requests)), 1):
        if run.stop.signal:
            break
        meter.note_unreadable(loaded.unreadable)
        for batch, ids in zip(loaded.parts, loaded.ids, strict=True):
            with evaluation.precision.autocast():
                out = evaluation.task.eval_step(nets, batch)
            meter.update(out, batch, ids)
            names = [evaluation.dataset.name(index) for index in ids]
            where = EvalProgress(evaluation.split, evaluation.name, names, step, num_steps)
            for hook in run.hooks:
                hook.after_eval_step(run, where, batch, out)
        log_eval_iteration(run, evaluation, step)
    mine = meter.close()
    if signal := max(du.all_gather_unaligned(run.stop.signal)):
        raise Stopped(signal, f"a resumed run starts the {evaluation.title} set again.")
    total = gather(mine)
    check_evaluation(evaluation, total)
    return total
