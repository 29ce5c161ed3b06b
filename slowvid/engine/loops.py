"""`train_epoch` and `eval_epoch`, the two loops that every task runs through.

The loops never read the config. What differs between methods is in the task's `train_step` and
`eval_step`. A rank is one of the job's processes, and `du` holds the collectives between ranks.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import torch

from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import EvalProgress, Run
from slowvid.engine.log_records import TrainLog, check_evaluation, log_eval_iter_stats
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.meters.meter import gather
from slowvid.meters.state import MeterState
from slowvid.meters.thresholds import with_thresholds
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.signals import Stopped


class StepFlags(NamedTuple):
    """What any one rank can ask all ranks to do after a step. The value 0 asks for nothing."""

    #: The number of a signal, such as SIGTERM: save a checkpoint and exit, to be resumed later.
    stop_signal: int = 0
    #: 1 to save a checkpoint, because TRAIN.CHECKPOINT_MINUTES have passed since the last save.
    save_checkpoint: int = 0
    #: 1 to make this step the last of the run, because a hook has asked for that.
    end_training: int = 0


class TrainerCallbacks(Protocol):
    """The methods of `engine.trainer.Trainer` that `train_epoch` calls."""

    def remember_batch(self, clock: Clock, batch: LoadedBatch) -> None: ...
    def local_flags(self) -> StepFlags: ...
    def count_step(self, clock: Clock) -> None: ...
    def save_and_validate_if_due(self, clock: Clock, flags: StepFlags) -> None: ...


def train_epoch(
    run: Run,
    batches: Iterable[tuple[Clock, LoadedBatch]],
    engine: TrainEngine,
    log: TrainLog,
    trainer: TrainerCallbacks,
) -> None:
    """Train for one epoch.

    Args:
        run: The hooks, and the state of the run that they see.
        batches: For each step, a `Clock` with the step and epoch numbers, and this rank's batch.
            The batch is on the device, as one micro-batch for each gradient accumulation step.
        engine: Holds the task, its networks, their optimizers and the gradient scaler.
        log: Holds the training meter, and writes its statistics to the log.
        trainer: Saves checkpoints and runs validation between steps.
    """
    meter = log.meter
    for clock, batch in meter.timed(batches):
        # If the loss turns out to be NaN, the error message names the videos of this batch.
        trainer.remember_batch(clock, batch)
        # Wait for all ranks, and raise if one has failed, for example while loading its batch.
        du.raise_if_any_rank_failed()

        # Set the learning rate, zero the gradients, and run the forward and backward passes of
        # each micro-batch. DDP or FSDP all-reduces the gradients during the backward pass.
        outputs = engine.forward_backward(batch.micro_batches, clock)

        # All-reduce the stop and save flags, so that all ranks stop or save after the same step.
        # This also raises, before the optimizer step below, if another rank's passes have failed.
        flags = StepFlags(*du.all_reduce_flags(trainer.local_flags()))

        # Clip the gradients and update the parameters. A NaN or inf in a loss or gradient raises
        # here. On a GPU it raises up to one step later, and the update is then undone.
        grad_norms = engine.optimizer_step()
        trainer.count_step(clock)

        # Update this rank's meter. The values stay on the GPU until they are logged.
        meter.note_unreadable(batch.unreadable)  # The videos that failed to decode.
        for output, micro_batch, ids, sample_info in zip(
            outputs, batch.micro_batches, batch.ids, batch.sample_info, strict=True
        ):
            meter.update(output, {"sample_info": sample_info, **micro_batch}, ids, grad_norms)

        # Every LOG_PERIOD and at the end of the epoch, all-gather the meters and log their stats.
        if log.is_due(clock):
            engine.check_last_step_is_finite()  # On a GPU, the NaN check runs one step behind.
            log.log_stats(clock, engine.learning_rates(clock))

        for hook in run.hooks:
            hook.after_step(run, clock, batch.micro_batches[-1], outputs[-1])
        log.raise_if_too_many_unreadable()
        trainer.save_and_validate_if_due(clock, flags)


@torch.no_grad()
def eval_epoch(run: Run, evaluation: Evaluation, nets: Nets) -> MeterState:
    """Evaluate the networks on every sample of a validation or test set, exactly once.

    Args:
        run: The hooks, and the state of the run that they see.
        evaluation: The data set, with its loader, its task and its meter.
        nets: The networks by name, without DDP's wrapper.

    Returns:
        The predictions and losses of all ranks, from which the caller computes the metrics.
    """
    for net in nets.values():
        # Batch norm statistics differ between ranks. Use rank 0's, which go into checkpoints.
        du.broadcast(list(net.buffers()))
        net.eval()

    meter = evaluation.meter
    num_steps = len(evaluation.requests)  # A request lists the samples of one batch.
    batches = evaluation.loader.read(evaluation.requests)
    for step, loaded in enumerate(meter.timed(batches), start=1):
        if run.stop.signal:
            break
        meter.note_unreadable(loaded.unreadable)  # The videos that failed to decode.
        # There is one micro-batch, or none if no video of the batch could be decoded.
        for batch, ids, sample_info in zip(
            loaded.micro_batches, loaded.ids, loaded.sample_info, strict=True
        ):
            # Forward pass. It has no collective, as ranks may have unequal numbers of batches.
            with evaluation.precision.autocast():
                output = evaluation.task.eval_step(nets, batch)
            output = with_thresholds(output, evaluation.thresholds)  # From MODEL.THRESHOLDS.

            # Update this rank's meter with the predictions.
            meter.update(output, {"sample_info": sample_info, **batch}, ids)

            names = [evaluation.dataset.name(index) for index in ids]
            progress = EvalProgress(evaluation.split, evaluation.name, names, step, num_steps)
            for hook in run.hooks:
                hook.after_eval_step(run, progress, batch, output)
        log_eval_iter_stats(run, evaluation, step)
    local_predictions = meter.close()

    # If any rank got a signal such as SIGTERM, all ranks stop.
    [stop_signal] = du.all_reduce_flags([run.stop.signal])
    if stop_signal:
        raise Stopped(stop_signal, f"a resumed run starts the {evaluation.title} set again.")

    # All-gather the predictions, and check that each sample is among them exactly once.
    all_predictions = gather(local_predictions)
    check_evaluation(evaluation, all_predictions)
    return all_predictions
