"""Filling the feature cache, against a plain `transformers` loop with X-CLIP's own processor.

python benchmarks/frozen_features.py FOLDER [KEY VALUE ...]

FOLDER is a data set. Both sides take the first training videos, load the model, and take turns.
"""

import sys
import tempfile
import time

import av
import numpy as np
import torch
from transformers import XCLIPModel, XCLIPProcessor

from slowvid.config import load_config, with_keys
from slowvid.datasets import Catalog
from slowvid.datasets.decoder import Timing
from slowvid.models.spec import with_model_input
from slowvid.tasks import Probe
from slowvid.utils.signals import StopRequest

VIDEOS, ROUNDS = 24, 2


def ours(cfg, dataset):
    with tempfile.TemporaryDirectory() as cache:
        features = type(dataset)(
            with_keys(cfg, {"PROBE.CACHE_DIR": cache}), "train", dataset.videos
        )
        features.fill_cache(torch.device("cpu"), StopRequest())
        return np.stack([features.cache.read(index)[0, 0] for index in range(len(features))])


@torch.no_grad()
def plain(cfg, dataset):
    name, videos = cfg.MODEL.BACKBONE, dataset.videos
    model, processor = XCLIPModel.from_pretrained(name), XCLIPProcessor.from_pretrained(name)
    rows = []
    for index in range(len(videos)):
        with av.open(videos.catalog.path(index)) as file:
            frames = list(file.decode(video=0))
        chosen = videos.pipeline.views.indices(Timing(len(frames)))[0]
        pictures = [frames[number].to_ndarray(format="rgb24") for number in chosen]
        pixels = processor(videos=pictures, return_tensors="pt").pixel_values
        rows.append(model.get_video_features(pixels).pooler_output[0].numpy())
    return np.stack(rows)


def main(folder, *overrides):
    with tempfile.TemporaryDirectory() as run:
        keys = ["DATA.PATH_TO_DATA_DIR", folder, "OUTPUT_DIR", run, *overrides]
        cfg = with_model_input(load_config("configs/finetune/frozen.yaml", keys))
        dataset = Probe.build_dataset(cfg, "train")
    whole = dataset.videos.catalog
    paths = [whole.path(index) for index in range(min(VIDEOS, len(whole)))]
    dataset.videos.catalog = Catalog(paths, [0] * len(paths), ["any"], "")
    seconds, rows = {ours: [], plain: []}, {}
    for side in [ours, plain] * ROUNDS:
        start = time.perf_counter()
        rows[side] = torch.from_numpy(side(cfg, dataset))
        seconds[side].append((time.perf_counter() - start) / len(paths))
    best = {side: min(times) for side, times in seconds.items()}
    print(f"slowvid {best[ours]:.3f} s a video, the plain loop {best[plain]:.3f} s")
    print(f"{best[plain] / best[ours]:.2f} times as fast")
    print(f"least cosine {torch.cosine_similarity(rows[ours], rows[plain]).min():.6f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
