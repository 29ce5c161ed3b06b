"""Lists that say where their rows go, lists that are divided, and labels beside the videos."""

import json
import os

import pytest

SPLITS = ("train", "val", "test")
ROWS = [(f"v/{number}.mp4", "run" if number < 20 else "walk") for number in range(30)]


def names(data, *overrides, splits=SPLITS):
    return [[name for name, _ in data.rows(split, *overrides)] for split in splits]


def write_list(data, name="train.csv", rows=ROWS):
    data.touch(*(name for name, _ in rows))
    data.write(name, "".join(f"{name},{label}\n" for name, label in rows))


@pytest.mark.parametrize("column", ["split", "Subset", "set"])
def test_a_column_says_where_rows_go(data, column):
    data.touch("a.mp4", "b.mp4", "c, d.mp4", "e.mp4")
    rows = "a.mp4,run,Training\nb.mp4,walk,train\nc, d.mp4,run,test\ne.mp4,walk,validation\n"
    data.write("all.csv", f"path,label,{column}\n{rows}")
    expected = [["a.mp4", "b.mp4"], ["e.mp4"], ["c, d.mp4"]]
    assert names(data, "DATA.TRAIN_LIST", "all.csv") == expected
    test_only = ("TRAIN.ENABLE", False, "DATA.TEST_LIST", "all.csv")
    assert names(data, *test_only, splits=["test"]) == expected[2:]


def test_marked_rows_start_in_their_own_splits_folder(data):
    data.touch("train/a.mp4", "train/b.mp4", "test/a.mp4")
    data.write("train.csv", "split,path,label\ntrain,a.mp4,x\ntrain,b.mp4,y\ntest,a.mp4,y\n")
    test = data.load("test")
    assert (test.path(0), test.label(0)) == (f"{data.folder}/test/a.mp4", 1)
    assert "TRAIN.EVAL_PERIOD 0" in data.error("val")


def test_marks_that_cannot_be_followed(data, caplog):
    data.touch("a.mp4", "b.mp4", "c.mp4")
    data.write("train.csv", "path,label,split\na.mp4,x,train\nb.mp4,y,2\nc.mp4,y,\n")
    message = data.error(labelled=False)
    assert "line 3: '2' is not a split" in message and "line 4: '' is not a split" in message
    data.write("train.csv", "path,label,split\na.mp4,x,test\n")
    assert "marks no row as train" in data.error()
    data.write("train.csv", "path,label,split\na.mp4,x,train\nb.mp4,y,train\nc.mp4,y,test\n")
    data.write("test.csv", "path,label,split\nc.mp4,x,val\n")
    assert (len(data.load()), data.rows("test")) == (2, [("c.mp4", 0)])
    assert "marks as test are left out" in caplog.text


def test_one_list_is_divided_as_class_folders_are(data, other_machine):
    rows = [(f"{label}/{name.removeprefix('v/')}", label) for name, label in ROWS]
    write_list(data, rows=rows)
    other_machine.touch(*(name for name, _ in rows))
    assert list(map(sorted, names(data))) == list(map(sorted, names(other_machine)))
    assert list(map(len, names(data))) == [24, 3, 3]


def test_a_list_is_whole_if_nothing_is_scored_on_it(data):
    write_list(data)
    data.touch("elsewhere/a.mp4")
    no_val = ("TRAIN.EVAL_PERIOD", 0)
    assert len(data.load("train", *no_val, "TEST.ENABLE", False)) == 30
    other_set = ("SETS.far.DATA.PATH_TO_DATA_DIR", "elsewhere", "TEST.SETS", ["far"])
    assert len(data.load("train", *no_val, *other_set)) == 30
    assert "DATA.TEST_LIST" in data.error("test", "TRAIN.ENABLE", False)
    same_data = ("SETS.big.DATA.TEST_CROP_SIZE", 320, "TEST.SETS", ["big"])
    assert len(data.load("train", *no_val, *same_data)) == 24


def test_a_lists_division_outlasts_edits_and_moves(data, other_machine, caplog):
    write_list(data)
    before = names(data)
    longer = [(f"v/new{number}.mp4", "run") for number in range(10)] + ROWS
    write_list(data, rows=longer)
    assert names(data) == before and "v/new0.mp4" in caplog.text
    write_list(other_machine, rows=longer)
    os.rename(data.folder, data.folder.with_name("gone"))
    earlier = ("DATA.SPLIT_RUN_DIR", data.output_dir, "DATA.SPLIT_SEED", 5)
    after = names(other_machine, *earlier)
    assert all(set(old) < set(new) for old, new in zip(before, after, strict=True))


def test_a_few_labelled_videos_keep_the_split_of_their_pre_training(data, tmp_path):
    data.touch(*(name for name, _ in ROWS))
    catalogs = [data.load(split, labelled=False) for split in SPLITS]
    write_list(data, rows=ROWS[::3])
    earlier = ("DATA.SPLIT_RUN_DIR", data.output_dir, "OUTPUT_DIR", tmp_path / "tuned")
    for catalog, kept in zip(catalogs, names(data, *earlier), strict=True):
        assert set(kept) == {catalog.name(i) for i in range(len(catalog))} & dict(ROWS[::3]).keys()


def test_no_division_is_saved_of_a_list_that_needs_correcting(data):
    write_list(data)
    os.remove(data.folder / "v/3.mp4")
    assert "line 4: there is no" in data.error()
    assert not data.output_dir.exists()


def test_spans_of_one_video_stay_in_one_split(data):
    data.touch(*(f"{number}.mp4" for number in range(20)))
    rows = (f"{'./' * (t % 2)}{n}.mp4,{t},{t + 1},{t % 3}\n" for t in range(4) for n in range(20))
    data.write("train.csv", "path,start,end,label\n" + "".join(rows))
    catalogs = [data.load(split) for split in SPLITS]
    videos = [{os.path.normpath(c.path(i)) for i in range(len(c))} for c in catalogs]
    assert list(map(len, videos)) == [16, 2, 2] and len(set.union(*videos)) == 20
    assert list(map(len, catalogs)) == [64, 8, 8]
    assert all(c.span(i)[0] % 3 == c.label(i) for c in catalogs for i in range(len(c)))


def test_a_saved_division_holds_no_token(data):
    rows = (f"https://videos.invalid/{n}.mp4?token=SECRET {n % 2}\n" for n in range(10))
    data.write("train.csv", "".join(rows))
    assert list(map(len, names(data, "DATA.ALLOW_URLS", True))) == [6, 2, 2]
    [saved] = (data.output_dir / "splits").iterdir()
    assert "SECRET" not in saved.read_text()


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("in_each_split", [False, True])
def test_videofolder(data, kind, in_each_split):
    def write(path, rows):
        if kind == "csv":
            lines = ["file_name,label", *map(",".join, rows)]
        else:
            lines = [json.dumps({"label": b, "text": 'a "b,\n', "file_name": a}) for a, b in rows]
        data.write(f"{path}.{kind}", "\n".join(lines))

    rows = {"train": [("p/a.mp4", "walk"), ("q/b.mp4", "run")], "test": [("p/a.mp4", "run")]}
    whole = [(f"{split}/{name}", label) for split in rows for name, label in rows[split]]
    data.touch(*(name for name, _ in whole))
    for split in rows if in_each_split else ():
        write(f"{split}/metadata", rows[split])
    if not in_each_split:
        write("metadata", whole)
    catalogs = [data.load(split) for split in rows]
    found = [(c.path(i), c.class_names[c.label(i)]) for c in catalogs for i in range(len(c))]
    assert found == [(f"{data.folder}/{name}", label) for name, label in whole]


@pytest.mark.parametrize("file", ["metadata.csv", "train.csv"])
def test_a_list_wins_over_folders_unless_they_are_chosen(data, file):
    rows = [(f"part{n % 2}/{n}.mp4", "run" if n < 10 else "walk") for n in range(20)]
    data.touch(*(name for name, _ in rows))
    data.write(file, "file_name,label\n" + "".join(f"{a},{b}\n" for a, b in rows))
    assert data.load().class_names == ["run", "walk"]
    assert data.load("train", "DATA.LABELS_FROM_FOLDERS", True).class_names == ["part0", "part1"]


@pytest.mark.parametrize("top", ["", "train/"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("my_list.txt", "a/clip 1.mp4 0\nb/2.mp4 1\n"),
        ("notes/splits/held_out.txt", "2.mp4\nx3.mp4\n".encode("utf-16")),
        ("answers.json", '{"x3": {"label": "run"}, "x4": {"label": "walk"}}'),
        ("sheet.csv", "id,label\n2,run\n"),
        ("labels.xlsx", "PK"),
    ],
)
def test_a_label_file_that_is_not_read_is_named(data, top, name, content):
    data.touch(*(top + video for video in ("a/clip 1.mp4", "b/2.mp4", "a/x3.mp4", "b/x4.mp4")))
    data.write(name, content)
    assert f"{data.folder}/{name} may give these videos their labels" in data.error()
    assert data.load("train", "DATA.LABELS_FROM_FOLDERS", True).class_names == ["a", "b"]


def test_other_text_beside_class_folders_is_no_label_file(data):
    data.touch("a/1.mp4", "a/2.mp4", "b/x.mp4", "b/y.mp4", "old_run/stdout.log")
    data.write("README.txt", "Our clips.\nSee x.mp4 and y.mp4 first.\nFilmed in May.\nThanks.\n")
    data.write("losses.csv", "epoch,loss\n1,0.5\n2,0.4\n")
    data.write("b/x.json", '{"file": "x.mp4", "next": "y.mp4"}')
    data.write("scores.csv", "video,prediction,score_0\nb/x.mp4,1,0\nb/y.mp4,1,0\n")
    data.write("old_run/list.txt", "b/x.mp4\nb/y.mp4\n")
    assert data.load().class_names == ["a", "b"]


def test_hmdb51_as_published(data):
    for label in ("run", "brush_hair"):
        videos = [f"{label}_#{n}_[x].avi" for n in range(3)]
        data.touch(*(f"{label}/{video}" for video in videos))
        for split in (1, 2):
            rows = (f"{video} {(n + split) % 3} \r\n" for n, video in enumerate(videos))
            data.write(f"testTrainMulti_7030_splits/{label}_test_split{split}.txt", "".join(rows))

    def rows(number):
        return [(f"{c}/{c}_#{number}_[x].avi", i) for i, c in enumerate(("brush_hair", "run"))]

    assert (data.rows(), data.rows("test")) == (rows(0), rows(1))
    assert "TRAIN.EVAL_PERIOD 0" in data.error("val")
    second = ("DATA.TRAIN_LIST", "testTrainMulti_7030_splits/run_test_split2.txt")
    assert (data.rows("train", *second), data.rows("test", *second)) == (rows(2), rows(0))


def test_index_label_path_beside_folders_of_the_same_names(data):
    for split in ("train", "validate", "fold_2"):
        data.touch(f"{split}/x/a b.mp4", f"{split}/y/c.mp4", f"{split}/y/d.mp4")
        data.write(f"{split}.txt", "7\t0\tx/a b.mp4\r\n2\t1\ty/c.mp4\r\n3\t1\ty/d.mp4\r\n")
    assert data.rows() == data.rows("val") == [("x/a b.mp4", 0), ("y/c.mp4", 1), ("y/d.mp4", 1)]
    assert data.load("val").path(0) == f"{data.folder}/validate/x/a b.mp4"
    assert "/fold_2/" in data.load("test", "DATA.TEST_LIST", "fold_2.txt").path(0)
    for other_columns in ("0 300 y/c.mp4\n0 250 y/d.mp4\n", "0 2 y/c.mp4\n2 5 y/d.mp4\n"):
        data.write("train.txt", other_columns)
        assert "start the list with a header" in data.error()
