"""Count what a training clip asks of an object store.

    python benchmarks/store_reads.py s3://BUCKET/a.mp4 [MORE ...] [--frames 8 --stride 8]

Each clip is read as a worker meets a video of a large set: with nothing remembered of it.
"""

import argparse
import time
from collections import Counter

import numpy as np

from slowvid.datasets.decoder import open_video
from slowvid.datasets.decoder.index_cache import INDEX_CACHE
from slowvid.utils.files import size_of
from slowvid.utils.stores import client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+")
    for name, default in (("frames", 8), ("stride", 8), ("clips", 20)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    counts, request = Counter[str](), client._request

    def counted(method: str, *more, **options):
        counts.update(requests=1, bytes=options.get("size") or 0)
        return request(method, *more, **options)

    client._request = counted
    for path in args.videos:
        size, random = size_of(path), np.random.default_rng(0)
        counts.clear()
        began = time.process_time()
        for _ in range(args.clips):
            INDEX_CACHE.clear()
            video = open_video(path)
            first = random.integers(max(video.timing().num_frames - args.frames * args.stride, 1))
            video.read(first + args.stride * np.arange(args.frames))
        seconds, fetched = time.process_time() - began, counts["bytes"] / args.clips
        print(
            f"{path}, {size / 1e6:.2f} MB. For a clip: {counts['requests'] / args.clips:.1f} "
            f"requests, {fetched / 1e6:.2f} MB ({fetched / size:.1%}), "
            f"{1000 * seconds / args.clips:.0f} ms of CPU"
        )


if __name__ == "__main__":
    main()
