"""Converting decoded PyAV frames to upright RGB arrays."""

from typing import NamedTuple

import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.reformatter import VideoReformatter

from slowvid.datasets.decoder.video import decoded_size

# Colour matrices, by their numbers in ITU-T H.273.
_UNTAGGED, _YCGCO, _BT2020 = 2, 8, 9
_SCALER_MATRICES = {0, 1, _UNTAGGED, 4, 5, 6, 7, _BT2020}
# BT.2020's constant luminance, and ICtCp.
_NEAR_BT2020 = {10, 14}


class Geometry(NamedTuple):
    """A video's stored size, and the steps, in order, that turn its frames upright."""

    width: int
    height: int
    transpose: bool = False
    flip_columns: bool = False
    flip_rows: bool = False

    @classmethod
    def of(cls, frame: VideoFrame) -> "Geometry":
        """Read the size and the rotation or mirroring from a decoded frame."""
        # `frame.side_data` would tie the frame into a reference cycle, which is freed late.
        matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
        if matrix is None:
            return cls(frame.width, frame.height)
        # The pixel stored at (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(
                frame.width, frame.height, transpose=True, flip_columns=c < 0, flip_rows=b < 0
            )
        return cls(frame.width, frame.height, flip_columns=a < 0, flip_rows=d < 0)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Return an upright view of a stored frame or plane, whose first two axes are H x W."""
        if self.transpose:
            pixels = pixels.swapaxes(0, 1)
        if self.flip_rows:
            pixels = pixels[::-1]
        if self.flip_columns:
            pixels = pixels[:, ::-1]
        return pixels


class FrameConverter:
    """Converts the frames of one video to RGB. The default geometry is that of the first frame."""

    def __init__(self, short_side: int, geometry: Geometry | None = None) -> None:
        self.short_side = short_side
        self.geometry = geometry
        self.reformatter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> np.ndarray:
        """Return an upright uint8 RGB array, H x W x 3, which is usually not contiguous."""
        if self.geometry is None:
            self.geometry = Geometry.of(frame)
        geometry = self.geometry
        width, height = decoded_size(geometry.width, geometry.height, self.short_side)
        rgb = self.reformatter.reformat(convertible(frame), width, height, "rgb24", threads=1)
        return geometry.upright(rgb.to_ndarray())


def convertible(frame: VideoFrame) -> VideoFrame:
    """Return the frame with a colour matrix that FFmpeg's scaler supports.

    The given frame's colour space tag may be changed.
    """
    if frame.colorspace == _YCGCO and not frame.format.is_rgb:
        return _from_ycgco(frame)
    if frame.colorspace not in _SCALER_MATRICES:
        frame.colorspace = _BT2020 if frame.colorspace in _NEAR_BT2020 else _UNTAGGED
    return frame


def _from_ycgco(frame: VideoFrame) -> VideoFrame:
    """Convert a YCgCo frame to RGB, which FFmpeg's scaler cannot do."""
    # Between two frames with the same matrix the scaler changes only the layout and the range.
    frame.colorspace = _UNTAGGED
    planes = VideoReformatter().reformat(frame, format="yuv444p", dst_color_range="JPEG", threads=1)
    frame.colorspace = _YCGCO
    luma, green, orange = planes.to_ndarray().astype(np.int16) - [[[0]], [[128]], [[128]]]
    rgb = np.stack([luma - green + orange, luma + green, luma - green - orange], -1)
    return VideoFrame.from_ndarray(rgb.clip(0, 255).astype(np.uint8), "rgb24")
