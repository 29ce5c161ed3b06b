"""Recording training steps with `torch.profiler`, with the engine's phases marked."""

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.profiler import ProfilerActivity, record_function

from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.debugging.replacing import replaced
from slowvid.engine.hooks.base import Hook, Run
from slowvid.engine.trainer import Trainer
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, pathmgr
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)

#: The steps before the recording, in which workers start and kernels are chosen or compiled.
WARMUP_STEPS = 3
_PREFIX = "slowvid: "
_ROWS_IN_SUMMARY = 40


@contextlib.contextmanager
def profiling(trainer: Trainer, num_steps: int, output_dir: str) -> Iterator[None]:
    """Record `num_steps` steps after the warm-up, and write each rank's trace and summary."""
    if trainer.train_loader.plan.num_steps < WARMUP_STEPS + num_steps:
        raise UserError(
            f"DEBUG_RUN.PROFILE_STEPS {num_steps} and {WARMUP_STEPS} warm-up steps are more "
            f"than the run's {trainer.train_loader.plan.num_steps}. Lower it, or train for longer."
        )
    activities = [ProfilerActivity.CPU]
    on_gpu = trainer.engine.precision.device.type == "cuda"
    if on_gpu and ProfilerActivity.CUDA in torch.profiler.supported_activities():
        activities.append(ProfilerActivity.CUDA)
    schedule = torch.profiler.schedule(wait=WARMUP_STEPS - 1, warmup=1, active=num_steps, repeat=1)
    profiler = torch.profiler.profile(
        activities=activities, schedule=schedule, record_shapes=True, acc_events=True
    )
    trainer.run.hooks = [*trainer.run.hooks, _StepProfiler(profiler)]
    with _phases_marked(trainer), profiler:
        yield
    _save(profiler, num_steps, output_dir, on_gpu=ProfilerActivity.CUDA in activities)


class _StepProfiler(Hook):
    """Tells the profiler where each step ends."""

    def __init__(self, profiler: torch.profiler.profile) -> None:
        self._profiler = profiler

    def after_step(self, run: Run, clock: Clock, batch: Batch, out: Output) -> None:
        self._profiler.step()


@contextlib.contextmanager
def _phases_marked(trainer: Trainer) -> Iterator[None]:
    """Wrap the methods that `train_epoch` calls in named ranges of the trace."""
    engine, loader = trainer.engine, trainer.train_loader
    phases = [
        (engine, "forward_backward", "forward and backward"),
        (engine, "backward", "backward"),
        (engine, "optimizer_step", "optimizer step"),
        (du, "all_reduce_flags", "wait for ranks"),
        (trainer.log.meter, "update", "update meter"),
        (trainer.log, "log_stats", "log"),
        (trainer, "save_and_validate_if_due", "save if due"),
    ]
    read_batches = loader.batches

    def marked_batches(first_step: int) -> Iterator[LoadedBatch]:
        batches = read_batches(first_step)
        return iter(_marked(lambda: next(batches, None), "wait for data"), None)

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(loader, "batches", marked_batches))
        for owner, name, phase in phases:
            stack.enter_context(replaced(owner, name, _marked(getattr(owner, name), phase)))
        yield


def _marked(function: Callable[..., Any], phase: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with record_function(_PREFIX + phase):
            return function(*args, **kwargs)

    return call


def _save(profiler: torch.profiler.profile, num_steps: int, output_dir: str, on_gpu: bool) -> None:
    """Write this rank's trace and its table of operators, and log the time of each phase."""
    pathmgr.mkdirs(output_dir)  # Another machine may not share the master's file system.
    trace_path = os.path.join(output_dir, f"trace_rank_{du.get_rank()}.json")
    # torch writes only local files, and the folder may be in object storage.
    with tempfile.TemporaryDirectory() as scratch:
        local_path = os.path.join(scratch, "trace.json")
        profiler.export_chrome_trace(local_path)
        with open(local_path, "rb") as source, atomic_write(trace_path) as target:
            shutil.copyfileobj(source, target)

    averages = profiler.key_averages()
    sort_by = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    with atomic_write(os.path.join(output_dir, f"operators_rank_{du.get_rank()}.txt"), "w") as file:
        file.write(averages.table(sort_by=sort_by, row_limit=_ROWS_IN_SUMMARY))
    phase_times = [
        f"{event.key.removeprefix(_PREFIX)} {event.cpu_time_total / 1000 / num_steps:.2f}"
        for event in averages
        if event.key.startswith(_PREFIX) and event.cpu_time_total
    ]
    logger.info(
        f"Milliseconds of a step on the host: {', '.join(phase_times)}. The trace is {trace_path}."
    )
