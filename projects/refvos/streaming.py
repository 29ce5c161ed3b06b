"""Segmenting a whole video, with only a few frames in memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from torch import Tensor

from slowvid.runtime.runner import Item, Runner

from .canvas import fitted_size, pad_to_square, resize_and_stack, restored_mask
from .data.clips import zero_flow
from .data.dataset import clip_positions
from .modeling.model import ReferringSegmenter

T = TypeVar("T")


def segment_frames(
    model: ReferringSegmenter,
    runner: Runner,
    frames: Iterable[np.ndarray],
    flows: Iterable[np.ndarray],
    sentence: str,
    *,
    side: int,
    neighbours: int,
    threshold: float | None = 0.5,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Segment the object that `sentence` describes in every frame of a video.

    Args:
        model: The network, in eval mode.
        runner: Runs that network, on its device and in its dtype.
        frames: uint8 RGB frames, each H x W x 3.
        flows: The flow image from each frame to the next. If they run out, the last is repeated.
        sentence: What to segment.
        side: The side of the network's square input, `REFVOS.MODEL.SIZE`.
        neighbours: How many frames the network sees on each side of the segmented frame.
        threshold: Pixels above this probability are foreground. None selects the benchmark's
            rule, which marks something in every frame.

    Yields:
        Each frame, with its bool mask, H x W.
    """

    def mask_logits(frames: Tensor, flows: Tensor) -> Tensor:
        return model(frames, flows, [sentence])[0]

    frames_with_flows = zip(frames, _repeat_last(flows), strict=False)
    for clip in _sliding_clips(frames_with_flows, neighbours):
        clip_frames, clip_flows = zip(*clip, strict=True)
        target = clip_frames[-1]
        size = fitted_size(target.shape, side)
        inputs = {
            "frames": pad_to_square(resize_and_stack(clip_frames, size), side)[None],
            "flows": pad_to_square(resize_and_stack(clip_flows, size), side)[None],
        }
        logits = runner.run_unbatched(mask_logits, Item("The video", inputs))
        mask = restored_mask(logits, target.shape, threshold)
        yield target, mask.cpu().numpy()


def _repeat_last(flows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the flow images, and then the last one for ever, or zero flow if there are none."""
    flow = zero_flow()
    for flow in flows:
        yield flow
    yield from itertools.repeat(flow)


def _sliding_clips(items: Iterator[T], neighbours: int) -> Iterator[list[T]]:
    """Yield a clip for each item: its earlier and later neighbours, and last the item itself."""
    window = list(itertools.islice(items, neighbours + 1))
    target = 0  # The current item's position in the window.
    while target < len(window):
        yield [window[position] for position in clip_positions(target, len(window), neighbours)]
        window.extend(itertools.islice(items, 1))
        if target < neighbours:  # At the video's start, the window still grows.
            target += 1
        else:
            del window[0]
