"""Read many clips in one process, and show whether its memory and open files stay level."""

import argparse
import itertools

import psutil
import torch

from slowvid.datasets import DecodeError
from slowvid.datasets.decoder import open_video
from slowvid.datasets.decoder.index_cache import INDEX_CACHE
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.transforms.spatial import TrainingCrop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", help="small files; unreadable ones may be among them")
    parser.add_argument("--reads", type=int, default=20_000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    sampler, crop = ClipSampler(8, 2), TrainingCrop(64, (64, 80))
    process = psutil.Process()
    refused = 0
    print("  reads  refused  resident MB  open files")
    for done, path in zip(range(1, args.reads + 1), itertools.cycle(args.videos)):
        if done % (4 * len(args.videos)) == 0:
            INDEX_CACHE.clear()  # So that scanning is soaked too.
        try:
            video = open_video(path)
            crop(video.read(sampler.random(video.timing())))
        except DecodeError:
            refused += 1
        if done % max(args.reads // 10, 1) == 0:
            resident = process.memory_info().rss / 1e6
            print(f"{done:7}{refused:9}{resident:13.1f}{process.num_fds():12}", flush=True)


if __name__ == "__main__":
    main()
