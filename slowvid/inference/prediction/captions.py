"""A copy of a video with its predictions written on it."""

import bisect
import functools
import importlib.resources
import itertools
from collections.abc import Iterator

import av
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from slowvid.datasets.decoder import Timing, Video
from slowvid.datasets.upkeep.isolation import Heartbeat
from slowvid.datasets.writing import UncopyableSound, write_video
from slowvid.utils.errors import UserError


class Captions:
    """Each frame shows the text of the window whose middle is nearest to it."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        #: When each text but the first takes over, in seconds.
        self.changes: list[float] = []
        self._last_middle = 0.0

    def add(self, start: float, end: float, lines: list[str]) -> None:
        middle = (start + end) / 2
        if self.texts:
            self.changes.append((self._last_middle + middle) / 2)
        self.texts.append("\n".join(lines))
        self._last_middle = middle

    def at(self, seconds: float) -> str:
        return self.texts[bisect.bisect(self.changes, seconds)]

    def write(self, video: Video, path: str, default_fps: float, heartbeat: Heartbeat) -> str:
        """Decode the video again: holding its frames until their windows end would take memory.

        Returns a warning, if the sound is lost.
        """
        timing = video.timing(heartbeat)
        source = video.path if timing.fps else ""
        timing = timing._replace(fps=timing.fps or default_fps)
        frames = self._frames(video, timing, heartbeat)
        try:
            try:
                write_video(path, frames, timing, source=source)
                return ""
            except UncopyableSound as error:
                write_video(path, frames, timing, source=source, keep_sound=False)
                return f"{error} {path} is silent."
        except (OSError, av.FFmpegError) as error:
            raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None

    def _frames(self, video: Video, timing: Timing, heartbeat: Heartbeat) -> Iterator[torch.Tensor]:
        assert timing.fps
        onsets = itertools.count() if timing.onsets is None else timing.onsets
        for frame, onset in zip(video, onsets, strict=False):
            heartbeat()
            picture = Image.fromarray(frame.numpy())
            plate = _plate(self.at(onset / timing.fps), max(min(picture.size) // 20, 9))
            picture.paste(plate, (0, 0), plate)
            yield torch.from_numpy(np.array(picture))


@functools.lru_cache(maxsize=1)
def _plate(text: str, size: int) -> Image.Image:
    """Return white text on a dark, half-clear ground."""
    # Pillow's own font has Latin letters only.
    file = importlib.resources.files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    font, margin = ImageFont.truetype(str(file), size), size // 3
    text = text.encode(errors="replace").decode()
    *_, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, font)
    plate = Image.new("RGBA", (int(right) + 2 * margin, int(bottom) + 2 * margin), (0, 0, 0, 170))
    ImageDraw.Draw(plate).text((margin, margin), text, "white", font)
    return plate
