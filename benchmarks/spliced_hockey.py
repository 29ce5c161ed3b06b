"""The localisation head against merged windows, on the same features of spliced Hockey Fight.

python benchmarks/spliced_hockey.py HOCKEY OUTPUT [KEY VALUE ...]

HOCKEY holds train.csv, val.csv and test.csv, where label 1 is a fight. Each split's clips are
shuffled and joined into videos, and each run of fights is an event. The other side is a logistic
regression on single windows, merged as by `slowvid predict --events`, with the settings that are
best on validation. With TEST.ENABLE False, the test videos are never scored.
"""

import functools
import itertools
import os
import sys

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from slowvid.config import load_config
from slowvid.datasets import iter_frames
from slowvid.datasets.builtin.demo.files import write_h264
from slowvid.engine import run_job
from slowvid.meters.intervals import intervals
from slowvid.meters.localisation import Matches
from slowvid.meters.statistics import difference_of
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.events import EventMerger
from slowvid.utils.files import build_once, write_csv

FPS, CLIPS_IN_A_VIDEO, LONGEST_RUN = 25, 20, 4
SETTINGS = """
    MODEL.BACKBONE timm/resnet18.a1_in1k DATA.TRAIN_CROP_SIZE 112 DATA.NUM_FRAMES 2
    LOCALISATION.WINDOW 0.8 LOCALISATION.STRIDE 0.4 TEST.BATCH_SIZE 16 SOLVER.MAX_ITER 300
"""
STRENGTHS = (0.001, 0.01, 0.1, 1)
# The threshold, and in seconds the shortest event and the gap to bridge.
MERGING = list(itertools.product(np.arange(1, 10) / 10, (0, 0.5, 1, 1.5), (0, 0.5, 1, 1.5)))


def splice(hockey, folder):
    rows = []
    for number, split in enumerate(("train", "val", "test")):
        with open(os.path.join(hockey, f"{split}.csv")) as file:
            listed = [line.split() for line in file]
        rng, order = np.random.default_rng(number), []
        left = [rng.permutation([c for c, label in listed if label == it]).tolist() for it in "01"]
        while any(left):
            for is_fight, clips in enumerate(left):
                count = rng.integers(1, LONGEST_RUN + 1)
                order += [(clip, is_fight) for clip in clips[:count]]
                del clips[:count]
        for first in range(0, len(order), CLIPS_IN_A_VIDEO):
            name, frames, events = f"{split}_{first:03}.mp4", [], []
            clips = order[first : first + CLIPS_IN_A_VIDEO]
            for is_fight, run in itertools.groupby(clips, lambda it: it[1]):
                start = len(frames)
                frames += [it for clip, _ in run for it in iter_frames(os.path.join(hockey, clip))]
                events += [(start / FPS, len(frames) / FPS, "fight")] * is_fight
            write_h264(os.path.join(folder, name), torch.stack(frames).numpy(), FPS)
            rows += [(name, *event, split) for event in events or [("", "", "")]]
    write_csv(os.path.join(folder, "events.csv"), ("video", "start", "end", "label", "split"), rows)


def videos_of(trained, split):
    dataset = trained.task.build_dataset(trained.cfg, split)
    return [dataset.sequence(i) for i in range(len(dataset))], dataset.videos.events


def by_head(trained, sequences):
    stretches = (list(trained.net.forward_in_chunks(it.tensor())) for it in sequences)
    return list(map(trained.task.ranked_events, stretches, (it.grid for it in sequences)))


def fit_windows(sequences, truths, strength):
    """A window shows a fight if its centre does."""
    centres = (it.grid.seconds(np.arange(len(it.features)))[:, None] for it in sequences)
    pairs = zip(centres, truths, strict=True)
    labels = [((t >= events[:, 0]) & (t < events[:, 1])).any(1) for t, events in pairs]
    model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=1000))
    return model.fit(np.concatenate([it.features for it in sequences]), np.concatenate(labels))


def merge_windows(windows, shortest, gap):
    """Yield the events of one video. Each window is the arguments of `EventMerger.add`."""
    merger = EventMerger(shortest, gap)
    for window in windows:
        yield from merger.add(*window)
    yield from merger.finish()


def by_merging(sequences, scores, threshold, shortest, gap):
    found = []
    for (_, _, (window, stride, duration)), own in zip(sequences, scores, strict=True):
        windows = (
            (
                n * stride,
                min(n * stride + window, duration),
                {"fight": it} if it >= threshold else {},
            )
            for n, it in enumerate(own)
        )
        events = [(it.start, it.end, 0, it.score) for it in merge_windows(windows, shortest, gap)]
        found.append(np.array(events).reshape(-1, 4))
    return found


def main(hockey, output, *overrides):
    data = build_once(os.path.join(output, "videos"), functools.partial(splice, hockey))
    places = ["DATA.PATH_TO_DATA_DIR", data, "PROBE.CACHE_DIR", os.path.join(output, "features")]
    keys = [*SETTINGS.split(), *places, "OUTPUT_DIR", os.path.join(output, "run"), *overrides]
    run_job(cfg := load_config("configs/localisation/videos.yaml", keys))
    trained = load_trained(cfg.OUTPUT_DIR)

    def mean_ap(truths, found):
        matches = Matches(truths, found, 1, cfg.LOCALISATION.TIOU_THRESHOLDS)
        return matches.mean_average_precision()

    def scores(strength, sequences):
        return [models[strength].predict_proba(it.features)[:, 1] for it in sequences]

    training, (sequences, truths) = videos_of(trained, "train"), videos_of(trained, "val")
    models, tried = {it: fit_windows(*training, it) for it in STRENGTHS}, {}
    for strength in STRENGTHS:
        own = scores(strength, sequences)
        for merging in MERGING:
            statistic = mean_ap(truths, by_merging(sequences, own, *merging))
            tried[strength, *merging] = statistic(np.ones((1, len(truths))))[0]
    strength, *merging = max(tried, key=tried.get)
    print("Merged windows: C {}, threshold {}, shortest {} s, gap {} s".format(strength, *merging))

    for split in ("val", "test") if cfg.TEST.ENABLE else ("val",):
        sequences, truths = videos_of(trained, split)
        head = mean_ap(truths, by_head(trained, sequences))
        merged = mean_ap(truths, by_merging(sequences, scores(strength, sequences), *merging))
        sides = {"head": head, "merged windows": merged}
        sides["difference"] = difference_of(head, merged, np.arange(len(truths)))
        ends = intervals(sides, [it.name for it in sequences])
        print(f"{split}: {len(truths)} videos, {sum(map(len, truths))} events; mAP, 95% interval")
        for name, side in sides.items():
            interval = " to ".join(f"{it:.3f}" for it in ends.get(name, ()))
            print(f"  {name:15}{side(np.ones((1, len(truths))))[0]:.3f}  {interval}")


if __name__ == "__main__":
    main(*sys.argv[1:])
