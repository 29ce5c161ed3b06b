"""No trained video is scored as unseen."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.datasets.identity.content import find_known, identify, known_hashes
from tests.engine.job.support import TEST_ONLY, run, scores, slowvid, write_videos
from tests.engine.runs import newest
from tests.support import Ranks

LAST = "first/checkpoints/checkpoint_epoch_00002.pyth"


def split_of(folder):
    [path] = Path(folder, "splits").iterdir()
    return json.loads(path.read_text())


def write_lists(folder, **splits):
    os.makedirs(folder)
    for split, names in splits.items():
        rows = (f"{os.path.abspath('videos')}/{name},{name.split('/')[0]}\n" for name in names)
        Path(folder, f"{split}.csv").write_text("".join(rows))
    return "DATA.PATH_TO_DATA_DIR", folder


@pytest.mark.parametrize("folder", ["first", "elsewhere"])
def test_a_test_takes_its_weights_own_split(folder):
    write_videos("videos", range(10, 20))
    os.rename("videos", "moved")
    options = ("DATA.PATH_TO_DATA_DIR", "moved", "DATA.SPLIT_SEED", 1)
    run(folder, *TEST_ONLY, *options, "TEST.CHECKPOINT_FILE_PATH", LAST)
    assert sorted(scores(folder)) == split_of("first")["test"]


def test_weights_away_from_their_run_still_know_their_videos():
    shutil.copy(LAST, "model.pyth")
    options = (*TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", "model.pyth", "DATA.SPLIT_SEED", 1)
    with pytest.raises(SystemExit, match=r"test videos are.*model\.pyth was trained on"):
        run("leaky", *options)
    assert not Path("leaky/test_predictions.csv").exists()
    run("leaky", *options, "DATA.ALLOW_OVERLAP", True)
    assert set(scores("leaky")) & set(split_of("first")["train"])


def test_other_videos_under_the_same_names_are_unseen():
    shutil.copy(LAST, "model.pyth")
    write_videos("others", seed=1)
    options = ("DATA.PATH_TO_DATA_DIR", "others", "DATA.SPLIT_SEED", 1)
    run("other", *TEST_ONLY, *options, "TEST.CHECKPOINT_FILE_PATH", "model.pyth")
    assert set(scores("other")) & set(split_of("first")["train"])


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_renamed_copy_of_a_training_video_is_refused_before_the_first_step(split):
    lists = {name: split_of("first")[name] for name in ("train", "val", "test")}
    shutil.copy(f"videos/{lists['train'][0]}", "videos/blue/copy.mp4")
    lists[split].append("blue/copy.mp4")
    with pytest.raises(SystemExit, match=rf"1 of the 5 {split} videos.*copy\.mp4.*ALLOW_OVERLAP"):
        run("out", *write_lists("lists", **lists))
    assert not Path("out/checkpoints").exists()


def test_copies_in_class_folders_are_divided_together():
    first = split_of("first")
    pairs = [(first["train"][0], first["test"][0]), (first["val"][-1], first["test"][-1])]
    for original, copy in pairs:
        shutil.copy(f"videos/{original}", f"videos/{copy}")
    run("out")
    for pair in pairs:
        assert any(set(pair) <= set(split_of("out")[it]) for it in ("train", "val", "test"))


def test_ranks_share_the_reading_and_refuse_together():
    lists = {name: split_of("first")[name] for name in ("train", "val", "test")}
    lists["test"].append(lists["train"][-1])
    key, folder = write_lists("lists", **lists)
    here = Path.cwd()
    job = Ranks(here / "c.yaml", here / "out", key, here / folder, count=2)
    assert job.wait() == [1, 1] and "1 of the 5 test videos" in job.output


def test_weights_that_know_nothing_are_compared_with_the_training_list():
    torch.save(newest("first")["model_state"], "bare.pt")
    names = split_of("first")["train"]
    data = write_lists("lists", train=names, test=[names[0], names[-1]])
    with pytest.raises(SystemExit, match="the training list holds too"):
        run("out", *TEST_ONLY, *data, "TEST.CHECKPOINT_FILE_PATH", "bare.pt")


def test_an_average_knows_the_videos_of_all_its_runs():
    run("second", "DATA.SPLIT_SEED", 1)
    slowvid("average", "first", "second", "--out", "soup.pyth")
    with pytest.raises(SystemExit, match=r"soup\.pyth was trained on"):
        run("soup", *TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", "soup.pyth")


def test_fine_tuning_divides_only_the_added_videos_and_passes_the_old_ones_on():
    write_videos("videos", range(10, 20))
    run("tuned", "TRAIN.CHECKPOINT_FILE_PATH", LAST, "DATA.SPLIT_SEED", 1)
    for split in ("train", "val", "test"):
        assert set(split_of("first")[split]) < set(split_of("tuned")[split])

    write_videos("others", seed=1)
    run("far", "TRAIN.CHECKPOINT_FILE_PATH", LAST, "DATA.PATH_TO_DATA_DIR", "others")
    assert len(newest("far")["trained_on"]) == 24
    with pytest.raises(SystemExit, match="was trained on"):
        run("far", *TEST_ONLY, *write_lists("lists", test=split_of("first")["train"]))


def test_a_prepared_copy_is_known_as_its_original():
    data = write_lists("lists", **{name: split_of("first")["train"] for name in ("train", "test")})
    options = (*data, "TRAIN.EVAL_PERIOD", 0, "DATA.ALLOW_OVERLAP", True, "OUTPUT_DIR", "out")
    slowvid("prepare", "--cfg", "c.yaml", "--out", "fast", "--workers", 1, *options)
    with pytest.raises(SystemExit, match="12 of the 12 test videos"):
        run("first", *TEST_ONLY, "DATA.PATH_TO_DATA_DIR", "fast")


def test_folders_of_frames_placeholders_and_missing_files():
    for folder, last in (("a", 1), ("copy", 1), ("b", 2)):
        os.mkdir(folder)
        for number, level in enumerate((0, 0, last)):
            Image.new("L", (8, 8), level).save(f"{folder}/{number}.png")
    stubs = [f"stub{number}.mp4" for number in range(5)]
    for name in stubs:
        Path(name).write_text("This video is unavailable.")
    Path("empty.mp4").touch()

    def identities(*names):
        return np.array([identify([name]) for name in names])

    trained = known_hashes(identities("a", "empty.mp4", "missing.mp4", *stubs[:4]))
    tested = identities("copy", "b", "empty.mp4", "missing.mp4", stubs[0], stubs[4])
    assert find_known(tested, trained).tolist() == [0, 4]


def test_the_rule_of_stored_digests_stays():
    Path("videos/fixed.bin").write_bytes(bytes(range(256)) * 400)
    assert identify(["videos/fixed.bin"]) == (5674831514420942227, -5842408783822901749)
