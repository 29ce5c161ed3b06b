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
_DAMAGE = (OSError, ValueError, TypeError, LookupError, SyntaxError, RuntimeError, zlib.error)


class Masks:
    instance: int

    def file(self, frame: str) -> str:
        """Return the file that must exist for this frame, if any."""
        return ""

    def read(self, frame: str) -> np.ndarray:
        """Return a boolean H x W, or raise `DecodeError`."""
        raise NotImplementedError


@dataclass
class PaletteMasks(Masks):
    """`<frame>.png`, in which the object has the index `instance`. The void 255 is background."""

    folder: str
    instance: int
    #: For black and white masks of a single object.
    white_is_one: bool = False

    def file(self, frame: str) -> str:
        return f"{self.folder}/{frame}.png"

    def read(self, frame: str) -> np.ndarray:
        with _opened(self.file(frame)) as file, Image.open(file, formats=["PNG"]) as image:
            indices = np.array(image).astype(np.int32)
        if indices.ndim == 3:
            if (indices[..., 1:3] != indices[..., :1]).any() and image.mode != "LA":
                raise DecodeError(f"{self.file(frame)} has colours. Save it as a palette PNG.")
            indices = indices[..., 0]
        if self.white_is_one:
            indices[indices == 255] = 1
        return indices == self.instance


@dataclass
class A2dMasks(Masks):
    """`<frame>.h5`, with an id in `instance` for each W x H plane of `reMask`."""

    folder: str
    instance: int

    def file(self, frame: str) -> str:
        return f"{self.folder}/{frame}.h5"

    def read(self, frame: str) -> np.ndarray:
        with _a2d_file(self.file(frame)) as (instances, planes):
            plane = planes[()] if planes.ndim == 2 else planes[instances.index(self.instance)]
        return np.ascontiguousarray(plane.T > 0)


def a2d_instances(path: str) -> tuple[list[int], int]:
    """Return the ids that a file lists, and the number of its masks."""
    with _a2d_file(path) as (instances, planes):
        return instances, 1 if planes.ndim == 2 else len(planes)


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
        matlab = require("scipy.io", "Reading J-HMDB's masks")
        with _opened(self.path, matlab.matlab.MatReadError) as file:
            return np.atleast_3d(matlab.loadmat(file, variable_names=["part_mask"])["part_mask"])

    def count(self) -> int:
        matlab = require("scipy.io", "Reading J-HMDB's masks")
        with _opened(self.path, matlab.matlab.MatReadError) as file:
            shape = {name: shape for name, shape, _ in matlab.whosmat(file)}["part_mask"]
        return shape[2] if len(shape) > 2 else 1


@dataclass
class CocoMask(Masks):
    """Polygons or a run-length code, from the annotation `instance` in the file `path`."""

    path: str
    instance: int
    segmentation: Any
    height: int
    width: int

    def file(self, frame: str) -> str:
        return self.path

    def read(self, frame: str) -> np.ndarray:
        coco, code = require("pycocotools.mask", "Reading COCO's masks"), self.segmentation
        try:
            if isinstance(code, list):
                # pycocotools would take four numbers for a box.
                if not (polygons := [points for points in code if len(points) >= 6]):
                    return np.zeros((self.height, self.width), bool)
                code = coco.merge(coco.frPyObjects(polygons, self.height, self.width))
            elif isinstance(code["counts"], list):
                code = coco.frPyObjects(code, self.height, self.width)
            return np.ascontiguousarray(coco.decode(code) > 0)
        except _DAMAGE as error:
            raise DecodeError(
                f"{self.path}: annotation {self.instance} is no mask ({error})."
            ) from None


@contextlib.contextmanager
def _opened(path: str, *more_errors: type[Exception]) -> Iterator[Any]:
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *more_errors, Image.DecompressionBombError)
    try:
        with pathmgr.open(path, "rb") as file:
            yield file
    except damage as error:
        raise DecodeError(f"{path}: not a readable mask file ({error}).") from None


@contextlib.contextmanager
def _a2d_file(path: str) -> Iterator[tuple[list[int], Any]]:
    h5py = require("h5py", "Reading A2D's masks")
    with _opened(path) as file, h5py.File(file, "r") as content:
        yield [int(number) for number in np.ravel(content["instance"])], content["reMask"]
