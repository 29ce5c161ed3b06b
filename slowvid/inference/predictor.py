"""The Python face of `slowvid predict` and `slowvid extract`."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from slowvid.inference.viewer import Path, Spacing, Viewer, Window
from slowvid.tasks.trained import load_trained


class Predictor:
    """A trained model that views each video as its test did. Results are float32, on the CPU.

    `checkpoint` is a weights file or a run's output folder. `cfg` is a config file, for weights
    that carry none. A video is a file or a folder of frames; a bad one raises `DecodeError`.
    """

    def __init__(
        self,
        checkpoint: Path,
        cfg: Path = "",
        overrides: Sequence[Any] = (),
        device: str | None = None,
    ) -> None:
        trained = load_trained(os.fspath(checkpoint), os.fspath(cfg), overrides)
        self._viewer = Viewer(trained, device)
        #: By label.
        self.class_names = trained.class_names
        #: By label: the score from which a class is predicted. Empty for the usual rule.
        self.thresholds = trained.thresholds

    def scores(self, video: Path) -> Tensor:
        """Return a score for each class."""
        [whole] = self._viewer.windows("scores", video, None)
        return whole.values

    def features(self, video: Path) -> Tensor:
        """Return what the classifier reads, averaged over the views."""
        [whole] = self._viewer.windows("features", video, None)
        return whole.values

    def timeline(
        self, video: Path, window: float | None = None, stride: float | None = None
    ) -> Iterator[Window]:
        """Yield the scores of `window` seconds every `stride`, from one pass in bounded memory.

        By default a window is as long as a clip, and the stride as long as a window.
        """
        return self._viewer.windows("scores", video, Spacing(window, stride))

    def feature_timeline(
        self, video: Path, window: float | None = None, stride: float | None = None
    ) -> Iterator[Window]:
        """Like `timeline`, with features."""
        return self._viewer.windows("features", video, Spacing(window, stride))
