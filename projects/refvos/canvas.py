"""From pictures of any size to the network's square, and back."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .modeling.layers import resize

_TINT = (255, 0, 255)


def fitted_size(shape: Sequence[int], side: int) -> tuple[int, int]:
    """Return the height and width whose longer one is `side`."""
    height, width = shape[:2]
    scale = side / max(height, width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def scaled(pictures: Sequence[np.ndarray], size: tuple[int, int]) -> Tensor:
    """Stack RGB pictures as T x H x W x 3, or boolean masks as T x H x W."""

    def one(picture: np.ndarray) -> np.ndarray:
        if picture.shape[:2] == size:
            return picture
        method = Image.Resampling.NEAREST if picture.dtype == bool else Image.Resampling.BICUBIC
        return np.asarray(Image.fromarray(picture).resize(size[::-1], method))

    return torch.from_numpy(np.stack([one(picture) for picture in pictures]))


def centred(pictures: Tensor, side: int) -> Tensor:
    """Put T x H x W x ... in the middle of a black square."""
    canvas = pictures.new_zeros(len(pictures), side, side, *pictures.shape[3:])
    rows, columns = _middle(pictures.shape[1:3], side)
    canvas[:, rows, columns] = pictures
    return canvas


def restored_mask(logits: Tensor, shape: Sequence[int], threshold: float | None = None) -> Tensor:
    """Turn the square's logits into a mask of the original height and width.

    The default threshold is the benchmark's: half of the highest probability in the frame.
    """
    side = max(shape[:2])
    probability = resize(logits.float().sigmoid()[None, None], (side, side))[0, 0]
    probability = probability[_middle(shape, side)]
    return probability > (probability.max() / 2 if threshold is None else threshold)


def overlay(pictures: Tensor, masks: Tensor) -> Tensor:
    """Tint uint8 ... x H x W x 3 pictures inside their masks, and dim them outside."""
    half = pictures // 2
    return torch.where(masks[..., None], half + half.new_tensor(_TINT) // 2, pictures - half // 2)


def _middle(shape: Sequence[int], side: int) -> tuple[slice, ...]:
    return tuple(slice((side - length) // 2, (side + length) // 2) for length in shape[:2])
