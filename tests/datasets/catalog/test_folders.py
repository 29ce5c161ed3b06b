import multiprocessing
import os
from collections import Counter

import pytest

SPLITS = ("train", "val", "test")
VIDEOS = [f"{name}/{i}.mp4" for name, size in (("cat", 40), ("dog", 10)) for i in range(size)]


def all_splits(data, *overrides):
    return [data.rows(split, *overrides) for split in SPLITS]


def test_split_folders(data, caplog):
    data.touch("train/dog/a.MP4", "train/dog/day 2/b.avi", "train/cat/c/1.jpg", "train/cat/c/2.jpg")
    data.touch("train/dog/._a.MP4", "train/.cache/x.mp4", "train/dog/a.jpg", "train/dog/a.txt")
    data.touch("train/dog/odd.xyz", "Validation/dog/a.mp4")
    os.symlink("..", data.folder / "train/dog/up")
    assert data.rows() == [("cat/c", 0), ("dog/a.MP4", 1), ("dog/day 2/b.avi", 1)]
    assert [m for m in caplog.messages if "dog/odd.xyz" in m] == caplog.messages != []
    assert data.rows("val") == [("dog/a.mp4", 1)]
    assert data.load("val").path(0) == f"{data.folder}/Validation/dog/a.mp4"
    assert "TEST.ENABLE False" in data.error("test")


def test_numbered_folders_are_names_in_numeric_order(data):
    data.touch("train/1/a.mp4", "train/2/a.mp4", "train/10/a.mp4", "test/10/a.mp4")
    names = data.load().class_names
    assert names == ["1", "2", "10"]
    assert data.rows("test", "MODEL.CLASS_NAMES", names) == [("10/a.mp4", 2)]


def test_a_class_may_be_named_train(data):
    data.touch("train/a.mp4", "car/a.mp4")
    assert data.load().class_names == ["car", "train"]


def test_videos_outside_class_folders(data):
    data.touch("train/a.mp4", "train/b.mp4")
    assert "a.mp4 is not in a class folder" in data.error()
    assert data.rows(labelled=False) == [("a.mp4", -1), ("b.mp4", -1)]


def test_the_split_is_stratified_and_equal_everywhere(data, other_machine):
    data.touch(*VIDEOS)
    other_machine.touch(*reversed(VIDEOS))
    splits = all_splits(data)
    assert sorted(name for rows in splits for name, _ in rows) == sorted(VIDEOS)
    sizes = [Counter(label for _, label in rows) for rows in splits]
    assert sizes == [{0: 32, 1: 8}, {0: 4, 1: 1}, {0: 4, 1: 1}]
    assert all_splits(other_machine, "RNG_SEED", 7) == splits
    assert "a folder holds one split" in data.error("train", "DATA.SPLIT_SEED", 1)
    elsewhere = ("OUTPUT_DIR", data.output_dir / "other")
    assert all_splits(data, "DATA.SPLIT_SEED", 1, *elsewhere) != splits
    assert [name for name, _ in data.rows(labelled=False)] == [name for name, _ in splits[0]]
    assert sorted(os.listdir(data.folder)) == ["cat", "dog"]


def test_ranks_may_divide_at_the_same_time(data):
    data.touch(*VIDEOS)
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(3), context.Queue()

    def rank():
        barrier.wait()
        results.put(all_splits(data))

    ranks = [context.Process(target=rank) for _ in range(3)]
    for process in ranks:
        process.start()
    assert [results.get(timeout=120) for _ in ranks] == [all_splits(data)] * 3
    for process in ranks:
        process.join()
    assert len(os.listdir(data.output_dir / "splits")) == 1


def test_the_saved_split_outlasts_changes_to_the_data(data, caplog):
    data.touch(*VIDEOS)
    splits = all_splits(data)
    data.touch(*(f"dog/new{i}.mp4" for i in range(30)))
    assert all_splits(data) == splits
    assert "dog/new0.mp4" in caplog.text
    os.remove(data.folder / splits[2][0][0])
    [saved] = (data.output_dir / "splits").iterdir()
    assert "another OUTPUT_DIR" in data.error("test")
    saved.write_text("{")
    assert "Delete it" in data.error()


def test_an_output_folder_among_the_classes_is_not_one(data):
    data.touch(*VIDEOS, "run/visuals/1.png")
    assert data.load("train", "OUTPUT_DIR", data.folder / "run").class_names == ["cat", "dog"]


def test_a_split_that_cannot_be_saved_is_still_made(data, caplog):
    data.touch(*VIDEOS)
    data.output_dir.touch()
    assert len(data.load()) == 40
    assert "cannot save" in caplog.text


@pytest.mark.parametrize(("size", "expected"), [(3, [2, 2, 2]), (2, [2, 2]), (1, [2])])
def test_small_classes_keep_a_training_video(data, size, expected):
    data.touch(*(f"{name}/{i}.mp4" for name in "ab" for i in range(size)))
    assert [len(data.load(split)) for split in SPLITS[:size]] == expected
    for split in SPLITS[size:]:
        assert f"DATA.{split.upper()}_FRACTION" in data.error(split)
