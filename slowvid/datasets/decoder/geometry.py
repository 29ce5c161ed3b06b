"""How a player shapes a stored frame: its rotation, its mirroring and its pixel aspect ratio."""

from typing import NamedTuple

import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer, Type

from slowvid.datasets.decoder.container import OpenedVideo

# Encoders record a rounded size, such as 854 x 480 for 16:9, as pixels that are almost square.
_INVISIBLE_STRETCH = 1.01
# No camera has pixels this far from square, so such a ratio is a damaged header.
_IMPLAUSIBLE_STRETCH = 4
# In these containers only the video stream states the pixel aspect ratio, and it may change it.
_FORMATS_WITHOUT_ASPECT = {"flv", "mpeg", "mpegts", "rtsp"}


class Geometry(NamedTuple):
    """A frame's stored size, the steps that turn it upright (in order), and its pixels' shape."""

    width: int
    height: int
    transpose: bool = False
    flip_columns: bool = False
    flip_rows: bool = False
    #: A stored pixel's width divided by its height.
    pixel_aspect: float = 1

    @classmethod
    def of(cls, frame: VideoFrame) -> "Geometry":
        """Return the geometry of a frame, as a `GeometryTracker` has marked it."""
        mark = frame.opaque
        if isinstance(mark, _FrameMark):
            return mark.geometry._replace(width=frame.width, height=frame.height)
        return cls(frame.width, frame.height)

    @property
    def shown_size(self) -> tuple[int, int]:
        """The upright width and height in square pixels. As in a player, no side shrinks."""
        width = round(self.width * max(self.pixel_aspect, 1))
        height = round(self.height / min(self.pixel_aspect, 1))
        return (height, width) if self.transpose else (width, height)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Return an upright view of a stored frame or plane, whose first two axes are H x W."""
        if self.transpose:
            pixels = pixels.swapaxes(0, 1)
        if self.flip_rows:
            pixels = pixels[::-1]
        if self.flip_columns:
            pixels = pixels[:, ::-1]
        return pixels


class _FrameMark(NamedTuple):
    """What a frame's `opaque` holds if the frame is not shown as it is stored."""

    geometry: Geometry
    #: The `opaque` that the frame had from its packet.
    packet_tag: object


def packet_tag(frame: VideoFrame) -> object:
    """Return the `opaque` of the packet that a frame was decoded from."""
    tag = frame.opaque
    return tag.packet_tag if isinstance(tag, _FrameMark) else tag


class GeometryTracker:
    """Marks each frame of a stream with its geometry, because PyAV's frames do not carry all of it.

    Orientation and pixel shape are read at each key frame, and hold until the next one. So a frame
    gets the same geometry after a seek as in a decode from the start.
    """

    def __init__(self, source: OpenedVideo) -> None:
        self._decoder = source.stream.codec_context
        has_no_aspect = source.format in _FORMATS_WITHOUT_ASPECT or source.is_bare_stream
        self._container_aspect = None if has_no_aspect else source.stream.sample_aspect_ratio
        self._geometry: Geometry | None = None
        self._is_shown_as_stored = True

    def mark(self, frame: VideoFrame) -> VideoFrame:
        """Mark and return a frame. Call this with every frame, as soon as it is decoded."""
        if frame.key_frame or self._geometry is None:
            self._geometry = _orientation(frame)._replace(pixel_aspect=self._pixel_aspect())
            self._is_shown_as_stored = self._geometry == Geometry(frame.width, frame.height)
        if not self._is_shown_as_stored:
            frame.opaque = _FrameMark(self._geometry, frame.opaque)
        return frame

    def _pixel_aspect(self) -> float:
        aspect = float(self._container_aspect or self._decoder.sample_aspect_ratio or 1)
        return aspect if _INVISIBLE_STRETCH < max(aspect, 1 / aspect) <= _IMPLAUSIBLE_STRETCH else 1


def _orientation(frame: VideoFrame) -> Geometry:
    """Read the size and the rotation or mirroring from a decoded frame."""
    # `frame.side_data` would tie the frame into a reference cycle, which is freed late.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return Geometry(frame.width, frame.height)
    # The pixel stored at (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Geometry(
            frame.width, frame.height, transpose=True, flip_columns=c < 0, flip_rows=b < 0
        )
    return Geometry(frame.width, frame.height, flip_columns=a < 0, flip_rows=d < 0)


def size_to_fit(size: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    """Return the largest width and height of the shape of `size` that fit into `canvas`."""
    scales = canvas[0] / size[0], canvas[1] / size[1]
    if max(scales) / min(scales) <= _INVISIBLE_STRETCH:
        return canvas
    return max(round(size[0] * min(scales)), 1), max(round(size[1] * min(scales)), 1)


def with_black_bars(pixels: np.ndarray, canvas: tuple[int, int]) -> np.ndarray:
    """Centre H x W x 3 pixels on a black canvas of this width and height."""
    columns, rows = canvas[0] - pixels.shape[1], canvas[1] - pixels.shape[0]
    if not (rows or columns):
        return pixels
    padding = [(rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2), (0, 0)]
    return np.pad(pixels, padding)
