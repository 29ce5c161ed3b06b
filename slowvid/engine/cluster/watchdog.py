"""Ending a rank that is busy or blocked when another rank fails."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from typing import NoReturn

from slowvid.utils.distributed.failures import PATIENCE_SECONDS, FailureMonitor, RankFailed
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.signals import Stopped

_POLL_SECONDS = 0.25
# Seconds after this rank hears of a failure. Each measure is for when the earlier ones fail.
_INTERRUPT_AFTER = 2.0
_ABORT_AFTER = PATIENCE_SECONDS + 2
_EXIT_AFTER = 20.0


class Watchdog:
    """A thread that acts if another rank has failed, and the main thread reaches no failure check.

    The watchdog escalates in three stages:

    1. Raise `RankFailed` in the main thread, which may be waiting for data or validating.
    2. Abort NCCL's collectives, which frees a main thread that waits for the GPU.
    3. End the process.
    """

    def __init__(self, monitor: FailureMonitor) -> None:
        self._monitor = monitor
        self._has_interrupted = False
        self._stopped = threading.Event()
        # Only a signal wakes the main thread from a blocking system call.
        signal.signal(signal.SIGUSR2, self._raise_in_main_thread)
        threading.Thread(target=self._watch, args=(threading.get_ident(),), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self, main_thread: int) -> None:
        monitor = self._monitor
        while not self._stopped.wait(_POLL_SECONDS) and not monitor.is_ending:
            seconds = monitor.seconds_since_failure()
            if seconds > _INTERRUPT_AFTER and not self._has_interrupted:
                signal.pthread_kill(main_thread, signal.SIGUSR2)
            if seconds > _ABORT_AFTER:
                monitor.abort_collectives()
            if seconds > _EXIT_AFTER and monitor.failure:
                exit_at_once(RankFailed(monitor.failure))

    def _raise_in_main_thread(self, number: int, frame: object) -> None:
        monitor = self._monitor
        is_handling_an_error = monitor.is_ending or sys.exception() is not None
        if monitor.failure and monitor.is_interruptible and not is_handling_an_error:
            self._has_interrupted = True
            raise RankFailed(monitor.failure)


def exit_at_once(ending: BaseException | None) -> NoReturn:
    """Print why the process ends, and skip the cleanup, which would wait for the other ranks."""
    if isinstance(ending, UserError):
        print(without_secrets(f"error: {ending}"), file=sys.stderr)
    elif isinstance(ending, Stopped):
        print(ending, file=sys.stderr)
    elif isinstance(ending, Exception):
        traceback.print_exception(ending)
    sys.stderr.flush()
    for worker in multiprocessing.active_children():
        worker.kill()
    default_status = getattr(ending, "code", 1)  # `SystemExit` has a `code`.
    os._exit(getattr(ending, "exit_status", default_status))  # `Stopped` has an `exit_status`.
