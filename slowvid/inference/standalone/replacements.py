"""In an export's script, these definitions take the place of slowvid's of the same name."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import av
import numpy as np

from slowvid.datasets.decoder.container import (
    _HEAD_BYTES,
    OpenedVideo,
    _open_container,
    stated_size,
    video_stream,
)
from slowvid.utils.errors import DecodeError

# The script finds its extra inputs by name, and reads only local files.
INPUT_REGISTRY = SimpleNamespace(register=lambda: lambda input_class: input_class)
is_file = os.path.isfile
is_folder = os.path.isdir
local_copy = os.fspath


@contextlib.contextmanager
def open_source(path: str) -> Iterator[OpenedVideo]:
    """Open a local file's video stream. Errors, also in the `with` block, become `DecodeError`."""
    try:
        with open(path, "rb") as opened:
            file: Any = opened
            head = file.read(_HEAD_BYTES)
            file.seek(0)
            with _open_container(path, file, head, indexed=False) as container:
                stream = video_stream(path, container)
                cut_off = stated_size(head, stream) > os.path.getsize(path)
                yield OpenedVideo(path, container, stream, cut_off)
    except (av.FFmpegError, OSError) as error:
        raise DecodeError(f"{path}: {error.strerror}.") from None


def report_position(videos: float) -> None:
    """Do nothing. The script shows no progress, other than by printing each result at once."""


def resize_array(clip: np.ndarray, height: int, width: int, interpolation: str) -> np.ndarray:
    """Resize uint8 frames of T x H x W x 3, to the same pixels as torch's `interpolate` gives."""
    if clip.shape[1:3] == (height, width):
        return clip
    resized = np.empty((len(clip), height, width, 3), np.uint8)
    for index, frame in enumerate(clip):
        # Torch resizes the width first, and rounds to uint8 before it resizes the height.
        narrowed = _resize_rows(frame.swapaxes(0, 1), width, interpolation).swapaxes(0, 1)
        resized[index] = _resize_rows(narrowed, height, interpolation)
    return resized


def _resize_rows(pixels: np.ndarray, num_rows: int, interpolation: str) -> np.ndarray:
    """Resize the first axis of uint8 H x W x 3."""
    if len(pixels) == num_rows:
        return pixels
    sources, weights, bits = _resize_filter(len(pixels), num_rows, interpolation)
    pixels = np.ascontiguousarray(pixels)
    sums = np.full((num_rows, *pixels.shape[1:]), 1 << (bits - 1), np.int32)
    for source_rows, row_weights in zip(sources.T, weights.T, strict=True):
        sums += pixels[source_rows] * row_weights[:, None, None]
    return (sums >> bits).clip(0, 255).astype(np.uint8)


@functools.cache
def _resize_filter(
    old_size: int, new_size: int, interpolation: str
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return which pixels each new pixel is made of, and their weights in fixed point.

    Returns:
        The indices and the int32 weights, both new_size x taps, and the weights' fractional bits.
    """
    scale = old_size / new_size
    is_cubic, is_antialiased = "bicubic" in interpolation, "antialiased" in interpolation
    stretch = max(scale, 1) if is_antialiased else 1
    radius = stretch * (2 if is_cubic else 1)
    centres = scale * (np.arange(new_size)[:, None] + 0.5)
    sources = np.floor(centres - radius + 0.5).astype(int) + np.arange(math.ceil(2 * radius))
    distances = np.abs(sources + 0.5 - centres) / stretch
    if is_cubic:  # Keys' kernel with a = -0.5, as in Pillow.
        near = (1.5 * distances - 2.5) * distances**2 + 1
        far = -0.5 * (((distances - 5) * distances + 8) * distances - 4)
        weights = np.where(distances < 1, near, np.where(distances < 2, far, 0))
    else:
        weights = np.maximum(1 - distances, 0)
    weights[(sources < 0) | (sources >= old_size)] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    # As many bits as let the largest weight fit into int16.
    bits = max(count for count in range(23) if int(0.5 + weights.max() * 2**count) < 2**15)
    fixed_point = np.trunc(weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32)
    return sources.clip(0, old_size - 1), fixed_point, bits
