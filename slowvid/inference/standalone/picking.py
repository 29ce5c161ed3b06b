"""How an export's script decodes chosen frames: from the start of the file, without seeking."""

from collections.abc import Iterator, Sequence

import numpy as np

from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.conversion import FrameConverter, Geometry
from slowvid.datasets.decoder.sequential import decode_in_order


def pick_frames(path: str, indices: Sequence[int], short_side: int) -> Iterator[np.ndarray]:
    """Yield a uint8 RGB frame, H x W x 3, for each of the ascending, distinct `indices`."""
    convert, wanted = FrameConverter(short_side), set(indices)
    with open_source(path) as source:
        for number, frame in zip(range(indices[-1] + 1), decode_in_order(source), strict=False):
            convert.geometry = convert.geometry or Geometry.of(frame)
            if number in wanted:
                yield convert(frame)
