"""No command scores a model with less input than its test had."""

import pytest
import torch

from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.inference.support import slowvid, small_checkpoint

CODE = ("PROJECTS", "[tests.tasks.two_streams]")


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mp4", moving_frames(12))


def checkpoint_of(folder, task, **options):
    small_checkpoint(folder / f"{task}.pyth", "slow", TASK_NAME=task, **options)
    return folder / f"{task}.pyth"


@pytest.mark.parametrize("task", ["needs_sound", "takes_sound"])
def test_every_command_refuses_a_task_with_a_second_input(tmp_path, video, task):
    path, message = checkpoint_of(tmp_path, task), "eval_step reads 'sound' from the batch"
    for command, *words in [
        ("predict", video),
        ("predict", video, "--events"),
        ("extract", video, "--out", tmp_path / "features"),
        ("export", "--out", tmp_path / "model.pt2"),
        ("export", "--features", "--out", tmp_path / "model.pt2"),
    ]:
        with pytest.raises(SystemExit, match=message):
            slowvid(command, path, *words, "--opts", *CODE)
    model = Predictor(path, overrides=CODE)
    for use in (model.scores, model.features, model.events, lambda _: model.stream(30)):
        with pytest.raises(UserError, match=message):
            use(video)


def test_a_detection_task_with_a_second_input_is_refused(tmp_path):
    options = {"DETECTION.ENABLE": True, "MODEL.HEAD_ACT": "sigmoid", "MODEL.LOSS_FUNC": "bce"}
    with pytest.raises(UserError, match="reads 'poses'"):
        Predictor(checkpoint_of(tmp_path, "detects_with_poses", **options), overrides=CODE)


def test_a_test_that_scores_otherwise_leaves_only_the_features(tmp_path, video):
    model = Predictor(checkpoint_of(tmp_path, "mirrors_clips"), overrides=CODE)
    with pytest.raises(UserError, match="other scores than `clip_scores`"):
        model.scores(video)
    plain = Predictor(checkpoint_of(tmp_path, "classification"))
    assert torch.equal(model.features(video), plain.features(video))


@pytest.mark.parametrize("task", ["adds_confidence", "weighs_loss"])
def test_an_own_eval_step_with_the_same_scores_is_accepted(tmp_path, video, task):
    model = Predictor(checkpoint_of(tmp_path, task), overrides=CODE)
    plain = Predictor(checkpoint_of(tmp_path, "classification"))
    assert torch.equal(model.scores(video), plain.scores(video))


def test_exporting_the_bare_network_is_refused_if_the_task_adds_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.tasks.two_streams.TakesSound.needs_only_frames", True)
    words = ("--pathways", "--out", tmp_path / "model.pt2", "--opts", *CODE)
    with pytest.raises(SystemExit, match=r"without TakesSound\.clip_scores"):
        slowvid("export", checkpoint_of(tmp_path, "takes_sound"), *words)
