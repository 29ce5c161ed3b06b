"""One object's masks, in each of the formats that data sets store them in."""

import contextlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from slowvid.utils.errors import DecodeError
from slowvid.utils.files import pathmgr

from ..extras import require

MASKS_ADVICE = "Restore these masks, or take their sentences out of the list."
_DAMAGED_FILE_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    SyntaxError,
    RuntimeError,
    zlib.error,
)


class Masks:
    """Base class of one object's masks in a video. `instance` is the object's number."""

    instance: int

    def file(self, frame: str) -> str:
        """Return the file that holds this frame's mask, or "" if the mask has no file."""
        return ""

    def read(self, frame: str) -> np.ndarray:
        """Return the frame's mask, bool H x W, or raise `DecodeError`."""
        raise NotImplementedError


@dataclass
class PaletteMasks(Masks):
    """Palette images `<frame>.png`, in which the object's pixels have the index `instance`.

    Every other index counts as background, including the void index 255.
    """

    folder: str
    instance: int
    #: Read 255 as the index 1, for black and white masks of a single object.
    white_is_one: bool = False

    def file(self, frame: str) -> str:
        return f"{self.folder}/{frame}.png"

    def read(self, frame: str) -> np.ndarray:
        with _open_mask_file(self.file(frame)) as file, Image.open(file, formats=["PNG"]) as image:
            indices = np.array(image).astype(np.int32)
        if indices.ndim == 3:
            # A grey image may be stored with equal RGB channels, or with an alpha channel ("LA").
            is_grey = image.mode == "LA" or (indices[..., 1:3] == indices[..., :1]).all()
            if not is_grey:
                raise DecodeError(f"{self.file(frame)} has colours. Save it as a palette PNG.")
            indices = indices[..., 0]
        if self.white_is_one:
            indices[indices == 255] = 1
        return indices == self.instance


@dataclass
class A2dMasks(Masks):
    """A2D's files `<frame>.h5`. `reMask` has a W x H plane for each id that `instance` lists."""

    folder: str
    instance: int

    def file(self, frame: str) -> str:
        return f"{self.folder}/{frame}.h5"

    def read(self, frame: str) -> np.ndarray:
        with _open_a2d_file(self.file(frame)) as (instances, planes):
            has_one_plane = planes.ndim == 2
            plane = planes[:] if has_one_plane else planes[instances.index(self.instance)]
        return np.ascontiguousarray(plane.T > 0)


def a2d_instances(path: str) -> tuple[list[int], int]:
    """Return the ids that a file lists, and the number of its masks."""
    with _open_a2d_file(path) as (instances, planes):
        num_masks = 1 if planes.ndim == 2 else len(planes)
    return instances, num_masks


@dataclass
class PuppetMasks(Masks):
    """J-HMDB's MATLAB file, whose `part_mask` is H x W x T. Frames count from 1."""

    path: str
    instance: int = 0

    def file(self, frame: str) -> str:
        return self.path

    def read(self, frame: str) -> np.ndarray:
        return np.ascontiguousarray(self.volume()[..., int(frame) - 1] > 0)

    def volume(self) -> np.ndarray:
        """Return the masks of all frames, H x W x T."""
        matlab = require("scipy.io", "Reading J-HMDB's masks")
        with _open_mask_file(self.path, matlab.matlab.MatReadError) as file:
            return np.atleast_3d(matlab.loadmat(file, variable_names=["part_mask"])["part_mask"])

    def count(self) -> int:
        """Return the number of frames, without loading their masks."""
        matlab = require("scipy.io", "Reading J-HMDB's masks")
        with _open_mask_file(self.path, matlab.matlab.MatReadError) as file:
            shape_by_variable = {name: shape for name, shape, _ in matlab.whosmat(file)}
            shape = shape_by_variable["part_mask"]
        return shape[2] if len(shape) > 2 else 1


@dataclass
class CocoMask(Masks):
    """A COCO mask, as polygons or run-length encoded: the annotation `instance` in `path`."""

    path: str
    instance: int
    segmentation: Any
    height: int
    width: int

    def file(self, frame: str) -> str:
        return self.path

    def read(self, frame: str) -> np.ndarray:
        coco = require("pycocotools.mask", "Reading COCO's masks")
        encoded = self.segmentation
        try:
            if isinstance(encoded, list):
                # A polygon needs three points. pycocotools would take four numbers for a box.
                polygons = [points for points in encoded if len(points) >= 6]
                if not polygons:
                    return np.zeros((self.height, self.width), bool)
                encoded = coco.merge(coco.frPyObjects(polygons, self.height, self.width))
            elif isinstance(encoded["counts"], list):
                encoded = coco.frPyObjects(encoded, self.height, self.width)
            return np.ascontiguousarray(coco.decode(encoded) > 0)
        except _DAMAGED_FILE_ERRORS as error:
            raise DecodeError(
                f"{self.path}: annotation {self.instance} is no mask ({error})."
            ) from None


@contextlib.contextmanager
def _open_mask_file(path: str, *more_errors: type[Exception]) -> Iterator[Any]:
    """Open a file, and turn the errors that a damaged file raises into `DecodeError`."""
    errors: tuple[type[Exception], ...] = (
        *_DAMAGED_FILE_ERRORS,
        *more_errors,
        Image.DecompressionBombError,
    )
    try:
        with pathmgr.open(path, "rb") as file:
            yield file
    except errors as error:
        raise DecodeError(f"{path}: not a readable mask file ({error}).") from None


@contextlib.contextmanager
def _open_a2d_file(path: str) -> Iterator[tuple[list[int], Any]]:
    """Yield an h5 file's instance ids and its `reMask` data set."""
    h5py = require("h5py", "Reading A2D's masks")
    with _open_mask_file(path) as file, h5py.File(file, "r") as content:
        yield [int(number) for number in np.ravel(content["instance"])], content["reMask"]
