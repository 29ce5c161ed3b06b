"""`slowvid bench`: whether the loader or the model limits a run, and what to change."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from slowvid.config import CfgNode, with_keys
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.job.sets import build_sets
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.models.precision import configure_device
from slowvid.models.spec import with_model_input
from slowvid.tasks import build_task
from slowvid.utils.clock import Clock
from slowvid.utils.progress import with_progress
from slowvid.utils.signals import StopRequest
from slowvid.utils.types import Batch


def measure(
    cfg: CfgNode, steps: int, loader: bool = True, step: bool = True
) -> tuple[float, float]:
    """Measure the throughput of the data loader alone, and of the training step alone.

    Args:
        cfg: The run's config.
        steps: The number of steps to time.
        loader: Whether to time the loader. If false, its result means nothing.
        step: Whether to time the training step. If false, its result is NaN.

    Returns:
        The samples per second of the machine's loaders, and of its ranks' training steps.
    """
    ranks = procs_per_machine(cfg)
    cfg = as_one_rank(with_model_input(cfg))
    device = torch.device("cuda", 0) if cfg.NUM_GPUS else torch.device("cpu")
    if not cfg.NUM_GPUS:
        torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
    cfg, sets = build_sets(cfg, "train")
    task = build_task(cfg)
    for dataset in sets.values():
        dataset.fill_cache(device, StopRequest())
    num_batches, warm_up = 1, 0
    if loader:
        # Workers deliver in bursts, so time whole rounds of all workers, after the first round.
        workers = max(cfg.TRAIN.NUM_WORKERS, 1)
        num_batches = workers * max(math.ceil(steps / workers), 3)
        warm_up = workers
    train_loader = TrainLoader(cfg, task, sets, device)
    seconds_per_batch, micro_batches = time_loader(train_loader, num_batches, warm_up)
    loader_throughput = cfg.TRAIN.BATCH_SIZE / seconds_per_batch
    if not step:
        return loader_throughput, math.nan
    nets = task.build_nets()
    task.before_first_step(nets, sets)
    engine = TrainEngine(task, nets, cfg, configure_device(cfg, device))
    seconds_per_step = time_step(engine, micro_batches, steps)
    return loader_throughput, ranks * cfg.TRAIN.BATCH_SIZE / seconds_per_step


def advise(cfg: CfgNode, loader: float, model: float, cores: int) -> Iterator[str]:
    """Yield lines of advice, given the loader's and the model's throughput from `measure`."""
    ranks, workers = procs_per_machine(cfg), split_option(cfg, "train", "NUM_WORKERS")
    yield f"The {'loader' if loader < model else 'model'} limits this run."
    if workers == 0:
        both = 1 / (1 / loader + 1 / model)
        yield f"- Without workers the two take turns, which gives {both:.1f} samples/s."
    if loader < model or workers == 0:
        needed = math.ceil(max(workers, 1) * model / loader)
        affordable = min(needed, cores // ranks - 1)
        if affordable > workers:
            yield f"- Set DATA_LOADER.NUM_WORKERS {affordable}."
        if needed > affordable and loader < model:
            yield "- There are too few cores for more workers. `slowvid prepare` cuts their work."
    if loader < model:
        return
    if not cfg.NUM_GPUS:
        yield "- Train on a GPU, or lower DATA.TRAIN_CROP_SIZE or DATA.NUM_FRAMES."
    speed_options = {"TRAIN.MIXED_PRECISION": cfg.TRAIN.MIXED_PRECISION}
    if cfg.NUM_GPUS:
        speed_options |= {key: cfg[key] for key in ("CHANNELS_LAST", "CUDNN_BENCHMARK", "COMPILE")}
    untried = [f"{key} True" for key, is_on in speed_options.items() if not is_on]
    if untried:
        yield f"- Try {', '.join(untried)}. `slowvid bench --tune` times such choices."


def as_one_rank(cfg: CfgNode) -> CfgNode:
    """Return a config for one process with one rank's batch, and all of the machine's workers."""
    ranks = procs_per_machine(cfg)
    return with_keys(
        cfg,
        {
            "TRAIN.BATCH_SIZE": cfg.TRAIN.BATCH_SIZE // ranks,
            "TRAIN.NUM_WORKERS": split_option(cfg, "train", "NUM_WORKERS") * ranks,
            "NUM_GPUS": min(cfg.NUM_GPUS, 1),
            **dict.fromkeys(("NUM_PROCS", "NUM_SHARDS", "BN.NUM_SYNC_DEVICES"), 1),
        },
    )


def time_loader(
    train_loader: TrainLoader, count: int, warm_up: int
) -> tuple[float, Sequence[Batch]]:
    """Return the seconds that a batch takes when nothing else runs, and one loaded batch."""

    def endless_batches() -> Iterator[LoadedBatch]:
        while True:  # A short run is read again, so that there are enough batches.
            yield from train_loader.batches(first_step=0)

    batches = endless_batches()
    with train_loader.loader:
        seconds = seconds_per_call(lambda: next(batches), count, warm_up)
        return seconds, next(batches).micro_batches


def time_step(
    engine: TrainEngine, micro_batches: Sequence[Batch], count: int, warm_up: int = 3
) -> float:
    """Return the seconds that a training step takes on a batch that is already on the device."""
    step_numbers = itertools.count()

    def step() -> None:
        # Pose as the last of 1000 epochs: methods do less while they warm up or freeze modules.
        step_in_epoch = next(step_numbers)
        clock = Clock(
            step=999_000 + step_in_epoch,
            num_steps=10**6,
            epoch=999,
            num_epochs=1000,
            step_in_epoch=step_in_epoch,
            steps_in_epoch=1000,
        )
        engine.forward_backward(micro_batches, clock)
        engine.optimizer_step()

    return seconds_per_call(step, count, warm_up)


def seconds_per_call(action: Callable[[], object], count: int, warm_up: int) -> float:
    """Return the mean time of `count` calls, GPU work included, after `warm_up` untimed calls."""

    def time_after_calls(num_calls: int, title: str) -> float:
        for _ in with_progress(range(num_calls), title, num_calls, "steps"):
            action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = time_after_calls(warm_up, "Warming up")
    return (time_after_calls(count, "Timing") - start) / count
