"""A copy of a video with its predictions written on it."""

import bisect
import functools
import importlib.resources
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from slowvid.datasets.decoder import Video
from slowvid.inference.prediction.copies import write_copy
from slowvid.utils.workers import WorkerHeartbeat

#: x1, y1, x2 and y2, as shares of the frame.
Box = Sequence[float]
# Okabe and Ito's, which the colour-blind can tell apart.
_BOX_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#D55E00", "#CC79A7")


class Captions:
    """Each frame shows the texts and boxes of the moment that is nearest to it."""

    def __init__(self) -> None:
        self.moments: list[tuple[list[str], Sequence[Box]]] = []
        #: When each moment but the first takes over, in seconds.
        self.changes: list[float] = []
        self._last_second = 0.0

    def add(self, second: float, texts: list[list[str]], boxes: Sequence[Box] = ()) -> None:
        """`texts` has the lines for each box, or for the frame's corner if there are no boxes."""
        if self.moments:
            self.changes.append((self._last_second + second) / 2)
        self.moments.append((["\n".join(lines) for lines in texts], boxes))
        self._last_second = second

    def write(self, video: Video, path: str, default_fps: float, heartbeat: WorkerHeartbeat) -> str:
        """Decode the video again: holding its frames until their windows end would take memory.

        Returns a warning, if the sound is lost.
        """
        timing = video.timing(heartbeat)
        frames = self._frames(video, timing.seconds(default_fps), heartbeat)
        return write_copy(path, frames, video, timing, default_fps)

    def _frames(
        self, video: Video, times: np.ndarray, heartbeat: WorkerHeartbeat
    ) -> Iterator[Tensor]:
        for frame, second in zip(video, times, strict=False):
            heartbeat()
            picture = Image.fromarray(frame.numpy())
            _draw(picture, *self.moments[bisect.bisect(self.changes, second)])
            yield torch.from_numpy(np.array(picture))


def _draw(picture: Image.Image, texts: list[str], boxes: Sequence[Box]) -> None:
    size = max(min(picture.size) // (32 if boxes else 20), 9)
    corners = (np.reshape(boxes, (-1, 4)) * (picture.size * 2)).round().astype(int).tolist()
    colours = list(itertools.islice(itertools.cycle(_BOX_COLOURS), len(boxes)))
    for box, colour in zip(corners, colours, strict=True):
        ImageDraw.Draw(picture).rectangle(box, outline=colour, width=max(size // 6, 1))
    placed: list[tuple[int, int, int]] = []
    for text, box, colour in zip(texts, corners or [[0, 0]], colours or ["white"], strict=False):
        plate = _plate(text, size, colour)
        # A person at the edge must not push the text out of the picture.
        room = picture.width - plate.width, picture.height - plate.height
        left, top = (max(min(it), 0) for it in zip(box, room, strict=False))
        # In a crowd it moves down, past the texts that it would cover.
        for its_top, its_bottom, its_right in sorted(placed):
            if left < its_right and its_top - plate.height < top < its_bottom <= room[1]:
                top = its_bottom
        placed.append((top, top + plate.height, left + plate.width))
        picture.paste(plate, (left, top), plate)


@functools.lru_cache(maxsize=64)
def _plate(text: str, size: int, colour: str) -> Image.Image:
    """Return text on a dark, half-clear ground."""
    # Pillow's own font has Latin letters only.
    file = importlib.resources.files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    font, margin = ImageFont.truetype(str(file), size), size // 3
    text = text.encode(errors="replace").decode()
    *_, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, font)
    plate = Image.new("RGBA", (int(right) + 2 * margin, int(bottom) + 2 * margin), (0, 0, 0, 170))
    ImageDraw.Draw(plate).text((margin, margin), text, colour, font)
    return plate
