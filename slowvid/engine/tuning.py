"""`slowvid bench --tune`: timing the keys that change a run's results by rounding at most."""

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

Keys = dict[str, Any]
# A smaller gain is within the noise of such short timings.
_LEAST_GAIN = 1.05


def tune(
    path: str, overrides: Sequence[Any], steps: int, cores: int, say: Callable[[str], None]
) -> Keys:
    """Return the keys to set. Each choice is tried on top of those that have won so far."""
    cfg = load_config(path, overrides)

    def rates(keys: Keys, **sides: bool) -> tuple[float, float]:
        # torch's switches, compiled code and a GPU's memory would outlast a trial.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(
                _measure, path, [*overrides, *as_overrides(keys)], steps, sides
            ).result()

    chosen: Keys = {}
    loader, model = rates(chosen)
    say(f"{model:9.1f} samples/s through the step, as configured")
    for choice in _choices_of_the_step(cfg):
        try:
            rate = rates(chosen | choice, loader=False)[1]
        except Exception as error:  # Such as no compiler, or too little memory.
            reason = str(error) if isinstance(error, UserError) else type(error).__name__
            say(f"   failed with {' '.join(as_overrides(choice))}: {reason}")
            continue
        say(f"{rate:9.1f} samples/s with {' '.join(as_overrides(choice))}")
        if rate > _LEAST_GAIN * model:
            chosen, model = chosen | choice, rate
    workers = split_option(cfg, "train", "NUM_WORKERS")
    say(f"{loader:9.1f} samples/s from the loader, with {workers} workers")
    # One core a rank is for the step.
    most = cores // procs_per_machine(cfg) - 1
    while workers < most and (loader < model or not workers):
        workers = min(2 * workers or 1, most)
        rate = rates({**chosen, "TRAIN.NUM_WORKERS": workers}, step=False)[0]
        say(f"{rate:9.1f} samples/s from the loader, with {workers} workers")
        # The first worker wins by running beside the step, which a CPU's step has no core for.
        if rate <= _LEAST_GAIN * loader and not (workers == 1 and cfg.NUM_GPUS):
            break
        chosen["TRAIN.NUM_WORKERS"], loader = workers, rate
    return {key: value for key, value in chosen.items() if get_key(cfg, key) != value}


def as_overrides(keys: Keys) -> list[str]:
    return [str(word) for pair in keys.items() for word in pair]


def _choices_of_the_step(cfg: CfgNode) -> Iterator[Keys]:
    mixed, dtype = "TRAIN.MIXED_PRECISION", "TRAIN.AMP_DTYPE"
    formats: list[Keys] = [{mixed: False}]
    if has_bfloat16(torch.device("cuda" if cfg.NUM_GPUS else "cpu")):
        formats.append({mixed: True, dtype: "bfloat16"})
    if cfg.NUM_GPUS:
        formats.append({mixed: True, dtype: "float16"})
    yield from (it for it in formats if any(get_key(cfg, key) != it[key] for key in it))
    switches = ("CHANNELS_LAST", "CUDNN_BENCHMARK", "COMPILE") if cfg.NUM_GPUS else ("COMPILE",)
    yield from ({key: not cfg[key]} for key in switches)


def _measure(
    path: str, overrides: Sequence[Any], steps: int, sides: dict[str, bool]
) -> tuple[float, float]:
    multiprocessing.set_start_method("fork", force=True)  # For the loader's workers, as in a run.
    return measure(load_config(path, overrides), steps, **sides)
