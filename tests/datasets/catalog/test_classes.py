import csv
import re

import pytest

from slowvid.datasets import Catalog, Kinetics
from slowvid.utils.errors import UserError
from tests.support import make_config


@pytest.fixture
def data(data):
    data.touch("a.mp4", "b.mp4", "c.mp4", "d.mp4")
    return data.train_only()


@pytest.mark.parametrize("separator", [" ", ","])
def test_every_split_uses_the_training_names(data, separator):
    data.write("train.csv", "a.mp4~zumba\nb.mp4~air drumming\nc.mp4~None\n".replace("~", separator))
    data.write("val.csv", "d.mp4,zumba\n")
    names = ["None", "air drumming", "zumba"]
    assert data.load().class_names == data.load("val").class_names == names
    assert data.rows("val") == [("d.mp4", 2)]
    data.write("val.csv", "d.mp4,zumbs\n")
    assert "line 1: d.mp4 has label 'zumbs', which is not a class (Did you mean zumba?)" in (
        data.error("val")
    )


def test_labels_that_look_alike_are_one_class(data):
    data.write("train.csv", "a.mp4,thé vert\nb.mp4,the\u0301\xa0vert\nc.mp4,thé  vert\nd.mp4,x\n")
    assert data.load().class_names == ["thé vert", "x"]


def test_testing_needs_only_a_test_list(data):
    data.write("test.csv", "a.mp4,dog\nb.mp4,0\n")
    assert data.rows("test", "MODEL.CLASS_NAMES", ["emu", "dog"]) == [("a.mp4", 1), ("b.mp4", 0)]
    data.write("test.csv", "a.mp4 1\n")
    assert data.load("test", "MODEL.NUM_CLASSES", 3).class_names == ["0", "1", "2"]
    data.write("train.csv", "gone.mp4 0\nlost.mp4 3\n")
    test_only = ("TRAIN.ENABLE", False, "TEST.ENABLE", True)
    assert data.load("test", *test_only).class_names == ["0", "1", "2", "3"]


def test_labels_counted_from_one(data):
    data.write("train.csv", "a.mp4 1\nb.mp4 2\n")
    message = data.error("train", "MODEL.NUM_CLASSES", 2)
    assert "line 2: b.mp4 has label 2" in message
    assert "count from 1" in message
    assert data.load().class_names == ["1", "2"]
    assert data.rows("train") == [("a.mp4", 0), ("b.mp4", 1)]
    assert data.load("train", "MODEL.NUM_CLASSES", 3).class_names == ["0", "1", "2"]
    data.write("val.csv", "c.mp4 0\n")
    assert "set MODEL.CLASS_NAMES '[0, 1, 2]'" in data.error("val")
    assert data.rows("val", "MODEL.CLASS_NAMES", [0, 1, 2]) == [("c.mp4", 0)]
    assert data.rows("train", "MODEL.CLASS_NAMES", [1, 2]) == [("a.mp4", 0), ("b.mp4", 1)]


def test_class_counts_that_cannot_be_right(data):
    data.write("train.csv", "a.mp4 0\nb.mp4 0\n")
    assert "set it to 2" in data.error("train", "MODEL.NUM_CLASSES", 1)
    assert "there is one class" in data.error()
    data.write("train.csv", "a.mp4 cat\nb.mp4 dog\n")
    assert "Set MODEL.NUM_CLASSES 0" in data.error("train", "MODEL.NUM_CLASSES", 400)


def test_doubtful_classes_are_pointed_out(data, caplog):
    data.write("train.csv", "a.mp4,Cat\nb.mp4,cat\nc.mp4,dog\nd.mp4,1\n")
    assert "differ only in letter case: Cat, cat" in data.error()
    names = ["1", "Cat", "cat", "dog"]
    assert data.load("train", "MODEL.CLASS_NAMES", names).class_names == names
    assert "letter case, and are kept apart: Cat, cat" in caplog.text
    assert "classes of their own: 1" in caplog.text


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("walk\n3 point shot\nrun 2\n", 0),
        ("1 walk \r\n2 3 point shot\r\n3 run 2\r\n\r\n", 1),
        ('id,name\n2,"run 2"\n0,walk\n1,3 point shot\n', 0),
        ("walk,5\n3 point shot,6\nrun 2,7\n", 5),
    ],
)
def test_class_files(data, content, first):
    data.write("classes.txt", content)
    data.write("train.csv", f"a.mp4,{first + 2}\nb.mp4,walk\n")
    names = ["walk", "3 point shot", "run 2"]
    for overrides in ([], ["MODEL.CLASS_NAMES", names, "MODEL.NUM_CLASSES", 3]):
        catalog = data.load("train", *overrides)
        assert (catalog.class_names, list(catalog.labels)) == (names, [2, 0])


@pytest.mark.parametrize(
    ("content", "expected"),
    [("", "names no classes"), ("0,a\n1,b\n1,c\n", "line 3: b and c"), ("1 a\n2 b\nc\n", "line 3")],
)
def test_broken_class_files(data, content, expected):
    data.write("classes.txt", content)
    data.write("train.csv", "a.mp4 0\n")
    assert expected in data.error()


def test_ucf101_as_published(data, shared):
    lists = shared / "data/annotations/ucf101"
    rows = [line.split() for line in (lists / "trainlist01.txt").read_text().splitlines()]
    data.touch(*(name for name, _ in rows))
    options = ("DATA.PATH_TO_DATA_DIR", lists, "DATA.PATH_PREFIX", data.folder)
    assert data.rows("train", *options) == [(name, int(label) - 1) for name, label in rows]


def test_ucf101_test_lists_take_labels_from_folders(data):
    data.touch("Swing/v_1.avi")
    data.write("testlist01.txt", "Swing/v_1.avi\r\n")
    assert "has no label" in data.error("test")
    data.write("classInd.txt", "1 Archery\r\n2 Swing\r\n")
    assert data.rows("test") == [("Swing/v_1.avi", 1)]


def test_kinetics_table_as_published(data, shared):
    folder = shared / "data/annotations/kinetics"
    classes = (folder / "label_map_k400.txt").read_text().splitlines()
    expected = []
    for index, row in enumerate(csv.DictReader((folder / "val_first_200.csv").open())):
        times = f"_{int(row['time_start']):06d}_{int(row['time_end']):06d}" if index % 2 else ""
        name = f"val/{row['label']}/{row['youtube_id']}{times}.mp4"
        expected.append((name, classes.index(row["label"])))
    data.touch(*(name for name, _ in expected[1:]))
    options = (
        *("DATA.VAL_LIST", folder / "val_first_200.csv", "DATA.PATH_PREFIX", data.folder),
        *("DATA.CLASS_FILE", folder / "label_map_k400.txt"),
    )
    assert "line 2: there is no" in data.error("val", *options)
    assert data.rows("val", *options, "DATA.SKIP_MISSING", True) == expected[1:]


def test_kinetics_columns_find_files_by_id_and_times(data):
    data.touch("x/-abc_000005_000015.mp4", "def.mkv")
    data.write("val.csv", "label,youtube_id,time_start,time_end\nb b,-abc,5,15\na,def,0,10\n")
    assert data.rows("val") == [("x/-abc_000005_000015.mp4", 1), ("def.mkv", 0)]


def test_kinetics_replacement_files_win_over_the_corrupt_ones(data):
    name = "abc_000001_000011.mp4"
    data.touch(f"k/train/{name}", f"k/replacement/for_k400/{name}", "k/train/def_000001_000011.mp4")
    rows = "x,abc,1,11,train\ny,def,1,11,train\n"
    data.write("train.csv", f"label,youtube_id,time_start,time_end,split\n{rows}")
    catalog = data.load("train", "DATA.PATH_PREFIX", "k")
    assert catalog.path(0) == f"{data.folder}/k/replacement/for_k400/{name}"
    assert catalog.span(0) is None


def test_any_kinetics_table_serves_as_any_split(data):
    data.write("v.csv", "label,youtube_id,time_start,time_end,split\nx,a,1,9,val\ny,b,1,9,val\n")
    for split in ("train", "test"):
        assert len(data.load(split, f"DATA.{split.upper()}_LIST", "v.csv")) == 2


def test_a_catalog_takes_only_class_indices():
    for label in (2.5, 3, -2, float("nan"), "walk", None):
        with pytest.raises(UserError, match="A label is the index of a class"):
            Catalog(["a", "b"], [0, label], ["x", "y", "z"], "")
    with pytest.raises(UserError, match="2 videos, but 1 labels"):
        Catalog(["a", "b"], [0], ["x", "y"], "")
    assert Catalog(["a", "b"], [2.0, -1], ["x", "y", "z"], "").labels.tolist() == [2, -1]


@pytest.mark.parametrize(
    ("names", "labels"), [(["walk", "run"], [1, 0]), (["sit", "run", "fall", "walk"], [1, 3])]
)
def test_a_users_catalog_is_matched_by_name(names, labels):
    class Own(Kinetics):
        def load_catalog(self, cfg, split):
            return Catalog(["a", "b"], [0, 1], ["run", "walk"], "")

    dataset = Own(make_config("MODEL.CLASS_NAMES", names), "test")
    assert (dataset.class_names, dataset.catalog.labels.tolist()) == (names, labels)


@pytest.mark.parametrize(
    "content",
    [
        "a.mp4 1 0\nb.mp4 0 1\nc.mp4 0 2\n",
        "a.mp4 1 300\nb.mp4 2 250\n",
        "a.mp4,run,300\nb.mp4,walk,250\n",
        "a.mp4 3 7\nb.mp4 5\nc.mp4 0\n",
        "a.mp4 0,1\nb.mp4 1\n",
        "a.mp4 run jump\nb.mp4 run\nc.mp4 jump\n",
        "path,labels\na.mp4,run jump\nb.mp4,run\nc.mp4,jump\n",
        "path,label\na.mp4,run|jump\nb.mp4,sit\nc.mp4,fall\n",
        'path,label\na.mp4,"run,jump"\nb.mp4,sit\nc.mp4,fall\n',
        'path,label\na.mp4,"run, jump"\nb.mp4,run\nc.mp4,jump\n',
        "path;label\na.mp4;['run', 'jump']\nb.mp4;['run']\n",
        "path,label\na.mp4,0 1\nb.mp4,1\nc.mp4,0\n",
        "path,label,label_2\na.mp4,run,jump\nb.mp4,sit,\n",
    ],
)
def test_several_labels_in_a_row_are_refused(data, content):
    data.write("train.csv", content)
    assert re.search(r"train\.csv, line \d.*(several|two cells)", data.error())


def test_names_that_only_look_like_several_labels(data):
    data.write("train.csv", 'a.mp4,thank you\nb.mp4,thank\nc.mp4,you\nd.mp4,"up, then down"\n')
    assert len(data.load().class_names) == 4
    data.write("train.csv", "a.mp4,in|out\nb.mp4,in\n")
    data.write("classes.txt", "in\nin|out\n")
    assert data.rows() == [("a.mp4", 1), ("b.mp4", 0)]
