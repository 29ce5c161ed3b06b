"""`visuals/` and the contact sheet of `check` show clips with all their augmentation."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.engine.job.support import CONFIG, run, slowvid, write_videos

MIXUP = ("MIXUP.ENABLE", True, "MIXUP.ALPHA", 1000.0, "MIXUP.CUTMIX_ALPHA", 0.0, "MIXUP.PROB", 1.0)


def previews(*options):
    """Return the pixels of the pictures of training steps, and those of the contact sheet."""
    Path("c.yaml").write_text(CONFIG)
    write_videos("videos")
    run("out", *options, "TRAIN.VISUAL_PERIOD", 1, "SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False)
    slowvid("check", "--cfg", "c.yaml", "--workers", 1, "OUTPUT_DIR", "checked", *options)
    for paths in (Path("out/visuals").iterdir(), [Path("checked/check/clips.jpg")]):
        pixels = [np.asarray(Image.open(path)).reshape(-1, 3) for path in paths]
        yield np.concatenate(pixels).astype(int)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_grey_clips_are_shown_grey():
    for pixels in previews("DATA.COLOR_RND_GRAYSCALE", 1.0):
        assert np.mean(np.ptp(pixels, axis=1) > 30) < 0.01


def test_mixed_red_and_blue_clips_are_shown_purple():
    for pixels in previews(*MIXUP):
        red, green, blue = pixels.T
        assert np.mean((red > green + 40) & (blue > green + 40)) > 0.05
