"""Overfitting one batch, which tests whether a model, its loss and its optimizer can learn."""

import contextlib
import logging
from collections.abc import Iterator

from torch import Tensor

from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.debugging.replacing import replaced
from slowvid.engine.hooks.base import Hook, Run
from slowvid.engine.trainer import Trainer
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.seeding import seed_all
from slowvid.utils.tensors import map_tensors
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def overfitting(trainer: Trainer) -> Iterator[None]:
    """Train on the run's first batch in every step, and then log how far its loss has fallen."""
    loader, engine = trainer.train_loader, trainer.engine
    read_batches, before_step = loader.batches, engine.task.before_step

    def repeat_first_batch(first_step: int) -> Iterator[LoadedBatch]:
        batch = next(read_batches(0))
        for step in range(first_step, loader.plan.num_steps):
            # Meters tell samples apart by their ids, and a task may change its batch in place.
            offset = loader.plan.samples_in(step)
            ids = [[offset + sample_id for sample_id in part] for part in batch.ids]
            micro_batches = map_tensors(Tensor.clone, batch.micro_batches)
            yield batch._replace(micro_batches=micro_batches, ids=ids)

    def seed_as_in_first_step(nets: Nets, clock: Clock) -> None:
        # Otherwise masks, dropout and augmentation on the device would change the batch.
        seed_all(engine.seed, "step", 0, du.get_rank())
        before_step(nets, clock)

    losses = _FirstAndLastLosses()
    trainer.run.hooks = [*trainer.run.hooks, losses]
    with (
        replaced(loader, "batches", repeat_first_batch),
        replaced(engine.task, "before_step", seed_as_in_first_step),
    ):
        yield
    for name in sorted(losses.first.keys() & losses.last.keys()):
        first, last = du.all_reduce([losses.first[name], losses.last[name]])
        logger.info(
            f"On the fixed batch, {name} went from {first:.4g} to {last:.4g} in "
            f"{trainer.run.step} steps."
        )


class _FirstAndLastLosses(Hook):
    """Keeps the task's scalars of the first and of the latest step."""

    def __init__(self) -> None:
        self.first: dict[str, Tensor] = {}
        self.last: dict[str, Tensor] = {}

    def after_step(self, run: Run, clock: Clock, batch: Batch, out: Output) -> None:
        self.last = {name: value.detach().float().clone() for name, value in out.scalars.items()}
        if not self.first:
            self.first = map_tensors(Tensor.clone, self.last)
