"""Reading a clip at low and high resolution, checked against each other and against its list."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr

from ..modeling.model import SCALE
from .frames import open_clip, size_text


class ClipEntry(NamedTuple):
    """What is known of a clip before it is opened: its name and its paths."""

    name: str
    high: str
    #: Empty if the low-resolution frames are made on the fly.
    low: str = ""
    #: The number of frames, and the high-resolution height and width, if a list gives them.
    length: int | None = None
    size: tuple[int, int] | None = None


class _ClipReader:
    """Reads a clip at one resolution. With `cache`, it keeps all decoded frames in memory."""

    def __init__(self, name: str, path: str, cache: bool, allow_urls: bool) -> None:
        if not pathmgr.exists(path):
            raise UserError(f"The clip {name} is missing: there is no {path}.")
        self.path = path
        self._video = open_clip(path, allow_urls)
        self.length = self._video.timing().num_frames
        self.size = tuple(self._video.read([0]).shape[1:3])
        self._cache = cache
        self._cached: Tensor | None = None

    def read(self, indices: Sequence[int]) -> Tensor:
        """Return the frames at `indices`, as uint8 RGB, T x 3 x H x W."""
        if not self._cache:
            return self._video.read(indices).permute(0, 3, 1, 2)
        if self._cached is None:
            self._cached = self._video.read(range(self.length)).permute(0, 3, 1, 2).contiguous()
        return self._cached[list(indices)]


class ClipPair:
    """Reads uint8 T x 3 x H x W frames at high resolution, and at low resolution if stored."""

    def __init__(self, clip: ClipEntry, cache: bool = False, allow_urls: bool = False) -> None:
        self.name = clip.name
        self._high = _ClipReader(clip.name, clip.high, cache, allow_urls)
        self._low = _ClipReader(clip.name, clip.low, cache, allow_urls) if clip.low else None
        self.length = self._high.length
        #: Height and width, cut at the bottom and right to multiples of the scale.
        self.size = tuple(side - side % SCALE for side in self._high.size)
        self._check_against_list(clip)
        if self._low:
            self._check_low(self._low)

    def high(self, indices: Sequence[int]) -> Tensor:
        return self._high.read(indices)[..., : self.size[0], : self.size[1]]

    def low(self, indices: Sequence[int]) -> Tensor | None:
        return self._low.read(indices) if self._low else None

    def _check_against_list(self, clip: ClipEntry) -> None:
        if clip.length not in (None, self.length):
            raise UserError(
                f"The clip {self.name} should have {clip.length} frames, but {clip.high} has "
                f"{self.length}. Restore its frames, or correct its list."
            )
        if clip.size and clip.size != self._high.size:
            raise UserError(
                f"The clip {self.name} is listed as {size_text(clip.size)}, but {clip.high} is "
                f"{size_text(self._high.size)}. Use the listed frames, or correct the list."
            )

    def _check_low(self, low: _ClipReader) -> None:
        high = self._high
        if low.length != high.length:
            raise UserError(
                f"The clip {self.name} has {high.length} frames in {high.path}, but {low.length} "
                f"in {low.path}. Restore the missing ones."
            )
        if tuple(SCALE * side for side in low.size) != high.size:
            raise UserError(
                f"The clip {self.name} is {size_text(high.size)} in {high.path}, which is not "
                f"{SCALE} times the {size_text(low.size)} in {low.path}. Make the low-resolution "
                "frames again, or move their folder away to have them made on the fly."
            )
