"""`slowvid bench`: whether the loader or the model limits a run, and what to change."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from slowvid.config import CfgNode, with_keys
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.engine.job.sets import build_sets
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.models.precision import configure_device
from slowvid.models.spec import with_model_input
from slowvid.tasks import build_task
from slowvid.utils.clock import Clock
from slowvid.utils.signals import StopRequest
from slowvid.utils.types import Batch


def measure(
    cfg: CfgNode, steps: int, loader: bool = True, step: bool = True
) -> tuple[float, float]:
    """Return the machine's samples per second from its loaders, and through its ranks' steps.

    The rate of a side that is not asked for means nothing.
    """
    ranks, cfg = procs_per_machine(cfg), as_one_rank(with_model_input(cfg))
    device = torch.device("cuda", 0) if cfg.NUM_GPUS else torch.device("cpu")
    if not cfg.NUM_GPUS:
        torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
    cfg, sets = build_sets(cfg, "train")
    task = build_task(cfg)
    for dataset in sets.values():
        dataset.fill_cache(device, StopRequest())
    # Workers deliver in bursts, so time whole rounds of them, after the first.
    workers = max(cfg.TRAIN.NUM_WORKERS, 1)
    count = workers * max(math.ceil(steps / workers), 3)
    count, warm_up = (count, workers) if loader else (1, 0)
    per_batch, parts = time_loader(TrainLoader(cfg, task, sets, device), count, warm_up)
    if not step:
        return cfg.TRAIN.BATCH_SIZE / per_batch, math.nan
    nets = task.build_nets()
    task.before_first_step(nets, sets)
    per_step = time_step(TrainEngine(task, nets, cfg, configure_device(cfg, device)), parts, steps)
    return cfg.TRAIN.BATCH_SIZE / per_batch, ranks * cfg.TRAIN.BATCH_SIZE / per_step


def advise(cfg: CfgNode, loader: float, model: float, cores: int) -> Iterator[str]:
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
    untried = {"TRAIN.MIXED_PRECISION": cfg.TRAIN.MIXED_PRECISION}
    if cfg.NUM_GPUS:
        untried |= {key: cfg[key] for key in ("CHANNELS_LAST", "CUDNN_BENCHMARK", "COMPILE")}
    if keys := [key for key, is_on in untried.items() if not is_on]:
        yield f"- Try {' True, '.join(keys)} True. `slowvid bench --tune` times such choices."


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


def time_loader(feed: TrainLoader, count: int, warm_up: int) -> tuple[float, Sequence[Batch]]:
    """Return the seconds a batch takes when nothing else runs, and the last batch."""
    # A short run is read again, so that there are enough batches.
    batches = itertools.chain.from_iterable(feed.batches(0) for _ in itertools.count())
    with feed.loader:
        seconds = seconds_per_call(lambda: next(batches), count, warm_up)
        return seconds, next(batches).micro_batches


def time_step(engine: TrainEngine, parts: Sequence[Batch], count: int, warm_up: int = 3) -> float:
    """Return the seconds an optimizer step takes on a batch that is already on the device."""
    steps: Iterator[int] = itertools.count()

    def step() -> None:
        # Late in a long run, as methods do less while they warm up or keep modules frozen.
        number = next(steps)
        engine.forward_backward(parts, Clock(999_000 + number, 10**6, 999, 1000, number, 1000))
        engine.optimizer_step()

    return seconds_per_call(step, count, warm_up)


def seconds_per_call(action: Callable[[], object], count: int, warm_up: int) -> float:
    def repeat(times: int) -> float:
        for _ in range(times):
            action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = repeat(warm_up)
    return (repeat(count) - start) / count
