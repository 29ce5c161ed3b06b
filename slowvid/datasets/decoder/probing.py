"""Telling by its content whether a file is a video."""

import itertools

from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.notices import collected_notices
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.utils.errors import DecodeError


def is_video_file(path: str) -> bool:
    """Tell whether FFmpeg decodes two frames of a file. It reads a still picture as one frame."""
    try:
        with collected_notices(), open_source(path) as source:
            return len(list(itertools.islice(decode_in_order(source), 2))) == 2
    except DecodeError:
        return False
