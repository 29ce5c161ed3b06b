"""A folder of images, read as a video."""

import functools
import io
import os
from collections.abc import Callable, Iterator

import av
import numpy as np
import torch
from PIL import Image, ImageOps

from slowvid.datasets.decoder.geometry import size_to_fit, with_black_bars
from slowvid.datasets.decoder.series import natural_key as natural_key
from slowvid.datasets.decoder.series import select_and_sort_frames
from slowvid.datasets.decoder.video import OVER_THE_LIMIT, Timing, Video, decoded_size, size_problem
from slowvid.utils.errors import DecodeError
from slowvid.utils.files import is_store, list_folder
from slowvid.utils.stores.ranges import StoredObject

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# Pillow detects the format from the content, and decodes some other formats with outside programs.
_IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")


def read_image(path: str) -> Image.Image:
    """Read an image file.

    Args:
        path: A local path, or a path in object storage.

    Returns:
        An 8-bit RGB image, turned upright as its EXIF data says.

    Raises:
        DecodeError: If the file is not a readable image, or has too many pixels.
    """
    try:
        file = _download(path) if is_store(os.fspath(path)) else path
        with Image.open(file, formats=_IMAGE_FORMATS) as stored:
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


def _download(path: str) -> io.BytesIO:
    stored = StoredObject(path)
    return io.BytesIO(stored.read(0, stored.size))


class FrameFolder(Video):
    """A `Video` whose frames are the images in a folder, ordered by the numbers in their names.

    Args:
        path: The folder.
        short_side: As in `open_video`.
        as_stored: As in `open_video`.
    """

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        """Return the number of frames. A folder has no frame rate, and never calls `on_frame`."""
        return Timing(len(self.files))

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (torch.from_numpy(self._frame(file)) for file in self.files)

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        """Yield every image, or the images in the range `part`, as PyAV frames at full size."""
        files = self.files if part is None else self.files[part.start : part.stop]
        return (av.VideoFrame.from_image(read_image(file)) for file in files)

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        """Yield a uint8 RGB frame, H x W x 3, for each of the ascending, distinct `indices`."""
        return (self._frame(self.files[min(index, len(self.files) - 1)]) for index in indices)

    @functools.cached_property
    def files(self) -> list[str]:
        """The paths of the frames, in display order."""
        try:
            names = list(list_folder(self.path))
        except OSError as error:
            raise DecodeError(f"{self.path}: {error.strerror}.") from None
        names = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != "."]
        if not names:
            raise DecodeError(f"{self.path}: a folder with no images in it.")
        return [os.path.join(self.path, name) for name in select_and_sort_frames(self.path, names)]

    @functools.cached_property
    def _first_image(self) -> Image.Image:
        return read_image(self.files[0])

    def _frame(self, file: str) -> np.ndarray:
        """Read an image as H x W x 3, fitted into the size at which the first frame is decoded."""
        image = self._first_image if file == self.files[0] else read_image(file)
        canvas = decoded_size(*self._first_image.size, self.short_side)
        fills_canvas = self.as_stored or image.size == self._first_image.size
        size = canvas if fills_canvas else size_to_fit(image.size, canvas)
        if image.size != size:
            image = image.resize(size, Image.Resampling.BILINEAR)
        return with_black_bars(np.array(image), canvas)
