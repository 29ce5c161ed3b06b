"""The decoders that the benchmarks compare, behind one interface, and a stopwatch for them.

Needs the `bench` extra, and FFmpeg's shared libraries for torchcodec.
"""

import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import av
import torch

from slowvid.datasets.decoder import open_video
from slowvid.datasets.decoder.index_cache import INDEX_CACHE

#: Takes a path, frame indices, and the size that the frames will be scaled to, which a decoder may
#: produce at once. Returns uint8 T x H x W x 3.
Decoder = Callable[[str, list[int], tuple[int, int] | None], torch.Tensor]


def slowvid_warm(path, indices, size):
    return open_video(path).read(indices)


def slowvid_cold(path, indices, size):
    INDEX_CACHE.clear()
    return open_video(path).read(indices)


def torchcodec(seek_mode: str, resize: bool = False, indexed: bool = False) -> Decoder:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    def decode(path, indices, size):
        decoder = VideoDecoder(
            path,
            dimension_order="NHWC",
            num_ffmpeg_threads=1,
            seek_mode=seek_mode,
            transforms=[Resize(size)] if resize and size else None,
            custom_frame_mappings=_frame_mappings(path) if indexed else None,
        )
        return decoder.get_frames_at(indices).data

    return decode


def torchcodec_cropping(path: str, indices: list[int], size: tuple[int, int]) -> torch.Tensor:
    """Return a random part of the frames, of that height and width."""
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import RandomCrop

    decoder = VideoDecoder(
        path,
        dimension_order="NHWC",
        num_ffmpeg_threads=1,
        seek_mode="approximate",
        transforms=[RandomCrop(size)],
    )
    return decoder.get_frames_at(indices).data


def decord(resize: bool = False) -> Decoder:
    from decord import VideoReader, bridge

    bridge.set_bridge("torch")

    def decode(path, indices, size):
        height, width = size if resize and size else (-1, -1)
        return VideoReader(path, width=width, height=height, num_threads=1).get_batch(indices)

    return decode


def peers() -> dict[str, Decoder]:
    return {
        "torchcodec, approximate seek": torchcodec("approximate"),
        "torchcodec, approximate seek, resizing": torchcodec("approximate", resize=True),
        "torchcodec, exact seek": torchcodec("exact"),
        "torchcodec, exact seek, index given": torchcodec("exact", indexed=True),
        "decord": decord(),
        "decord, resizing": decord(resize=True),
    }


@cache
def _frame_mappings(path: str) -> str:
    with av.open(path) as container:
        packets = sorted((p for p in container.demux(video=0) if p.size), key=lambda p: p.pts)
        rows = [{"pts": p.pts, "duration": p.duration, "key_frame": p.is_keyframe} for p in packets]
    return json.dumps({"frames": [{**row, "key_frame": int(row["key_frame"])} for row in rows]})


def race(
    work: Mapping[str, Callable[[str, int], object]], paths: Sequence[str], rounds: int
) -> dict[str, float]:
    """Return each `work(path, round)`'s CPU milliseconds a round, summed over the paths.

    The entrants take turns, so that a busy machine slows them alike. Their order is shuffled,
    because what one pays for fresh memory depends on who ran before it.
    """
    seconds = dict.fromkeys(work, 0.0)
    shuffler = random.Random(0)
    for number in range(rounds):
        for path in paths:
            for name in shuffler.sample(list(work), len(work)):
                start = time.process_time()
                work[name](path, number)
                seconds[name] += time.process_time() - start
    return {name: 1000 * total / rounds for name, total in seconds.items()}


def report(title: str, times: Mapping[str, float], baseline: str) -> None:
    print(f"\n{title}")
    for name, milliseconds in times.items():
        ratio = "baseline" if name == baseline else f"{times[baseline] / milliseconds:.2f}x"
        print(f"  {name:<52}{milliseconds:9.1f} ms  {ratio}", flush=True)
