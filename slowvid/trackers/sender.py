"""The process that reads a job's messages from standard input, and sends them to a tracker.

Each line that it prints becomes a warning in the job's log.
"""

import json
import os
import queue
import sys
import threading
import time
from typing import Protocol

from slowvid.trackers.messages import STOPPED, Metrics, RunDescription

_FIRST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60
_MAX_ERROR_LENGTH = 300


class TrackerRun(Protocol):
    """One run in a tracker. Any method may raise an error, and is then tried again."""

    def log(self, metrics: list[Metrics]) -> None: ...
    def finish(self, outcome: str) -> None: ...


class _Inbox:
    """Reads the job's messages in a thread, so that the job's pipe never fills up."""

    def __init__(self, seconds_to_finish: float) -> None:
        self.outcome = STOPPED  # A job that was killed sends no outcome.
        self.job_has_ended = threading.Event()
        self._metrics: queue.SimpleQueue[Metrics] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(seconds_to_finish,), daemon=True).start()

    def take_all(self) -> list[Metrics]:
        return [self._metrics.get() for _ in range(self._metrics.qsize())]

    def _read(self, seconds_to_finish: float) -> None:
        for line in sys.stdin:
            message = json.loads(line) if line.endswith("\n") else STOPPED
            if isinstance(message, str):
                self.outcome = message
                break
            self._metrics.put(Metrics(*message))
        self.job_has_ended.set()
        # The main thread may hang in a request, and the job may be gone.
        time.sleep(seconds_to_finish)
        os._exit(1)


def main() -> int:
    """Send messages until the job has ended. Return 0 if the tracker has all of them."""
    description = RunDescription(*json.loads(sys.stdin.readline()))
    inbox = _Inbox(description.seconds_to_finish)
    run: TrackerRun | None = None
    unsent: list[Metrics] = []
    pause, is_failing = _FIRST_PAUSE_SECONDS, False
    while True:
        is_last_try = inbox.job_has_ended.is_set()
        unsent += inbox.take_all()
        try:
            run = run or _open_run(description)
            run.log(unsent)
            unsent = []
            if is_last_try:
                run.finish(inbox.outcome)
                return 0
            pause, is_failing = _FIRST_PAUSE_SECONDS, False
        except Exception as error:
            if not is_failing:
                reason = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
                print(f"Logging failed, and is tried again while the job goes on: {reason}")
            if is_last_try:
                return 1
            pause, is_failing = min(2 * pause, _LONGEST_PAUSE_SECONDS), True
        inbox.job_has_ended.wait(pause)


def _open_run(description: RunDescription) -> TrackerRun:
    # Each module imports its library, and only one of them need be installed.
    if description.tracker == "mlflow":
        from slowvid.trackers.mlflow_run import MlflowRun

        return MlflowRun(description)
    from slowvid.trackers.wandb_run import WandbRun

    return WandbRun(description)


if __name__ == "__main__":
    sys.exit(main())
