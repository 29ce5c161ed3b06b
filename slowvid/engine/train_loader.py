"""The stream of training batches that this rank sees."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping

import torch

from slowvid.config import CfgNode, config_for_set
from slowvid.config.defaults.loader import split_option
from slowvid.datasets import Dataset
from slowvid.datasets.base import summary
from slowvid.datasets.loading.batch_plan import BatchPlan
from slowvid.datasets.loading.loader import Loader
from slowvid.datasets.loading.requests import TrainSampler
from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.curriculum import options_due, with_curriculum
from slowvid.solver.multigrid import build_plan
from slowvid.tasks import Task
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.tensors import map_tensors
from slowvid.utils.types import Batch

logger = logging.getLogger(__name__)


class TrainLoader:
    """Loads this rank's batch for every step of a run, starting from any step.

    Args:
        cfg: The config.
        task: Its `phases` may vary the batch size and clip shape, as multigrid does.
        sets: The training sets by name.
        device: Where the batches are put.
    """

    def __init__(
        self, cfg: CfgNode, task: Task, sets: Mapping[str, Dataset], device: torch.device
    ) -> None:
        datasets, names = list(sets.values()), list(sets)
        shuffle = split_option(cfg, "train", "SHUFFLE")
        drop_last = split_option(cfg, "train", "DROP_LAST")
        configs = [config_for_set(cfg, name) for name in names]
        self._sampler = TrainSampler(
            datasets, cfg.RNG_SEED, shuffle, du.get_rank(), du.get_world_size(), configs
        )
        lengths = self._sampler.lengths
        self.datasets = datasets
        self.num_items = sum(map(len, datasets))
        #: Says which samples each step draws, and where the epochs end.
        self.plan = BatchPlan(
            [min(length, cfg.TRAIN.MAX_SAMPLES or length) for length in lengths],
            cfg.TRAIN.BATCH_SIZE * cfg.NUM_SHARDS,
            max_epochs=build_plan(cfg).num_epochs,
            max_steps=cfg.SOLVER.MAX_ITER,
            drop_last=drop_last,
            workflow=[(names.index(name), steps) for name, steps in cfg.TRAIN.WORKFLOW],
            phases=with_curriculum(task.phases, cfg.TRAIN.CURRICULUM, datasets),
        )
        self._stages = cfg.TRAIN.CURRICULUM
        self._new_loader = functools.partial(Loader, datasets, cfg, "train", device)
        self.loader = self._new_loader()
        #: What decides the order of the samples, and so must not change on a resume. Checkpoints
        #: store these keys, and error messages show them.
        self.description = {
            "the training list": "; ".join(map(summary, datasets)),
            "the number of samples in an epoch": sum(lengths),
            "the global batch (TRAIN.BATCH_SIZE times NUM_SHARDS)": self.plan.batch_size,
            "SHUFFLE": shuffle,
            "DROP_LAST": drop_last,
        }

    def batches(self, first_step: int) -> Iterator[LoadedBatch]:
        """Yield a batch for each step to the end of the run."""
        draws = map(self.plan.draw, range(first_step, self.plan.num_steps))
        requests = map(self._sampler.request, draws)
        for index, loaded in enumerate(self.loader.read(requests)):
            if index == 0:
                shapes = _shapes(loaded.micro_batches[0])
                logger.info(f"First batch: {shapes}", extra={FILE_ONLY: True})
            yield loaded

    def epochs(self, first_step: int) -> Iterator[Iterator[tuple[Clock, LoadedBatch]]]:
        """Yield, for each epoch, an iterator over its steps' clocks and batches.

        One stream of batches serves all epochs, so workers prefetch across the end of an epoch.
        """
        batches = self.batches(first_step)
        all_clocks = map(self.plan.clock, range(first_step, self.plan.num_steps))
        options: dict[str, int] = {}
        for epoch, clocks in itertools.groupby(all_clocks, key=lambda clock: clock.epoch):
            previous_options = options
            options = options_due(self._stages, epoch, self.plan.num_epochs)
            if options != previous_options:
                stage = ", ".join(f"{name} {value}" for name, value in options.items())
                logger.info(f"Curriculum from epoch {epoch + 1}: {stage}.")
            yield zip(clocks, batches, strict=False)

    @contextlib.contextmanager
    def batches_of_whole_epoch(self, clock: Clock, limit: int) -> Iterator[Iterator[Batch]]:
        """Give the micro-batches of the epoch's first `limit` batches, for precise batch norm.

        A second loader reads them, so the main stream is not disturbed. If batch sizes vary, only
        the smallest batches are used: their clips are most like the clips of evaluation.
        """
        first = self.plan.first_step(clock.epoch)
        draws = [self.plan.draw(first + step) for step in range(clock.steps_in_epoch)]
        smallest = min(draw.size for draw in draws)
        chosen = itertools.islice((draw for draw in draws if draw.size == smallest), limit)
        with self._new_loader() as loader:
            batches = loader.read(map(self._sampler.request, chosen))
            yield (batch for loaded in batches for batch in loaded.micro_batches)


def _shapes(batch: Batch) -> str:
    """Describe a batch for the log, such as "frames float32 8x3x16x224x224, label int64 8"."""

    def describe(tensor: torch.Tensor) -> str:
        return f"{str(tensor.dtype).removeprefix('torch.')} {'x'.join(map(str, tensor.shape))}"

    described = map_tensors(describe, batch)
    return ", ".join(f"{name} {str(value)[:80]}" for name, value in described.items())
