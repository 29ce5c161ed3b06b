"""Labels from 1, and classes that differ only in letter case, in new runs and in stored ones."""

from pathlib import Path

import pytest

from tests.engine.job.support import run, slowvid
from tests.engine.runs import newest

TRAIN_ONLY = ("TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False)


def list_videos(blue, red):
    rows = [f"blue/0{n}.mp4,{blue}\nred/0{n}.mp4,{red}" for n in range(4)]
    Path("videos/train.csv").write_text("\n".join(rows))


@pytest.mark.parametrize(
    ("labels", "classes"), [((1, 2), ["0", "1", "2"]), (("Fight", "fight"), ["Fight", "fight"])]
)
def test_a_stored_run_resumes_with_the_classes_that_it_had(labels, classes):
    list_videos(*labels)
    run("stored", *TRAIN_ONLY, "SOLVER.MAX_EPOCH", 1, "MODEL.CLASS_NAMES", classes)
    run("stored", *TRAIN_ONLY)
    assert (newest("stored")["step"], newest("stored")["class_names"]) == (2, classes)


def test_labels_from_one_give_two_classes_also_in_a_prepared_copy():
    list_videos(1, 2)
    slowvid("prepare", "--cfg", "c.yaml", "--out", "copy", "--workers", 1, *TRAIN_ONLY)
    run("new", *TRAIN_ONLY, "SOLVER.MAX_EPOCH", 1, "DATA.PATH_TO_DATA_DIR", "copy")
    assert newest("new")["class_names"] == ["1", "2"]


def test_class_folders_that_differ_only_in_letter_case_are_refused():
    Path("videos/blue").rename("videos/Red")
    with pytest.raises(SystemExit, match="differ only in letter case: Red, red"):
        run("new")
