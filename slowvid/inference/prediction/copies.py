"""The videos that `predict` writes: event clips (`--cut`) and labelled copies (`--draw`)."""

import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import av
import numpy as np
from torch import Tensor

from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.decoder import Span, Timing, Video
from slowvid.datasets.identity.content import mark_of
from slowvid.datasets.writing import CONTAINERS, UncopyableSound, write_video
from slowvid.utils.errors import UserError, public_name
from slowvid.utils.events import Event
from slowvid.utils.files import is_file, is_folder
from slowvid.utils.workers import WorkerHeartbeat

# With the default preset, encoding takes several times as long as all the rest of `predict`.
_X264_PRESET = "veryfast"
# In seconds: during a pause at the end of a clip, its last frame is repeated at least this often.
_LONGEST_REPEAT = 0.2


def write_copy(
    path: str,
    frames: Iterable[Tensor],
    video: Video,
    timing: Timing,
    default_fps: float,
    trailer: bytes = b"",
) -> str:
    """Encode frames, together with the audio of the video that they come from.

    Args:
        path: The file to write.
        frames: uint8 H x W x 3 each.
        video: The source video, or a span of it.
        timing: The times of the frames.
        default_fps: The frame rate for a folder of frames, which has none.
        trailer: Bytes to append to the file.

    Returns:
        A warning if the audio could not be copied, or else an empty string.
    """
    source = video.path if timing.fps else ""
    timing = timing._replace(fps=timing.fps or default_fps)
    span = (video.start, video.end) if isinstance(video, Span) and video.end else None
    write = functools.partial(write_video, source=source, trailer=trailer, preset=_X264_PRESET)
    try:
        try:
            write(path, frames, timing, span=span)
            return ""
        except UncopyableSound as error:
            write(path, frames, timing, keep_sound=False)
            return f"{error} {path} is silent."
    except (OSError, av.FFmpegError) as error:
        # This runs in a worker, whose failure is listed with its video.
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


class EventClips:
    """Writes a clip of each event, as FOLDER/CLASS/VIDEO_START-END.mp4.

    Args:
        folder: The output folder.
        videos: The paths of all input videos, from which distinct file names are derived.
    """

    def __init__(self, folder: str, videos: Sequence[str]) -> None:
        self.folder = folder
        self._stems = dict(zip(videos, distinct_stems(videos, "--cut"), strict=True))

    def write(
        self,
        name: str,
        video: Video,
        events: Sequence[Event],
        default_fps: float,
        heartbeat: WorkerHeartbeat,
    ) -> Iterator[str]:
        """Write the clips of the video at the path `name`, and yield `write_copy`'s warnings."""

        def frames_of(span: Span, num_repeats: int) -> Iterator[Tensor]:
            for frame in span:
                heartbeat()
                yield frame
            for repeat in itertools.repeat(frame, num_repeats):
                heartbeat()
                yield repeat

        # The mark names the source video, so a model trained on a clip is never tested on it.
        source_mark = mark_of([video.path])
        for start, end, label, _ in events:
            file_name = f"{self._stems[name]}_{start:.3f}-{end:.3f}.mp4"
            path = os.path.join(self.folder, _safe_folder_name(label), file_name)
            span = Span(video, start, end, default_fps)
            num_frames = span.timing(heartbeat).num_frames
            timing = _timing_to_the_end(span, end)
            frames = frames_of(span, timing.num_frames - num_frames)
            yield write_copy(path, frames, span, timing, default_fps, source_mark)


def _timing_to_the_end(span: Span, end: float) -> Timing:
    """Return a span's timing. If it ends in a pause, times for repeats of its last frame follow."""
    whole, _, start = span.place_in_whole()
    timing, whole_timing = span.timing(), whole.timing()
    if whole_timing.onsets is None:
        return timing
    # A screen recording's usual gap may be a pause itself.
    step = min(float(np.median(np.diff(whole_timing.seconds(span.default_fps)))), _LONGEST_REPEAT)
    step = max(step, 1 / span.default_fps)
    seconds = timing.seconds(span.default_fps)
    repeats = np.arange(seconds[-1] + step, end - start - step / 2, step)
    return Timing.of(np.r_[seconds, repeats]) if len(repeats) else timing


def drawing_paths(videos: Sequence[str], target: str) -> dict[str, str]:
    """Return the path of each video's labelled copy.

    `target` is a video file, for one video, or a folder, which gets the inputs' sub-folders.
    """
    suffix = "" if is_folder(target) else os.path.splitext(target)[1].lower()
    is_one_file = suffix in CONTAINERS and len(videos) == 1
    if is_one_file:
        paths = [target]
    elif suffix in VIDEO_EXTENSIONS or is_file(target):
        raise UserError(
            f"--draw {target}: name a folder or, for one video, a {', '.join(CONTAINERS)} file."
        )
    else:
        paths = [os.path.join(target, f"{stem}.mp4") for stem in distinct_stems(videos, "--draw")]
    for video, path in zip(videos, paths, strict=True):
        folder, real_video = os.path.dirname(os.path.realpath(path)), os.path.realpath(video)
        is_beside_input = suffix not in CONTAINERS and folder == os.path.dirname(real_video)
        is_among_frames = folder == real_video
        if is_beside_input or is_among_frames:
            raise UserError(f"--draw: {path} would lie among the inputs. Name another folder.")
    return dict(zip(videos, paths, strict=True))


def _safe_folder_name(class_name: str) -> str:
    """Percent-encode what could lead out of a folder, as class names come from a checkpoint."""
    return re.sub(r"[%/\\\0]|^\.", lambda match: f"%{ord(match[0]):02X}", class_name)


def distinct_stems(videos: Sequence[str], option: str) -> list[str]:
    """Return the videos' paths relative to the folder that holds them all, without extensions."""
    full_paths = [os.path.abspath(public_name(video)) for video in videos]
    root = os.path.commonpath([os.path.dirname(path) for path in full_paths])
    relative_paths = [os.path.relpath(path, root) for path in full_paths]
    stem_counts = Counter(os.path.splitext(path)[0] for path in relative_paths)
    stems = []
    for path in relative_paths:
        stem = os.path.splitext(path)[0]
        # a.avi and a.mkv keep their extensions, or both would become a.mp4.
        stems.append(stem if stem_counts[stem] == 1 else path)
    if len(set(stems)) < len(stems):
        [(shared, _)] = Counter(stems).most_common(1)
        raise UserError(f"{option}: several videos would become {shared}.mp4. Name them apart.")
    return stems
