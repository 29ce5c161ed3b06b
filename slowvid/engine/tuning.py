"""`slowvid bench --tune`: timing the options that change speed, but results only by rounding."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from slowvid.config import CfgNode, load_config
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.schema import get_key
from slowvid.engine.bench import measure
from slowvid.models.precision import has_bfloat16
from slowvid.utils.errors import UserError

#: Values of config options, by dotted name.
Options = dict[str, Any]
# A smaller speed-up is within the noise of such short timings.
_MIN_SPEEDUP = 1.05


def tune(
    path: str, overrides: Sequence[Any], steps: int, cores: int, say: Callable[[str], None]
) -> Options:
    """Find the fastest options. Each candidate is tried on top of the winners so far.

    Args:
        path: The config file.
        overrides: The command line's overrides.
        steps: The number of steps to time in each trial.
        cores: The number of CPU cores that the job may use.
        say: Prints a line of progress.

    Returns:
        The options to change in the config.
    """

    def throughputs(options: Options, **what_to_time: bool) -> tuple[float, float]:
        # Each trial has a new process: torch's flags, compiled code and GPU memory would persist.
        all_overrides = [*overrides, *as_overrides(options)]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_measure, path, all_overrides, steps, what_to_time).result()

    return search_options(load_config(path, overrides), throughputs, cores, say)


def search_options(
    cfg: CfgNode,
    throughputs: Callable[..., tuple[float, float]],
    cores: int,
    say: Callable[[str], None],
) -> Options:
    """Do the search of `tune`. `throughputs(options)` times the loader and the step."""
    chosen: Options = {}
    loader_throughput, step_throughput = throughputs(chosen)
    say(f"{step_throughput:9.1f} samples/s through the step, as configured")
    for candidate in _candidates_for_step(cfg):
        description = " ".join(as_overrides(candidate))
        try:
            _, throughput = throughputs(chosen | candidate, loader=False)
        except Exception as error:  # Such as no compiler, or too little memory.
            reason = str(error) if isinstance(error, UserError) else type(error).__name__
            say(f"   failed with {description}: {reason}")
            continue
        say(f"{throughput:9.1f} samples/s with {description}")
        if throughput > _MIN_SPEEDUP * step_throughput:
            chosen |= candidate
            step_throughput = throughput

    workers = split_option(cfg, "train", "NUM_WORKERS")
    say(f"{loader_throughput:9.1f} samples/s from the loader, with {workers} workers")
    max_workers = cores // procs_per_machine(cfg) - 1  # Each rank keeps a core for its step.
    while workers < max_workers and (loader_throughput < step_throughput or workers == 0):
        workers = min(max(2 * workers, 1), max_workers)
        throughput, _ = throughputs({**chosen, "TRAIN.NUM_WORKERS": workers}, step=False)
        say(f"{throughput:9.1f} samples/s from the loader, with {workers} workers")
        # The first worker loads no faster, but on a GPU it lets loading overlap with the step.
        adds_overlap = workers == 1 and cfg.NUM_GPUS
        if throughput <= _MIN_SPEEDUP * loader_throughput and not adds_overlap:
            break
        chosen["TRAIN.NUM_WORKERS"] = workers
        loader_throughput = throughput
    return {key: value for key, value in chosen.items() if get_key(cfg, key) != value}


def as_overrides(options: Options) -> list[str]:
    """Return options as command-line words: `KEY VALUE KEY VALUE ...`."""
    return [str(word) for pair in options.items() for word in pair]


def _candidates_for_step(cfg: CfgNode) -> Iterator[Options]:
    """Yield each other dtype that the device supports, and then each speed option toggled."""
    mixed, dtype = "TRAIN.MIXED_PRECISION", "TRAIN.AMP_DTYPE"
    precisions: list[Options] = [{mixed: False}]
    if has_bfloat16(torch.device("cuda" if cfg.NUM_GPUS else "cpu")):
        precisions.append({mixed: True, dtype: "bfloat16"})
    if cfg.NUM_GPUS:
        precisions.append({mixed: True, dtype: "float16"})
    for options in precisions:
        if any(get_key(cfg, key) != value for key, value in options.items()):
            yield options
    switches = ("CHANNELS_LAST", "CUDNN_BENCHMARK", "COMPILE") if cfg.NUM_GPUS else ("COMPILE",)
    for key in switches:
        yield {key: not cfg[key]}


def _measure(
    path: str, overrides: Sequence[Any], steps: int, what_to_time: dict[str, bool]
) -> tuple[float, float]:
    multiprocessing.set_start_method("fork", force=True)  # For the loader's workers, as in a run.
    return measure(load_config(path, overrides), steps, **what_to_time)
