"""Recognition of a continuous recording, with each frame encoded once."""

import torch
from torch import Tensor

from .model import Action4D


class OnlineRecognizer:
    """Scores the window that ends at each new frame, as if that window were run on its own.

    It keeps the features of `window` - 1 frames, and nothing else. Call `reset` at a gap. By
    default a window is as long as those that `load_model` finds the model was trained on.
    """

    def __init__(self, model: Action4D, window: int | None = None) -> None:
        self.model, self.window = model, window or model.window
        self._past: list[Tensor] = []

    def reset(self) -> None:
        self._past = []

    @torch.no_grad()
    def push(self, volumes: Tensor) -> Tensor:
        """Take the next N x X x Y x Z frames, and return probabilities for the last M of them.

        They are M x classes, each the mean over a window's steps. M is N once a window is full.
        """
        if self.model.training:
            raise ValueError("Online recognition needs a model in eval mode.")
        features = list(self.model.encode(volumes))
        if self._past:
            features = [torch.cat(pair) for pair in zip(self._past, features, strict=True)]
        self._past = [x[max(len(x) - self.window + 1, 0) :] for x in features]
        if len(features[0]) < self.window:
            windows = [x.new_empty(0, self.window, *x.shape[1:]) for x in features]
        else:
            windows = [x.unfold(0, self.window, 1).movedim(-1, 1) for x in features]
        logits, _ = self.model.decode(*windows)
        return logits.float().softmax(-1).mean(1)
