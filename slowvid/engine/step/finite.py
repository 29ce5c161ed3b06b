"""Finding out whether a step's losses and gradients are finite on all ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError, some_of

#: How the name of a checked gradient norm begins. Unlike losses, gradients are equal on all ranks.
GRADIENT_OF = "The gradient of"
_MOST_VIDEOS_NAMED = 128


class NonFiniteStep(Exception):
    """A loss or gradient was NaN or infinite. All ranks raise this after undoing the step."""

    def __init__(self, clock: Clock, names: Sequence[str]) -> None:
        super().__init__(f"A loss or gradient is not finite at step {clock.step + 1}.")
        self.clock = clock
        #: The names of the values that were not finite on this rank. There may be none.
        self.names = names

    def explain(self, local_videos: Sequence[str], anomaly: str, how_to_resume: str) -> UserError:
        """Return the error to show. All ranks must call this.

        Args:
            local_videos: The videos in this rank's batch.
            anomaly: A sentence on the layer at fault, or "" if this rank knows of none.
            how_to_resume: The message's last sentence.
        """
        reports = du.all_gather_unaligned((self.names, list(local_videos), anomaly))
        names_by_rank, videos_by_rank, anomaly_by_rank = zip(*reports, strict=True)
        ranks_with_bad_loss = [
            rank
            for rank, names in enumerate(names_by_rank)
            if names and not names[0].startswith(GRADIENT_OF)
        ]
        # Gradients are averaged over the ranks, so any rank's videos may cause a bad gradient.
        suspects = ranks_with_bad_loss or range(len(reports))
        name = next(name for rank in suspects for name in names_by_rank[rank])
        videos = dict.fromkeys(video for rank in suspects for video in videos_by_rank[rank])
        on_ranks = ""
        if ranks_with_bad_loss and len(reports) > 1:
            on_ranks = f" on rank {some_of(ranks_with_bad_loss)}"
        anomalies = (anomaly_by_rank[rank] for rank in suspects)
        anomaly = next(filter(None, anomalies), "No layer's output or gradient shows its origin.")
        clock = self.clock
        return UserError(
            f"{name} is not finite at step {clock.step + 1} (epoch {clock.epoch + 1}, iteration "
            f"{clock.step_in_epoch + 1}){on_ranks}. That step was not applied. {anomaly}\n"
            f"The videos of its batch: {some_of(videos, _MOST_VIDEOS_NAMED)}.\n"
            "If the loss was rising before, lower SOLVER.BASE_LR or set SOLVER.CLIP_GRAD_L2NORM. "
            "Otherwise check these videos, their labels and the loss function, as a resumed run "
            f"starts with the same batch. {how_to_resume}"
        )


class FiniteCheck:
    """Checks named scalars for NaN and infinity on all ranks, with one small all-reduce.

    The constructor starts the check without waiting for the GPU. Only `result` waits.
    """

    def __init__(
        self, clock: Clock, values: Sequence[tuple[str, Tensor]], device: torch.device
    ) -> None:
        self._clock, self._names = clock, [name for name, _ in values]
        # Entry 0 is a placeholder for the result of all ranks, so that one copy brings it all back.
        scalars = [torch.zeros((), device=device)]
        scalars += [value.detach().to(device, torch.float32).reshape(()) for _, value in values]
        is_bad = torch.stack(scalars).isfinite().logical_not().float()
        #: On the device: 1 if any value on any rank is not finite, and otherwise 0.
        self.found_inf = du.all_reduce([is_bad.max()], op="max")[0]
        is_bad[0].copy_(self.found_inf)
        self._is_bad_on_host = is_bad.to("cpu", non_blocking=True)
        #: On a GPU, the event that follows the check.
        self.finished = torch.cuda.Event() if device.type == "cuda" else None
        if self.finished:
            self.finished.record()

    def error(self) -> NonFiniteStep | None:
        """Return the error to raise, or None if every value was finite on every rank."""
        if self.finished:
            self.finished.synchronize()
        on_any_rank, *on_this_rank = self._is_bad_on_host.tolist()
        if not on_any_rank:
            return None
        names = [name for name, is_bad in zip(self._names, on_this_rank, strict=True) if is_bad]
        return NonFiniteStep(self._clock, names)
