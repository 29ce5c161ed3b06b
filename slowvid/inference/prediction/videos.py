"""The loop of `slowvid predict` over videos. A bad video does not cost the others' results."""

import contextlib
import functools
import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from slowvid.config import CfgNode
from slowvid.datasets.decoder import Video, open_video
from slowvid.inference.actions import ActionFinder, KeyFrame
from slowvid.inference.prediction.captions import Captions
from slowvid.inference.prediction.copies import EventClips
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.windows import Window, WindowPredictor, windows_of_next_video
from slowvid.runtime.decoding import VideoEnd
from slowvid.runtime.read_ahead import read_ahead
from slowvid.runtime.reader import Spacing
from slowvid.utils.errors import DecodeError, UserError, public_name, without_secrets
from slowvid.utils.events import Event
from slowvid.utils.files import PARTIAL_SUFFIX
from slowvid.utils.progress import Progress, with_progress
from slowvid.utils.workers import WorkerHeartbeat, WorkerPool

logger = logging.getLogger(__name__)

T = TypeVar("T")
#: Takes a video's path, and yields the results for that video.
VideoFunction = Callable[[str], Iterable[T]]


class PredictionJob:
    """Runs a model over videos, and writes the videos of `--draw` and `--cut`.

    The networks run in this process. Decoding and encoding run in worker processes, because FFmpeg
    can crash or hang on a damaged file. `windows`, `events` and `actions` each build a function
    that `results` applies to every video.

    Args:
        cfg: The model's config.
        drawing_paths: By input video, where its copy with drawn labels goes. It may be empty.
        clips: Writes a clip of each event, if clips are wanted.
        timeout: The seconds without a new frame after which a video is given up.
        announce_event: For results that go to a file. It is called with a video's name and each
            event as soon as that is found, and a video's events are then yielded by their start.
            Without it, they are yielded as they end.
    """

    def __init__(
        self,
        cfg: CfgNode,
        drawing_paths: Mapping[str, str],
        clips: EventClips | None,
        timeout: float,
        announce_event: Callable[[str, Event], None] | None = None,
    ) -> None:
        self.cfg = cfg
        self.drawing_paths = drawing_paths
        self.clips = clips
        self.timeout = timeout
        self.announce_event = announce_event
        #: The number of videos that were read to their end.
        self.num_done = 0
        #: The worker processes, which are closed after the last video.
        self.resources = contextlib.ExitStack()
        self._videos: Sequence[str] = ()
        self._failures: list[str] = []
        self._fatal_error: BaseException | None = None

    def results(self, predict: VideoFunction[T], videos: Sequence[str]) -> Iterator[tuple[str, T]]:
        """Yield each result with its video's name.

        Errors and Ctrl-C are kept for `raise_errors`, so that the caller can first finish its file
        of the results so far.
        """
        self._videos = videos
        try:
            with self.resources:
                for video in with_progress(videos, "Predicting", len(videos)):
                    try:
                        for result in predict(video):
                            yield public_name(video), result
                        self.num_done += 1
                    except DecodeError as error:
                        self._failures.append(str(error))
        except (KeyboardInterrupt, Exception) as error:
            self._fatal_error = error

    def raise_errors(self) -> None:
        """Report the videos that failed, and the error that ended `results` early, if any."""
        messages = []
        if self._failures:
            causes = "".join(f"\n  {failure}" for failure in self._failures)
            messages.append(f"{len(self._failures)} video(s) went wrong:{causes}")
        if isinstance(self._fatal_error, UserError):
            messages.append(str(self._fatal_error))
        elif self._fatal_error is not None:
            for message in messages:
                logger.warning(without_secrets(message))
            raise self._fatal_error
        if messages:
            raise UserError("\n".join(messages))

    def windows(
        self, model: WindowPredictor, spacing: Spacing | None, table: ScoreTable
    ) -> VideoFunction[Window]:
        """Return a function that scores a video's windows, or without a spacing all of it."""

        @functools.cache
        def results_of_all_videos() -> Iterator[tuple[int, Window | VideoEnd]]:
            # One stream for all videos, so that a batch can hold several of them.
            results = model.predict_videos("scores", self._videos, spacing, 1, self.timeout)
            return self.resources.enter_context(contextlib.closing(results))

        def predict_windows(video: str) -> Iterator[Window]:
            captions = Captions()
            for window in windows_of_next_video(results_of_all_videos()):
                yield window
                if video in self.drawing_paths:
                    captions.add((window.start + window.end) / 2, [table.summary(window.values)])
            self._draw(video, captions, self.cfg.DATA.TARGET_FPS)

        return predict_windows

    def events(self, find_events: VideoFunction[Event]) -> VideoFunction[Event | None]:
        """Return a function that yields a video's events, and cuts their clips.

        For a video without events, the function yields None once.
        """

        def predict_events(video: str) -> Iterator[Event | None]:
            events: list[Event] = []
            held_back: list[Event] = []
            try:
                for event in find_events(video):
                    events.append(event)
                    if self.announce_event is None:
                        yield event
                    else:
                        self.announce_event(public_name(video), event)
                        held_back.append(event)
            except (DecodeError, KeyboardInterrupt):
                yield from sorted(held_back)
                raise
            yield from sorted(held_back)
            if not events:
                yield None
            self._cut(video, events)

        return predict_events

    def actions(
        self, finder: ActionFinder, stride: float, table: ScoreTable
    ) -> VideoFunction[KeyFrame]:
        """Return a function that detects actions in a key frame every `stride` seconds."""
        decoder = WorkerPool(
            lambda video, heartbeat: finder.read(video, stride, heartbeat), self.timeout
        )
        self.resources.enter_context(decoder)

        def predict_key_frames(video: str) -> Iterator[KeyFrame]:
            captions = Captions()
            decoded = read_ahead(decoder.stream(video), interrupt=decoder.close)
            with contextlib.closing(decoded):
                for views in decoded:
                    key_frame = finder.evaluate(video, views)
                    yield key_frame
                    if video in self.drawing_paths:
                        texts = [table.summary(scores) for scores in key_frame.scores]
                        captions.add(key_frame.second, texts, key_frame.boxes.tolist())
            self._draw(video, captions, self.cfg.AVA.FPS)

        return predict_key_frames

    def _draw(self, name: str, captions: Captions, default_fps: float) -> None:
        if name not in self.drawing_paths:
            return
        path = self.drawing_paths[name]

        def write(video: Video, heartbeat: WorkerHeartbeat) -> Iterator[str]:
            yield captions.write(video, path, default_fps, heartbeat)

        self._write_in_worker(name, write, "drawn", glob.escape(path))

    def _cut(self, name: str, events: Sequence[Event]) -> None:
        clips = self.clips
        if clips is None or not events:
            return

        def write(video: Video, heartbeat: WorkerHeartbeat) -> Iterator[str]:
            return clips.write(name, video, events, self.cfg.DATA.TARGET_FPS, heartbeat)

        self._write_in_worker(name, write, "cut", f"{glob.escape(clips.folder)}/**/*.mp4")

    def _write_in_worker(
        self,
        name: str,
        write: Callable[[Video, WorkerHeartbeat], Iterator[str]],
        verb: str,
        output_pattern: str,
    ) -> None:
        """Open a video in a worker and pass it to `write`. A failure is noted, and not raised.

        Args:
            name: The input video's path.
            write: Writes files, and yields a warning or an empty string for each file.
            verb: Completes the message "VIDEO was not ...".
            output_pattern: A glob pattern that matches the files that `write` makes.
        """

        def open_and_write(path: str, heartbeat: WorkerHeartbeat) -> Iterator[str]:
            video = open_video(os.path.expanduser(path), allow_urls=self.cfg.DATA.ALLOW_URLS)
            return write(video, heartbeat)

        try:
            with Progress("Writing", 1), WorkerPool(open_and_write, self.timeout) as writer:
                for warning in writer.stream(name):
                    if warning:
                        logger.warning(without_secrets(warning))
        except Exception as error:
            self._failures.append(f"{name} was not {verb}: {error}")
        finally:
            # A worker that is killed leaves its unfinished file behind.
            for partial in glob.glob(f"{output_pattern}.*{PARTIAL_SUFFIX}", recursive=True):
                os.remove(partial)
