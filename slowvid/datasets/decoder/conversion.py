"""Converting decoded PyAV frames to the RGB arrays that a player would show."""

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

from slowvid.datasets.decoder.geometry import Geometry as Geometry
from slowvid.datasets.decoder.geometry import size_to_fit, with_black_bars
from slowvid.datasets.decoder.tone_mapping import is_hdr, tone_map
from slowvid.datasets.decoder.video import decoded_size

# Colour matrices, by their numbers in ITU-T H.273.
_UNTAGGED, _YCGCO, _BT2020 = 2, 8, 9
_SCALER_MATRICES = {0, 1, _UNTAGGED, 4, 5, 6, 7, _BT2020}
# BT.2020's constant luminance, and ICtCp.
_NEAR_BT2020 = {10, 14}


class FrameConverter:
    """Converts the frames of one video to upright RGB in square pixels and SDR colours.

    All results have one size. A frame of another shape is fitted into it between black bars.

    Args:
        short_side: As in `open_video`.
        geometry: That of the video's first frame. By default, that of the first converted frame.
        as_stored: As in `open_video`.
    """

    def __init__(
        self, short_side: int, geometry: Geometry | None = None, as_stored: bool = False
    ) -> None:
        self.short_side = short_side
        self.geometry = geometry
        self.as_stored = as_stored
        self.reformatter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> np.ndarray:
        """Return a uint8 RGB array, H x W x 3, which is usually not contiguous."""
        if self.geometry is None:
            self.geometry = Geometry.of(frame)
        first = self.geometry._replace(pixel_aspect=1) if self.as_stored else self.geometry
        return self.to_size(frame, decoded_size(*first.shown_size, self.short_side))

    def to_size(self, frame: VideoFrame, canvas: tuple[int, int]) -> np.ndarray:
        """Convert a frame to this width and height, which have the shape of the first frame."""
        assert self.geometry is not None
        geometry = self.geometry if self.as_stored else Geometry.of(frame)
        size = canvas if geometry == self.geometry else size_to_fit(geometry.shown_size, canvas)
        width, height = size[::-1] if geometry.transpose else size
        needs_tone_mapping = is_hdr(frame) and not self.as_stored
        pixel_format = "rgb48le" if needs_tone_mapping else "rgb24"
        rgb = self.reformatter.reformat(convertible(frame), width, height, pixel_format, threads=1)
        pixels = rgb.to_ndarray()
        if needs_tone_mapping:
            pixels = tone_map(pixels, frame.color_trc, frame.color_primaries)
        return with_black_bars(geometry.upright(pixels), canvas)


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
