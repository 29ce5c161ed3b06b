"""A backbone sees the whole picture by default, and stored results keep their own pixels."""

import json

import numpy as np
import pytest
import torch

from slowvid.config import load_config
from slowvid.datasets import ClipPipeline
from slowvid.inference import Predictor
from slowvid.models.spec import with_model_input
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.inference.support import slowvid
from tests.models.pretrained.support import AS_PUBLISHED, FROZEN, FULL, LORA, ZERO_SHOT


def views_of(recipe, backbone, *overrides, split="test"):
    cfg = load_config(recipe, ["MODEL.BACKBONE", backbone, *overrides])
    return ClipPipeline.from_config(with_model_input(cfg), split).views


@pytest.mark.parametrize(
    "recipe", [FROZEN, LORA, FULL, ZERO_SHOT, "configs/localisation/videos.yaml"]
)
@pytest.mark.parametrize("split", ["val", "test"])
def test_every_recipe_sees_the_whole_picture_and_brightens(tiny, recipe, split):
    views = views_of(recipe, tiny("xclip").folder, split=split)
    assert views.whole_picture and views.brighten and views.count == 2


def test_a_backbone_takes_the_squashed_frame_alone_without_keep_aspect(tiny):
    assert views_of(FROZEN, tiny("xclip").folder, "DATA.KEEP_ASPECT", False).count == 1
    with pytest.raises(UserError, match="NUM_SPATIAL_CROPS 1"):
        views_of(FROZEN, "unread", "DATA.KEEP_ASPECT", False, "TEST.NUM_SPATIAL_CROPS", 3)


def test_rounding_needs_a_centre_crop(tiny):
    rounding = ("DATA.CROP_ROUNDING", "even")
    with pytest.raises(UserError, match=r"CROP_ROUNDING has no effect with DATA\.WHOLE_PICTURE"):
        views_of(FROZEN, "unread", *rounding)
    views = views_of(FROZEN, tiny("xclip").folder, *rounding, *AS_PUBLISHED)
    assert views.resizing.rounding == "even"


def test_an_intruder_at_the_edge_changes_the_features(tiny):
    empty = np.full((4, 90, 160, 3), 100, np.uint8)
    intruder = empty.copy()
    intruder[:, 20:70, :25] = (220, 30, 30)
    for overrides, is_seen in [([], True), (AS_PUBLISHED, False)]:
        model = Predictor(tiny("xclip").folder, overrides=overrides)
        assert torch.allclose(*model.features([empty, intruder]), atol=1e-4) != is_seen


@pytest.mark.slow
def test_a_feature_folder_of_an_earlier_release_keeps_its_centre_crop(tiny, tmp_path, capsys):
    backbone, folder = tiny("xclip").folder, tmp_path / "features"
    video = write_video(tmp_path / "dark.mp4", moving_frames(8, 48, 96) // 8)
    extract = ["extract", backbone, video, "--out", folder, "--workers", 1]
    slowvid(*extract, "--opts", *AS_PUBLISHED)
    expected = np.load(folder / "features.npy")
    settings, model = (
        json.loads((folder / name).read_text()) for name in ("extracted.json", "model.json")
    )
    del settings["DATA.WHOLE_PICTURE"], settings["DATA.BRIGHTEN"]
    (folder / "extracted.json").write_text(json.dumps(settings))
    (folder / "model.json").write_text(json.dumps(model | {"overrides": []}))

    capsys.readouterr()
    slowvid("search", folder, video)
    assert "1.000" in capsys.readouterr().out
    for _ in range(2):  # The first time records the options in the folder.
        slowvid(*extract)
        assert np.array_equal(np.load(folder / "features.npy"), expected)
