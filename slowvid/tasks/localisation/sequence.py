"""A video's features, with the clock that turns their steps into seconds."""

from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.utils.errors import DecodeError

Times = TypeVar("Times", float, np.ndarray)


class Grid(NamedTuple):
    """In seconds. Step i is the centre of the window that starts at i strides."""

    window: float
    stride: float
    duration: float

    def steps(self, seconds: Times) -> Times:
        return (seconds - self.window / 2) / self.stride

    def seconds(self, steps: Times) -> Times:
        return steps * self.stride + self.window / 2


class FeatureSequence(NamedTuple):
    name: str
    #: Steps x width. It may still lie on the disk.
    features: np.ndarray
    grid: Grid

    @classmethod
    def of_windows(cls, name: str, records: np.ndarray, cfg: CfgNode) -> Self:
        """`records` are all that a `WindowEncoder` gave for a video."""
        keys = cfg.LOCALISATION
        grid = Grid(keys.WINDOW, keys.STRIDE, float(records["end"][-1]))
        return cls(name, records["feature"], grid)

    @classmethod
    def ready_made(cls, path: str, cfg: CfgNode, fps: float, duration: float = 0) -> Self:
        """`fps` counts for `FEATURE_FRAMES`. By default a video ends with its last window."""
        keys = cfg.LOCALISATION
        try:
            features = np.lib.format.open_memmap(path, "r")
        except (OSError, ValueError, EOFError) as error:
            raise DecodeError(f"{path}: not a .npy file of numbers ({error}).") from None
        is_numeric = features.dtype.kind in "fiu"
        if features.shape[1:] != (keys.FEATURE_WIDTH,) or not (len(features) and is_numeric):
            raise DecodeError(
                f"{path} holds {features.dtype} of the shape {features.shape}, and not a row of "
                f"{keys.FEATURE_WIDTH} numbers (LOCALISATION.FEATURE_WIDTH) for each window."
            )
        window, stride = [n / fps for n in keys.FEATURE_FRAMES] or (keys.WINDOW, keys.STRIDE)
        grid = Grid(window, stride, duration or (len(features) - 1) * stride + window)
        return cls(path, features, grid)

    def tensor(self, part: slice = slice(None)) -> Tensor:
        features = np.array(self.features[part], np.float32)
        if not np.isfinite(features).all():
            raise DecodeError(f"{self.name}: its features are not finite.")
        return torch.from_numpy(features)
