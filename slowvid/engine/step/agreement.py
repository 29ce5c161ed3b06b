"""What all ranks must decide together after each step: stop, save, or give up on a bad loss."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError


class Verdict(NamedTuple):
    signal: int = 0
    save: bool = False
    end: bool = False


class _Ballot(NamedTuple):
    votes: Tensor  # On the host, once `arrived` has happened.
    arrived: torch.cuda.Event | None
    clock: Clock
    names: list[str]


class Agreement:
    """One small all-reduce a step. On a GPU its result is read a step late, so nothing stalls."""

    def __init__(self, device: torch.device, lag: int | None = None) -> None:
        self._device = device
        self._lag = int(device.type == "cuda") if lag is None else lag
        self._pending: deque[_Ballot] = deque()

    def vote(
        self,
        clock: Clock,
        scalars: Sequence[Mapping[str, Tensor]],
        signal: int,
        save: bool,
        end: bool = False,
    ) -> Verdict:
        """Raises `UserError` on every rank if one of them had a non-finite scalar."""
        names = [name for part in scalars for name in part]
        values = [value.detach().float().reshape(()) for part in scalars for value in part.values()]
        votes = torch.zeros(5, dtype=torch.int64, device=self._device)
        votes[0].fill_(signal)
        votes[1].fill_(save)
        votes[4].fill_(end)
        if values:
            is_bad = ~torch.stack(values).to(self._device).isfinite()
            votes[2].copy_(is_bad.any() * (du.get_rank() + 1))
            votes[3].copy_(is_bad.int().argmax())
        du.all_reduce([votes], op="max")
        votes, arrived = votes.to("cpu", non_blocking=True), None
        if self._device.type == "cuda":
            arrived = torch.cuda.Event()
            arrived.record()
        self._pending.append(_Ballot(votes, arrived, clock, names))
        return self._read() if len(self._pending) > self._lag else Verdict()

    def settle(self) -> Verdict:
        """Read the late result, so that nothing is saved after a bad step."""
        return self._read() if self._pending else Verdict()

    def _read(self) -> Verdict:
        votes, arrived, clock, names = self._pending.popleft()
        if arrived:
            arrived.synchronize()
        signal, save, bad_rank, bad_name, end = votes.tolist()
        if bad_rank:
            raise UserError(
                f"{names[bad_name]} is not finite at step {clock.step + 1} (epoch "
                f"{clock.epoch + 1}, iteration {clock.step_in_epoch + 1}) on rank {bad_rank - 1}. "
                "Lower SOLVER.BASE_LR, warm up for longer, or set SOLVER.CLIP_GRAD_L2NORM."
            )
        return Verdict(signal, bool(save), bool(end))
