"""Cutting a video into windows as it plays. Only the frames that open windows need are held."""

import functools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowvid.datasets.decoder.video import Tick, Timing
from slowvid.datasets.sampling.view_rule import ViewRule


class WindowViews(NamedTuple):
    #: In seconds.
    start: float
    end: float
    #: The distinct views, uint8 V x T x H x W x 3. An array passes quickly between processes.
    views: np.ndarray
    #: For each view of the rule, its place in `views`.
    order: list[int]


class _Open:
    """A window whose frames are still coming."""

    def __init__(self, start: int, length: int, clips: np.ndarray) -> None:
        self.start, self.end, self.clips = start, start + length, start + clips
        self.frames: dict[int, Tensor | None] = dict.fromkeys(np.unique(self.clips).tolist())

    def close(self, rule: ViewRule, fps: float) -> WindowViews:
        clips, order = np.unique(self.clips, axis=0, return_inverse=True)
        ticks, places = np.unique(clips, return_inverse=True)
        frames = [frame for tick in ticks.tolist() if (frame := self.frames[tick]) is not None]
        views = rule.cut(torch.cat(frames), places.reshape(clips.shape)).numpy()
        places = order.reshape(-1, 1) * rule.crops + np.arange(rule.crops)
        return WindowViews(self.start / fps, self.end / fps, views, places.ravel().tolist())

    def cut_short(self, last: int, frame: Tensor) -> None:
        """Keep the clips that are whole, or else the first, with the last frame repeated."""
        whole = self.clips[self.clips[:, -1] <= last]
        self.clips = whole if len(whole) else self.clips[:1].clip(max=last)
        self.end, self.frames[last] = last + 1, frame


def window_views(
    ticks: Iterable[Tick], rule: ViewRule, window: float, stride: float
) -> Iterator[WindowViews]:
    """Yield a window of `window` seconds every `stride`, each viewed as a video of its own.

    Their ends are rounded to whole frames. The first window that reaches the end is the last.
    """
    clips_in = functools.cache(lambda length, fps: rule.indices(Timing(length, fps)))
    pending: deque[_Open] = deque()
    opened = covered = 0
    for now, tick in enumerate(ticks):
        start = opened * max(stride * tick.fps, 1)
        if now == _nearest(start):
            length = max(_nearest(start + window * tick.fps) - now, 1)
            pending.append(_Open(now, length, clips_in(length, tick.fps)))
            opened += 1
        if takers := [it for it in pending if now in it.frames]:
            frame = _scaled(tick, rule)
            for taker in takers:
                taker.frames[now] = frame
        while pending and pending[0].end == now + 1:
            covered = now + 1
            yield pending.popleft().close(rule, tick.fps)
    if pending and covered <= now:
        pending[0].cut_short(now, _scaled(tick, rule))
        yield pending[0].close(rule, tick.fps)


def _nearest(position: float) -> int:
    """Halves always go up, also after float error, so that windows which should meet do."""
    return math.floor(position + 0.5 + 1e-6)


def _scaled(tick: Tick, rule: ViewRule) -> Tensor:
    return rule.scale(torch.from_numpy(tick.pixels().copy())[None])
