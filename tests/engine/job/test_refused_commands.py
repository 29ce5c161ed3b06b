"""A command that is refused leaves nothing behind that blocks its correction."""

from pathlib import Path

import pytest

from tests.engine.job.support import run, scores, slowvid, write_videos
from tests.support import records

SHORT = ("SOLVER.MAX_EPOCH", 1)
MISTYPED = ("TRAIN.BEST_METRIC", "no_such_field")


def crossval(*words):
    slowvid("crossval", "--cfg", "c.yaml", "OUTPUT_DIR", "out", *SHORT, *words)


def test_a_refused_run_does_not_fix_the_split():
    with pytest.raises(SystemExit, match="leaves no video"):
        run("out", "DATA.VAL_FRACTION", 0, "TRAIN.EVAL_PERIOD", 1)
    run("out", *SHORT)
    assert records("out", "val_epoch")


def test_a_refused_resume_adds_no_split():
    write_videos("others", range(30, 40), seed=1)
    before = list(Path("first/splits").iterdir())
    with pytest.raises(SystemExit, match="Cannot resume"):
        run("first", "DATA.PATH_TO_DATA_DIR", "others")
    assert list(Path("first/splits").iterdir()) == before


@pytest.mark.slow
def test_a_video_that_check_refuses_can_be_deleted():
    (broken := Path("videos/red/broken.mp4")).write_text("no video")
    with pytest.raises(SystemExit, match="problem"):
        slowvid("check", "--cfg", "c.yaml", "--workers", 1, "OUTPUT_DIR", "out")
    broken.unlink()
    run("out", *SHORT, "DATA.TEST_FRACTION", 0.3)
    assert len(scores("out")) == 6


@pytest.mark.slow
def test_crossval_follows_a_refused_run_and_refused_folds():
    few = ("DATA.PATH_TO_DATA_DIR", "growing")
    with pytest.raises(SystemExit, match="no_such_field"):
        run("out", *MISTYPED)
    write_videos("growing", range(1))
    with pytest.raises(SystemExit, match="folds need as many groups"):
        crossval(*few, "--folds", 2)
    write_videos("growing", range(15))
    with pytest.raises(SystemExit, match="no_such_field"):
        crossval(*few, *MISTYPED, "--folds", 3)
    crossval(*few, "--folds", 2)
    assert len(pooled := scores("out")) == 30

    crossval(*few, "TEST.NUM_ENSEMBLE_VIEWS", 2, "--folds", 2)
    assert scores("out/earlier_test_1") == pooled != scores("out")


def test_a_run_follows_a_refused_crossval():
    with pytest.raises(SystemExit, match="no_such_field"):
        crossval(*MISTYPED, "--folds", 3)
    run("out", *SHORT)
    with pytest.raises(SystemExit, match="holds no run"):
        crossval()
