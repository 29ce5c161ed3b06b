"""How an export's script decodes chosen frames: from the start of the file, without seeking."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.conversion import FrameConverter, Geometry
from slowvid.datasets.decoder.sequential import decode_in_order


def frame_converter(metadata: dict[str, Any]) -> FrameConverter:
    """Return a new converter for one video, set up as an export's metadata says."""
    # An export that does not have this field was made from stored pixels.
    as_stored = metadata.get("as_stored", True)
    return FrameConverter(metadata["decoding_short_side"], as_stored=as_stored)


def pick_frames(
    path: str, indices: Sequence[int], metadata: dict[str, Any]
) -> Iterator[np.ndarray]:
    """Yield a uint8 RGB frame, H x W x 3, for each of the ascending, distinct `indices`."""
    convert, wanted = frame_converter(metadata), set(indices)
    with open_source(path) as source:
        for number, frame in zip(range(indices[-1] + 1), decode_in_order(source), strict=False):
            convert.geometry = convert.geometry or Geometry.of(frame)
            if number in wanted:
                yield convert(frame)
