"""The audio demo's tiny data set, with random per-frame arrays beside its videos."""

from pathlib import Path

import numpy as np

from slowvid.config import load_config
from slowvid.datasets import build_dataset
from tests.support import ROOT

TINY_AUDIO = ROOT / "tests/tasks/tiny_audio.yaml"
ALL_INPUTS = (
    *("INPUTS.EXTRA", ["audio", "pose", "flow", "sensors"]),
    *("INPUTS.SENSORS.SHAPE", [2], "INPUTS.FLOW.SIZE", 8),
)


def demo_with_arrays(output_dir):
    """Generate the data where a run in `output_dir` finds it, and return its folder."""
    cfg = load_config(TINY_AUDIO, ["OUTPUT_DIR", str(output_dir)])
    folder = Path(build_dataset(cfg, "val").catalog.root)
    rng = np.random.default_rng(0)
    for video in sorted(folder.rglob("*.mp4")):
        for name, shape in {"pose": (17, 3), "flow": (12, 12, 2), "sensors": (2,)}.items():
            np.save(video.with_suffix(f".{name}.npy"), rng.random((32, *shape), np.float32))
    return folder
