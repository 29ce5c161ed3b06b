"""Frozen runs on few videos: missing splits, cross-validation of the head, and prompts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from slowvid.inference import Predictor
from slowvid.models.pretrained.build import load_backbone
from slowvid.models.pretrained.source import find_source
from slowvid.tasks.probe.cross_validation import split_into_folds
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.support import slowvid
from tests.models.pretrained.support import FROZEN
from tests.support import records, run_here


def write_list(path, videos):
    path.write_text("".join(f"{video},{video.parent.name}\n" for video in videos))
    return str(path)


@pytest.fixture
def train(tiny, data, tmp_path):
    def start(name, *overrides, backbone="dinov2"):
        keys = ["MODEL.BACKBONE", tiny(backbone).folder, "PROBE.CACHE_DIR", f"{data}_cache"]
        keys += ["DATA_LOADER.NUM_WORKERS", 0, "TENSORBOARD.ENABLE", False, "SOLVER.MAX_EPOCH", 3]
        run_here(FROZEN, tmp_path / name, *keys, "PROBE.DECAY_FACTORS", [1], *overrides)
        return tmp_path / name

    return start


def test_without_validation_cross_validation_chooses_the_head(train, data, tmp_path):
    videos = sorted(data.glob("*/*"))
    lists = ["DATA.TRAIN_LIST", write_list(tmp_path / "a.csv", videos[::2])]
    lists += ["DATA.TEST_LIST", write_list(tmp_path / "b.csv", videos[1::2])]

    def loss(name, factors):
        return records(train(name, *lists, "PROBE.LR_FACTORS", factors), "test_final")[0]["loss"]

    assert loss("all", [0, 10, 0.1]) == pytest.approx(loss("best", [10]), rel=1e-5)
    with pytest.raises(UserError, match=r"DATA\.VAL_LIST"):
        train("asks_for_validation", *lists, "TRAIN.EVAL_PERIOD", 1)


def test_one_video_of_each_class_is_enough_to_train(train, data, tmp_path):
    videos = [data / "dark_room/00.mp4", data / "lightRoom/01.mp4"]
    folder = train("run", "DATA.TRAIN_LIST", write_list(tmp_path / "two.csv", videos))
    assert Predictor(folder).classify(videos) == ["dark_room", "lightRoom"]
    assert not records(folder, "test_final")
    assert "[WARNING] The data has no test split" in (folder / "stdout.log").read_text()


def test_the_console_has_one_choice_of_a_head_and_no_needless_warning(train, data, capfd):
    folder = train(
        "run", "DATA.PATH_TO_DATA_DIR", str(data), "DATA.TEST_FRACTION", 0, "TRAIN.EVAL_PERIOD", 1
    )
    assert not records(folder, "test_final")
    log, printed = (folder / "stdout.log").read_text(), capfd.readouterr().out
    assert "no test split" not in log
    assert (log.count("heads, the one"), printed.count("heads, the one")) == (3, 1)
    assert printed.index(" 3/3 ") < printed.index("heads, the one")


def test_folds_hold_out_each_group_once_and_whole():
    groups, labels = np.arange(40) // 4, torch.arange(40) // 20
    folds = split_into_folds(labels, groups, 5)
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(40))
    for trained, held_out in folds:
        assert not set(groups[trained]) & set(groups[held_out])
        assert set(labels[held_out].tolist()) == {0, 1}


def test_prompts_count_if_they_fit_the_labels_and_are_dropped_if_not(train, tiny, data, tmp_path):
    videos = sorted(data.glob("*/*"))
    keys = ["DATA.TRAIN_LIST", write_list(tmp_path / "a.csv", videos[::3]), "PROBE.LR_FACTORS", [0]]
    keys += ["DATA.TEST_LIST", write_list(tmp_path / "b.csv", videos[1::3])]
    keys += ["MODEL.FC_INIT_STD", 1e-9]  # With a learning rate of 0, the head itself says nothing.

    def logit_differences(name, dark, light):
        prompts = [["dark_room", dark], ["lightRoom", light]]
        model = Predictor(train(name, *keys, "MODEL.PROMPTS", prompts, backbone="clip"))
        return model.scores(videos).log().diff()[:, 0], model.features(videos)

    sentences = ["a dark room", "light"]
    forwards, features = logit_differences("forwards", *sentences)
    backwards, _ = logit_differences("backwards", *sentences[::-1])
    backbone = load_backbone(find_source(tiny("clip").folder, "", []))
    texts = torch.nn.functional.normalize(backbone.embed_text(sentences)).detach()
    zero_shot = features @ (texts[1] - texts[0])
    if zero_shot[15:].mean() < zero_shot[:15].mean():  # The tiny model's weights are random.
        forwards, backwards, zero_shot = backwards, forwards, -zero_shot
    assert np.corrcoef(forwards, zero_shot)[0, 1] > 0.9999 and forwards.std() > 0.4
    assert backwards.abs().max() < 1e-4


def test_least_sure_lists_the_closest_calls_without_copies(train, data, tmp_path):
    folder = train("run", "DATA.PATH_TO_DATA_DIR", str(data), "PROBE.LR_FACTORS", [1])
    videos = sorted(data.glob("*/*"))
    scores = Predictor(folder).scores(videos)
    closest = [videos[index] for index in (scores[:, 0] - 0.5).abs().argsort()]
    copy = shutil.copy(closest[0], tmp_path / "copy.mp4")
    slowvid("predict", folder, *videos, copy, "--least-sure", 4, "--out", tmp_path / "next.csv")
    rows = table(tmp_path / "next.csv")
    listed = [closest[0] if row["video"] == str(copy) else Path(row["video"]) for row in rows]
    ranks = [closest.index(video) for video in listed]
    assert len(set(ranks)) == 4 and ranks == sorted(ranks) and ranks[0] == 0
    expected = scores[videos.index(closest[0]), 0].item()
    assert float(rows[0]["score_0"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_the_result_says_when_it_rests_on_similar_videos(train, tmp_path, capfd):
    """Each of 24 scenes has five takes, and a class that nothing in the picture gives away."""
    rng = np.random.default_rng(0)
    for scene, take in np.ndindex(24, 5):
        frames = moving_frames(4, 32, 32, seed=scene) // 4 + rng.integers(0, 3, (4, 32, 32, 3))
        frames += np.random.default_rng(scene).integers(0, 180, 3)
        path = tmp_path / "videos" / "ab"[scene % 2] / f"{scene}_{take}.mp4"
        write_video(path, frames.astype(np.uint8))
    keys = ["DATA.PATH_TO_DATA_DIR", str(tmp_path / "videos"), "PROBE.LR_FACTORS", [100]]
    keys += ["SOLVER.MAX_EPOCH", 12]
    folder = train("by_video", *keys)
    check = records(folder, "test_final")[0]["lookalike_check"]
    assert check["by_video"] > check["by_cluster"] + 0.15
    assert "clusters of similar videos" in (folder / "stdout.log").read_text()
    assert "lookalike_check at step" not in capfd.readouterr().out  # It is no hook's record.
    grouped = train("by_scene", *keys, "DATA.GROUP_PATTERN", r"(\d+)_")
    assert "lookalike_check" not in records(grouped, "test_final")[0]
