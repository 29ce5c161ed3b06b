"""A loader worker's CPU time for one MViTv2-S video, by where RandAugment runs.

python benchmarks/worker_time.py a.mp4 b.mp4
"""

import os
import sys
import tempfile
import time

import torch

from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.datasets.loading.requests import Request
from slowvid.datasets.loading.worker import BatchReader

BATCHES = 20
VARIANTS = {"off": ("", False), "on the device": (None, True), "in the worker": (None, False)}


def main(videos):
    torch.set_num_threads(1)
    readers = {}
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/train.csv", "w") as file:
            file.writelines(f"{os.path.abspath(video)} {n}\n" for n, video in enumerate(videos))
        for name, (kind, defers) in VARIANTS.items():
            keys = ["DATA.PATH_TO_DATA_DIR", folder, *(["AUG.AA_TYPE", ""] if kind == "" else [])]
            dataset = build_dataset(
                load_config("configs/Kinetics/MVITv2_S_16x4.yaml", keys), "train"
            )
            readers[name] = BatchReader([dataset], "train", 0, 1, 0, defers)
    seconds, count = dict.fromkeys(readers, 0.0), len(videos)
    for batch in range(-1, BATCHES):
        ids = list(range(batch * count, (batch + 1) * count))
        for name, reader in readers.items():
            start = time.process_time()
            reader[Request(0, [SampleKey(index) for index in range(count)], ids)]
            seconds[name] += (time.process_time() - start) * (batch >= 0)
    for name, total in seconds.items():
        each = 1000 * total / (BATCHES * count)
        print(f"RandAugment {name:14} {each:6.1f} ms, {total / seconds['off']:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
