"""Cutting a video into windows as it plays, holding only the frames that windows still need.

The video is played at a constant frame rate, and positions count its frames from 0. An export's
script holds a copy of this code, so it must not use torch.
"""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from slowvid.datasets.decoder.video import PlaybackFrame, Timing
from slowvid.datasets.sampling.view_rule import ViewBoxes, ViewRule

#: Reads frames again, by their ascending positions in a playback at the given frame rate. It
#: returns uint8 H x W x 3 for each position.
FrameReader = Callable[[np.ndarray, float], Iterable[np.ndarray]]
# A live source keeps at most this many of a window's frames, in case it ends inside that window.
_MAX_KEPT_FRAMES = 64


class WindowOrigin(NamedTuple):
    """How a window's views were cut, from which its extra inputs can be computed."""

    #: The frame rate of the playback.
    fps: float
    #: The number of frames over which the rule has placed the clips. The video may end before that.
    length: int
    #: Which of the rule's clips the window has. A window that is cut short lacks some.
    clip_numbers: tuple[int, ...]
    #: The height and width of the decoded frames.
    frame_size: tuple[int, int]
    #: Where each of the views in the window's `order` lies.
    view_boxes: ViewBoxes


class WindowViews(NamedTuple):
    """The decoded views of one window of a video."""

    #: In seconds.
    start: float
    end: float
    #: The distinct views, uint8 V x T x H x W x 3. An array passes quickly between processes.
    views: np.ndarray
    #: For each view that the `ViewRule` asks for, its index in `views`. In a short window several
    #: clips are the same, and the network then runs on them only once.
    order: list[int]
    #: The model's extra inputs by field name, each with a row for each of `views`.
    inputs: Mapping[str, np.ndarray] = {}
    #: None unless a `WindowCutter` made the window.
    origin: WindowOrigin | None = None
    #: The names of the `inputs` that are computed from the pictures alone, such as their motion.
    picture_inputs: Sequence[str] = ()

    def later_by(self, seconds: float) -> "WindowViews":
        """Return the same views, with `seconds` added to the start and the end."""
        return self._replace(start=self.start + seconds, end=self.end + seconds)

    def without_repeated_crops(self, rule: ViewRule) -> "WindowViews":
        """Keep only one copy of a clip's two crops if they are equal, extra inputs included."""
        if rule.crops != 2:
            return self
        arrays = [self.views, *self.inputs.values()]
        is_kept = np.ones(len(self.views), bool)
        for index in range(1, len(self.views), 2):
            is_kept[index] = any(
                not np.array_equal(rows[index], rows[index - 1]) for rows in arrays
            )
        if is_kept.all():
            return self
        order = (is_kept.cumsum() - 1)[self.order].tolist()
        inputs = {name: rows[is_kept] for name, rows in self.inputs.items()}
        return self._replace(views=self.views[is_kept], order=order, inputs=inputs)


class _PendingWindow:
    """A window whose frames are still coming."""

    def __init__(self, start: int, length: int, clips: np.ndarray) -> None:
        self.start = start
        self.end = start + length
        self.length = length
        self.clip_numbers = np.arange(len(clips))
        #: Clips x T positions in the video.
        self.clips = start + clips
        #: The resized frames that the clips need, by position. None until a frame has come.
        self.frames: dict[int, np.ndarray | None] = dict.fromkeys(np.unique(self.clips).tolist())

    def next_due(self, position: int) -> int:
        """Return the first position after this one at which the window needs a frame, or ends."""
        return next((needed for needed in self.frames if needed > position), self.end - 1)

    def shows_only(self, frame: np.ndarray) -> bool:
        """Tell whether every frame of the window is this very array."""
        return all(shown is frame for shown in self.frames.values())

    def to_views(self, rule: ViewRule, fps: float, frame_size: tuple[int, int]) -> WindowViews:
        """Cut the views, once all frames have come."""
        distinct_clips, clip_order = np.unique(self.clips, axis=0, return_inverse=True)
        positions, frame_order = np.unique(distinct_clips, return_inverse=True)
        frames = [cast(np.ndarray, self.frames[position]) for position in positions.tolist()]
        places = frame_order.reshape(distinct_clips.shape)
        views, (boxes, scaled_size) = rule.cut_with_boxes(np.concatenate(frames), places)
        # Each clip has `rule.crops` views in a row.
        view_order = clip_order.reshape(-1, 1) * rule.crops + np.arange(rule.crops)
        order = view_order.ravel().tolist()
        view_boxes = ViewBoxes([boxes[index] for index in order], scaled_size)
        if not rule.whole_picture:  # `scale` keeps only the crops of a very thin frame.
            boxes, scaled_size = rule.crop_boxes(*frame_size)
            view_boxes = ViewBoxes(boxes * len(self.clips), scaled_size)
        clip_numbers = tuple(self.clip_numbers.tolist())
        origin = WindowOrigin(fps, self.length, clip_numbers, frame_size, view_boxes)
        window = WindowViews(self.start / fps, self.end / fps, views, order, origin=origin)
        return window.without_repeated_crops(rule)

    def cut_short(self, last_position: int) -> None:
        """End the window at the video's last frame.

        The complete clips are kept. If there is none, the first clip repeats the last frame.
        """
        is_complete = self.clips[:, -1] <= last_position
        self.clip_numbers = self.clip_numbers[is_complete if is_complete.any() else [0]]
        self.clips = self.clips[self.clip_numbers].clip(max=last_position)
        self.end = last_position + 1


class _RecentFrames:
    """Evenly spaced frames since a position, still unconverted. A long stretch keeps fewer."""

    def __init__(self) -> None:
        self._frames: dict[int, PlaybackFrame] = {}
        self._first_position, self._step = 0, 1

    def add(self, position: int, played: PlaybackFrame, first_position: int) -> None:
        """Take the next frame, and forget those before `first_position`."""
        step = 1 << ((position - first_position) // _MAX_KEPT_FRAMES).bit_length()
        if (first_position, step) != (self._first_position, self._step):
            self._first_position, self._step = first_position, step
            self._frames = {
                kept: frame
                for kept, frame in self._frames.items()
                if kept >= first_position and kept % step == 0
            }
        if position % step == 0 or not self._frames:
            self._frames[position] = played

    def read(self, positions: np.ndarray, fps: float) -> Iterator[np.ndarray]:
        """A `FrameReader` that gives the nearest of the kept frames."""
        kept = np.array(list(self._frames))
        for position in positions:
            yield self._frames[kept[np.abs(kept - position).argmin()]].pixels()


class WindowCutter:
    """Cuts a window of `window` seconds every `stride` seconds from the frames that it is given.

    The rule takes each window's views as if the window were a whole video. Starts and ends are
    rounded to whole frames. The first window that reaches the video's end is the last window.

    A file may hold one frame for hours. If that frame is passed as the same object each time, it is
    converted once, and the windows that show nothing else share one array of views.

    Which frames a shorter last window needs is known only at the video's end. Those that it lacks
    then come from `read_again` or, without it, from a few frames that were kept.
    """

    def __init__(
        self, rule: ViewRule, window: float, stride: float, read_again: FrameReader | None = None
    ) -> None:
        self._recent = _RecentFrames()
        self._keeps_frames = read_again is None and not rule.pads_last_window
        self._read_again = read_again or self._recent.read
        self.rule = rule
        self.window = window
        self.stride = stride
        self._clip_indices = functools.cache(lambda length, fps: rule.indices(Timing(length, fps)))
        self._pending: deque[_PendingWindow] = deque()
        self._frames_seen = 0
        self._windows_started = 0
        # Where the latest finished window ends.
        self._covered_until = 0
        # The next position at which a window starts, ends or needs the frame.
        self._next_due = 0
        self._last_played: PlaybackFrame | None = None
        # The latest frame that was resized, and the latest result of resizing.
        self._resized_source: PlaybackFrame | None = None
        self._resized = np.empty(0, np.uint8)
        self._frame_size = 0, 0
        # The views of the windows that show only that frame, by the window's length.
        self._still_windows: dict[int, WindowViews] = {}

    def add(self, played: PlaybackFrame) -> Iterable[WindowViews]:
        """Take the next frame, and return the windows that end with that frame."""
        position, pending = self._frames_seen, self._pending
        self._frames_seen += 1
        self._last_played = played
        if self._keeps_frames:
            self._recent.add(position, played, pending[0].start if pending else position)
        if position < self._next_due:
            return ()
        start, end = self._next_window(played.fps)
        if position == start:
            length = end - start
            pending.append(_PendingWindow(start, length, self._clip_indices(length, played.fps)))
            self._windows_started += 1
            start, _ = self._next_window(played.fps)
        for window in pending:
            if position in window.frames:
                window.frames[position] = self._resize(played)
        finished = []
        while pending and pending[0].end == position + 1:
            self._covered_until = position + 1
            finished.append(self._cut(pending.popleft(), played.fps))
        self._next_due = min([start, *(window.next_due(position) for window in pending)])
        return finished

    def finish(self) -> Iterator[WindowViews]:
        """Yield a window that is cut short, unless a complete window ended with the last frame."""
        played = self._last_played
        if played is not None and self._pending and self._covered_until < self._frames_seen:
            window, last_position = self._pending[0], self._frames_seen - 1
            window.frames[last_position] = self._resize(played)
            if self.rule.pads_last_window:
                window.cut_short(last_position)
            else:
                window = self._as_short_video(window, played.fps)
            yield window.to_views(self.rule, played.fps, self._frame_size)

    def _as_short_video(self, unfinished: _PendingWindow, fps: float) -> _PendingWindow:
        """Return the window from the start of `unfinished` to the video's end, with its frames."""
        length = self._frames_seen - unfinished.start
        window = _PendingWindow(unfinished.start, length, self._clip_indices(length, fps))
        window.frames = {position: unfinished.frames.get(position) for position in window.frames}
        if missing := [position for position, frame in window.frames.items() if frame is None]:
            frames = self._read_again(np.array(missing), fps)
            for position, pixels in zip(missing, frames, strict=True):
                window.frames[position] = self.rule.scale(pixels.copy()[None])
        return window

    def _next_window(self, fps: float) -> tuple[int, int]:
        """Return the positions at which the next window starts and ends."""
        exact_start = self._windows_started * max(self.stride * fps, 1)
        start = _round_half_up(exact_start)
        return start, max(_round_half_up(exact_start + self.window * fps), start + 1)

    def _resize(self, played: PlaybackFrame) -> np.ndarray:
        """Return 1 x H x W x 3."""
        if played is not self._resized_source:
            pixels = played.pixels().copy()
            self._frame_size = pixels.shape[0], pixels.shape[1]
            self._resized = self.rule.scale(pixels[None])
            self._resized_source = played
            self._still_windows = {}
        return self._resized

    def _cut(self, window: _PendingWindow, fps: float) -> WindowViews:
        if not window.shows_only(self._resized):
            return window.to_views(self.rule, fps, self._frame_size)
        length = window.end - window.start
        if length not in self._still_windows:
            self._still_windows[length] = window.to_views(self.rule, fps, self._frame_size)
        return self._still_windows[length]._replace(start=window.start / fps, end=window.end / fps)


def window_views(
    played_frames: Iterable[PlaybackFrame],
    rule: ViewRule,
    window: float,
    stride: float,
    read_again: FrameReader | None = None,
) -> Iterator[WindowViews]:
    """Yield the windows of a whole video, as `WindowCutter` describes them."""
    cutter = WindowCutter(rule, window, stride, read_again)
    for played in played_frames:
        yield from cutter.add(played)
    yield from cutter.finish()


def _round_half_up(position: float) -> int:
    """Halves go up even after floating-point error, so that adjacent windows leave no gap."""
    return math.floor(position + 0.5 + 1e-6)
