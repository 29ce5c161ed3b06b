import numpy as np

from slowvid.datasets import iter_frames
from tests.engine.runs import table
from tests.support import run_here

FROZEN, LORA, FULL, ZERO_SHOT = (
    f"configs/finetune/{name}.yaml" for name in ("frozen", "lora", "full", "zero_shot")
)
#: With these overrides, a backbone gets the pixels that its publisher's processor gives it.
AS_PUBLISHED = ["DATA.WHOLE_PICTURE", False, "DATA.BRIGHTEN", False]


def options(recipe, backbone, data, *overrides):
    keys = ["MODEL.BACKBONE", str(backbone), "DATA.PATH_TO_DATA_DIR", str(data)]
    keys += ["DATA.VAL_FRACTION", 0.2, "DATA.TEST_FRACTION", 0.2, "DATA_LOADER.NUM_WORKERS", 0]
    keys += ["PROBE.CACHE_DIR", f"{data}_cache"] if recipe == FROZEN else []
    return [*keys, "TENSORBOARD.ENABLE", False, *overrides]


def run(recipe, folder, backbone, data, *overrides):
    short = [] if recipe == ZERO_SHOT else ["SOLVER.MAX_EPOCH", 3, "TRAIN.MIXED_PRECISION", False]
    run_here(recipe, folder, *options(recipe, backbone, data, *short, *overrides))
    return folder


def middles(video, count):
    """Return the middle frame of each of `count` equal parts."""
    frames = np.stack(list(iter_frames(video)))
    part = len(frames) / count
    return frames[((part - 1) // 2 + part * np.arange(count)).astype(int)]


def scores_of(folder):
    rows = table(folder / "test_predictions.csv")
    return {r["video"]: [float(v) for k, v in r.items() if k.startswith("score_")] for r in rows}


def assert_same_scores(ours, theirs):
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose([ours[it] for it in theirs], list(theirs.values()), atol=1e-5)
