"""With one clip, every command looks at the centre of a video."""

import json

import numpy as np
import pytest
import torch

from slowvid.datasets import read_frames
from slowvid.inference import extraction
from slowvid.inference.export_metadata import metadata
from slowvid.inference.search import FeatureFolder
from slowvid.models import pack_pathways
from slowvid.tasks.loaded_model import load_trained
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.support import scores_in, slowvid, small_checkpoint

AT_THE_START = ("TEST.SINGLE_CLIP", "start")


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mp4", moving_frames(40, 32, 32))


@pytest.mark.parametrize(
    ("overrides", "first_frame", "positions"), [((), 16, "centre"), (AT_THE_START, 0, "spread")]
)
def test_predict_and_export_agree_on_the_clip(tmp_path, video, overrides, first_frame, positions):
    checkpoint, out = tmp_path / "model.pyth", tmp_path / "scores.csv"
    model = small_checkpoint(checkpoint)
    overrides = ["TEST.NUM_SPATIAL_CROPS", 1, *overrides]
    slowvid("predict", checkpoint, video, "--clips", 1, "--out", out, "--opts", *overrides)
    clip = (read_frames(video, range(first_frame, first_frame + 8)) / 255 - 0.45) / 0.225
    with torch.no_grad():
        expected = model(pack_pathways(clip.permute(3, 0, 1, 2)[None], 4))[0]
    torch.testing.assert_close(scores_in(table(out))[0], expected, atol=1e-4, rtol=0)
    trained = load_trained(str(checkpoint), "", ["TEST.NUM_ENSEMBLE_VIEWS", 1, *overrides])
    assert json.loads(metadata(trained, "scores", False))["clip_positions"] == positions


@pytest.mark.slow
def test_a_folder_of_an_earlier_release_is_searched_with_its_own_clip(tmp_path, video):
    checkpoint, folder = tmp_path / "model.pyth", tmp_path / "features"
    small_checkpoint(checkpoint)
    command = ("extract", checkpoint, video, "--clips", 1, "--workers", 1, "--out", folder)
    slowvid(*command, "--opts", *AT_THE_START)
    with pytest.raises(SystemExit, match=r"SINGLE_CLIP was start and is centre"):
        slowvid(*command)
    settings = json.loads((folder / extraction.SETTINGS_FILE).read_text())
    del settings["TEST.SINGLE_CLIP"]
    (folder / extraction.SETTINGS_FILE).write_text(json.dumps(settings))
    model = {"checkpoint": str(checkpoint), "overrides": ["TEST.NUM_ENSEMBLE_VIEWS", "1"]}
    (folder / extraction.MODEL_FILE).write_text(json.dumps(model))
    query = FeatureFolder(str(folder)).embed_video(str(video), "", "", [])
    np.testing.assert_allclose(query, np.load(folder / extraction.MATRIX_FILE)[0], atol=1e-4)
