"""Videos that a program holds in memory: an array of frames, or the bytes of a video file."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import av
import numpy as np

from slowvid.datasets.decoder.conversion import FrameConverter
from slowvid.datasets.decoder.frame_rate import playing_rate
from slowvid.datasets.decoder.video import PlaybackFrame, Timing, Video
from slowvid.datasets.decoder.video_file import VideoFile
from slowvid.utils.stores.ranges import BLOCK_BYTES, StoredObject


@dataclass(frozen=True, eq=False)
class InMemoryVideo:
    """Takes the place of a path, for a video that is not on a disk.

    Attributes:
        name: What messages call the video. `str` returns it too.
        content: The bytes of a video file, or uint8 RGB frames of T x H x W x 3.
        fps: The frame rate of an array of frames. With None, it plays as a folder of frames does.
    """

    name: str
    content: bytes | np.ndarray
    fps: float | None = None

    def __str__(self) -> str:
        return self.name

    def open(self, short_side: int = 0, as_stored: bool = False) -> Video:
        """Return a reader. The arguments are as in `open_video`."""
        if isinstance(self.content, bytes):
            return VideoFile(_BytesObject(self.name, self.content), short_side, as_stored)
        return _FrameArray(self.name, self.content, self.fps, short_side)


class _BytesObject(StoredObject):
    """Lets the decoder read bytes as it reads an object in object storage."""

    def __init__(self, name: str, content: bytes) -> None:
        self.path, self.size, self.is_folder = name, len(content), False
        self.version = hashlib.sha256(content).hexdigest()
        self._content = content

    def read(self, start: int, count: int) -> bytes:
        return self._content[start : start + count]

    def block(self, number: int) -> bytes:
        return self.read(number * BLOCK_BYTES, BLOCK_BYTES)


class _FrameArray(Video):
    """A `Video` of frames that are already decoded."""

    def __init__(self, name: str, frames: np.ndarray, fps: float | None, short_side: int) -> None:
        super().__init__(name, short_side)
        self._frames = frames
        self._fps = fps
        self._convert = FrameConverter(short_side)

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        return Timing(len(self._frames), self._fps)

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        for index in indices:
            pixels = np.ascontiguousarray(self._frames[min(index, len(self._frames) - 1)])
            yield self._convert(av.VideoFrame.from_ndarray(pixels, "rgb24"))

    def play(self, target_fps: float) -> Iterator[PlaybackFrame]:
        own_fps = self._fps or target_fps
        fps = playing_rate(own_fps, target_fps)
        # As in a file, the video ends as soon as its last frame has appeared.
        for position in range(round((len(self._frames) - 1) * fps / own_fps) + 1):
            index = int(position * own_fps / fps + 1e-6)
            yield PlaybackFrame(fps, functools.partial(self._frame_at, index))
