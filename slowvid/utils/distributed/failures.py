"""Keeping the error of one rank from leaving the others blocked in a collective.

NCCL does not tell a rank that its peer has failed: the collective just never finishes. So before
a stretch of collectives, all ranks run a *failure check*: they all-reduce an error flag over gloo,
on the CPU, which does not wait for the GPU. A rank that has failed joins the next check with its
flag set. The other ranks raise `RankFailed` there, with the weights of the last complete step.

`engine/cluster/watchdog.py` deals with a rank that does not reach a failure check.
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

#: How long, after a failure, a rank waits for all other ranks to reach a failure check.
PATIENCE_SECONDS = 8.0
_POLL_INTERVAL = timedelta(seconds=0.25)
# How long to wait for a queued weight update to become safe, before collectives are aborted.
_UPDATE_SECONDS = 3.0
# The number of flags that a failure check can carry beside the error flag.
_MAX_FLAGS = 3
# gloo raises plain RuntimeErrors.
_FROM_GLOO = re.compile("gloo|pair closure|by peer", re.IGNORECASE)


class RankFailure(NamedTuple):
    """The rank that had an error, and the error's message."""

    rank: int
    message: str


class RankFailed(UserError):
    """Another rank had an error, so this rank ends too."""

    def __init__(self, failure: RankFailure) -> None:
        super().__init__(f"Rank {failure.rank} failed: {failure.message}")
        self.rank = failure.rank


def is_failed_collective(error: BaseException) -> bool:
    """Tell whether an error comes from communication between ranks, as when a peer has died."""
    return isinstance(error, dist.DistError) or (
        isinstance(error, RuntimeError) and bool(_FROM_GLOO.search(str(error)))
    )


class FailureMonitor:
    """Holds what this rank knows of failures in the job, and runs the failure checks.

    Args:
        host_group: A gloo group of all ranks, or None if this is the only rank.
    """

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
        #: Whether the watchdog may raise `RankFailed` in the main thread now.
        self.is_interruptible = True
        #: On a GPU, an event that follows the collectives that the latest update depends on.
        self.latest_update: torch.cuda.Event | None = None
        self._weights_survived_abort: bool | None = None

    def all_reduce_flags(self, flags: Sequence[int]) -> list[int]:
        """Run a failure check, and return the maximum of each flag over the ranks.

        Raises `RankFailed` if a rank has joined the check with an error.
        """
        if self._host_group is None:
            return list(flags)
        any_rank_failed, *maxima = self._all_reduce_max(has_failed=False, flags=flags)
        if any_rank_failed:
            self._exchange_failures()
            assert self.failure
            raise RankFailed(self.failure)
        return maxima[: len(flags)]

    def report(self, error: Exception) -> None:
        """Tell the other ranks of this rank's first error, at their next failure check."""
        if self._host_group is None or self.is_ending:
            return
        self.is_ending = True
        if is_failed_collective(error):  # The cause lies with a rank that cannot be reached.
            return
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        self.note(RankFailure(dist.get_rank(), f"{kind}{error}"))
        with contextlib.suppress(RuntimeError, RankFailed):  # A rank is gone, or did not come.
            self._all_reduce_max(has_failed=True)
            self._exchange_failures()

    def note(self, failure: RankFailure) -> None:
        """Remember a failure, unless an earlier failure is known."""
        if self.failure is None:
            self._heard_at = time.monotonic()
            self.failure = failure

    def seconds_since_failure(self) -> float:
        return time.monotonic() - self._heard_at if self.failure else 0.0

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Keep the watchdog from raising `RankFailed` inside the `with` block."""
        was_interruptible, self.is_interruptible = self.is_interruptible, False
        try:
            yield
        finally:
            self.is_interruptible = was_interruptible

    def abort_collectives(self) -> bool:
        """Free the GPU from collectives that will never finish.

        Returns:
            Whether the weights are still valid. An update that was queued behind an aborted
            collective runs on garbage, and spoils them.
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

    def _all_reduce_max(self, has_failed: bool, flags: Sequence[int] = ()) -> list[int]:
        """Return the maxima over the ranks of the error flag and then of the other flags.

        This is a gather and a broadcast, since gloo's all-reduce passes through every rank in turn.
        """
        group = self._host_group
        # Every message has the same size, as a failed rank does not know which check it joins.
        padding = [0] * (_MAX_FLAGS - len(flags))
        message = torch.tensor([int(has_failed), *flags, *padding])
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
        """Wait for an asynchronous collective, but give up `PATIENCE_SECONDS` after a failure."""
        while not work.is_completed():
            with contextlib.suppress(RuntimeError):  # The `wait` below raises any real error.
                work.wait(_POLL_INTERVAL)
            is_overdue = self.seconds_since_failure() > PATIENCE_SECONDS
            if self.failure and is_overdue and not self.ranks_are_in_step:
                self.is_ending = True
                raise RankFailed(self.failure)
        work.wait()

    def _exchange_failures(self) -> None:
        """Learn which rank failed and why, and whether the ranks can still run collectives."""
        self.is_ending = True
        # A rank that has started more collectives than another is blocked in the extra ones.
        started = [group._get_sequence_number_for_group() for group in self.device_groups]
        reports: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(reports, (self.failure, started), group=self._host_group)
        self.note(next(failure for failure, _ in reports if failure))
        self.ranks_are_in_step = all(counts == started for _, counts in reports)
