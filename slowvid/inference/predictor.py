"""`Predictor`: what `slowvid predict` and `slowvid extract` compute, for use from Python."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from slowvid.inference.actions import USUAL_DETECTOR, USUAL_STRIDE, ActionFinder, KeyFrame
from slowvid.inference.events import EventFinder, EventRule, localised_events
from slowvid.inference.live.pushed import FrameStream
from slowvid.inference.localiser import Localiser
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime.reader import Path, Spacing
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from slowvid.utils.events import Event


class Predictor:
    """A trained model that samples clips and crops from each video as its test did.

    Results are float32 tensors on the CPU. An unreadable video raises `DecodeError`.

    Args:
        checkpoint: A checkpoint file, a run's output folder, or a published model's name.
        cfg: A config file, for a checkpoint that holds no config.
        overrides: Config overrides, as a flat list: [KEY, VALUE, KEY, VALUE, ...].
        device: A device's name, such as "cpu" or "cuda:1". By default a GPU, if there is one.

    Attributes:
        class_names: The name of each class, in the order of the scores.
        thresholds: Each class's decision threshold. It is empty if the model has none.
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
        # The most recent person detector stays loaded between calls of `actions`.
        self._action_finder = functools.lru_cache(maxsize=1)(
            functools.partial(ActionFinder, trained, device=device)
        )
        self.class_names = trained.class_names
        self.thresholds = trained.thresholds

    def scores(self, video: Path) -> Tensor:
        """Score a whole video.

        Args:
            video: A video file, or a folder of frames.

        Returns:
            A 1-D tensor with a score for each class, or a value for each regression target.
        """
        [whole_video] = self._model.predict_video("scores", video, None)
        return whole_video.values

    def features(self, video: Path) -> Tensor:
        """Compute a whole video's feature vector.

        Args:
            video: A video file, or a folder of frames.

        Returns:
            A 1-D tensor: the input of the classification head, averaged over clips and crops.
        """
        [whole_video] = self._model.predict_video("features", video, None)
        return whole_video.values

    def timeline(
        self, video: Path, window: float | None = None, stride: float | None = None
    ) -> Iterator[Window]:
        """Score sliding windows, in one pass over the video and in bounded memory.

        Args:
            video: A video file, or a folder of frames.
            window: A window's length in seconds. By default it is the length of a clip.
            stride: The seconds from one window's start to the next. By default it is `window`.

        Returns:
            The windows in order. The `values` of each hold a score for each class.
        """
        return self._model.predict_video("scores", video, Spacing(window, stride))

    def feature_timeline(
        self, video: Path, window: float | None = None, stride: float | None = None
    ) -> Iterator[Window]:
        """Compute the features of sliding windows.

        Args:
            video: A video file, or a folder of frames.
            window: A window's length in seconds. By default it is the length of a clip.
            stride: The seconds from one window's start to the next. By default it is `window`.

        Returns:
            The windows in order. The `values` of each hold a feature vector.
        """
        return self._model.predict_video("features", video, Spacing(window, stride))

    def events(
        self, video: Path, window: float | None = None, stride: float | None = None, **rule: Any
    ) -> list[Event]:
        """Find a video's events, with a classifier or a localisation model.

        Args:
            video: A video file, or a folder of frames.
            window: As for `timeline`. A localisation model does not take it.
            stride: As for `timeline`. A localisation model does not take it.
            **rule: The arguments of `event_finder`.

        Returns:
            The events, ordered by their start.
        """
        trained = self._model.trained
        if trained.task.predicts != "segments":
            return sorted(self.event_finder(**rule).events(self.timeline(video, window, stride)))
        if window or stride:
            raise UserError("A localisation model keeps the window and stride of its training.")
        with self._localiser as localiser:
            find_events = localised_events(localiser, trained, EventRule(**rule))
            return list(find_events(video))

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
        """Start merging windows into events as they arrive, such as the windows of a `stream`.

        Args:
            threshold: The score from which a class counts in a window. By default the classes
                that the model predicts count.
            labels: The classes to look for. By default the positive class, or else all classes.
            shortest: Events of fewer seconds are dropped.
            gap: Pauses of up to this many seconds do not end an event.

        Returns:
            An object whose `add(window)` and `finish()` return the events that have ended.
        """
        return EventFinder(self._model.trained, EventRule(threshold, labels, shortest, gap))

    def stream(
        self, fps: float, window: float | None = None, stride: float | None = None
    ) -> FrameStream:
        """Start scoring frames that arrive one by one, such as a camera's.

        Args:
            fps: The approximate frame rate.
            window: As for `timeline`.
            stride: As for `timeline`.

        Returns:
            An object that takes uint8 H x W x 3 frames, and gives windows as `timeline` does.
        """
        return FrameStream(self._model, fps, Spacing(window, stride))

    def actions(
        self, video: Path, stride: float = USUAL_STRIDE, detector: str = USUAL_DETECTOR
    ) -> Iterator[KeyFrame]:
        """Find people and score their actions, with an action detection model.

        Args:
            video: A video file, or a folder of frames.
            stride: The seconds from one key frame to the next.
            detector: The Hugging Face name or the folder of the model that finds people.

        Returns:
            The key frames in order, each with K x 4 boxes and K x classes scores.
        """
        finder = self._action_finder(detector)
        return (finder.evaluate(video, views) for views in finder.read(video, stride))
