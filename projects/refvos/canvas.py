"""Letterboxing: fitting images of any size into the network's square input, and undoing that."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .modeling.layers import resize

_MASK_TINT = (255, 0, 255)


def fitted_size(shape: Sequence[int], side: int) -> tuple[int, int]:
    """Scale the height and width that `shape` starts with, so that the longer becomes `side`."""
    height, width = shape[:2]
    scale = side / max(height, width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def resize_and_stack(images: Sequence[np.ndarray], size: tuple[int, int]) -> Tensor:
    """Resize RGB images or bool masks to H x W, and stack them as T x H x W x 3 or T x H x W."""
    return torch.from_numpy(np.stack([_resize_image(image, size) for image in images]))


def _resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    height, width = size
    method = Image.Resampling.NEAREST if image.dtype == bool else Image.Resampling.BICUBIC
    return np.asarray(Image.fromarray(image).resize((width, height), method))


def pad_to_square(images: Tensor, side: int) -> Tensor:
    """Centre T x H x W x ... on a square of zeros, and return T x side x side x ...."""
    canvas = images.new_zeros(len(images), side, side, *images.shape[3:])
    rows, columns = _centre_slices(images.shape[1:3], side)
    canvas[:, rows, columns] = images
    return canvas


def restored_mask(logits: Tensor, shape: Sequence[int], threshold: float | None = None) -> Tensor:
    """Turn the network's square output into a mask of the original frame.

    Args:
        logits: S x S.
        shape: Starts with the original frame's height and width.
        threshold: Pixels above this probability are foreground. None selects the benchmark's
            rule, half of the highest probability in the frame.

    Returns:
        A bool mask, H x W.
    """
    side = max(shape[:2])
    probability = resize(logits.float().sigmoid()[None, None], (side, side))[0, 0]
    probability = probability[_centre_slices(shape, side)]
    if threshold is None:
        return probability > probability.max() / 2
    return probability > threshold


def overlay(images: Tensor, masks: Tensor) -> Tensor:
    """Tint uint8 images, ... x H x W x 3, inside their masks, ... x H x W, and dim them outside."""
    half = images // 2
    tinted = half + half.new_tensor(_MASK_TINT) // 2
    dimmed = images - half // 2
    return torch.where(masks[..., None], tinted, dimmed)


def _centre_slices(shape: Sequence[int], side: int) -> tuple[slice, ...]:
    """Return the rows and columns that an image of `shape` covers in the middle of a square."""
    return tuple(slice((side - length) // 2, (side + length) // 2) for length in shape[:2])
