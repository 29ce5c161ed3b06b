"""The splits that slowvid makes respect the user's groups, options and starting weights."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from slowvid.config import load_config
from slowvid.datasets import build_dataset
from slowvid.datasets.catalog.group_origins import GROUP_ORIGINS_FILE
from slowvid.utils.errors import UserError
from tests.engine.job.support import TEST_ONLY, run, scores, slowvid, write_videos
from tests.support import records

FIRST = "first/checkpoints/checkpoint_epoch_00002.pyth"
SHORT = ("SOLVER.MAX_EPOCH", 1)
QUICK = (*SHORT, "TRAIN.EVAL_PERIOD", 0)


def write_list(path, numbers, root="videos", grouped=False):
    """List a red and a blue video for each number, which may also be their group."""
    rows = ["path,label,group" if grouped else "path,label"]
    for number in numbers:
        for colour in ("blue", "red"):
            row = f"{os.path.abspath(root)}/{colour}/{number:02d}.mp4,{colour}"
            rows.append(f"{row},person {number}" if grouped else row)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(rows))
    return "DATA.PATH_TO_DATA_DIR", str(Path(path).parent)


def dataset_of(split, *overrides):
    words = [str(word) for word in ("OUTPUT_DIR", "unused", *overrides)]
    return build_dataset(load_config("c.yaml", words), split)


def claim_of(folder):
    return records(Path(folder), "test_final")[-1]["kept_apart"]


def weights_of(folder):
    return f"{folder}/checkpoints/checkpoint_epoch_00001.pyth"


def crossval(*words):
    slowvid("crossval", "--cfg", "c.yaml", "--folds", 2, "OUTPUT_DIR", "folds", *QUICK, *words)


def prepare(capsys, *overrides):
    words = ("--out", "fast", "--workers", 1, "OUTPUT_DIR", "unused", *overrides)
    slowvid("prepare", "--cfg", "c.yaml", *words)
    return shlex.split(capsys.readouterr().out.partition("add: ")[2])


def test_folds_of_data_without_groups_claim_only_videos():
    write_list("lists/test.csv", range(8, 10))
    options = (*write_list("lists/train.csv", range(8)), "DATA.SPLIT_SEED", 3)
    with pytest.raises(SystemExit, match="TEST_FRACTION has no effect in crossval"):
        crossval(*options, "DATA.TEST_FRACTION", 0.4)
    crossval(*options)
    assert claim_of("folds/fold_1") == claim_of("folds") == "videos"

    Path("folds/fold_1/lists", GROUP_ORIGINS_FILE).unlink()  # The last release wrote none.
    crossval(*options)
    assert claim_of("folds/fold_1") == "videos"

    write_videos("people", range(2), seed=1)
    people = write_list("people/test.csv", range(2), "people", grouped=True)
    run("later", *TEST_ONLY, *people, "TEST.CHECKPOINT_FILE_PATH", weights_of("folds/fold_1"))
    assert claim_of("later") == "videos"


def test_a_prepared_copy_keeps_the_kind_of_its_groups_and_its_overrides_work(capsys):
    options = ("DATA.GROUP_PATTERN", r"(\d+)\.mp4", "DATA.VAL_FRACTION", 0.3)
    original = dataset_of("val", *options).named_groups()
    printed = prepare(capsys, *options)
    for overrides in (printed, [*options, *printed]):
        copy = dataset_of("val", *overrides).named_groups()
        assert (copy.groups, copy.rules) == (original.groups, original.rules)
    # The group column is not the user's, so a config may keep its pattern.
    assert len(dataset_of("train", *printed, "DATA.GROUP_PATTERN", r"/(\d+)-")) == 10


def test_a_pattern_does_not_replace_a_group_column_unasked():
    options = (*write_list("lists/train.csv", range(10), grouped=True), "DATA.GROUP_PATTERN", ".*")
    with pytest.raises(UserError, match=r"has a group column.*DATA\.GROUP_COLUMN ''"):
        dataset_of("train", *options)
    assert not Path("unused/splits").exists()
    by_pattern = dataset_of("train", *options, "DATA.GROUP_COLUMN", "")

    Path("stored").mkdir()
    Path("stored/resolved_config.yaml").write_text("DATA:\n  GROUP_PATTERN: '.*'\n")
    stored = dataset_of("train", *options, "OUTPUT_DIR", "stored")
    assert stored.fingerprint() == by_pattern.fingerprint()


@pytest.mark.parametrize("checked_before", [False, True])
def test_fine_tuning_puts_videos_that_were_trained_on_into_training(checked_before):
    start = ("TRAIN.CHECKPOINT_FILE_PATH", FIRST)
    write_videos("videos", range(10, 14))
    data = write_list("lists/train.csv", range(14))
    if checked_before:
        dataset_of("train", *data, "OUTPUT_DIR", "tuned")
    run("tuned", *SHORT, *start, *data)
    assert claim_of("tuned") == "videos" and len(scores("tuned")) == 4
    tested = dataset_of("test", *data, "OUTPUT_DIR", "tuned")
    assert all(tested.name(index).endswith(tuple(scores("tuned"))) for index in range(4))


def test_fine_tuning_puts_groups_that_were_trained_on_into_training():
    people = write_list("lists/train.csv", range(8), grouped=True)
    run("one", *QUICK, *people, "TEST.ENABLE", False)
    start = ("TRAIN.CHECKPOINT_FILE_PATH", weights_of("one"))
    write_videos("later", range(10), seed=1)
    with pytest.raises(
        SystemExit, match=r"16 videos go to training.*Too few are left for the test"
    ):
        run("two", *SHORT, *start, *write_list("later/train.csv", range(9), "later", grouped=True))
    run("two", *SHORT, *start, *write_list("later/train.csv", range(10), "later", grouped=True))
    assert {name.split("/")[1] for name in scores("two")} in ({"08.mp4"}, {"09.mp4"})
    assert claim_of("two") == "listed groups"


@pytest.mark.parametrize(
    ("option", "value"), [("VAL_FRACTION", 0.3), ("TEST_FRACTION", 0), ("SPLIT_SEED", 7)]
)
def test_an_override_cannot_split_data_that_has_splits(option, value):
    write_list("lists/test.csv", range(8, 10))
    data = write_list("lists/train.csv", range(8))
    assert len(dataset_of("train", *data)) == 16  # The config file has fractions.
    with pytest.raises(UserError, match=rf"Remove DATA\.{option} from the command line"):
        dataset_of("train", *data, f"DATA.{option}", value)

    Path("stored").mkdir()
    Path("stored/resolved_config.yaml").write_text(f"DATA:\n  {option}: {value}\n")
    assert len(dataset_of("train", *data, f"DATA.{option}", value, "OUTPUT_DIR", "stored")) == 16


def test_an_average_is_tested_on_the_split_that_its_runs_share():
    data = write_list("lists/train.csv", range(10))
    run("one", *QUICK, *data)
    shutil.copytree("one", "two")
    slowvid("average", "one", "two", "--out", "soup.pyth")
    run("soup", *TEST_ONLY, *data, "TEST.CHECKPOINT_FILE_PATH", "soup.pyth")
    assert scores("soup").keys() == scores("one").keys()

    shutil.rmtree("two/splits")
    slowvid("average", "one", "two", "--out", "other.pyth")
    options = (*TEST_ONLY, *data, "TEST.CHECKPOINT_FILE_PATH", "other.pyth")
    with pytest.raises(SystemExit, match=r"Set DATA\.SPLIT_RUN_DIR"):
        run("other", *options)
    run("other", *options, "DATA.SPLIT_RUN_DIR", "one")
    assert scores("other").keys() == scores("one").keys()
