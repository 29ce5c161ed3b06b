"""What the benchmark and the profile share: their options, and a new process for each measurement.

A new process has none of the last one's tuned kernels, compiled code or memory, and can be ended.
"""

import argparse
import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from benchmarks.gpu.candidates import NotApplicable
from benchmarks.gpu.workloads import CUSTOM, WORKLOADS, Setup
from slowvid.utils import distributed as du
from slowvid.utils.machine import usable_cores

OUT_OF_TIME = "out of time"
# A process forks from a server that has done the slow imports once, and has never used the GPU.
_SERVER = multiprocessing.get_context("forkserver")
_PEER_LIBRARIES = ("pytorchvideo", "torchcodec", "transformers", "peft")
# Clips per second are computed from the row's batch size, so an override must not change it.
_BATCH_SIZE_OPTIONS = ("TRAIN.BATCH_SIZE", "TEST.BATCH_SIZE")


class Outcome(NamedTuple):
    """A measurement's result, and the reason if all or part of it is missing."""

    result: Any = None
    reason: str = ""
    #: Whether the reason is an error, and not a lack of time or of an optional library.
    failed: bool = False


class PartlyMeasured(Exception):
    """Raised from an error, to keep the result that was measured before that error."""

    def __init__(self, result: Any) -> None:
        super().__init__("Only a part was measured.")
        self.result = result


def common_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, help="default: all")
    add("--cfg", type=Path, help="time this training config, on its own data, instead")
    add("--toy", action="store_true", help="tiny models and videos, to see that everything runs")
    add("--cpu", action="store_true", help="do not use a GPU, even if there is one")
    add("--steps", type=int, help="the number of timed steps (default: 20, or 1 with --toy)")
    add("--compiler", help="torch.compile's backend, or none (default: inductor; eager for a toy)")
    add("--minutes", type=float, default=9, help="stop after this time")
    add("--out", type=Path, default=Path("output/gpu"), help="the folder for the results")
    add("overrides", nargs="*", metavar="KEY VALUE", help="config overrides, for slowvid's rows")
    return parser


def parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the arguments, and fill in the defaults that depend on other arguments."""
    args = parser.parse_intermixed_args(argv)
    if args.cfg and args.workloads:
        parser.error("give either --cfg or --workloads")
    for option in _BATCH_SIZE_OPTIONS:
        if option in args.overrides:
            parser.error(f"give --batch-sizes instead of {option}")
    args.deadline = time.monotonic() + 60 * args.minutes
    args.on_gpu = torch.cuda.is_available() and not args.cpu
    args.device_name = torch.cuda.get_device_name() if args.on_gpu else "the CPU"
    args.workloads = [CUSTOM] if args.cfg else args.workloads or list(WORKLOADS)
    args.steps = args.steps or (1 if args.toy else 20)
    args.compiler = args.compiler or ("eager" if args.toy else "inductor")
    args.out.mkdir(parents=True, exist_ok=True)
    return args


@contextlib.contextmanager
def written_setup(
    args: argparse.Namespace, workers: int = 0, videos: Sequence[str] = ()
) -> Iterator[Setup]:
    """Write the videos and the backbones into a temporary folder."""
    modules = ["benchmarks.gpu.ours", "benchmarks.gpu.peers", "torch._dynamo"]
    if not args.on_gpu:  # An import might start CUDA, which a forked process could not use.
        modules += ["peft", "transformers.models.videomae.image_processing_videomae"]
    _SERVER.set_forkserver_preload(modules)
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(
            Path(folder),
            args.on_gpu,
            args.toy,
            workers,
            args.compiler,
            args.cfg,
            tuple(args.overrides),
        )
        setup.write_inputs(args.workloads, videos)
        yield setup


def compiling_with(compiler: str) -> contextlib.AbstractContextManager:
    """Let every `torch.compile` use this backend. "none" turns compilation off."""
    if compiler == "none":
        return torch.compiler.set_stance("force_eager")
    return torch.compiler.set_stance(force_backend=None if compiler == "inductor" else compiler)


def device_of_rank(on_gpu: bool) -> torch.device:
    """Return this rank's device. Ranks share GPUs if there are too few."""
    if not on_gpu:
        return torch.device("cpu")
    device = torch.device("cuda", du.get_rank() % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


class Job:
    """Calls a module-level function in a new process, or on several ranks, without waiting.

    Args:
        function: What each rank calls. Rank 0's return value is the job's result.
        args: The function's arguments.
        log: The file to which the processes append their output.
        ranks: The number of processes. Several are joined in a process group.
        backend: The backend of that group.
    """

    def __init__(
        self, function: Callable, args: tuple, log: Path, ranks: int = 1, backend: str = "gloo"
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        common = (function, args, log, Path(self._folder.name), ranks, backend)
        self._processes = [
            _SERVER.Process(target=_run_rank, args=(rank, *common)) for rank in range(ranks)
        ]
        for process in self._processes:
            process.start()

    def wait(self, deadline: float) -> Outcome:
        """Wait until rank 0 ends or `time.monotonic()` reaches `deadline`, and end the rest."""
        master = self._processes[0]
        try:
            master.join(max(deadline - time.monotonic(), 0))
            is_late = master.is_alive()
        finally:
            self.kill()
        with self._folder as folder:
            if (result := Path(folder, "0")).exists():
                return pickle.loads(result.read_bytes())
        if is_late:
            return Outcome(reason=OUT_OF_TIME)
        return Outcome(reason=f"the process ended with status {master.exitcode}", failed=True)

    def kill(self) -> None:
        """End the processes, with their loaders' workers."""
        while self._processes:
            process = self._processes.pop(0)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()  # It may be too young to have a group of its own.
            process.join()


def _run_rank(
    rank: int, function: Callable, args: tuple, log: Path, folder: Path, ranks: int, backend: str
) -> None:
    gc.freeze()  # A collection would copy every page that the fork shares.
    os.setsid()
    multiprocessing.set_start_method("fork", force=True)  # For the loader's workers, as in a job.
    with open(log, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    try:
        if ranks > 1:
            _join_ranks(rank, ranks, backend, folder)
        outcome = Outcome(function(*args))
        du.raise_if_any_rank_failed()
    except Exception as error:
        traceback.print_exc()
        outcome = outcome_of(error, log)
    (folder / f"{rank}.part").write_bytes(pickle.dumps(outcome))
    (folder / f"{rank}.part").rename(folder / str(rank))
    os._exit(0)  # A teardown could wait for a rank that has failed.


def outcome_of(error: BaseException | None, log: Path) -> Outcome:
    """Return the outcome of a measurement that has raised `error`, whose traceback is in `log`."""
    if isinstance(error, PartlyMeasured):
        return outcome_of(error.__cause__, log)._replace(result=error.result)
    if isinstance(error, NotApplicable):
        return Outcome(reason=str(error))
    if isinstance(error, torch.OutOfMemoryError):
        return Outcome(reason="out of memory")
    if isinstance(error, ModuleNotFoundError):
        library = (error.name or "").partition(".")[0]
        if library in _PEER_LIBRARIES:
            return Outcome(reason=f"needs {library}")
    message = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(reason=f"{message[:100]} (see {log.name})", failed=True)


def _join_ranks(rank: int, ranks: int, backend: str, folder: Path) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(max(min(torch.get_num_threads(), usable_cores() // ranks), 1))
    if backend == "nccl" and torch.cuda.device_count() < ranks:
        # NCCL lets ranks share a GPU only if it takes them for different machines.
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_NET="Socket")
    du.init(backend, dist.FileStore(str(folder / "store"), ranks), rank, ranks, seconds=120)
