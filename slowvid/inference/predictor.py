"""The Python face of `slowvid predict` and `slowvid extract`."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from slowvid.inference.actions import USUAL_DETECTOR, USUAL_STRIDE, ActionFinder, KeyFrame
from slowvid.inference.events import EventFinder, EventRule, localised
from slowvid.inference.live.pushed import FrameStream
from slowvid.inference.localiser import Localiser
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime.reader import Path, Spacing
from slowvid.tasks.loaded_model import load_trained
from slowvid.tasks.localisation import Localisation
from slowvid.utils.errors import UserError
from slowvid.utils.events import Event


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
        self._model = WindowPredictor(trained, device)
        self._action_finder = functools.lru_cache(1)(
            functools.partial(ActionFinder, trained, device=device)
        )
        #: By label.
        self.class_names = trained.class_names
        #: By label: the score from which a class is predicted. Empty for the usual rule.
        self.thresholds = trained.thresholds

    def scores(self, video: Path) -> Tensor:
        """Return a score for each class."""
        [whole] = self._model.predict_video("scores", video, None)
        return whole.values

    def features(self, video: Path) -> Tensor:
        """Return what the classifier reads, averaged over the views."""
        [whole] = self._model.predict_video("features", video, None)
        return whole.values

    def timeline(
        self, video: Path, window: float | None = None, stride: float | None = None
    ) -> Iterator[Window]:
        """Yield the scores of `window` seconds every `stride`, from one pass in bounded memory.

        By default a window is as long as a clip, and the stride as long as a window.
        """
        return self._model.predict_video("scores", video, Spacing(window, stride))

    def feature_timeline(
        self, video: Path, window: float | None = None, stride: float | None = None
    ) -> Iterator[Window]:
        """Like `timeline`, with features."""
        return self._model.predict_video("features", video, Spacing(window, stride))

    def events(
        self, video: Path, window: float | None = None, stride: float | None = None, **rule: Any
    ) -> list[Event]:
        """Return them by their start. `rule` is as for `event_finder`."""
        trained = self._model.trained
        if not isinstance(trained.task, Localisation):
            return sorted(self.event_finder(**rule).events(self.timeline(video, window, stride)))
        if window or stride:
            raise UserError("A localisation model keeps the window and stride of its training.")
        with self._localiser as localiser:
            return list(localised(localiser, trained, EventRule(**rule))(video))

    @functools.cached_property
    def _localiser(self) -> Localiser:
        return Localiser(self._model.trained, str(self._model.runner.device))

    def event_finder(
        self,
        threshold: float | None = None,
        labels: Sequence[str] = (),
        shortest: float = 0.0,
        gap: float = 0.0,
    ) -> EventFinder:
        """Return what merges windows as they come. The arguments are `predict`'s options."""
        return EventFinder(self._model.trained, EventRule(threshold, labels, shortest, gap))

    def stream(
        self, fps: float, window: float | None = None, stride: float | None = None
    ) -> FrameStream:
        """Return what takes frames one by one, at about `fps`, and gives `timeline`'s windows."""
        return FrameStream(self._model, fps, Spacing(window, stride))

    def actions(
        self, video: Path, stride: float = USUAL_STRIDE, detector: str = USUAL_DETECTOR
    ) -> Iterator[KeyFrame]:
        """With an action detection model: yield who does what, every `stride` seconds."""
        finder = self._action_finder(detector)
        return (finder.evaluate(video, views) for views in finder.read(video, stride))
