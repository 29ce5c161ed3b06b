"""Segmenting a whole video, with only a few frames in memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch

from .canvas import centred, fitted_size, restored_mask, scaled
from .data.clips import zero_flow
from .data.dataset import clip_positions
from .modeling.model import ReferringSegmenter

T = TypeVar("T")


def segment_frames(
    model: ReferringSegmenter,
    frames: Iterable[np.ndarray],
    flows: Iterable[np.ndarray],
    sentence: str,
    *,
    side: int,
    neighbours: int,
    threshold: float | None = 0.5,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each uint8 H x W x 3 frame with its boolean H x W mask.

    A `threshold` of None is the test's, which marks something in every frame. The last frame
    needs no flow picture.
    """
    device = next(model.parameters()).device
    for clip in _clips(zip(frames, _then_the_last(flows), strict=False), neighbours):
        target = clip[-1][0]
        size = fitted_size(target.shape, side)
        inputs = [
            centred(scaled(it, size), side)[None].to(device) for it in zip(*clip, strict=True)
        ]
        with torch.inference_mode():
            mask = restored_mask(model(*inputs, [sentence])[0], target.shape, threshold)
        yield target, mask.cpu().numpy()


def _then_the_last(flows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    flow = zero_flow()
    for flow in flows:
        yield flow
    yield from itertools.repeat(flow)


def _clips(items: Iterator[T], neighbours: int) -> Iterator[list[T]]:
    """Yield each item last, after its neighbours."""
    window, target = list(itertools.islice(items, neighbours + 1)), 0
    while target < len(window):
        yield [window[position] for position in clip_positions(target, len(window), neighbours)]
        window.extend(itertools.islice(items, 1))
        if target < neighbours:
            target += 1
        else:
            del window[0]
