"""A folder of images, read as a video."""

import functools
import io
import os
from collections.abc import Callable, Iterator

import av
import numpy as np
import torch
from PIL import Image, ImageOps

from slowvid.datasets.decoder.series import natural_key as natural_key
from slowvid.datasets.decoder.series import one_series
from slowvid.datasets.decoder.video import OVER_THE_LIMIT, Timing, Video, decoded_size, size_problem
from slowvid.utils.errors import DecodeError
from slowvid.utils.files import is_store, list_folder
from slowvid.utils.stores.ranges import StoredObject

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# Pillow goes by content, and would hand some other formats to outside programs.
_IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")


def read_image(path: str) -> Image.Image:
    """Return an upright 8-bit RGB image, or raise `DecodeError`."""
    try:
        with Image.open(
            _fetched(path) if is_store(os.fspath(path)) else path, formats=_IMAGE_FORMATS
        ) as stored:
            if problem := size_problem(*stored.size):
                raise DecodeError(f"{path}: {problem}.")
            image = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError:
        raise DecodeError(f"{path}: its frames {OVER_THE_LIMIT}.") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DecodeError(f"{path}: not a readable image ({cause}).") from None
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def _fetched(path: str) -> io.BytesIO:
    stored = StoredObject(path)
    return io.BytesIO(stored.read(0, stored.size))


class FrameFolder(Video):
    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        return Timing(len(self.files))

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (torch.from_numpy(self._frame(file)) for file in self.files)

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        files = self.files if part is None else self.files[part.start : part.stop]
        return (av.VideoFrame.from_image(read_image(file)) for file in files)

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        return (self._frame(self.files[min(index, len(self.files) - 1)]) for index in indices)

    @functools.cached_property
    def files(self) -> list[str]:
        try:
            names = list(list_folder(self.path))
        except OSError as error:
            raise DecodeError(f"{self.path}: {error.strerror}.") from None
        names = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != "."]
        if not names:
            raise DecodeError(f"{self.path}: a folder with no images in it.")
        return [os.path.join(self.path, name) for name in one_series(self.path, names)]

    @functools.cached_property
    def _first_image(self) -> Image.Image:
        return read_image(self.files[0])

    def _frame(self, file: str) -> np.ndarray:
        image = self._first_image if file == self.files[0] else read_image(file)
        size = decoded_size(*self._first_image.size, self.short_side)
        if image.size != size:
            image = image.resize(size, Image.Resampling.BILINEAR)
        return np.array(image)
