"""How many of a recording's wrong windows one round of corrections removes, and at what cost.

python benchmarks/correction_round.py HOCKEY OUTPUT OTHER_VIDEO [OTHER_VIDEO ...]

HOCKEY holds train.csv, val.csv and test.csv, where label 1 is a fight. Its validation clips and
pieces of the other videos, which must show no fight, are shuffled and joined into one recording.
The frozen recipe is trained twice: on HOCKEY alone, and with the recording's true events added.
"""

import argparse
import csv
import functools
import itertools
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from slowvid.config import load_config
from slowvid.datasets import iter_frames
from slowvid.datasets.builtin.demo.files import write_h264
from slowvid.engine import run_job
from slowvid.inference import Predictor
from slowvid.utils.files import build_once, write_csv

# Those of a Hockey Fight clip, so that each piece is one of `predict`'s default windows.
SIZE, FPS, FRAMES_PER_PIECE = (160, 128), 25, 41
MAX_PIECES_PER_VIDEO = 6


def pieces_of(video: Path) -> list[np.ndarray]:
    """Cut the start of a video into whole pieces of T x H x W x 3."""
    frames = itertools.islice(iter_frames(video), MAX_PIECES_PER_VIDEO * FRAMES_PER_PIECE)
    resized = [np.asarray(Image.fromarray(frame.numpy()).resize(SIZE)) for frame in frames]
    starts = range(0, len(resized) - FRAMES_PER_PIECE + 1, FRAMES_PER_PIECE)
    return [np.stack(resized[start : start + FRAMES_PER_PIECE]) for start in starts]


def write_recording(hockey: Path, other_videos: list[Path], folder: str) -> None:
    """Write the recording, each window's label, and the events as a user would correct them."""
    listed = [line.split() for line in (hockey / "val.csv").read_text().splitlines()]
    videos = [(hockey / clip, int(label)) for clip, label in listed]
    videos += [(video, 0) for video in other_videos]
    pieces = [(piece, label) for video, label in videos for piece in pieces_of(video)]
    order = np.random.default_rng(0).permutation(len(pieces))
    frames, labels = zip(*(pieces[index] for index in order), strict=True)
    write_h264(f"{folder}/recording.mp4", np.concatenate(frames), FPS)
    np.save(f"{folder}/labels.npy", labels)
    events, start = [], 0
    for label, run in itertools.groupby(labels):
        end = start + len(list(run)) * FRAMES_PER_PIECE
        events.append(("recording.mp4", start / FPS, end / FPS, label))
        start = end
    write_csv(f"{folder}/corrected.csv", ("video", "start", "end", "label"), events)


def describe_run(run: Path, recording: str) -> str:
    true_labels = np.load(f"{recording}/labels.npy")
    windows = Predictor(run).timeline(f"{recording}/recording.mp4")
    predicted = np.array([int(window.values.argmax()) for window in windows])
    with open(run / "test_predictions.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    labels, scores = (np.array([float(row[key]) for row in rows]) for key in ("label", "score_1"))
    accuracy, auc = ((scores > 0.5) == labels).mean(), roc_auc_score(labels, scores)
    return (
        f"{(predicted != true_labels).sum()} of {len(true_labels)} windows are wrong. "
        f"The test accuracy is {accuracy:.1%}, and the test AUC {auc:.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hockey", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("other_videos", type=Path, nargs="+")
    args = parser.parse_args()
    write = functools.partial(write_recording, args.hockey, args.other_videos)
    recording = build_once(str(args.output / "recording"), write)
    rounds = {"before": [], "after": ["DATA.EXTRA_TRAIN_LIST", f"{recording}/corrected.csv"]}
    for name, corrections in rounds.items():
        paths = ["DATA.PATH_TO_DATA_DIR", str(args.hockey), "OUTPUT_DIR", str(args.output / name)]
        run_job(load_config("configs/finetune/frozen.yaml", [*paths, *corrections]))
    for name in rounds:
        print(f"{name}: {describe_run(args.output / name, recording)}")


if __name__ == "__main__":
    main()
