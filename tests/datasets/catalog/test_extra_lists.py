"""Corrections that join the training split."""

import re
import shlex

import pympi
import pytest

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.data_tools.prepare import prepare_dataset
from slowvid.engine.crossval.folds import all_videos
from tests.datasets.videos import moving_frames, write_video
from tests.support import make_config

EXTRA = "DATA.EXTRA_TRAIN_LIST"
HEADER = "video,start,end,label,score\n"


@pytest.fixture
def corrected(data, tmp_path):
    data.touch(*(f"{label}/{number}.mp4" for label in ("run", "walk") for number in range(10)))
    (tmp_path / "cam.mp4").touch()
    (tmp_path / "one.csv").write_text(f"{HEADER}cam.mp4,0,10,walk,0.9\ncam.mp4,12,14,run,0.6\n")
    return str(tmp_path / "one.csv")


@pytest.mark.parametrize("option", [EXTRA, "DATA.TRAIN_LIST"])
def test_corrections_join_training_and_change_no_other_split(data, corrected, tmp_path, option):
    before = {split: data.rows(split) for split in ("train", "val", "test")}
    added = [(f"{tmp_path}/cam.mp4 [0 s to 10 s]", 1), (f"{tmp_path}/cam.mp4 [12 s to 14 s]", 0)]
    data.output_dir = tmp_path / "second_run"
    after = {split: data.rows(split, option, corrected) for split in before}
    assert after == before | {"train": before["train"] + added}
    catalog = data.load("train", option, corrected)
    assert catalog.is_extra.tolist() == [False] * 16 + [True] * 2
    assert catalog.group(16) == catalog.group(17) == f"{tmp_path}/cam.mp4"


@pytest.mark.parametrize("option", [EXTRA, "DATA.TRAIN_LIST"])
def test_corrections_may_lie_in_the_data_folder(data, corrected, tmp_path, option, caplog):
    data.touch("to_correct/earlier_output_1/notes.txt")
    elan = pympi.Eaf()
    elan.add_linked_file(f"file://{tmp_path}/cam.mp4", mimetype="video/mp4")
    elan.add_annotation("default", 1000, 2000, "run")
    for name in ("to_correct/cam.eaf", "to_correct/earlier_output_1/cam.eaf"):
        elan.to_file(str(data.folder / name))
    assert data.rows("train", option, "to_correct")[-1] == (f"{tmp_path}/cam.mp4 [1 s to 2 s]", 0)
    assert "not readable videos" not in caplog.text
    elan.to_file(str(data.folder / "other.eaf"))
    assert data.error("train", option, "to_correct").startswith(f"{data.folder}/other.eaf may give")


def test_a_later_list_replaces_what_it_labels_again(data, corrected, tmp_path):
    trained = data.rows()[0][0]
    rows = f"cam.mp4,4,6,run,1\ncam.mp4,12,14,walk,1\n{data.folder / trained},,,walk,1\n"
    (tmp_path / "two.csv").write_text(HEADER + rows)
    found = data.rows("train", EXTRA, f"[{corrected}, {tmp_path}/two.csv]")
    assert [(name.removeprefix(f"{tmp_path}/"), label) for name, label in found[15:]] == [
        ("cam.mp4 [0 s to 4 s]", 1),
        ("cam.mp4 [6 s to 10 s]", 1),
        ("cam.mp4 [4 s to 6 s]", 0),
        ("cam.mp4 [12 s to 14 s]", 1),
        (trained, 1),
    ]


def test_only_a_table_of_predictions_is_added_to_the_folders_own_list(data, corrected, tmp_path):
    data.train_only().write("train.csv", "run/0.mp4,run\nwalk/0.mp4,walk\n")
    assert len(data.rows("train", "DATA.TRAIN_LIST", corrected)) == 4
    data.write("other.csv", "path,label\nrun/1.mp4,run\nwalk/1.mp4,walk\n")
    assert len(data.rows("train", "DATA.TRAIN_LIST", "other.csv")) == 2


def test_mistakes_name_the_line_of_their_own_list(data, corrected, tmp_path):
    (tmp_path / "one.csv").write_text(f"{HEADER}cam.mp4,0,2,walk,1\ngone.mp4,0,2,run,1\n")
    assert "one.csv, line 3: there is no" in data.error("train", EXTRA, corrected)
    (tmp_path / "one.csv").write_text(f"{HEADER}cam.mp4,0,2,walk,1\ncam.mp4,2,4,,1\n")
    assert "one.csv, line 3" in data.error("train", EXTRA, corrected)
    assert f"{EXTRA}: there is no file" in data.error("train", EXTRA, "none.csv")


@pytest.mark.parametrize("has_group_column", [False, True])
def test_corrected_videos_stay_in_their_groups(data, tmp_path, has_group_column):
    labels = ("run", "walk")
    names = [f"{label}/day{day}/{n}.mp4" for label in labels for day in range(10) for n in (0, 1)]
    for name in names:
        data.write(name, name)
    if has_group_column:
        rows = [",".join([name, *name.split("/")[:2]]) + "\n" for name in names]
        for split, days in (("train", "day[1-9]"), ("val", "day0")):
            chosen = [row for row in rows if re.search(days, row)]
            data.write(f"{split}.csv", "".join(["path,label,group\n", *chosen]))
    before = data.load()
    corrected = [before.path(0), data.load("val").path(0)]
    table = tmp_path / "fixed.csv"
    table.write_text("video,label\n" + "".join(f"{path},walk\n" for path in corrected))
    assert data.load("train", EXTRA, str(table)).group(-2) == before.group(0)

    paths = ["DATA.PATH_TO_DATA_DIR", data.folder, "OUTPUT_DIR", tmp_path / "folds"]
    pooled = all_videos(make_config(*paths, EXTRA, str(table))).rows
    assert len(pooled) == len(names)
    assert len({row.group for row in pooled}) == 10


def test_corrections_need_a_label_column(data, corrected, tmp_path):
    (tmp_path / "one.csv").write_text("video,fixed\ncam.mp4,run\n")
    multi_label = ["DATA.MULTI_LABEL", True, "MODEL.HEAD_ACT", "sigmoid"]
    assert "has no label column" in data.error("train", EXTRA, corrected, *multi_label)


@pytest.mark.parametrize(("end", "rest"), [(1, [((1, None), 0)]), (2, []), ("end", [])])
def test_the_rest_of_a_corrected_video_keeps_its_label(data, end, rest):
    write_video(data.folder / "cam.mp4", moving_frames(60))  # It lasts 2 seconds.
    data.touch("other.mp4")
    data.train_only().write("train.csv", "other.mp4,walk\ncam.mp4,run\n")
    data.write("fixed.csv", f"{HEADER}cam.mp4,0.5,{end},walk,1\n")
    catalog = data.load("train", EXTRA, "fixed.csv")
    rows = [(catalog.span(index), catalog.label(index)) for index in range(1, len(catalog))]
    assert rows == [((0, 0.5), 0), *rest, ((0.5, None if end == "end" else end), 1)]


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_crossval_replaces_the_corrected_part_of_any_splits_video(data, tmp_path, split):
    write_video(data.folder / "cam.mp4", moving_frames(60))  # It lasts 2 seconds.
    for name in ("train", "val", "test"):
        data.touch(f"{name}_a.mp4", f"{name}_b.mp4")
        recording = "cam.mp4,run\n" if name == split else ""
        data.write(f"{name}.csv", f"{name}_a.mp4,run\n{name}_b.mp4,walk\n{recording}")
    data.write("fixed.csv", f"{HEADER}cam.mp4,0.5,1,walk,1\n")
    paths = ["DATA.PATH_TO_DATA_DIR", data.folder, "OUTPUT_DIR", tmp_path / "folds"]
    rows = all_videos(make_config(*paths, EXTRA, "fixed.csv", "MODEL.NUM_CLASSES", 0)).rows
    parts = [row for row in rows if "cam.mp4" in row.path]
    labels = {row.span: row.catalog.label(row.number) for row in parts}
    assert labels == {(0, 0.5): 0, (0.5, 1): 1, (1, None): 0}
    assert len(rows) == 9 and len({row.group for row in parts}) == 1


@pytest.mark.parametrize(
    ("options", "known", "new"),
    [
        ([], "walk", "wakl"),
        (["DATA.MULTI_LABEL", True], "walk", "wakl"),
        (["DATA.LABEL_COLUMNS", "[verb, noun]"], "verb=walk", "verb=wakl"),
    ],
)
def test_a_correction_adds_a_class_only_on_purpose(data, options, known, new):
    data.train_only().touch("a.mp4", "b.mp4", "c.mp4")
    header = "path,verb,noun\n" if "=" in new else "path,label,noun\n"
    data.write("train.csv", f"{header}a.mp4,run,cat\nb.mp4,walk,dog\n")
    data.write("fixed.csv", f"{header}a.mp4,walk,cat\nc.mp4,wakl,dog\n")
    options = ["train", EXTRA, "fixed.csv", *options]
    error = data.error(*options)
    assert "fixed.csv, line 3" in error and f"Did you mean {known}?" in error
    advice = shlex.split(error.partition("on purpose, set ")[2].removesuffix("."))
    assert {known, new} < set(data.load(*options, *advice).class_names)


def test_corrections_of_original_videos_replace_the_rows_of_their_copies(data, tmp_path):
    names = ["train/run/0.mp4", "train/walk/0.mp4", "val/run/0.mp4"]
    for seed, name in enumerate(names):
        write_video(data.folder / name, moving_frames(4, seed=seed))
    original, copy, table = data.folder, tmp_path / "copy", tmp_path / "fixed.csv"
    keys = ["OUTPUT_DIR", tmp_path / "out", "TEST.ENABLE", False, "DATA.PATH_TO_DATA_DIR"]
    prepare_dataset(make_config(*keys, original), str(copy), VideoEncoder(), 1, 600)

    def labels(folder, *corrected):
        table.write_text("video,label\n" + "".join(f"{path},walk\n" for path in corrected))
        rows = all_videos(make_config(*keys, folder, EXTRA, str(table))).rows
        return sorted(row.catalog.label(row.number) for row in rows)

    assert labels(copy, original / names[0]) == [0, 1, 1]
    assert labels(original, *copy.glob("videos/run/*.mp4")) == [1, 1, 1]
    moved = original.rename(tmp_path / "moved")
    assert labels(copy, moved / names[0], moved / names[2]) == [1, 1, 1]
