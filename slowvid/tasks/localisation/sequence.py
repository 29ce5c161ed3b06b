"""A video's sequence of features, with the conversion between its steps and seconds."""

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.utils.errors import DecodeError

Times = TypeVar("Times", float, np.ndarray)


class TimeGrid(NamedTuple):
    """Where a video's features lie in time. Step i is the centre of the window at i strides."""

    #: All in seconds: a window's length, the time between windows, and the video's length.
    window: float
    stride: float
    duration: float

    def steps(self, seconds: Times) -> Times:
        """Convert seconds to steps, which may be fractional or negative."""
        return (seconds - self.window / 2) / self.stride

    def seconds(self, steps: Times) -> Times:
        """Convert steps to seconds."""
        return steps * self.stride + self.window / 2


class FeatureSequence(NamedTuple):
    """The features of one video, with a row for each window."""

    name: str
    #: Steps x width. The array may be memory-mapped.
    features: np.ndarray
    grid: TimeGrid

    @classmethod
    def from_windows(cls, name: str, windows: Mapping[str, np.ndarray], cfg: CfgNode) -> Self:
        """Take the "features" and "end" that `WindowEncoder` gave for all of a video's windows."""
        options = cfg.LOCALISATION
        grid = TimeGrid(options.WINDOW, options.STRIDE, float(windows["end"][-1]))
        return cls(name, windows["features"], grid)

    @classmethod
    def from_file(cls, path: str, cfg: CfgNode, fps: float, duration: float = 0) -> Self:
        """Open ready-made features.

        Args:
            path: A .npy, .npz or .pt file of steps x `LOCALISATION.FEATURE_WIDTH`.
            cfg: The config.
            fps: The video's frame rate, which converts `LOCALISATION.FEATURE_FRAMES` to seconds.
            duration: The video's length in seconds. By default it ends with its last window.
        """
        options = cfg.LOCALISATION
        features = _read_features(path)
        is_numeric = features.dtype.kind in "fiu"
        if features.shape[1:] != (options.FEATURE_WIDTH,) or len(features) == 0 or not is_numeric:
            raise DecodeError(
                f"{path} holds {features.dtype} of the shape {features.shape}, and not a row of "
                f"{options.FEATURE_WIDTH} numbers (LOCALISATION.FEATURE_WIDTH) for each window."
            )
        if options.FEATURE_FRAMES:
            window, stride = (frames / fps for frames in options.FEATURE_FRAMES)
        else:
            window, stride = options.WINDOW, options.STRIDE
        if not duration:
            duration = (len(features) - 1) * stride + window
        return cls(path, features, TimeGrid(window, stride, duration))

    def tensor(self, steps: slice = slice(None)) -> Tensor:
        """Load some of the steps, by default all, as a float32 tensor."""
        features = np.array(self.features[steps], np.float32)
        if not np.isfinite(features).all():
            raise DecodeError(f"{self.name}: its features are not finite.")
        return torch.from_numpy(features)


def _read_features(path: str) -> np.ndarray:
    """Return the array in a .npy, .npz or .pt file, without running any code from the file."""
    extension = next((end for end in (".npz", ".pt") if path.endswith(end)), ".npy")
    try:
        if extension == ".npy":
            return np.lib.format.open_memmap(path, "r")
        if extension == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return _the_features(arrays)
        content = torch.load(path, map_location="cpu", weights_only=True)
        tensor = _the_features(content) if isinstance(content, Mapping) else content
        return tensor.detach().float().numpy()
    except Exception as error:  # These libraries raise many kinds of error for a damaged file.
        cause = "it holds other objects" if isinstance(error, pickle.UnpicklingError) else error
        raise DecodeError(f"{path}: not a {extension} file of numbers ({cause}).") from None


def _the_features(arrays: Mapping[str, Any]) -> Any:
    """Return the only array of a file, or the one that ActionFormer's files call `feats`."""
    names = [name for name in arrays if name in ("feats", "features")] or list(arrays)
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} arrays; keep one, or name the features `feats`")
    return arrays[names[0]]
