"""`Loader`, which wraps torch's `DataLoader` and moves its batches to the device."""

import contextlib
import multiprocessing
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch.utils.data import DataLoader

from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.datasets.base import Dataset
from slowvid.datasets.loading.requests import Request
from slowvid.datasets.loading.worker import BatchReader, LoadedBatch
from slowvid.utils.errors import UserError
from slowvid.utils.forking import garbage_frozen
from slowvid.utils.signals import STOP_SIGNALS, signals_blocked
from slowvid.utils.tensors import map_tensors


@dataclass
class _RequestSampler:
    """A sampler whose content can change while the workers stay alive."""

    source: Iterable[Request] = ()

    def __iter__(self) -> Iterator[Request]:
        return iter(self.source)


class Loader:
    """Loads batches in worker processes, in the order in which they are requested.

    Use it as a context manager. On exit it ends its workers, and turns the error of a dead or hung
    worker into a `UserError` that names the file that the worker was reading.
    """

    def __init__(
        self, datasets: Sequence[Dataset], cfg: CfgNode, split: str, device: torch.device
    ) -> None:
        num_workers = split_option(cfg, split, "NUM_WORKERS")
        num_micro_batches = cfg.SOLVER.ACCUM_STEPS if split == "train" else 1
        augment_on_device = cfg.DATA_LOADER.AUGMENT_ON_DEVICE
        if augment_on_device is None:
            augment_on_device = device.type == "cuda"
        self._reader = BatchReader(
            datasets, split, cfg.RNG_SEED, num_micro_batches, num_workers, augment_on_device
        )
        self._requests = _RequestSampler()
        self._device = device
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._timeout = cfg.DATA_LOADER.TIMEOUT
        self._workers: list[BaseProcess] = []
        self._loader_options: dict[str, Any] = {
            "num_workers": num_workers,
            "pin_memory": device.type == "cuda" and split_option(cfg, split, "PIN_MEMORY"),
        }
        if num_workers:
            self._loader_options.update(
                prefetch_factor=split_option(cfg, split, "PREFETCH_FACTOR"),
                timeout=self._timeout,
                persistent_workers=True,
                worker_init_fn=_set_up_worker,
            )
        self._loader: DataLoader | None = None
        self._batches: Iterator[Any] = iter(())

    def read(self, requests: Iterable[Request]) -> Iterator[LoadedBatch]:
        """Yield a batch on the device for each request."""
        self._requests.source = requests
        self._start()
        while (loaded := next(self._batches, None)) is not None:
            if isinstance(loaded, UserError):
                raise loaded
            yield loaded._replace(micro_batches=self._on_device(loaded))

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # torch reports a dead worker from a signal handler, so it can surface at any line.
        explanation = None
        if isinstance(error, RuntimeError):
            explanation = self._explain_worker_failure(str(error))
        self._close(failed=error is not None)
        if explanation:
            raise UserError(explanation) from None

    def _start(self) -> None:
        """Start iterating over the requests. The first call also starts the workers."""
        earlier = set(multiprocessing.active_children())
        # A stop signal must not reach a new worker before it has chosen to ignore it.
        with signals_blocked(STOP_SIGNALS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            if self._loader is None:
                self._loader = DataLoader(
                    self._reader,
                    sampler=self._requests,
                    batch_size=None,
                    collate_fn=_unchanged,
                    generator=torch.Generator(),
                    **self._loader_options,
                )
            with garbage_frozen() if self._loader.num_workers else contextlib.nullcontext():
                self._batches = iter(self._loader)
        started = set(multiprocessing.active_children()) - earlier
        # Default names count up, such as Process-7, and so give the workers' order.
        self._workers += sorted(started, key=lambda worker: (len(worker.name), worker.name))

    def _close(self, failed: bool) -> None:
        """Kill the workers: torch would only send SIGTERM, which they ignore."""
        with _quiet_about_dead_workers():
            if failed:
                # Otherwise torch would wait for a hung worker as it shuts the loader down.
                for worker in self._workers:
                    worker.kill()
                    worker.join()
            self._loader, self._batches = None, iter(())
            for worker in self._workers:
                worker.kill()
                worker.join()
        self._workers = []

    def _on_device(self, loaded: LoadedBatch) -> Any:
        """Copy micro-batches to the device, and do their deferred augmentation there.

        On a GPU this runs on a separate CUDA stream, so it overlaps with the previous step.
        """
        dataset, defers = self._reader.datasets[loaded.source], self._reader.defers[loaded.source]
        micro_batches = loaded.micro_batches
        if self._copy_stream is None:
            return [dataset.finish(batch) for batch in micro_batches] if defers else micro_batches
        with torch.cuda.stream(self._copy_stream):
            micro_batches = map_tensors(
                lambda tensor: tensor.to(self._device, non_blocking=True), micro_batches
            )
            if defers:
                micro_batches = [dataset.finish(batch) for batch in micro_batches]
        compute_stream = torch.cuda.current_stream(self._device)
        compute_stream.wait_stream(self._copy_stream)
        # The allocator must not reuse these tensors' memory while the compute stream needs them.
        map_tensors(lambda tensor: tensor.record_stream(compute_stream), micro_batches)
        return micro_batches

    def _explain_worker_failure(self, error: str) -> str | None:
        """Return a clearer message for torch's error about a hung or dead worker, or else None."""
        reading = self._reader.items_being_read()
        if "DataLoader timed out" in error and any(reading):
            items = ", ".join(item for item in reading if item)
            return (
                f"No batch came for {self._timeout} s (DATA_LOADER.TIMEOUT). The loader hangs on: "
                f"{items}. `slowvid check` finds such files."
            )
        for worker, item in zip(self._workers, reading, strict=False):
            if "DataLoader worker" in error and worker.exitcode:
                doing = f"while reading {item}" if item else "between two files"
                return (
                    f"A loader worker died {doing}: {error.strip()}\n"
                    "If memory did not run out, `slowvid check` finds files that crash the decoder."
                )
        return None


@contextlib.contextmanager
def _quiet_about_dead_workers() -> Iterator[None]:
    """Turn off torch's SIGCHLD handler, which would raise for each worker that is killed here."""
    handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, handler)


def _set_up_worker(worker_id: int) -> None:
    _ignore_stop_signals()
    sys.excepthook = _worker_excepthook


def _worker_excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """Hide the connection error that a worker gets when its rank fails. The rank reports why."""
    if not isinstance(error, ConnectionError | EOFError):
        sys.__excepthook__(kind, error, traceback)


def _ignore_stop_signals() -> None:
    """Launchers signal the whole process group, but the rank needs its workers until it saves."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _unchanged(loaded: Any) -> Any:
    return loaded
