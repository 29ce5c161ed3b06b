from pathlib import Path

import pytest

from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY, TOY, newest
from tests.inference.support import QUIET, slowvid
from tests.support import records, run_here

PROJECTS = ("PROJECTS", "[tests.tasks.own_model]")
OWN = (*PROJECTS, "MODEL.MODEL_NAME", "OwnModel", *QUIET)
HERE = Path(__file__).parent


@pytest.mark.parametrize("precise", [False, True])
def test_frozen_bn_reaches_a_net_that_a_task_builds_itself(tmp_path, precise):
    keys = ("MODEL.FROZEN_BN", True, "BN.USE_PRECISE_STATS", precise, "SOLVER.EMA_DECAY", 0.5)
    run_here(TOY, tmp_path, *keys, *QUIET)
    saved = newest(tmp_path)
    for weights in (saved["model_state"], saved["resume"]["nets"]["model"]):
        assert not weights["1.running_mean"].any() and (weights["1.running_var"] == 1).all()
        assert weights["1.bias"].any()


def test_the_norm_type_reaches_such_a_net_too(tmp_path):
    with pytest.raises(UserError, match="does not divide into 4 batch norm splits"):
        run_here(TOY, tmp_path, "BN.NORM_TYPE", "sub_batchnorm", "BN.NUM_SPLITS", 4)


@pytest.mark.parametrize(
    ("config", "gives", "message"),
    [
        (TINY, "logits", "OwnModel gives a score of -"),
        (TINY, "sigmoid", "scores that add up to"),
        (HERE / "tiny_multilabel.yaml", "logits", "apply sigmoid"),
        (HERE / "tiny_detection.yaml", "logits", "apply sigmoid"),
    ],
)
def test_scores_that_are_no_probabilities_are_refused_before_training(
    tmp_path, config, gives, message
):
    with pytest.raises(UserError, match=message):
        run_here(config, tmp_path, *OWN, "OWN.GIVES", gives)
    assert not (tmp_path / "metrics.jsonl").exists()


def test_logits_are_for_those_who_ask_for_them(tmp_path):
    run, video = tmp_path / "run", tmp_path / "a.mp4"
    run_here(TINY, run, *OWN, "OWN.GIVES", "logits", "MODEL.HEAD_ACT", "none")
    assert records(run, "test_final")[0]["num_videos"] == 7

    # As weights that were saved without the check would say.
    unasked = ("MODEL.HEAD_ACT", "softmax")
    write_video(video, moving_frames(10, 32, 32))
    export = ("export", run, "--out", tmp_path / "a.pt2")
    for command in (("predict", run, video), export, (*export, "--pathways")):
        with pytest.raises(SystemExit, match="must give probabilities"):
            slowvid(*command, "--opts", *PROJECTS, *unasked)
    with pytest.raises(UserError, match="must give probabilities"):
        run_here(TINY, run, *OWN, "OWN.GIVES", "logits", "TRAIN.ENABLE", False, *unasked)


def test_a_model_that_gives_probabilities_trains_and_exports(tmp_path):
    run_here(TINY, tmp_path / "run", *OWN, "MODEL.FROZEN_BN", True)
    assert not newest(tmp_path / "run")["model_state"]["body.1.running_mean"].any()
    slowvid("export", tmp_path / "run", "--out", tmp_path / "a.pt2", "--opts", *PROJECTS)
    assert (tmp_path / "a.pt2").is_file()
