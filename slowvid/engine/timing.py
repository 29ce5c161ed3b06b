"""Timing the loader and the training step apart from each other."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.engine.feed import Feed
from slowvid.engine.step.stepper import Stepper
from slowvid.utils.clock import Clock
from slowvid.utils.types import Batch


def as_one_rank(cfg: CfgNode) -> CfgNode:
    """Return a config for one process with one rank's batch, and all of the machine's workers."""
    ranks, cfg = procs_per_machine(cfg), cfg.clone()
    cfg.TRAIN.BATCH_SIZE //= ranks
    cfg.TRAIN.NUM_WORKERS = split_option(cfg, "train", "NUM_WORKERS") * ranks
    cfg.NUM_GPUS, cfg.NUM_PROCS, cfg.NUM_SHARDS = min(cfg.NUM_GPUS, 1), 1, 1
    cfg.BN.NUM_SYNC_DEVICES = 1
    return cfg


def time_loader(feed: Feed, count: int, warm_up: int) -> tuple[float, Sequence[Batch]]:
    """Return the seconds a batch takes when nothing else runs, and the last batch."""
    # A short run is read again, so that there are enough batches.
    batches = itertools.chain.from_iterable(feed.batches(0) for _ in itertools.count())
    with feed.loader:
        seconds = _seconds_each(lambda: next(batches), count, warm_up)
        return seconds, next(batches).parts


def time_step(stepper: Stepper, parts: Sequence[Batch], count: int, warm_up: int = 3) -> float:
    """Return the seconds an optimizer step takes on a batch that is already on the device."""
    steps: Iterator[int] = itertools.count()

    def step() -> None:
        # Late in a long run, as methods do less while they warm up or keep modules frozen.
        number = next(steps)
        stepper.compute_gradients(parts, Clock(999_000 + number, 10**6, 999, 1000, number, 1000))
        stepper.update_weights()

    return _seconds_each(step, count, warm_up)


def _seconds_each(action: Callable[[], object], count: int, warm_up: int) -> float:
    def repeat(times: int) -> float:
        for _ in range(times):
            action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = repeat(warm_up)
    return (repeat(count) - start) / count
