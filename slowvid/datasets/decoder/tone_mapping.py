"""Converting HDR pixels to the BT.709 colours of ordinary video, with FFmpeg's scaler."""

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

#: The number of BT.709's primaries, transfer function and colour matrix in ITU-T H.273.
BT709 = 1
_UNSPECIFIED, _PQ, _HLG = 2, 16, 18
_BT2020_PRIMARIES = 9
# BT.709, BT.2020, DCI-P3 and Display P3. HDR with any other tag is taken for BT.2020.
_HDR_PRIMARIES = {BT709, _BT2020_PRIMARIES, 11, 12}
# A scaler needs seconds to build its colour table, and builds it again for each new frame size.
# So all frames go through it in square tiles with this side, and a process keeps its scalers.
_TILE_SIDE = 128
# By transfer function and primaries. A scaler is taken out while a thread uses it.
_IDLE_SCALERS: dict[tuple[int, int], list[VideoReformatter]] = {}


def is_hdr(frame: VideoFrame) -> bool:
    """Tell whether a frame is tagged as HLG or PQ, which includes HDR10 and iPhones' video."""
    return frame.color_trc in (_PQ, _HLG)


def shown_colour_tags(frame: VideoFrame, as_stored: bool) -> tuple[int, int]:
    """Return the transfer function and the primaries of a frame's pixels once they are decoded."""
    if is_hdr(frame) and not as_stored:
        return BT709, BT709
    # Both numberings reserve 0, and encoders refuse it.
    return frame.color_trc or _UNSPECIFIED, frame.color_primaries or _UNSPECIFIED


def tone_map(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Convert HDR pixels to SDR.

    Args:
        pixels: uint16 RGB, H x W x 3.
        transfer: The pixels' transfer function, by its number in ITU-T H.273.
        primaries: Their colour primaries, likewise.

    Returns:
        uint8 RGB in BT.709, H x W x 3.
    """
    if primaries not in _HDR_PRIMARIES:
        primaries = _BT2020_PRIMARIES
    idle_scalers = _IDLE_SCALERS.setdefault((transfer, primaries), [])
    try:
        scaler = idle_scalers.pop()
    except IndexError:
        scaler = VideoReformatter()
    padded = np.pad(pixels.ravel(), (0, -pixels.size % (3 * _TILE_SIDE**2)))
    tiles = padded.reshape(-1, _TILE_SIDE, _TILE_SIDE, 3)
    mapped = np.empty(tiles.shape, np.uint8)
    for number, tile in enumerate(tiles):
        frame = VideoFrame.from_ndarray(tile, "rgb48le")
        frame.color_trc, frame.color_primaries = transfer, primaries
        mapped[number] = scaler.reformat(
            frame, format="rgb24", dst_color_trc=BT709, dst_color_primaries=BT709, threads=1
        ).to_ndarray()
    idle_scalers.append(scaler)
    return mapped.ravel()[: pixels.size].reshape(pixels.shape)
