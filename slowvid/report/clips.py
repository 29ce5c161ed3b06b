"""Short clips that are embedded in the page.

They are H.264 in MP4 with 4:2:0 colour, which Chromium, Firefox and Safari all play.
"""

import io
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from slowvid.datasets.decoder import Timing
from slowvid.datasets.writing import write_video
from slowvid.report.charts import data_url

_HEIGHT = 192
_MAX_FRAMES = 32
_MAX_WIDTH = 512
_CRF = 26


class EmbeddedClip(NamedTuple):
    """A clip and a still of it, both as data URLs. The still shows where nothing plays."""

    video: str
    poster: str
    #: Whether the right half of the clip is a Grad-CAM of the left half.
    has_heat_map: bool = False

    @property
    def num_bytes(self) -> int:
        """What the clip adds to the size of the page."""
        return len(self.video) + len(self.poster)


def evenly_spaced(num_frames: int) -> np.ndarray:
    """Return the indices of at most `_MAX_FRAMES` frames, from the first to the last."""
    return np.linspace(0, num_frames - 1, min(num_frames, _MAX_FRAMES)).round().astype(int)


def encode_clip(frames: np.ndarray, seconds: float) -> EmbeddedClip:
    """Encode uint8 RGB frames, T x H x W x 3, as a small clip that plays for `seconds`."""
    height, width = frames.shape[1:3]
    scale = min(_HEIGHT / height, _MAX_WIDTH / width)
    size = max(round(width * scale), 2), max(round(height * scale), 2)
    images = [Image.fromarray(frame).resize(size) for frame in frames]
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "clip.mp4")
        pixels = (torch.from_numpy(np.array(image)) for image in images)
        timing = Timing(len(images), fps=len(images) / seconds)
        write_video(path, pixels, timing, _CRF, preset="veryfast")
        video = Path(path).read_bytes()
    poster = io.BytesIO()
    images[len(images) // 2].save(poster, "JPEG", quality=70)
    return EmbeddedClip(data_url("video/mp4", video), data_url("image/jpeg", poster.getvalue()))
