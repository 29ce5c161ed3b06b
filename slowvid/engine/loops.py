"""The two loops that every task runs through. They never read the config."""

from typing import TYPE_CHECKING

import torch

from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import EvalProgress, Run
from slowvid.engine.log_records import check_evaluation, log_eval_iteration
from slowvid.meters.meter import gather
from slowvid.meters.tally import Tally
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.signals import Stopped

if TYPE_CHECKING:
    from slowvid.engine.trainer import Trainer


def train_epoch(trainer: "Trainer") -> None:
    """Take the steps from where the run stands to the end of the epoch, or of the run."""
    run, stepper, meter = trainer.run, trainer.stepper, trainer.meter
    for clock, loaded in meter.timed(trainer.batches_of_epoch()):
        outputs = stepper.compute_gradients(loaded.parts, clock)
        with trainer.completing(clock):
            norms = stepper.update_weights()
            verdict = trainer.agree(clock, outputs)
            meter.note_unreadable(loaded.unreadable)
            for out, part, ids in zip(outputs, loaded.parts, loaded.ids, strict=True):
                meter.update(out, part, ids, norms)
            trainer.reports.after_step(clock, stepper.rates(clock))
        for hook in run.hooks:
            hook.after_step(run, clock, loaded.parts[-1], outputs[-1])
        trainer.reports.check_unreadable()
        trainer.save_and_validate(clock, verdict)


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
