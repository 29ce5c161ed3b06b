"""Videos that `predict` writes: where they go, and the clips of events."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import av
from torch import Tensor

from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.decoder import Span, Timing, Video
from slowvid.datasets.identity.content import mark_of
from slowvid.datasets.writing import CONTAINERS, UncopyableSound, write_video
from slowvid.utils.errors import UserError, public_name
from slowvid.utils.events import Event
from slowvid.utils.files import is_file, is_folder
from slowvid.utils.workers import WorkerHeartbeat


def write_copy(
    path: str,
    frames: Iterable[Tensor],
    video: Video,
    timing: Timing,
    default_fps: float,
    trailer: bytes = b"",
) -> str:
    """Write frames with the sound of `video`. Returns a warning, if the sound is lost."""
    source = video.path if timing.fps else ""
    timing = timing._replace(fps=timing.fps or default_fps)
    span = (video.start, video.end) if isinstance(video, Span) and video.end else None
    try:
        try:
            write_video(path, frames, timing, source=source, span=span, trailer=trailer)
            return ""
        except UncopyableSound as error:
            write_video(path, frames, timing, source=source, keep_sound=False, trailer=trailer)
            return f"{error} {path} is silent."
    except (OSError, av.FFmpegError) as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


class Clips:
    """A folder for each class, with a clip for each event."""

    def __init__(self, folder: str, videos: Sequence[str]) -> None:
        self.folder = folder
        self._names = dict(zip(videos, _distinct_names(videos, "--cut"), strict=True))

    def write(
        self,
        name: str,
        video: Video,
        events: Sequence[Event],
        fps: float,
        heartbeat: WorkerHeartbeat,
    ) -> Iterator[str]:
        """Yield what `write_copy` returns. `fps` is a frame folder's rate."""

        def beating(span: Span) -> Iterator[Tensor]:
            for frame in span:
                heartbeat()
                yield frame

        # Weights that are trained on a clip then know its video, as they do that of a span.
        mark = mark_of([video.path])
        for start, end, label, _ in events:
            # A class's name comes with the weights, and must not lead out of the folder.
            own = re.sub(r"[%/\\\0]|^\.", lambda it: f"%{ord(it[0]):02X}", label)
            path = os.path.join(self.folder, own, f"{self._names[name]}_{start:.3f}-{end:.3f}.mp4")
            span = Span(video, start, end, fps)
            yield write_copy(path, beating(span), span, span.timing(heartbeat), fps, mark)


def drawing_paths(videos: Sequence[str], target: str) -> dict[str, str]:
    """Return where each labelled copy goes. In a folder they keep their places among themselves."""
    suffix = "" if is_folder(target) else os.path.splitext(target)[1].lower()
    if suffix in CONTAINERS and len(videos) == 1:
        paths = [target]
    elif suffix in VIDEO_EXTENSIONS or is_file(target):
        raise UserError(
            f"--draw {target}: name a folder or, for one video, a {', '.join(CONTAINERS)} file."
        )
    else:
        paths = [os.path.join(target, f"{name}.mp4") for name in _distinct_names(videos, "--draw")]
    for video, path in zip(videos, paths, strict=True):
        folder = os.path.dirname(os.path.realpath(path))
        beside = suffix not in CONTAINERS and folder == os.path.dirname(os.path.realpath(video))
        if beside or folder == os.path.realpath(video):
            raise UserError(f"--draw: {path} would lie among the inputs. Name another folder.")
    return dict(zip(videos, paths, strict=True))


def _distinct_names(videos: Sequence[str], option: str) -> list[str]:
    """Return their paths from the folder that holds them all, without extensions."""
    places = [os.path.abspath(public_name(video)) for video in videos]
    root = os.path.commonpath([os.path.dirname(place) for place in places])
    names = [os.path.relpath(place, root) for place in places]
    stems = Counter(os.path.splitext(name)[0] for name in names)
    # a.avi and a.mkv must not both become a.mp4.
    names = [s if stems[s := os.path.splitext(name)[0]] == 1 else name for name in names]
    if len(set(names)) < len(names):
        [(shared, _)] = Counter(names).most_common(1)
        raise UserError(f"{option}: several videos would become {shared}.mp4. Name them apart.")
    return names
