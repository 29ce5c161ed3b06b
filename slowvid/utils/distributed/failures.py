"""Keeping the error of one rank from leaving the others blocked in a collective.

NCCL does not tell a rank that its peer has failed: the collective just never finishes. So before
a stretch of collectives, all ranks *check in* with each other over gloo, on the CPU, which does not
wait for the GPU. A rank that has failed joins the next check-in with its error. The others raise
`RankFailed` there, while their weights are still those of the last complete step.

`engine/cluster/watchdog.py` deals with a rank that does not get to a check-in.
"""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from slowvid.utils.errors import UserError

#: How long, after a failure, the ranks wait for all others to check in.
PATIENCE_SECONDS = 8.0
_POLL_INTERVAL = timedelta(seconds=0.25)
_UPDATE_SECONDS = 3.0
_NUM_VALUES = 3
# gloo raises plain RuntimeErrors.
_FROM_GLOO = re.compile("gloo|pair closure|by peer", re.IGNORECASE)


class RankFailure(NamedTuple):
    rank: int
    message: str


class RankFailed(UserError):
    """Another rank had an error, so this one ends too."""

    def __init__(self, failure: RankFailure) -> None:
        super().__init__(f"Rank {failure.rank} failed: {failure.message}")
        self.rank = failure.rank


def is_failed_collective(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or (
        isinstance(error, RuntimeError) and bool(_FROM_GLOO.search(str(error)))
    )


class FailureMonitor:
    """What this rank knows of failures in the job. Without a `host_group`, it is the only rank."""

    def __init__(self, host_group: dist.ProcessGroup | None = None) -> None:
        self._host_group = host_group
        #: The groups whose collectives run on the device.
        self.device_groups: list[Any] = []
        #: The first failure that this rank has heard of, which may be its own.
        self.failure: RankFailure | None = None
        self._heard_at = 0.0
        #: Whether the main thread has left its work and is handling an error.
        self.is_ending = False
        #: Whether all ranks have met after the failure, and can still run collectives together.
        self.ranks_are_in_step = False
        self.is_interruptible = True
        #: On a GPU, an event that follows the collectives that the latest update depends on.
        self.latest_update: torch.cuda.Event | None = None
        self._weights_survived_abort: bool | None = None

    def check_in(self, values: Sequence[int] = ()) -> list[int]:
        """Wait for all ranks, and return the maximum of each value over them.

        Raises `RankFailed` if one of them came with an error.
        """
        if self._host_group is None:
            return list(values)
        has_failed, *maxima = self._maxima([0, *values])
        if has_failed:
            self._exchange_failures()
            assert self.failure
            raise RankFailed(self.failure)
        return maxima[: len(values)]

    def report(self, error: Exception) -> None:
        """Tell the other ranks of this rank's first error, and wait for them to check in."""
        if self._host_group is None or self.is_ending:
            return
        self.is_ending = True
        if is_failed_collective(error):  # The cause lies with a rank that cannot be reached.
            return
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        self.note(RankFailure(dist.get_rank(), f"{kind}{error}"))
        with contextlib.suppress(RuntimeError, RankFailed):  # A rank is gone, or did not come.
            self._maxima([1])
            self._exchange_failures()

    def note(self, failure: RankFailure) -> None:
        if self.failure is None:
            self._heard_at = time.monotonic()
            self.failure = failure

    def seconds_since_failure(self) -> float:
        return time.monotonic() - self._heard_at if self.failure else 0.0

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Keep the watchdog from raising `RankFailed` inside."""
        was_interruptible, self.is_interruptible = self.is_interruptible, False
        try:
            yield
        finally:
            self.is_interruptible = was_interruptible

    def abort_collectives(self) -> bool:
        """Free the GPU from collectives that will never finish. Tell whether the weights are valid.

        They are not if an update was queued behind such a collective: it then runs on garbage.
        """
        if self._weights_survived_abort is None:
            deadline = time.monotonic() + _UPDATE_SECONDS
            while not self._update_is_safe() and time.monotonic() < deadline:
                time.sleep(0.01)
            self._weights_survived_abort = self._update_is_safe()
            for group in self.device_groups:
                group.abort()
        return self._weights_survived_abort

    def _update_is_safe(self) -> bool:
        return self.latest_update is None or self.latest_update.query()

    def _maxima(self, values: list[int]) -> list[int]:
        """Gather and broadcast, since gloo's all-reduce passes through every rank in turn."""
        group = self._host_group
        # Every check-in has the same size, as a failed rank does not know which one it joins.
        message = torch.tensor(values + [0] * (1 + _NUM_VALUES - len(values)))
        with self.uninterrupted():
            if dist.get_rank() == 0:
                rows = message.new_empty(dist.get_world_size(), len(message))
                self._wait(dist.gather(message, list(rows), dst=0, group=group, async_op=True))
                message = rows.amax(0)
            else:
                self._wait(dist.gather(message, dst=0, group=group, async_op=True))
            self._wait(dist.broadcast(message, src=0, group=group, async_op=True))
        return message.tolist()

    def _wait(self, work: Any) -> None:
        while not work.is_completed():
            with contextlib.suppress(RuntimeError):  # The `wait` below raises any real error.
                work.wait(_POLL_INTERVAL)
            is_overdue = self.seconds_since_failure() > PATIENCE_SECONDS
            if self.failure and is_overdue and not self.ranks_are_in_step:
                self.is_ending = True
                raise RankFailed(self.failure)
        work.wait()

    def _exchange_failures(self) -> None:
        self.is_ending = True
        # A rank that has started more collectives than another is blocked in the extra ones.
        started = [group._get_sequence_number_for_group() for group in self.device_groups]
        reports: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(reports, (self.failure, started), group=self._host_group)
        self.note(next(failure for failure, _ in reports if failure))
        self.ranks_are_in_step = all(theirs == started for _, theirs in reports)
