"""`InputReader`, which computes all of a model's extra inputs for the views of a video.

An export's script holds a copy of this code and of the built-in inputs, so reading uses no torch.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from slowvid.datasets.decoder.video import PlaybackFrame, Timing, Video
from slowvid.datasets.inputs.base import ExtraInput
from slowvid.datasets.inputs.clip import Clip, Crop, Excerpt, sample_positions
from slowvid.datasets.inputs.grey_frames import RecentGreyFrames
from slowvid.datasets.inputs.sources import ClipSource, FileSource
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewBoxes, ViewRule
from slowvid.datasets.sampling.windows import FrameReader, WindowViews, window_views
from slowvid.datasets.transforms.spatial import Box, RandomCrop
from slowvid.utils.errors import DecodeError, UserError

#: By field name, a float32 array with a row for each view.
InputArrays = dict[str, np.ndarray]


def mark_field(name: str) -> str:
    """Return the name of the field that is 1 for a view that has an optional input, or else 0."""
    return f"has_{name}"


class InputReader:
    """Reads a model's extra inputs. It is falsy if there are none.

    Args:
        inputs: The inputs, by the names that their fields have in a batch.
    """

    def __init__(self, inputs: Mapping[str, ExtraInput] | None = None) -> None:
        self.inputs = dict(inputs or {})

    def __bool__(self) -> bool:
        return bool(self.inputs)

    @property
    def needs_audio(self) -> bool:
        return any(extra.needs_audio for extra in self.inputs.values())

    @property
    def needs_grey_frames(self) -> bool:
        return any(extra.needs_grey_frames for extra in self.inputs.values())

    @property
    def suffixes(self) -> list[str]:
        """The suffixes of all the files beside a video that the inputs read."""
        return sorted({suffix for extra in self.inputs.values() for suffix in extra.suffixes})

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """One view's shape of each field: each input, followed by its mark if it is optional."""
        shapes = {}
        for name, extra in self.inputs.items():
            shapes[name] = tuple(extra.shape)
            if extra.is_optional:
                shapes[mark_field(name)] = ()
        return shapes

    def of_video(
        self,
        video: Video,
        rule: ViewRule,
        get_views: Callable[[], np.ndarray],
        path: str = "",
        view_boxes: ViewBoxes | None = None,
    ) -> InputArrays:
        """Return the fields of the views that `rule` takes of a video or a span.

        Args:
            video: The opened video.
            rule: The evaluation's clips and crops.
            get_views: Returns those views. It is called only if an input reads the frames.
            path: The path beside which the video's files are, if that is not `video.path`.
            view_boxes: Where the views lie. By default `rule` finds that out, if an input asks.
        """
        if not self:
            return {}
        positions = sample_positions(rule.indices, video.timing())
        excerpt = _excerpt_of(video, rule.sampler, positions, path)
        get_boxes = functools.cache(lambda: view_boxes or rule.boxes_in(video))
        return self._of_views(excerpt, rule, get_boxes, functools.cache(get_views))

    def of_training_crops(
        self,
        video: Video,
        sampler: ClipSampler,
        positions: np.ndarray,
        crops: Sequence[RandomCrop],
        path: str,
    ) -> InputArrays:
        """Return the fields of the random crops of one clip, which lies at T `positions`."""
        excerpt = _excerpt_of(video, sampler, positions[None], path)
        clips = []
        for frames, box, flipped in crops:
            get_crop = functools.partial(_crop_of, box, video.frame_size)
            clips.append(Clip(get_crop, flipped, excerpt, 0, frames.numpy))
        return self._of_clips(excerpt.source, clips)

    def windows_of(
        self,
        played_frames: Iterable[PlaybackFrame],
        source: ClipSource,
        rule: ViewRule,
        window: float,
        stride: float,
        read_again: FrameReader,
    ) -> Iterator[WindowViews]:
        """Yield what `window_views` does for the playback of `source`, with the `inputs` added."""
        grey_frames = RecentGreyFrames(window, stride)
        if self.needs_grey_frames:
            played_frames = grey_frames.passing_through(played_frames)
        needs_only_pictures = all(map(_reads_only_grey_frames, self.inputs.values()))
        # A file may hold one frame for hours. The cutter then repeats one array of views for each
        # length that a window has, and such a window's inputs are computed once too.
        latest_by_length: dict[int, tuple[np.ndarray, WindowViews]] = {}
        for cut in window_views(played_frames, rule, window, stride, read_again):
            assert cut.origin is not None
            views, result = latest_by_length.get(cut.origin.length, (None, cut))
            is_pause = cut.views is views and grey_frames.still_since <= result.start
            if not (is_pause and needs_only_pictures):
                result = self.added_to(cut, rule, source, grey_frames)
                latest_by_length[cut.origin.length] = cut.views, result
            yield result._replace(start=cut.start, end=cut.end)

    def added_to(
        self, window: WindowViews, rule: ViewRule, source: ClipSource, grey_frames: RecentGreyFrames
    ) -> WindowViews:
        """Return a window that `WindowCutter` has cut from `source`, with its `inputs` added.

        With `needs_grey_frames`, `grey_frames` must have been given the same frames as the cutter.
        """
        if not self:
            return window
        assert window.origin is not None
        fps, full_length, clip_numbers, _, (boxes, scaled_size) = window.origin
        positions = sample_positions(rule.indices, Timing(full_length, fps))[list(clip_numbers)]
        # Clips with the same frames may start between two frames, and so differ in their audio.
        distinct, first_clips, clip_order = np.unique(
            positions, return_index=True, return_inverse=True, axis=0
        )
        crop_numbers = np.arange(rule.crops)
        view_order = np.reshape(window.order, (-1, rule.crops))
        views = window.views[view_order[first_clips].ravel()]
        view_numbers = (first_clips.reshape(-1, 1) * rule.crops + crop_numbers).ravel()
        view_boxes = ViewBoxes([boxes[number] for number in view_numbers], scaled_size)
        first_position, length = round(window.start * fps), round((window.end - window.start) * fps)

        def in_playback(clip_positions: np.ndarray) -> np.ndarray:
            return first_position + np.clip(clip_positions, 0, length - 1).astype(np.int64)

        def frames_at(clip_positions: np.ndarray) -> np.ndarray:
            return source.frames_played_at(in_playback(clip_positions), fps)

        def grey_frames_at(clip_positions: np.ndarray) -> np.ndarray:
            return grey_frames.at(in_playback(clip_positions))

        span = _single_frame_span(rule.sampler, full_length, fps)
        excerpt = Excerpt(
            source, window.start, window.end, fps, distinct, frames_at, grey_frames_at, span
        )
        inputs = self._of_views(excerpt, rule, lambda: view_boxes, lambda: views)
        order = (clip_order.reshape(-1, 1) * rule.crops + crop_numbers).ravel().tolist()
        names = [name for name, extra in self.inputs.items() if _reads_only_grey_frames(extra)]
        window = window._replace(views=views, order=order, inputs=inputs, picture_inputs=names)
        return window.without_repeated_crops(rule)

    def _of_views(
        self,
        excerpt: Excerpt,
        rule: ViewRule,
        get_boxes: Callable[[], ViewBoxes],
        get_views: Callable[[], np.ndarray],
    ) -> InputArrays:
        def crop_of_view(index: int) -> Crop:
            boxes, scaled_size = get_boxes()
            return _crop_of(boxes[index], scaled_size)

        def get_view(index: int) -> np.ndarray:
            return get_views()[index]

        clips: list[Clip] = []
        for number in range(len(excerpt.positions)):
            for _ in range(rule.crops):
                get_crop = functools.partial(crop_of_view, len(clips))
                get_frames = functools.partial(get_view, len(clips))
                clips.append(Clip(get_crop, False, excerpt, number, get_frames))
        return self._of_clips(excerpt.source, clips)

    def _of_clips(self, source: ClipSource, clips: Sequence[Clip]) -> InputArrays:
        """Return each field for these V clips of one source, as V x the field's shape."""
        fields = {}
        for name, extra in self.inputs.items():
            is_present = not extra.is_optional or extra.is_present(source)
            if is_present:
                fields[name] = _read_all(name, extra, clips)
            else:
                fields[name] = np.zeros((len(clips), *extra.shape), np.float32)
            if extra.is_optional:
                fields[mark_field(name)] = np.full(len(clips), is_present, np.float32)
        return fields


def _excerpt_of(video: Video, sampler: ClipSampler, positions: np.ndarray, path: str) -> Excerpt:
    """Describe the clips at `positions`, clips x T, of a whole video or a span."""
    timing = video.timing()
    fps = timing.fps or sampler.target_fps
    whole, first_frame, start = video.place_in_whole()

    def frames_at(clip_positions: np.ndarray) -> np.ndarray:
        return first_frame + timing.frames_at(clip_positions)

    def grey_frames_at(clip_positions: np.ndarray) -> np.ndarray:
        return source.grey_frames(frames_at(clip_positions))

    source = FileSource(whole, path)
    end = start + timing.num_frames / fps
    span = _single_frame_span(sampler, timing.num_frames, fps)
    return Excerpt(source, start, end, fps, positions, frames_at, grey_frames_at, span)


def _crop_of(box: Box, frame_size: tuple[int, int]) -> Crop:
    """Convert a box in pixels to fractions of a frame of this height and width."""
    height, width = frame_size
    return Crop(box.left / width, box.top / height, box.width / width, box.height / height)


def _single_frame_span(sampler: ClipSampler, num_frames: int, fps: float) -> float:
    """Return for how many frames a clip of one frame lasts: until the sampler's next frame."""
    return sampler.sampling_rate * fps / sampler.target_fps or num_frames


def _reads_only_grey_frames(extra: ExtraInput) -> bool:
    return extra.needs_grey_frames and not (extra.needs_audio or extra.suffixes)


def _read_all(name: str, extra: ExtraInput, clips: Sequence[Clip]) -> np.ndarray:
    """Return an input's row for each view. One that ignores the crop is read once for each clip."""
    if not extra.ignores_crop:
        return np.stack([_read_checked(name, extra, clip) for clip in clips])
    distinct = {(clip._number, clip.flipped): clip for clip in clips}
    rows = {key: _read_checked(name, extra, clip) for key, clip in distinct.items()}
    return np.stack([rows[clip._number, clip.flipped] for clip in clips])


def _read_checked(name: str, extra: ExtraInput, clip: Clip) -> np.ndarray:
    clip = dataclasses.replace(
        clip,
        _has_declared_audio=extra.needs_audio,
        _has_declared_grey_frames=extra.needs_grey_frames,
        _declared_suffixes=extra.suffixes,
    )
    values = np.asarray(extra.read(clip), np.float32)
    if values.shape != tuple(extra.shape):
        raise UserError(
            f"{type(extra).__name__}.read gives the shape {values.shape} for {clip.video}, but "
            f"its `shape` is {tuple(extra.shape)}."
        )
    if not np.isfinite(values).all():
        raise DecodeError(f"{clip.video}: its input {name} holds NaN or infinite values.")
    return values
