"""`slowvid predict`: going through many videos, so that no bad one costs the others' results."""

import contextlib
import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from tqdm import tqdm

from slowvid.datasets.decoder import Video, open_video
from slowvid.inference.actions import ActionFinder, KeyFrame
from slowvid.inference.prediction.captions import Captions
from slowvid.inference.prediction.copies import Clips
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime.reader import Spacing
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.utils.errors import DecodeError, UserError, public_name, without_secrets
from slowvid.utils.events import Event
from slowvid.utils.files import PARTIAL_SUFFIX
from slowvid.utils.workers import WorkerHeartbeat, WorkerPool

logger = logging.getLogger(__name__)

T = TypeVar("T")
#: Takes a video, and yields its results.
Method = Callable[[str], Iterable[T]]


class Prediction:
    """The networks run here. Whatever decodes runs in a process that may crash or hang.

    `windows`, `events` and `actions` make the method that `results` applies to each video.
    """

    def __init__(
        self, trained: LoadedModel, drawings: Mapping[str, str], clips: Clips | None, timeout: float
    ) -> None:
        self.cfg, self.drawings, self.clips, self.timeout = trained.cfg, drawings, clips, timeout
        self.done = 0
        #: What is to be closed after the last video.
        self.readers = contextlib.ExitStack()
        self._failures: list[str] = []
        self._ending: BaseException | None = None

    def results(
        self, method: Method[T], videos: Sequence[str], show_progress: bool
    ) -> Iterator[tuple[str, T]]:
        """What ends this early is kept back, so that a file of the results so far can be closed."""
        progress = tqdm(videos, unit="video", leave=False, disable=not show_progress or None)
        try:
            with self.readers:
                for video in progress:
                    try:
                        yield from ((public_name(video), result) for result in method(video))
                        self.done += 1
                    except DecodeError as error:
                        self._failures.append(str(error))
        except (KeyboardInterrupt, Exception) as error:
            self._ending = error

    def raise_what_went_wrong(self) -> None:
        causes = "".join(f"\n  {failure}" for failure in self._failures)
        problems = [f"{len(self._failures)} video(s) went wrong:{causes}"] if causes else []
        if self._ending and not isinstance(self._ending, UserError):
            if problems:
                logger.warning(without_secrets(problems[0]))
            raise self._ending
        if problems := problems + ([str(self._ending)] if self._ending else []):
            raise UserError("\n".join(problems))

    def windows(
        self, model: WindowPredictor, spacing: Spacing | None, table: ScoreTable
    ) -> Method[Window]:
        read = self._in_worker(
            lambda video, heartbeat: model.reader.read(video, spacing, heartbeat)
        )

        def windows_of(video: str) -> Iterator[Window]:
            captions = Captions()
            for views in read(video):
                yield (window := model.predict("scores", video, views))
                if video in self.drawings:
                    captions.add((window.start + window.end) / 2, [table.summary(window.values)])
            self._draw(video, captions, self.cfg.DATA.TARGET_FPS)

        return windows_of

    def events(self, find: Method[Event]) -> Method[Event | None]:
        """Put the events in order, and cut them. A video that has none gives None."""

        def events_of(video: str) -> Iterator[Event | None]:
            events: list[Event] = []
            try:
                for event in find(video):
                    events.append(event)
            except (DecodeError, KeyboardInterrupt):
                yield from sorted(events)
                raise
            yield from sorted(events)
            if not events:
                yield None
            self._cut(video, events)

        return events_of

    def actions(self, finder: ActionFinder, stride: float, table: ScoreTable) -> Method[KeyFrame]:
        read = self._in_worker(lambda video, heartbeat: finder.read(video, stride, heartbeat))

        def key_frames_of(video: str) -> Iterator[KeyFrame]:
            captions = Captions()
            for views in read(video):
                yield (found := finder.evaluate(video, views))
                if video in self.drawings:
                    texts = [table.summary(scores) for scores in found.scores]
                    captions.add(found.second, texts, found.boxes.tolist())
            self._draw(video, captions, self.cfg.AVA.FPS)

        return key_frames_of

    def _in_worker(self, read: Callable[[str, WorkerHeartbeat], Iterator[T]]) -> Method[T]:
        return self.readers.enter_context(WorkerPool(read, self.timeout)).stream

    def _draw(self, name: str, captions: Captions, fps: float) -> None:
        def write(video: Video, heartbeat: WorkerHeartbeat) -> Iterator[str]:
            yield captions.write(video, self.drawings[name], fps, heartbeat)

        if name in self.drawings:
            self._write(name, write, "drawn", glob.escape(self.drawings[name]))

    def _cut(self, name: str, events: Sequence[Event]) -> None:
        if events and (clips := self.clips):
            fps = self.cfg.DATA.TARGET_FPS
            self._write(
                name,
                lambda video, heartbeat: clips.write(name, video, events, fps, heartbeat),
                "cut",
                f"{glob.escape(clips.folder)}/**/*.mp4",
            )

    def _write(
        self,
        name: str,
        write: Callable[[Video, WorkerHeartbeat], Iterator[str]],
        done: str,
        pattern: str,
    ) -> None:
        """`write` yields warnings, and makes files that match the `pattern`."""

        def opened(name: str, heartbeat: WorkerHeartbeat) -> Iterator[str]:
            video = open_video(os.path.expanduser(name), allow_urls=self.cfg.DATA.ALLOW_URLS)
            return write(video, heartbeat)

        try:
            with WorkerPool(opened, self.timeout) as writer:
                for warning in filter(None, writer.stream(name)):
                    logger.warning(without_secrets(warning))
        except Exception as error:
            self._failures.append(f"{name} was not {done}: {error}")
        finally:
            # A process that is killed leaves its unfinished file.
            for partial in glob.glob(f"{pattern}.*{PARTIAL_SUFFIX}", recursive=True):
                os.remove(partial)
