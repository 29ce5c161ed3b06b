"""How good the features of each pre-training method are, beside those of a random encoder.

python benchmarks/pretraining.py --output output/pretraining
python benchmarks/pretraining.py --output output/hockey --seeds 1 \
    --configs configs/contrastive/hockey_moco.yaml --opts DATA.PATH_TO_DATA_DIR hockey
"""

import argparse
import json
import logging
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from slowvid.checkpoint.weights import load_strict, read_weights
from slowvid.config import CfgNode, load_config
from slowvid.datasets import SampleKey
from slowvid.engine import run_job
from slowvid.tasks import Contrastive

DEMOS = [
    *(f"configs/demo/{name}.yaml" for name in ("moco", "simclr", "byol", "swav")),
    "projects/videomoco/configs/demo.yaml",
]
# The weights stay as they were drawn, but batch norm and the kNN monitor get to know the data.
UNTRAINED = ["SOLVER.BASE_LR", 0, "SOLVER.WARMUP_START_LR", 0, "SOLVER.MAX_EPOCH", 3]


def centre_clips(cfg: CfgNode, split: str) -> tuple[torch.Tensor, np.ndarray]:
    """Return a split's normalised clips, without augmentation, and their labels."""
    videos = Contrastive.build_dataset(cfg, split)
    videos = getattr(videos, "videos", videos)
    videos.split = "val"
    samples = [videos[SampleKey(index)] for index in range(len(videos))]
    frames = torch.cat([sample["frames"] for sample in samples])
    return videos.pipeline.normalize(frames), np.array([sample["label"] for sample in samples])


def train(config: str, folder: Path, overrides: list) -> tuple[CfgNode, dict]:
    """Run a job, or finish it, and return its config and its test_final record."""
    quiet = ["TENSORBOARD.ENABLE", False, "TRAIN.EVAL_PERIOD", 0]
    cfg = load_config(config, ["OUTPUT_DIR", str(folder), *quiet, *overrides])
    run_job(cfg)
    return cfg, json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])


@torch.no_grad()
def probe(cfg: CfgNode, checkpoint: str, splits: list) -> list[float]:
    """Return the test accuracy of a kNN and a linear classifier on the pooled features."""
    task = Contrastive(cfg)
    model = task.build_nets()["model"].eval()
    load_strict(model, read_weights(checkpoint), checkpoint)
    known, unseen = (
        (torch.cat([model.backbone.features(task.pathways(x)) for x in clips.split(64)]), labels)
        for clips, labels in splits
    )
    classifiers = (
        KNeighborsClassifier(cfg.CONTRASTIVE.KNN_K, metric="cosine"),
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    )
    return [100 * classifier.fit(*known).score(*unseen) for classifier in classifiers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--configs", nargs="+", default=DEMOS, help="of one encoder and data set")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--opts", nargs=argparse.REMAINDER, default=[])
    args = parser.parse_args()
    logging.disable(logging.INFO)
    options = ["DATA.PATH_TO_DATA_DIR", str(args.output), *args.opts]
    runs = {"random": (args.configs[0], UNTRAINED)}
    for config in args.configs:
        cfg = load_config(config, options)
        runs[cfg.TASK_NAME.lower() or cfg.CONTRASTIVE.TYPE] = (config, [])
    splits = [centre_clips(cfg, split) for split in ("train", "test")]

    print("Test accuracy in percent: the mean over seeds, then the lowest and the highest.")
    print("| Encoder | kNN monitor | kNN on features | Linear on features | CPU seconds |")
    for name, (config, overrides) in runs.items():
        scores, start = [], time.process_time()
        for seed in range(1, args.seeds + 1):
            folder = args.output / f"{name}_{seed}"
            cfg, final = train(config, folder, [*options, *overrides, "RNG_SEED", seed])
            scores.append([final["knn_top1_acc"], *probe(cfg, final["checkpoint"], splits)])
        cells = [f"{s.mean():.1f} ({s.min():.1f} to {s.max():.1f})" for s in np.array(scores).T]
        seconds = (time.process_time() - start) / args.seeds
        print(f"| {name} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
