"""Reading a video's frames and its flow images, from a video file, a folder or a photograph."""

import functools
import itertools
import os
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from PIL import Image

from slowvid.datasets.decoder import IMAGE_SUFFIXES, Video, natural_key, open_video, read_image
from slowvid.datasets.tables import Problems
from slowvid.utils.errors import DecodeError
from slowvid.utils.files import atomic_write, pathmgr

FRAMES_ADVICE = "Restore these frames, or take their sentences out of the list."
_FLOW_ADVICE = "Compute the flow images with `python -m slowvid.projects.refvos.flow`."


def zero_flow() -> np.ndarray:
    """Return the flow image of no motion: one white pixel, which can be resized to any size."""
    return np.full((1, 1, 3), 255, np.uint8)


def visible_files(folder: str) -> list[str]:
    """Return a folder's entries in natural order, or none if it is not there."""
    names = pathmgr.ls(folder) if pathmgr.isdir(folder) else []
    return sorted((name for name in names if not name.startswith(".")), key=natural_key)


def subfolders(folder: str) -> list[str]:
    """Return the paths of a folder's visible subfolders, or none if the folder does not exist."""
    paths = [os.path.join(folder, name) for name in visible_files(folder)]
    return [path for path in paths if pathmgr.isdir(path)]


def read_rgb(path: str) -> np.ndarray:
    """Read an image file as uint8 RGB, H x W x 3."""
    return np.asarray(read_image(pathmgr.get_local_path(path)))


def write_png(path: str, image: np.ndarray) -> None:
    with atomic_write(path) as file:
        Image.fromarray(image).save(file, "PNG")


class FlowClip:
    """Base class of a video with its optical flow.

    Frames and flow images are uint8 RGB, H x W x 3, and are read by their position, from 0.
    """

    name: str
    #: What lists and mask files call each frame, in order.
    frame_names: Sequence[str]
    #: The files or folder that the video is read from, if any.
    media: Sequence[str] = ()

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        raise NotImplementedError

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        """Return the flow image from each of these frames to the next."""
        raise NotImplementedError

    def check(self, targets: Collection[str], flow_reach: int | None, problems: Problems) -> None:
        """Add missing files to `problems`.

        Args:
            targets: The names of the frames that will be segmented.
            flow_reach: Flow images must exist up to this many frames from each target. None means
                that no flow is needed.
            problems: Collects what is missing.
        """


class StillImageClip(FlowClip):
    """A photograph, as a video in which nothing moves."""

    frame_names = ("",)

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        self.media = (path,)

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        return [read_rgb(self.path)] * len(positions)

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        return [zero_flow()] * len(positions)

    def check(self, targets: Collection[str], flow_reach: int | None, problems: Problems) -> None:
        if not pathmgr.isfile(self.path):
            problems.add(self.path, "no such image", FRAMES_ADVICE)


class StoredClip(FlowClip):
    """A folder of images, or a video file whose frames are named 00001 and onwards.

    Args:
        source: The folder or file.
        flow_root: The flow images are `<flow_root>/<name of source>/<frame name>.png`. The last
            frame has no next frame, so it uses the flow of the frame before it.
        is_sparse: Whether gaps in the frames' numbering are allowed.
    """

    def __init__(self, source: str, flow_root: str, is_sparse: bool = False) -> None:
        self.source, self.media, self.is_sparse = source, (source,), is_sparse
        self.name = os.path.basename(source).removesuffix(".mp4")
        self.flow_folder = os.path.join(flow_root, os.path.basename(source))

    @functools.cached_property
    def frame_names(self) -> list[str]:  # type: ignore[override]
        if self._image_names or not pathmgr.isfile(self.source):
            return [os.path.splitext(name)[0] for name in self._image_names]
        count = self._open().timing().num_frames
        return [f"{number:05}" for number in range(1, count + 1)]

    def __iter__(self) -> Iterator[np.ndarray]:
        if self._image_names:
            return (read_rgb(os.path.join(self.source, name)) for name in self._image_names)
        return (frame.numpy() for frame in self._open())

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        if self._image_names:
            names = [self._image_names[position] for position in positions]
            return [read_rgb(os.path.join(self.source, name)) for name in names]
        return list(self._open().read(positions).numpy())

    def _open(self) -> Video:
        # The masks are drawn on the stored pixels, even where those are not square.
        return open_video(pathmgr.get_local_path(self.source), as_stored=True)

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        files = self.flow_files()
        if not files:  # The video has only one frame.
            return [zero_flow()] * len(positions)
        return [read_rgb(files[min(position, len(files) - 1)]) for position in positions]

    def flow_files(self) -> list[str]:
        return [f"{self.flow_folder}/{name}.png" for name in self.frame_names[:-1]]

    def check(self, targets: Collection[str], flow_reach: int | None, problems: Problems) -> None:
        try:
            position_by_name = {name: position for position, name in enumerate(self.frame_names)}
        except DecodeError as error:
            problems.add(self.name, str(error).rstrip("."), FRAMES_ADVICE)
            return
        if not position_by_name:
            problems.add(self.source, "no such video, or no frames in it", FRAMES_ADVICE)
            return
        if len(position_by_name) < len(self.frame_names):
            problems.add(self.source, "two images share a name", "Keep one file for each frame.")
        for name in sorted({*targets, *self._gaps()} - position_by_name.keys()):
            problems.add(self.source, f"frame {name} is missing", FRAMES_ADVICE)
        if flow_reach is not None:
            positions = [position_by_name[name] for name in targets if name in position_by_name]
            self._check_flow(positions, flow_reach, problems)

    def _check_flow(self, target_positions: list[int], reach: int, problems: Problems) -> None:
        files = self.flow_files()
        if not files:
            return
        present = set(visible_files(self.flow_folder))
        if not present:
            problems.add(self.flow_folder, "no flow images", _FLOW_ADVICE)
            return
        needed = np.array(target_positions, int)[:, None] + np.arange(-reach, reach + 1)
        for position in np.unique(needed.clip(0, len(files) - 1)):
            if os.path.basename(files[position]) not in present:
                problems.add(files[position], "no such flow image", _FLOW_ADVICE)

    @functools.cached_property
    def _image_names(self) -> list[str]:
        """The image files in the source folder. It is empty if the source is a video file."""
        names = visible_files(self.source)
        return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]

    def _gaps(self) -> Iterator[str]:
        """Yield the name of the first missing frame in each gap of the numbering."""
        names = self.frame_names
        if not self.is_sparse and all(name.isdecimal() for name in names):
            for name, following in itertools.pairwise(names):
                if int(following) > int(name) + 1:
                    yield f"{int(name) + 1:0{len(name)}}"
