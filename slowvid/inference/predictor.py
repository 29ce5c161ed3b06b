"""`Predictor`: what `slowvid predict` and `slowvid extract` compute, for use from Python."""

import contextlib
import functools
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.config import label_heads
from slowvid.inference.actions import USUAL_DETECTOR, USUAL_STRIDE, ActionFinder, KeyFrame
from slowvid.inference.events import EventFinder, EventRule, localised_events
from slowvid.inference.inputs import VideoInput, as_source, as_sources, is_batch
from slowvid.inference.live.cameras import CameraGroup
from slowvid.inference.live.pushed import FrameStream
from slowvid.inference.live.watching import Cameras, camera_settings, with_names
from slowvid.inference.localiser import Localiser
from slowvid.inference.prediction.tables import predicted_labels
from slowvid.inference.windows import Window, WindowPredictor, windows_of_next_video
from slowvid.runtime.reader import Spacing
from slowvid.tasks.loaded_model import Quantity, load_trained
from slowvid.utils.errors import UserError
from slowvid.utils.events import Event

#: A region of the picture: (x, y, width, height) in pixels.
Crop = Sequence[int]


class Predictor:
    """A trained model that samples clips and crops from each video as its test did.

    A video may be any of these:

    - the path of a video file, or of a folder of frames;
    - the bytes of a video file, or a binary file object, which is read from its current position;
    - a NumPy array or a tensor of uint8 RGB frames, T x H x W x 3 or T x 3 x H x W. Give its frame
      rate as `fps`. By default it is `DATA.TARGET_FPS`, as for a folder of frames.

    `scores`, `classify`, `features` and `events` also take several videos, as a list or as one
    array of N x T x H x W x 3. Results are float32 tensors on the CPU. An unreadable video raises
    `DecodeError`.

    A method's `crop` is (x, y, width, height) in pixels of the upright picture, from its top left
    corner. The results are those of a video that was cropped to that region beforehand.

    Args:
        checkpoint: A checkpoint file, a run's output folder, or a published model's name.
        cfg: A config file, for a checkpoint that holds no config.
        overrides: Config overrides, as a flat list: [KEY, VALUE, KEY, VALUE, ...].
        device: A device's name, such as "cpu" or "cuda:1". By default a GPU, if there is one.

    Attributes:
        class_names: The name of each class, in the order of the scores.
        thresholds: Each class's decision threshold. It is empty if the model has none.
        heads: For a model with several heads, each head's `name` and `class_names`. Its scores are
            `scores[..., head.outputs]`. For any other model the list is empty.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        cfg: str | os.PathLike[str] = "",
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
        self.heads = label_heads(trained.cfg)

    def scores(
        self,
        video: VideoInput | Sequence[VideoInput],
        fps: float | None = None,
        crop: Crop | None = None,
    ) -> Tensor:
        """Score whole videos.

        Args:
            video: One video, or a list of N videos.
            fps: The frame rate of an array or a tensor.
            crop: The region of the picture to use, as the class describes it.

        Returns:
            A 1-D tensor with a score for each class, or a value for each regression target. For a
            list it is N x classes.
        """
        return self._of_whole_videos("scores", video, fps, crop)

    def classify(
        self,
        video: VideoInput | Sequence[VideoInput],
        fps: float | None = None,
        crop: Crop | None = None,
    ) -> Any:
        """Name the class that the model predicts, by its thresholds if it has any.

        Args:
            video: One video, or a list of videos.
            fps: The frame rate of an array or a tensor.
            crop: The region of the picture to use, as the class describes it.

        Returns:
            The class name or, from a multi-label model, a list of names. A model with several
            heads gives a dict from each head's name to its class. For a list of videos it is a list
            with such a result for each.
        """
        trained = self._model.trained
        if trained.task.target_kind == "numbers":
            raise UserError(f"{trained.path} predicts numbers, not classes. Call `scores`.")
        multi_label = trained.task.target_kind == "several labels"
        results: list[Any] = []
        for scores in torch.atleast_2d(self.scores(video, fps, crop)):
            labels = predicted_labels(scores.numpy(), self.thresholds, multi_label, self.heads)
            if self.heads:
                chosen = zip(self.heads, labels, strict=True)
                results.append(
                    {head.name: head.class_names[label - head.start] for head, label in chosen}
                )
            else:
                names = [self.class_names[label] for label in labels]
                results.append(names if multi_label else names[0])
        return results if is_batch(video) else results[0]

    def features(
        self,
        video: VideoInput | Sequence[VideoInput],
        fps: float | None = None,
        crop: Crop | None = None,
    ) -> Tensor:
        """Compute the feature vectors of whole videos.

        Args:
            video: One video, or a list of N videos.
            fps: The frame rate of an array or a tensor.
            crop: The region of the picture to use, as the class describes it.

        Returns:
            A 1-D tensor: the input of the classification head, averaged over clips and crops. For
            a list it is N x feature size.
        """
        return self._of_whole_videos("features", video, fps, crop)

    def _of_whole_videos(
        self, quantity: Quantity, video: Any, fps: float | None, crop: Crop | None
    ) -> Tensor:
        sources = as_sources(video, fps)
        if not sources:
            raise UserError("The list of videos is empty.")
        results = self._model.with_options(crop).predict_videos(quantity, sources, None)
        with contextlib.closing(results):
            rows = [window.values for _ in sources for window in windows_of_next_video(results)]
        return torch.stack(rows) if is_batch(video) else rows[0]

    def timeline(
        self,
        video: VideoInput,
        window: float | None = None,
        stride: float | None = None,
        fps: float | None = None,
        crop: Crop | None = None,
        skip_still: float = 0,
    ) -> Iterator[Window]:
        """Score sliding windows, in one pass over the video and in bounded memory.

        Args:
            video: One video.
            window: A window's length in seconds. By default it is the length of a clip.
            stride: The seconds from one window's start to the next. By default it is `window`.
            fps: The frame rate of an array or a tensor.
            crop: The region of the picture to use, as the class describes it.
            skip_still: A window gets the last result again, without running the network, while its
                pixel values change by at most this much, out of 255. Try 4 for a camera.

        Returns:
            The windows in order. The `values` of each hold a score for each class.
        """
        model = self._model.with_options(crop, skip_still)
        return model.predict_video("scores", as_source(video, fps), Spacing(window, stride))

    def feature_timeline(
        self,
        video: VideoInput,
        window: float | None = None,
        stride: float | None = None,
        fps: float | None = None,
        crop: Crop | None = None,
        skip_still: float = 0,
    ) -> Iterator[Window]:
        """Compute the features of sliding windows.

        Args:
            video: One video.
            window: A window's length in seconds. By default it is the length of a clip.
            stride: The seconds from one window's start to the next. By default it is `window`.
            fps: The frame rate of an array or a tensor.
            crop: The region of the picture to use, as the class describes it.
            skip_still: As for `timeline`.

        Returns:
            The windows in order. The `values` of each hold a feature vector.
        """
        model = self._model.with_options(crop, skip_still)
        return model.predict_video("features", as_source(video, fps), Spacing(window, stride))

    def events(
        self,
        video: VideoInput | Sequence[VideoInput],
        window: float | None = None,
        stride: float | None = None,
        fps: float | None = None,
        crop: Crop | None = None,
        skip_still: float = 0,
        **rule: Any,
    ) -> list[Any]:
        """Find the events of videos, with a classifier or a localisation model.

        Args:
            video: One video, or a list of videos.
            window: As for `timeline`. A localisation model does not take it.
            stride: As for `timeline`. A localisation model does not take it.
            fps: The frame rate of an array or a tensor.
            crop: The region of the picture to use, as the class describes it.
            skip_still: As for `timeline`.
            **rule: The arguments of `event_finder`.

        Returns:
            A list of `Event`, ordered by their start. For a list of videos, such a list for each.
        """
        trained, sources = self._model.trained, as_sources(video, fps)
        if trained.task.predicts != "segments":
            model, spacing = self._model.with_options(crop, skip_still), Spacing(window, stride)
            finder = self.event_finder(**rule)
            with contextlib.closing(model.predict_videos("scores", sources, spacing)) as results:
                found = [sorted(finder.events(windows_of_next_video(results))) for _ in sources]
        elif window or stride:
            raise UserError("A localisation model keeps the window and stride of its training.")
        else:
            with self._localiser as localiser:
                localiser.set_options(crop, skip_still)
                find_events = localised_events(localiser, trained, EventRule(**rule))
                found = [list(find_events(source)) for source in sources]
        return found if is_batch(video) else found[0]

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
        self,
        fps: float,
        window: float | None = None,
        stride: float | None = None,
        crop: Crop | None = None,
        skip_still: float = 0,
    ) -> FrameStream:
        """Start scoring frames that arrive one by one, such as a camera's.

        Args:
            fps: The approximate frame rate.
            window: As for `timeline`.
            stride: As for `timeline`.
            crop: The region of the picture to use, as the class describes it.
            skip_still: As for `timeline`.

        Returns:
            An object that takes uint8 H x W x 3 frames, and gives windows as `timeline` does.
        """
        return FrameStream(self._model.with_options(crop, skip_still), fps, Spacing(window, stride))

    def watch(
        self,
        cameras: Cameras,
        window: float | None = None,
        stride: float | None = None,
        crop: Crop | Mapping[str, Crop] | None = None,
        skip_still: float = 0,
        every_window: bool = False,
        timeout: float = 120,
    ) -> Generator[tuple[str, Window], None, None]:
        """Score live sources in shared batches. One that stalls or fails does not delay the others.

        Args:
            cameras: A stream's URL, a named pipe or a device such as /dev/video0; a list of them;
                or a dict of them by names of your choice.
            window: As for `timeline`.
            stride: As for `timeline`.
            crop: A region for all cameras, or a dict of regions by the names of some cameras.
            skip_still: As for `timeline`.
            every_window: Let the sources wait when the model or your loop lags. By default windows
                are dropped then, so that the results stay current.
            timeout: The seconds without a frame after which a camera is given up.

        Returns:
            A generator of a camera's name and its next window. Closing it disconnects. It ends when
            all cameras have ended, and then raises `UserError` if some of them were given up.
        """
        model = self._model.with_options(skip_still=skip_still)
        settings, spacing = camera_settings(cameras, crop), Spacing(window, stride)
        group = CameraGroup(model, settings, spacing, timeout, may_skip=not every_window)
        return with_names(group.windows())

    def watch_events(
        self,
        cameras: Cameras,
        window: float | None = None,
        stride: float | None = None,
        crop: Crop | Mapping[str, Crop] | None = None,
        skip_still: float = 0,
        every_window: bool = False,
        timeout: float = 120,
        **rule: Any,
    ) -> Generator[tuple[str, Event], None, None]:
        """Like `watch`, but merge each camera's windows into events.

        Args:
            cameras: As for `watch`.
            window: As for `timeline`.
            stride: As for `timeline`.
            crop: As for `watch`.
            skip_still: As for `timeline`.
            every_window: As for `watch`.
            timeout: As for `watch`.
            **rule: The arguments of `event_finder`.

        Returns:
            A generator of a camera's name and an event, as soon as that event has ended.
        """
        model = self._model.with_options(skip_still=skip_still)
        settings, spacing = camera_settings(cameras, crop), Spacing(window, stride)
        group = CameraGroup(model, settings, spacing, timeout, may_skip=not every_window)
        return with_names(group.events(EventRule(**rule)))

    def actions(
        self,
        video: VideoInput,
        stride: float = USUAL_STRIDE,
        detector: str = USUAL_DETECTOR,
        fps: float | None = None,
    ) -> Iterator[KeyFrame]:
        """Find people and score their actions, with an action detection model.

        Args:
            video: One video.
            stride: The seconds from one key frame to the next.
            detector: The Hugging Face name or the folder of the model that finds people.
            fps: The frame rate of an array or a tensor.

        Returns:
            The key frames in order, each with K x 4 boxes and K x classes scores.
        """
        source, finder = as_source(video, fps), self._action_finder(detector)
        return (finder.evaluate(source, views) for views in finder.read(source, stride))
