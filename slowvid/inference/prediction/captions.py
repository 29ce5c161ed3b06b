"""Drawing predictions on a copy of a video, for `predict --draw`."""

import bisect
import functools
import importlib.resources
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from slowvid.datasets.decoder import Video
from slowvid.inference.prediction.copies import write_copy
from slowvid.utils.workers import WorkerHeartbeat

#: x1, y1, x2 and y2, as fractions of the frame's width and height.
Box = Sequence[float]
# Okabe and Ito's palette, which colour-blind people can tell apart.
_BOX_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#D55E00", "#CC79A7")


class _Overlay(NamedTuple):
    """What is drawn on a frame: a text for each box, or one text without a box."""

    texts: list[str]
    boxes: Sequence[Box]


class Captions:
    """Collects a video's predictions. Each frame shows the prediction that is nearest in time."""

    def __init__(self) -> None:
        self._overlays: list[_Overlay] = []
        #: The time, in seconds, at which each overlay but the first takes over.
        self._switch_times: list[float] = []
        self._last_second = 0.0

    def add(self, second: float, texts: list[list[str]], boxes: Sequence[Box] = ()) -> None:
        """Add the next prediction. `texts` has lines for each box, or for the frame's corner."""
        if self._overlays:
            self._switch_times.append((self._last_second + second) / 2)
        self._overlays.append(_Overlay(["\n".join(lines) for lines in texts], boxes))
        self._last_second = second

    def write(self, video: Video, path: str, default_fps: float, heartbeat: WorkerHeartbeat) -> str:
        """Write the labelled copy, and return a warning if the audio is lost.

        The video is decoded again, because keeping its frames would take too much memory.
        """
        timing = video.timing(heartbeat)
        frames = self._labelled_frames(video, timing.seconds(default_fps), heartbeat)
        return write_copy(path, frames, video, timing, default_fps)

    def _labelled_frames(
        self, video: Video, times: np.ndarray, heartbeat: WorkerHeartbeat
    ) -> Iterator[Tensor]:
        for frame, second in zip(video, times, strict=False):
            heartbeat()
            image = Image.fromarray(frame.numpy())
            _draw(image, self._overlays[bisect.bisect(self._switch_times, second)])
            yield torch.from_numpy(np.array(image))


def _draw(image: Image.Image, overlay: _Overlay) -> None:
    width, height = image.size
    font_size = max(min(width, height) // (32 if overlay.boxes else 20), 9)
    # The top left corner and the colour of each text.
    anchors = [] if overlay.boxes else [(0, 0, "white")]
    for number, box in enumerate(overlay.boxes):
        corners = np.multiply(box, (width, height, width, height)).round().astype(int).tolist()
        colour = _BOX_COLOURS[number % len(_BOX_COLOURS)]
        ImageDraw.Draw(image).rectangle(corners, outline=colour, width=max(font_size // 6, 1))
        anchors.append((corners[0], corners[1], colour))

    placed: list[tuple[int, int, int]] = []
    for text, (left, top, colour) in zip(overlay.texts, anchors, strict=False):
        label = _render_text(text, font_size, colour)
        # A box at the edge must not push its text out of the frame.
        max_left, max_top = width - label.width, height - label.height
        left, top = max(min(left, max_left), 0), max(min(top, max_top), 0)
        # In a crowd, a text moves down past the texts that it would cover.
        for other_top, other_bottom, other_right in sorted(placed):
            overlaps = left < other_right and other_top - label.height < top < other_bottom
            if overlaps and other_bottom <= max_top:
                top = other_bottom
        placed.append((top, top + label.height, left + label.width))
        image.paste(label, (left, top), label)


@functools.lru_cache(maxsize=64)
def _render_text(text: str, font_size: int, colour: str) -> Image.Image:
    """Return an RGBA image of the text on a dark, translucent background."""
    # Pillow's default font has Latin letters only.
    font_file = importlib.resources.files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    font, margin = ImageFont.truetype(str(font_file), font_size), font_size // 3
    text = text.encode(errors="replace").decode()
    *_, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, font)
    image = Image.new("RGBA", (int(right) + 2 * margin, int(bottom) + 2 * margin), (0, 0, 0, 170))
    ImageDraw.Draw(image).text((margin, margin), text, colour, font)
    return image
