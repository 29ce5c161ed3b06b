"""A single test clip or crop is the central one, except in configs that need PySlowFast's rule."""

import pytest

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.config import default_config, dump_config, load_config
from slowvid.config.loading import stored_config
from slowvid.datasets import ClipPipeline
from slowvid.datasets.decoder import Timing

ONE_CLIP = ["TEST.NUM_ENSEMBLE_VIEWS", 1]
ONE_CROP = ["TEST.NUM_SPATIAL_CROPS", 1]
# A clip spans 64 of the video's 300 frames.
CENTRE, START = (300 - 64) // 2, 0


def first_frame(cfg):
    [clip] = ClipPipeline.from_config(cfg).views.indices(Timing(300, 30))
    return clip[0]


def saved_by_an_earlier_release(*overrides):
    cfg = default_config(overrides)
    del cfg.TEST["SINGLE_CLIP"], cfg.TEST["SINGLE_CROP"]
    return dump_config(cfg)


def test_one_clip_is_the_central_one_unless_the_start_is_asked_for():
    assert first_frame(default_config(ONE_CLIP)) == CENTRE
    assert first_frame(default_config([*ONE_CLIP, "TEST.SINGLE_CLIP", "start"])) == START
    assert first_frame(stored_config(dump_config(default_config(ONE_CLIP)), "run.yaml")) == CENTRE


def test_an_earlier_run_with_one_view_keeps_it():
    overrides = [*ONE_CLIP, *ONE_CROP, "TRAIN.DATASET", "ssv2"]
    stored = saved_by_an_earlier_release(*overrides)
    facts = CheckpointMetadata.of("checkpoint.pyth", {"format_version": 1, "cfg": stored}, {})
    for cfg in (
        stored_config(stored, "run.yaml"),
        facts.for_resuming(default_config(overrides)),
        facts.for_scoring(default_config(overrides)),
    ):
        assert (first_frame(cfg), cfg.TEST.SINGLE_CROP) == (START, "left")
    assert first_frame(facts.for_training(default_config(overrides))) == CENTRE


def test_an_earlier_run_with_several_views_gets_the_central_one_when_one_is_asked_for():
    stored = saved_by_an_earlier_release("TRAIN.DATASET", "ssv2")
    facts = CheckpointMetadata.of("checkpoint.pyth", {"format_version": 1, "cfg": stored}, {})
    cfg = facts.for_scoring(stored_config(stored, "run.yaml", [*ONE_CLIP, *ONE_CROP]))
    assert (first_frame(cfg), cfg.TEST.SINGLE_CROP) == (CENTRE, "centre")


@pytest.mark.parametrize("is_shipped", [True, False])
def test_the_something_something_recipe_keeps_its_published_crop(is_shipped, request):
    folder = "configs" if is_shipped else request.getfixturevalue("shared") / "pyslowfast/configs"
    assert load_config(f"{folder}/SSv2/SLOWFAST_16x8_R50.yaml").TEST.SINGLE_CROP == "left"
    assert first_frame(load_config(f"{folder}/Kinetics/SLOW_8x8_R50.yaml", ONE_CLIP)) == CENTRE
