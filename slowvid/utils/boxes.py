"""Helpers for action detection: boxes as rows of x1, y1, x2, y2, and the names of key frames."""

import numpy as np

#: The minimum intersection over union at which two boxes show the same person.
MATCHING_IOU = 0.5


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of A x 4 and B x 4 boxes, as A x B. Empty boxes get 0."""
    first, second = first[:, None], second[None]
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    intersection = (bottom_right - top_left).clip(0).prod(2)
    first_area = (first[..., 2:] - first[..., :2]).prod(2)
    second_area = (second[..., 2:] - second[..., :2]).prod(2)
    union = first_area + second_area - intersection
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=union > 0)


def key_frame_name(video: str, second: float) -> str:
    """Return a key frame's name as AVA's files spell it, such as `abc,0902`."""
    return f"{video},{timestamp(second)}"


def timestamp(second: float) -> str:
    """Format a whole second with four digits, as AVA's files do, and any other second in full."""
    return f"{int(second):04d}" if second == int(second) else repr(second)
