"""Writes runs_0482d7b.tar.xz: runs of every kind, as a user of commit 0482d7b stored them.

Each config NAME.yaml gets a finished run in NAME/, and one that was stopped after its first step
in NAME_stopped/. Run this file with a Python that has that commit installed, and give it the path
of that commit's checkout:

    python -P tests/release/write_runs.py CHECKOUT
"""

import contextlib
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).resolve().with_name("runs_0482d7b.tar.xz")

STOPPING_HOOK = """\
import os
import signal

from slowvid.engine import Hook


class StopAfterFirstStep(Hook):
    def before_train(self, run):
        if run.step == 0:
            os.kill(os.getpid(), signal.SIGTERM)
"""
COMMON = """\
DATA_LOADER: {NUM_WORKERS: 0}
TENSORBOARD: {ENABLE: False}
LOG_MODEL_INFO: False
NUM_GPUS: 0
"""
# It scores one clip of videos that are longer than a clip, and leaves the warm-up's start unset.
SMALL_RESNET = """\
TEST: {NUM_ENSEMBLE_VIEWS: 1, NUM_SPATIAL_CROPS: 1}
RESNET:
  DEPTH: 18
  WIDTH_PER_GROUP: 1
  TRANS_FUNC: basic_transform
  EXPANSION: 1
  NUM_BLOCK_TEMP_KERNEL: [[0], [0], [0], [0]]
MODEL: {MODEL_NAME: ResNet, ARCH: c2d, NUM_CLASSES: 0, DROPOUT_RATE: 0.0}
TRAIN: {BATCH_SIZE: 6, EVAL_PERIOD: 1, KEEP_LAST: 1}
DATA:
  PATH_TO_DATA_DIR: videos
  NUM_FRAMES: 2
  SAMPLING_RATE: 1
  TRAIN_JITTER_SCALES: [32, 32]
  TRAIN_CROP_SIZE: 32
  TEST_CROP_SIZE: 32
  VAL_FRACTION: 0.2
  TEST_FRACTION: 0.2
SOLVER: {BASE_LR: 0.002, MAX_EPOCH: 2, WARMUP_EPOCHS: 1.0}
"""
FINE_TUNING = """\
_BASE_: configs/finetune/{recipe}.yaml
MODEL: {{BACKBONE: backbones/{family}}}
DATA: {{PATH_TO_DATA_DIR: videos, VAL_FRACTION: 0.2, TEST_FRACTION: 0.2}}
TRAIN: {{BATCH_SIZE: 6, MIXED_PRECISION: False}}
SOLVER: {{MAX_EPOCH: 2}}
"""
FEATURE_CACHE = "PROBE: {CACHE_DIR: cache}\n"
ONE_ADAPTER_RANK = "MODEL: {LORA: {RANK: 1}, "
CONFIGS = {
    "scratch": SMALL_RESNET,
    "frozen_layers": "_BASE_: scratch.yaml\nSOLVER: {FREEZE: [[head, 0], ['*', 3]]}\n",
    "threshold": (
        "_BASE_: scratch.yaml\nMODEL: {POSITIVE_CLASS: blue}\nTRAIN: {THRESHOLD_BY: f1}\n"
    ),
    "labels_from_1": "_BASE_: scratch.yaml\nDATA: {PATH_TO_DATA_DIR: numbered}\n",
    "regression": (
        "_BASE_: scratch.yaml\nTASK_NAME: regression\n"
        "DATA: {PATH_TO_DATA_DIR: measured, TARGET_COLUMNS: [redness, speed]}\n"
    ),
    "frozen": FINE_TUNING.format(recipe="frozen", family="xclip") + FEATURE_CACHE,
    "frozen_vivit": FINE_TUNING.format(recipe="frozen", family="vivit") + FEATURE_CACHE,
    "lora": FINE_TUNING.format(recipe="lora", family="videomae").replace(
        "MODEL: {", ONE_ADAPTER_RANK
    ),
    "localisation": """\
_BASE_: configs/localisation/videos.yaml
MODEL: {BACKBONE: backbones/xclip}
DATA: {PATH_TO_DATA_DIR: events, VAL_FRACTION: 0.25, TEST_FRACTION: 0.25, TRAIN_CLIPS_PER_VIDEO: 2}
LOCALISATION: {LENGTH: 16, WIDTH: 8, LEVELS: 2, ATTENTION_WINDOW: 3, THRESHOLD: 0.001}
SOLVER: {MAX_ITER: 4, WARMUP_ITERS: 1}
PROBE: {CACHE_DIR: cache}
""",
}


def drifting_blocks(colour, seed, count):
    """Frames of 32 x 48 that differ along time and width, so every clip and crop differs."""
    blocks = np.random.default_rng(seed).normal(colour, 40, (2, 3, 3)).clip(0, 255)
    picture = blocks.astype(np.uint8).repeat(16, 0).repeat(16, 1)
    return np.stack([np.roll(picture, 4 * time, 1) for time in range(count)])


def write_data():
    from slowvid.datasets.builtin.demo.files import write_h264

    colours = {"blue": (50, 50, 200), "red": (200, 50, 50)}
    numbered, measured = ["path,label"], ["path,redness,speed,group"]
    for label, (name, colour) in enumerate(colours.items()):
        Path("videos", name).mkdir(parents=True)
        for number in range(10):
            path = f"videos/{name}/{number:02d}.mp4"
            write_h264(path, drifting_blocks(colour, [label, number], 8))
            numbered.append(f"../{path},{label + 1}")
            measured.append(f"../{path},{colour[0] + number},{number / 10},camera {number}")

    events = ["video,start,end,label"]
    Path("events").mkdir()
    for number in range(8):
        frames = drifting_blocks(colours["blue"], number, 30)
        frames[5 + number : 15 + number] = drifting_blocks(colours["red"], number, 10)
        write_h264(f"events/{number}.mp4", frames, fps=5)
        events.append(f"{number}.mp4,{(5 + number) / 5},{(15 + number) / 5},red")

    lists = {"numbered/train.csv": numbered, "measured/train.csv": measured}
    for path, rows in (lists | {"events/events.csv": events}).items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text("\n".join(rows))


def write_runs():
    from slowvid.cli import main
    from tests.models.pretrained import tiny_models

    for family in ("xclip", "vivit", "videomae"):
        tiny_models.save(family, Path("backbones", family))
    Path("stopping.py").write_text(STOPPING_HOOK)
    for name, text in CONFIGS.items():
        Path(f"{name}.yaml").write_text(text + COMMON)
        command = ["run", "--cfg", f"{name}.yaml", "OUTPUT_DIR"]
        main([*command, name])
        with contextlib.suppress(SystemExit):
            main([*command, f"{name}_stopped", "HOOKS", "[stopping.StopAfterFirstStep]"])
    main(["predict", "localisation", "events/0.mp4", "--out", "localisation_events.csv"])
    main(["extract", "frozen", "videos/red", "--out", "features", "--workers", "1"])


def without_the_machine(member):
    member.uname = member.gname = ""
    is_local = member.name.endswith(("stdout.log", ".lock", "__pycache__", "cache"))
    return None if is_local else member


if __name__ == "__main__":
    sys.path.insert(0, os.path.abspath(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.path.append(folder)
        write_data()
        write_runs()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in sorted(os.listdir()):
                archive.add(name, filter=without_the_machine)
