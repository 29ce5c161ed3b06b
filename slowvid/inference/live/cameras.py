"""Scoring any number of live sources with one model, in shared batches."""

import collections
import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.inference.events import EventFinder, EventRule
from slowvid.inference.live.reading import LiveDecoder
from slowvid.inference.live.receiver import Receiver, take_batch
from slowvid.inference.live.sources import LiveSource
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime.reader import Spacing
from slowvid.runtime.still_windows import ChangeDetector
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.events import Event

logger = logging.getLogger(__name__)


class CameraSetting(NamedTuple):
    """A live source, and the (x, y, width, height) to score of its picture, or None for all."""

    source: LiveSource
    crop: Sequence[int] | None = None


class Camera:
    """One source of a `CameraGroup`, with what has become of it so far."""

    #: The scores of the latest window that the network ran on.
    latest_scores: Tensor

    def __init__(self, receiver: Receiver, skip_still: float) -> None:
        self.receiver = receiver
        #: No other camera of the group has this name, and it holds no password.
        self.name = receiver.source.name
        self.changes = ChangeDetector(skip_still)
        #: The number of windows that have got a result.
        self.scored = 0
        #: Why the camera was given up, if it was.
        self.error: UserError | None = None

    @property
    def skipped(self) -> int:
        """The number of windows that were dropped because the model lagged."""
        return self.receiver.queue.skipped


class CameraGroup:
    """Scores the windows of live sources. It connects once `windows` or `events` is iterated.

    Each source is decoded in a process of its own. A batch takes one window from each source that
    has one ready, so a source that stalls or fails does not delay the others.

    Args:
        model: Scores the windows.
        settings: The sources.
        spacing: The length and stride of the windows.
        timeout: The seconds without a frame after which a source is given up.
        may_skip: Drop windows when the model lags, instead of falling behind.
    """

    def __init__(
        self,
        model: WindowPredictor,
        settings: Sequence[CameraSetting],
        spacing: Spacing,
        timeout: float,
        may_skip: bool = True,
    ) -> None:
        model.trained.require("scores")
        self._model = model.in_memory_only()
        sources = [setting.source for setting in settings]
        _refuse_shared_pipes(sources)
        changed = threading.Condition()
        self.cameras = []
        for source, setting in zip(_with_distinct_names(sources), settings, strict=True):
            decoder = LiveDecoder(source, model.with_options(crop=setting.crop).reader, spacing)
            receiver = Receiver(decoder, timeout, changed, may_skip)
            self.cameras.append(Camera(receiver, model.skip_still))

    def windows(
        self, should_stop: Callable[[], object] = lambda: False
    ) -> Generator[tuple[Camera, Window], None, None]:
        """Yield scored windows, until all sources have ended or `should_stop` returns true.

        Raises:
            UserError: Some sources were given up. It is raised once all the others have ended.
        """
        with self._connected():
            for camera, window in self._windows_and_breaks(should_stop):
                if window is not None:
                    yield camera, window

    def events(
        self, rule: EventRule, should_stop: Callable[[], object] = lambda: False
    ) -> Generator[tuple[Camera, Event], None, None]:
        """Like `windows`, but merge each camera's windows into events, and give each as it ends."""
        # Built here, so that a wrong rule is reported at once.
        finders = {camera: EventFinder(self._model.trained, rule) for camera in self.cameras}

        def find_events() -> Generator[tuple[Camera, Event], None, None]:
            with self._connected():
                for camera, window in self._windows_and_breaks(should_stop):
                    finder = finders[camera]
                    for event in finder.finish() if window is None else finder.add(window):
                        yield camera, event

        return find_events()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        with contextlib.ExitStack() as connections:
            for camera in self.cameras:
                connections.enter_context(camera.receiver)
            for camera in self.cameras:  # These run first, so that all wind down together.
                connections.callback(camera.receiver.queue.close)
            yield

    def _windows_and_breaks(
        self, should_stop: Callable[[], object]
    ) -> Iterator[tuple[Camera, Window | None]]:
        """None marks a break in a camera's video, or its end."""
        running = list(self.cameras)
        while running and not should_stop():
            taken = take_batch([camera.receiver.queue for camera in running])
            yield from self._score({running[index]: item for index, item in taken.items()})
            for camera in list(running):
                if camera.error or camera.receiver.queue.is_finished:
                    running.remove(camera)
                    yield camera, None
                    self._disconnect(camera, others_go_on=bool(running))
        for camera in running:
            yield camera, None
        errors = [str(camera.error) for camera in self.cameras if camera.error]
        if errors and not should_stop():
            raise UserError("\n".join(errors))

    def _score(
        self, batch: dict[Camera, WindowViews | None]
    ) -> Iterator[tuple[Camera, Window | None]]:
        changed = {
            camera: window
            for camera, window in batch.items()
            if window is not None and camera.changes.has_changed(window)
        }
        to_run = [(camera.name, window) for camera, window in changed.items()]
        results = self._model.predict_batch("scores", to_run) if to_run else []
        for camera, result in zip(changed, results, strict=True):
            if isinstance(result, DecodeError):
                camera.error = result
            else:
                camera.latest_scores = result.values
        for camera, window in batch.items():
            if window is None:
                yield camera, None
            elif not camera.error:
                camera.scored += 1
                yield camera, Window(window.start, window.end, camera.latest_scores.clone())

    def _disconnect(self, camera: Camera, others_go_on: bool) -> None:
        error = camera.error or camera.receiver.error
        camera.receiver.close()
        if error is None:
            return
        if not isinstance(error, UserError):
            raise error
        camera.error = error
        if others_go_on:
            logger.warning(f"{error} The other cameras go on without it.")


def _with_distinct_names(sources: Sequence[LiveSource]) -> list[LiveSource]:
    """Number the sources that have one name, as URLs do that differ only in a hidden query."""
    counts = collections.Counter(source.name for source in sources)
    return [
        dataclasses.replace(source, name=f"{source.name} (camera {number})")
        if counts[source.name] > 1
        else source
        for number, source in enumerate(sources, start=1)
    ]


def _refuse_shared_pipes(sources: Sequence[LiveSource]) -> None:
    """A server sends each client the whole stream, but two readers of a pipe each get a part."""
    addresses = set()
    for source in sources:
        if source.kind != "url" and source.address in addresses:
            raise UserError(f"{source.name} is named twice, but it can be read only once.")
        addresses.add(source.address)
