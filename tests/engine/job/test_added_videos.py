"""Videos that are added to a data folder after a run has divided it."""

import json
from pathlib import Path

import pytest

from tests.engine.job.support import TEST_ONLY, run, scores, write_videos

AFRESH = ("TRAIN.AUTO_RESUME", False, "SOLVER.MAX_EPOCH", 1)


def saved_split():
    [path] = Path("first/splits").iterdir()
    content = json.loads(path.read_text())
    return {split: set(content[split]) for split in ("train", "val", "test")}


def test_only_a_fresh_start_that_is_accepted_extends_the_split():
    before = saved_split()
    write_videos("videos", range(10, 20))
    with pytest.raises(SystemExit, match=r"TRAIN\.BEST_METRIC"):
        run("first", *AFRESH, "TRAIN.BEST_METRIC", "unknown")
    for options in [("SOLVER.MAX_EPOCH", 3), TEST_ONLY]:
        run("first", *options)
        assert saved_split() == before and set(scores("first")) == before["test"]

    run("first", *AFRESH)
    after = saved_split()
    assert {split: len(after[split] - before[split]) for split in after} == {
        "train": 12,
        "val": 4,
        "test": 4,
    }
    assert all(before[split] < after[split] for split in after)
    assert set(scores("first")) == after["test"]


def test_a_few_added_videos_go_to_training():
    before = saved_split()
    write_videos("added", range(2), seed=1)
    Path("added/red").rename("videos/red/one recording")
    run("first", *AFRESH)
    added = {"red/one recording/00.mp4", "red/one recording/01.mp4"}
    assert saved_split() == before | {"train": before["train"] | added}
