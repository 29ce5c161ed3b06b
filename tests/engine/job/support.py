"""Class folders of red and blue videos, and a network that learns them in a second."""

import csv
from pathlib import Path

import numpy as np

from slowvid.cli import main
from slowvid.datasets.builtin.demo.files import write_h264

COLOURS = {"blue": (50, 50, 200), "red": (200, 50, 50)}
CONFIG = """\
TRAIN: {BATCH_SIZE: 8, EVAL_PERIOD: 1, CHECKPOINT_PERIOD: 1}
TEST: {NUM_ENSEMBLE_VIEWS: 1, NUM_SPATIAL_CROPS: 1}
DATA:
  PATH_TO_DATA_DIR: videos
  NUM_FRAMES: 2
  SAMPLING_RATE: 1
  TRAIN_JITTER_SCALES: [32, 32]
  TRAIN_CROP_SIZE: 32
  TEST_CROP_SIZE: 32
  VAL_FRACTION: 0.2
  TEST_FRACTION: 0.2
DATA_LOADER: {NUM_WORKERS: 0}
MODEL: {MODEL_NAME: ResNet, ARCH: c2d, DROPOUT_RATE: 0.0}
RESNET:
  DEPTH: 18
  WIDTH_PER_GROUP: 2
  TRANS_FUNC: basic_transform
  EXPANSION: 1
  NUM_BLOCK_TEMP_KERNEL: [[0], [0], [0], [0]]
SOLVER: {BASE_LR: 0.02, MAX_EPOCH: 2}
TENSORBOARD: {ENABLE: False}
LOG_MODEL_INFO: False
NUM_GPUS: 0
"""
TEST_ONLY = ("TRAIN.ENABLE", False)


def write_videos(root, numbers=range(10), seed=0):
    for place, (name, colour) in enumerate(COLOURS.items()):
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            blocks = np.random.default_rng([seed, place, number]).normal(colour, 20, (4, 2, 2, 3))
            frames = blocks.clip(0, 255).astype(np.uint8).repeat(16, 1).repeat(16, 2)
            write_h264(f"{root}/{name}/{number:02d}.mp4", frames)


def slowvid(*words):
    main([str(word) for word in words])


def run(folder, *overrides, config="c.yaml"):
    slowvid("run", "--cfg", config, "OUTPUT_DIR", folder, *overrides)


def scores(path):
    """Return the scores in a table, or in a run's, by the last two parts of the video's path."""
    path = Path(path, "test_predictions.csv") if Path(path).is_dir() else path
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    names = ["/".join(row["video"].split("/")[-2:]) for row in rows]
    columns = [name for name in rows[0] if name.startswith("score_")]
    return {name: [float(row[c]) for c in columns] for name, row in zip(names, rows, strict=True)}


def assert_same_scores(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(
        [found[k] for k in expected], list(expected.values()), atol=tolerance
    )
