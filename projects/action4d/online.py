"""Recognition of a continuous recording, with each frame encoded once."""

import torch
from torch import Tensor

from slowvid.runtime.runner import Item, Runner

from .model import Action4D


class OnlineRecognizer:
    """Scores the window that ends at each new frame, as if that window were run alone.

    The network runs on the device that it is on, with the dtype, memory format, TF32 and
    compilation options of the run that trained it.

    Args:
        model: The network, in eval mode.
        window: The number of frames in a window. The default is `model.window`, the length that
            the network was trained on.
    """

    def __init__(self, model: Action4D, window: int | None = None) -> None:
        self.model = model
        self.window = window or model.window
        self._runner = Runner.as_saved(model, model.saved_options, model.semantic.weight.device)
        self.reset()

    def reset(self) -> None:
        """Forget the past frames. Call this when frames are missing from the recording."""
        self._sliding_window = SlidingWindow(self.model, self.window)

    def push(self, volumes: Tensor) -> Tensor:
        """Take the next frames of the recording, and score every window that they complete.

        Args:
            volumes: The next N frames, N x X x Y x Z. Each positive cell is occupied.

        Returns:
            Class probabilities for the last M of the frames, M x num_classes, each averaged over
            the steps of its window. M is less than N only until the first window is full.
        """
        if self.model.training:
            raise ValueError("Online recognition needs a model in eval mode.")
        if volumes.ndim != 4:
            raise ValueError(
                f"Volumes must be N x X x Y x Z, but have the shape {tuple(volumes.shape)}. "
                "For a single frame, push volume[None]."
            )
        frames = Item("The recording", {"volumes": volumes})
        return self._runner.run_unbatched(self._sliding_window.push, frames)


class SlidingWindow:
    """What `OnlineRecognizer` and the test share: the features of the last `length` - 1 frames.

    The caller turns gradients off and chooses the dtype.
    """

    def __init__(self, model: Action4D, length: int) -> None:
        self.model = model
        self.length = length
        # The local and the global features of the most recent frames.
        self._past: tuple[Tensor, Tensor] | None = None

    def push(self, volumes: Tensor) -> Tensor:
        """Take the next frames, and return the class probabilities of each completed window."""
        local, overall = self.model.encode(volumes)
        if self._past is not None:
            past_local, past_overall = self._past
            local = torch.cat([past_local, local])
            overall = torch.cat([past_overall, overall])
        first_kept = max(len(local) - self.length + 1, 0)
        self._past = local[first_kept:], overall[first_kept:]
        logits, _ = self.model.decode(self._windows(local), self._windows(overall))
        return logits.float().softmax(-1).mean(1)

    def _windows(self, features: Tensor) -> Tensor:
        """Turn per-frame features, T x ..., into all M sliding windows, M x window x ...."""
        if len(features) < self.length:
            return features.new_empty(0, self.length, *features.shape[1:])
        return features.unfold(0, self.length, 1).movedim(-1, 1)
