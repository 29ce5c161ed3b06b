"""Where a video's frames and flow pictures come from."""

import functools
import itertools
import os
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from PIL import Image

from slowvid.datasets.decoder import IMAGE_SUFFIXES, natural_key, open_video, read_image
from slowvid.datasets.tables import Problems
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.files import atomic_write, pathmgr

FRAMES_ADVICE = "Restore these frames, or take their sentences out of the list."
_FLOW_ADVICE = "Compute the flow pictures with `python -m slowvid.projects.refvos.flow`."


def zero_flow() -> np.ndarray:
    """Return the picture of no motion, which is white at any size."""
    return np.full((1, 1, 3), 255, np.uint8)


def visible_files(folder: str) -> list[str]:
    """Return a folder's entries in natural order, or none if it is not there."""
    names = pathmgr.ls(folder) if pathmgr.isdir(folder) else []
    return sorted((name for name in names if not name.startswith(".")), key=natural_key)


def read_picture(path: str) -> np.ndarray:
    return np.asarray(read_image(pathmgr.get_local_path(path)))


def write_picture(path: str, picture: np.ndarray) -> None:
    try:
        with atomic_write(path) as file:
            Image.fromarray(picture).save(file, "PNG")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


class Clip:
    """Frames and flow pictures are uint8 RGB, H x W x 3, and are asked for by position."""

    name: str
    #: What lists and mask files call each frame, in order.
    frame_names: Sequence[str]
    #: The files or folder that it is read from, if any.
    media: Sequence[str] = ()

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        raise NotImplementedError

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        """Return pictures of the motion from each of these frames to the next."""
        raise NotImplementedError

    def check(self, targets: Collection[str], flow_reach: int | None, problems: Problems) -> None:
        """Report missing frames, and missing flow within `flow_reach` frames of the targets."""


class Still(Clip):
    """A photograph, as a video in which nothing moves."""

    frame_names = ("",)

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        self.media = (path,)

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        return [read_picture(self.path)] * len(positions)

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        return [zero_flow()] * len(positions)

    def check(self, targets: Collection[str], flow_reach: int | None, problems: Problems) -> None:
        if not pathmgr.isfile(self.path):
            problems.add(self.path, "no such picture", FRAMES_ADVICE)


class StoredClip(Clip):
    """A folder of pictures, or a video file whose frames are called 00001 and onwards.

    Its flow is `<frame name>.png` in a folder of the same name under `flow_root`. The last frame
    has no next one, and shares the flow of the one before. `is_sparse` allows gaps in numbering.
    """

    def __init__(self, source: str, flow_root: str, is_sparse: bool = False) -> None:
        self.source, self.media, self.is_sparse = source, (source,), is_sparse
        self.name = os.path.basename(source).removesuffix(".mp4")
        self.flow_folder = os.path.join(flow_root, os.path.basename(source))

    @functools.cached_property
    def frame_names(self) -> list[str]:  # type: ignore[override]
        if self._files or not pathmgr.isfile(self.source):
            return [os.path.splitext(name)[0] for name in self._files]
        count = open_video(pathmgr.get_local_path(self.source)).timing().num_frames
        return [f"{number:05}" for number in range(1, count + 1)]

    def __iter__(self) -> Iterator[np.ndarray]:
        if self._files:
            return (read_picture(os.path.join(self.source, name)) for name in self._files)
        return (frame.numpy() for frame in open_video(pathmgr.get_local_path(self.source)))

    def frames(self, positions: Sequence[int]) -> list[np.ndarray]:
        if self._files:
            return [read_picture(os.path.join(self.source, self._files[at])) for at in positions]
        return list(open_video(pathmgr.get_local_path(self.source)).read(positions).numpy())

    def flows(self, positions: Sequence[int]) -> list[np.ndarray]:
        if not (files := self.flow_files()):
            return [zero_flow()] * len(positions)
        return [read_picture(files[min(at, len(files) - 1)]) for at in positions]

    def flow_files(self) -> list[str]:
        return [f"{self.flow_folder}/{name}.png" for name in self.frame_names[:-1]]

    def check(self, targets: Collection[str], flow_reach: int | None, problems: Problems) -> None:
        try:
            places = {name: position for position, name in enumerate(self.frame_names)}
        except DecodeError as error:
            problems.add(self.name, str(error).rstrip("."), FRAMES_ADVICE)
            return
        if not places:
            problems.add(self.source, "no such video, or no frames in it", FRAMES_ADVICE)
            return
        if len(places) < len(self.frame_names):
            problems.add(self.source, "two pictures share a name", "Keep one file for each frame.")
        for name in sorted({*targets, *self._gaps()} - places.keys()):
            problems.add(self.source, f"frame {name} is missing", FRAMES_ADVICE)
        if flow_reach is None or not (files := self.flow_files()):
            return
        if not (present := set(visible_files(self.flow_folder))):
            problems.add(self.flow_folder, "no flow pictures", _FLOW_ADVICE)
            return
        centres = np.array([places[name] for name in targets if name in places], int)
        near = centres[:, None] + np.arange(-flow_reach, flow_reach + 1)
        for position in np.unique(near.clip(0, len(files) - 1)):
            if os.path.basename(files[position]) not in present:
                problems.add(files[position], "no such flow picture", _FLOW_ADVICE)

    @functools.cached_property
    def _files(self) -> list[str]:
        return [n for n in visible_files(self.source) if n.lower().endswith(IMAGE_SUFFIXES)]

    def _gaps(self) -> Iterator[str]:
        """Yield the first missing name of each gap."""
        names = self.frame_names
        if not self.is_sparse and all(name.isdecimal() for name in names):
            for name, following in itertools.pairwise(names):
                if int(following) > int(name) + 1:
                    yield f"{int(name) + 1:0{len(name)}}"
