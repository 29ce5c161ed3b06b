"""Where generated data goes, and how its videos are written."""

import os
from collections.abc import Callable

import av
import numpy as np

from slowvid.config import CfgNode
from slowvid.utils.files import build_once, is_store, pathmgr
from slowvid.utils.stores.disk_cache import cache_home


def generate_once(cfg: CfgNode, name: str, write: Callable[[str], None]) -> str:
    """Generate a folder of data unless it exists already. Many processes may call this at once.

    Args:
        cfg: The config. The folder goes under `DATA.PATH_TO_DATA_DIR`, or else under `OUTPUT_DIR`.
            If that is in object storage, the folder goes into the local cache instead.
        name: The folder's name. It should include every setting that changes the data.
        write: Called with the path of an empty folder, which it fills.

    Returns:
        The local path of the finished folder.
    """
    parent = cfg.DATA.PATH_TO_DATA_DIR or cfg.OUTPUT_DIR
    if is_store(parent):
        # Each machine can generate the same data, so nothing is uploaded.
        parent = os.path.join(cache_home(), "demos")
    else:
        parent = pathmgr.get_local_path(parent)
    return build_once(os.path.join(parent, name), write)


def write_h264(
    path: str,
    frames: np.ndarray,
    fps: int = 30,
    audio: np.ndarray | None = None,
    sample_rate: int = 16000,
) -> None:
    """Write uint8 RGB frames, T x H x W x 3 with even H and W, as a high-quality MP4 file.

    `audio` holds mono samples from -1 to 1, which start with the first frame.
    """
    with av.open(path, "w") as container:
        # Rate control and threads would both make the bytes differ from run to run.
        stream = container.add_stream("libx264", fps, options={"qp": "16", "preset": "veryfast"})
        stream.height, stream.width = frames.shape[1:3]
        stream.codec_context.thread_count = 1
        if audio is not None:
            options = {"aac_coder": "fast"}
            audio_stream = container.add_stream("aac", sample_rate, options, layout="mono")
            samples = av.AudioFrame.from_ndarray(audio[None].astype(np.float32), "fltp", "mono")
            samples.sample_rate, samples.pts = sample_rate, 0
            container.mux(audio_stream.encode(samples) + audio_stream.encode())
        for frame in frames:
            video_frame = av.VideoFrame.from_ndarray(frame, "rgb24")
            container.mux(stream.encode(video_frame.reformat(format="yuv420p", threads=1)))
        container.mux(stream.encode())
