"""Whether the frozen recipe scores an action at the edge of a wide frame as well as in the middle.

python benchmarks/pasted_hockey.py HOCKEY OUTPUT [--clips 100] [--split test] [--opts KEY VALUE ...]

HOCKEY holds train.csv, val.csv and test.csv, where label 1 is a fight. Its clips are pasted into a
still scene of 1280 x 720 pixels, at their own size. Training and validation clips lie anywhere.
Each scored clip is pasted twice, at random places: once inside the central square of the frame, and
once wholly outside it. So the two AUCs differ by the place alone.
"""

import argparse
import csv
import functools
from pathlib import Path

import av
import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from slowvid.config import load_config
from slowvid.datasets import iter_frames
from slowvid.engine import run_job
from slowvid.utils.files import build_once

WIDTH, HEIGHT, FPS = 1280, 720, 25
SIDE_STRIP = (WIDTH - HEIGHT) // 2  # The width of the picture on each side of the central square.
SCORED_PLACES = ("middle", "edge")


def still_scene():
    """Return patches of colour with detail at several scales, as HEIGHT x WIDTH x 3."""
    rng = np.random.default_rng(0)
    layers = []
    for rows in (3, 9, 45):
        coarse = Image.fromarray(rng.integers(0, 256, (rows, rows * 16 // 9, 3), dtype=np.uint8))
        layers.append(coarse.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST))
    return np.mean(layers, axis=0).astype(np.uint8)


def random_left(rng, place, width):
    if place == "anywhere":
        return rng.integers(WIDTH - width + 1)
    if place == "middle":
        return SIDE_STRIP + rng.integers(HEIGHT - width + 1)
    margin = rng.integers(SIDE_STRIP - width + 1)
    return margin if rng.random() < 0.5 else WIDTH - width - margin


def write_pasted(source, target, scene, rng, place):
    frames = np.stack(list(iter_frames(source)))
    _, height, width, _ = frames.shape
    top, left = rng.integers(HEIGHT - height + 1), random_left(rng, place, width)
    picture = scene.copy()
    target.parent.mkdir(parents=True, exist_ok=True)
    with av.open(target, "w") as file:
        stream = file.add_stream("libx264", FPS, options={"preset": "ultrafast", "crf": "20"})
        stream.width, stream.height = WIDTH, HEIGHT
        for frame in frames:
            picture[top : top + height, left : left + width] = frame
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        file.mux(stream.encode())


def spread_rows(list_file, count):
    """Return the path and label of `count` clips, taken evenly from a list."""
    rows = [line.split() for line in list_file.read_text().splitlines()]
    return [rows[number] for number in np.unique(np.linspace(0, len(rows) - 1, count).astype(int))]


def write_data(hockey, num_clips, scored_split, folder):
    folder, scene = Path(folder), still_scene()
    # Validation takes training clips, so that `--split val` scores clips that nothing has seen.
    known = spread_rows(hockey / "train.csv", num_clips)
    splits = {
        "train": ([row for number, row in enumerate(known) if number % 5], ["anywhere"]),
        "val": (known[::5], ["anywhere"]),
        "test": (spread_rows(hockey / f"{scored_split}.csv", num_clips), SCORED_PLACES),
    }
    for seed, (split, (rows, places)) in enumerate(splits.items()):
        rng, lines = np.random.default_rng(seed), []
        for clip, label in rows:
            for place in places:
                write_pasted(hockey / clip, folder / place / clip, scene, rng, place)
                lines.append(f"{place}/{clip} {label}\n")
        (folder / f"{split}.csv").write_text("".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hockey", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--clips", type=int, default=100, help="to train on, and to score")
    parser.add_argument("--split", choices=["val", "test"], default="test", help="to score")
    parser.add_argument("--opts", nargs="*", default=[], help="config overrides")
    args = parser.parse_args()
    write = functools.partial(write_data, args.hockey, args.clips, args.split)
    data = build_once(str(args.output / f"videos_{args.split}_{args.clips}"), write)
    run = args.output / f"run_{args.split}_{args.clips}"
    overrides = ["DATA.PATH_TO_DATA_DIR", data, "OUTPUT_DIR", str(run), *args.opts]
    run_job(load_config("configs/finetune/frozen.yaml", overrides))

    with open(run / "test_predictions.csv", newline="") as file:
        predictions = list(csv.DictReader(file))
    for place in SCORED_PLACES:
        rows = [row for row in predictions if row["video"].startswith(place)]
        labels, scores = ([float(row[name]) for row in rows] for name in ("label", "score_1"))
        print(f"{place}: AUC {roc_auc_score(labels, scores):.3f} on {len(rows)} clips")


if __name__ == "__main__":
    main()
