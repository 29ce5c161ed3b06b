"""Knowing which rank is gone or has failed, through the job's key-value store."""

import contextlib
import json
import logging
import os
import signal
import threading
import time
from collections.abc import Callable

import torch.distributed as dist

from slowvid.utils import distributed as du
from slowvid.utils.distributed.failures import RankFailure
from slowvid.utils.errors import some_of

logger = logging.getLogger(__name__)

_BEAT_SECONDS = 0.5
_SILENCE_SECONDS = 4.0
# The heartbeat of a rank that has seen a collective fail. The rank may then exit, and must not be
# blamed for the failure.
_WITNESS = b"saw another rank fail"
_FAILURE_KEY = "failure"


class RankHeartbeat:
    """Each rank keeps changing its key in the store, and notes when other ranks' keys changed.

    Calls to the store can hang when a link is cut, so only throw-away threads make them.
    """

    def __init__(
        self, store: dist.Store, rank: int, world_size: int, local_size: int, timeout: float
    ) -> None:
        self._store, self._rank, self._local_size = store, rank, local_size
        self._warn_after = max(timeout / 2, _SILENCE_SECONDS)
        #: For each rank, the time of its latest heartbeat.
        self._last_heard = [time.monotonic()] * world_size
        self._is_witness = False
        self._launcher_pid = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None
        self._stopped = threading.Event()
        store.set(f"beat/{rank}", "")
        self._threads = [
            threading.Thread(target=self._beat, daemon=True),
            threading.Thread(target=self._watch, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(2 * _BEAT_SECONDS)

    def find_lost(self) -> str:
        """After a failed collective, listen for a moment and name the ranks that are gone."""
        self._is_witness = True
        time.sleep(_SILENCE_SECONDS + _BEAT_SECONDS)
        return self._silent_for(_SILENCE_SECONDS)

    def share_failure(self) -> None:
        """Publish the failure that this rank knows of, or read another rank's from the store."""
        monitor = du.failure_monitor()
        if monitor.failure:
            self._store.set(_FAILURE_KEY, json.dumps(monitor.failure))
        elif self._store.check([_FAILURE_KEY]):
            monitor.note(RankFailure(*json.loads(self._store.get(_FAILURE_KEY))))

    def is_first_to_say(self, message: str) -> bool:
        """Tell whether this rank is the first on its machine to want to print this message."""
        key = f"said/{self._rank // self._local_size}/{message[:2000]!r}"
        is_first = True  # If the store does not answer, every rank prints the message.

        def claim() -> None:
            nonlocal is_first
            is_first = self._store.add(key, 1) == 1
            # Rank 0 may be serving the store, so it stays until the others have asked too.
            deadline = time.monotonic() + _SILENCE_SECONDS / 2
            while self._rank == 0 and time.monotonic() < deadline:
                if self._store.add(key, 0) >= self._local_size:
                    break
                time.sleep(0.02)

        returns_in_time(claim)
        return is_first

    def _silent_for(self, seconds: float) -> str:
        """Name the ranks without a heartbeat for this long, or return "" if there are none."""
        now = time.monotonic()
        silent = [rank for rank, heard in enumerate(self._last_heard) if now - heard > seconds]
        if self._rank in silent:  # Not even this rank's heartbeat comes back from the store.
            return "shard 0, which does not answer"
        return some_of(f"rank {rank} (shard {rank // self._local_size})" for rank in silent)

    def _beat(self) -> None:
        """Keep writing this rank's heartbeat, and reading all ranks' heartbeats."""
        keys = [f"beat/{rank}" for rank in range(len(self._last_heard))]
        last = [b""] * len(keys)
        with contextlib.suppress(dist.DistError):
            while not self._stopped.wait(_BEAT_SECONDS):
                beat = _WITNESS.decode() if self._is_witness else str(time.monotonic())
                self._store.set(keys[self._rank], beat)
                beats = self._store.multi_get(keys)
                for rank, (old, new) in enumerate(zip(last, beats, strict=True)):
                    if new != old or new == _WITNESS:
                        self._last_heard[rank] = time.monotonic()
                last = beats
                self.share_failure()

    def _watch(self) -> None:
        """Log ranks that have gone silent, and stop this rank if its launcher has been killed."""
        reported = ""
        while not self._stopped.wait(_BEAT_SECONDS):
            if self._launcher_pid is not None and self._launcher_pid != os.getppid():
                self._launcher_pid = None  # So that the signal is sent only once.
                os.kill(os.getpid(), signal.SIGTERM)
            silent = self._silent_for(self._warn_after)
            if silent and silent != reported and self._rank % self._local_size == 0:
                logger.error(f"No sign of life for {self._warn_after:.0f} s from {silent}.")
            reported = silent


def returns_in_time(call: Callable[[], None], seconds: float = _SILENCE_SECONDS) -> bool:
    """Make a call that may hang on a lost peer, and tell whether it came back in time."""

    def attempt() -> None:
        with contextlib.suppress(dist.DistError):
            call()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()
