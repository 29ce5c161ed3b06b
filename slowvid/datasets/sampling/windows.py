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

    def later_by(self, seconds: float) -> "WindowViews":
        return self._replace(start=self.start + seconds, end=self.end + seconds)


class _PendingWindow:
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


class WindowCutter:
    """Cuts a window of `window` seconds every `stride`, each viewed as a video of its own.

    Their ends are rounded to whole frames. The first window that reaches the end is the last.
    """

    def __init__(self, rule: ViewRule, window: float, stride: float) -> None:
        self.rule, self.window, self.stride = rule, window, stride
        self._clips_in = functools.cache(lambda length, fps: rule.indices(Timing(length, fps)))
        self._pending: deque[_PendingWindow] = deque()
        self._ticks = self._opened = self._covered = 0

    def add(self, tick: Tick) -> Iterator[WindowViews]:
        """Take the next beat, and yield the windows that end with it."""
        now, pending = self._ticks, self._pending
        self._ticks, self._last = now + 1, tick
        start = self._opened * max(self.stride * tick.fps, 1)
        if now == _nearest(start):
            length = max(_nearest(start + self.window * tick.fps) - now, 1)
            pending.append(_PendingWindow(now, length, self._clips_in(length, tick.fps)))
            self._opened += 1
        if takers := [it for it in pending if now in it.frames]:
            frame = _scaled(tick, self.rule)
            for taker in takers:
                taker.frames[now] = frame
        while pending and pending[0].end == now + 1:
            self._covered = now + 1
            yield pending.popleft().close(self.rule, tick.fps)

    def finish(self) -> Iterator[WindowViews]:
        """Yield a window that is cut short, if no whole one has reached the last beat."""
        if self._pending and self._covered < self._ticks:
            self._pending[0].cut_short(self._ticks - 1, _scaled(self._last, self.rule))
            yield self._pending[0].close(self.rule, self._last.fps)


def window_views(
    ticks: Iterable[Tick], rule: ViewRule, window: float, stride: float
) -> Iterator[WindowViews]:
    """Yield the windows of a whole video, as `WindowCutter` describes them."""
    cutter = WindowCutter(rule, window, stride)
    for tick in ticks:
        yield from cutter.add(tick)
    yield from cutter.finish()


def _nearest(position: float) -> int:
    """Halves always go up, also after float error, so that windows which should meet do."""
    return math.floor(position + 0.5 + 1e-6)


def _scaled(tick: Tick, rule: ViewRule) -> Tensor:
    return rule.scale(torch.from_numpy(tick.pixels().copy())[None])
