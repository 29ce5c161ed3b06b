"""The two loops that every task runs through. They never read the config."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import torch

from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import EvalProgress, Run
from slowvid.engine.log_records import TrainLog, check_evaluation, log_eval_iteration
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.meters.meter import gather
from slowvid.meters.state import MeterState
from slowvid.meters.thresholds import with_thresholds
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.signals import Stopped


class Requests(NamedTuple):
    """What a rank can ask all ranks to do after a step. Zero stands for no request."""

    stop_signal: int = 0
    save: int = 0
    end_training: int = 0


class BetweenSteps(Protocol):
    """What a run does around its steps. `Trainer` is the one that saves and validates."""

    def remember_videos(self, clock: Clock, batch: LoadedBatch) -> None: ...
    def own_requests(self) -> Requests: ...
    def advance_to(self, clock: Clock) -> None: ...
    def save_and_validate(self, clock: Clock, requests: Requests) -> None: ...


def train_epoch(
    run: Run,
    batches: Iterable[tuple[Clock, LoadedBatch]],
    engine: TrainEngine,
    log: TrainLog,
    trainer: BetweenSteps,
) -> None:
    """Train for one epoch. `clock` holds the numbers of the step and the epoch."""
    meter = log.meter
    for clock, batch in meter.timed(batches):
        trainer.remember_videos(clock, batch)  # To name them if the loss is not finite.
        du.check_in()  # Raises if another rank has failed, for example in loading its batch.

        # Set the learning rate, and run the task's forward and backward passes. A batch has one
        # part for each gradient accumulation step. DDP or FSDP all-reduces the gradients.
        outputs = engine.forward_backward(batch.micro_batches, clock)

        # All-reduce, on the CPU, whether any rank has failed or wants to stop or save.
        requests = Requests(*du.check_in(trainer.own_requests()))

        # Clip the gradients and take the optimizer step, unless a loss or gradient is not finite.
        grad_norms = engine.optimizer_step()
        trainer.advance_to(clock)

        # Update the meter. Its values stay on the GPU until they are logged.
        meter.note_unreadable(batch.unreadable)
        for output, part, ids in zip(outputs, batch.micro_batches, batch.ids, strict=True):
            meter.update(output, part, ids, grad_norms)

        # Every LOG_PERIOD and at the end of the epoch, gather all ranks' meters and log them.
        if log.is_due(clock):
            engine.check_last_step_is_finite()
            log.write_records(clock, engine.learning_rates(clock))

        for hook in run.hooks:
            hook.after_step(run, clock, batch.micro_batches[-1], outputs[-1])
        log.check_unreadable()
        trainer.save_and_validate(clock, requests)


@torch.no_grad()
def eval_epoch(run: Run, evaluation: Evaluation, nets: Nets) -> MeterState:
    """Score each sample of a validation or test set once, and return the rows of all ranks."""
    meter, num_steps = evaluation.meter, len(evaluation.requests)
    for net in nets.values():
        du.broadcast(list(net.buffers()))  # So that every rank scores what the master saves.
        net.eval()

    for step, loaded in enumerate(meter.timed(evaluation.loader.read(evaluation.requests)), 1):
        if run.stop.signal:
            break
        meter.note_unreadable(loaded.unreadable)
        for batch, ids in zip(loaded.micro_batches, loaded.ids, strict=True):
            # The forward pass. Ranks may have unequal numbers of batches, so it has no collective.
            with evaluation.precision.autocast():
                output = evaluation.task.eval_step(nets, batch)
            output = with_thresholds(output, evaluation.thresholds)

            # Update the meter with this rank's predictions.
            meter.update(output, batch, ids)

            names = [evaluation.dataset.name(index) for index in ids]
            progress = EvalProgress(evaluation.split, evaluation.name, names, step, num_steps)
            for hook in run.hooks:
                hook.after_eval_step(run, progress, batch, output)
        log_eval_iteration(run, evaluation, step)

    # All-gather the predictions of all ranks, unless one of them has failed or was stopped.
    own_predictions = meter.close()
    [stop_signal] = du.check_in([run.stop.signal])
    if stop_signal:
        raise Stopped(stop_signal, f"a resumed run starts the {evaluation.title} set again.")
    all_predictions = gather(own_predictions)
    check_evaluation(evaluation, all_predictions)
    return all_predictions
