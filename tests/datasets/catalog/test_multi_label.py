"""Lists that give a video any number of labels."""

import pytest

from slowvid.datasets.catalog import load_catalog
from slowvid.datasets.catalog.lists.writer import ListRow, write_list
from slowvid.utils.errors import UserError
from tests.support import make_config

NAMED = {"a.mp4": ["jump", "run fast"], "b.mp4": ["jump"], "c.mp4": []}
NUMBERED = {"a.mp4": ["0", "1"], "b.mp4": ["0"], "c.mp4": []}


@pytest.fixture
def load(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.mp4").write_text(name)

    def catalog_of(text, *overrides, name="train.csv"):
        if text:
            (tmp_path / name).write_text(text)
        options = ["DATA.PATH_TO_DATA_DIR", tmp_path, "DATA.TRAIN_LIST", name]
        options += ["DATA.MULTI_LABEL", True, "MODEL.HEAD_ACT", "sigmoid"]
        options += ["TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "OUTPUT_DIR", tmp_path / "out"]
        return load_catalog(make_config(*options, *overrides), "train")

    return catalog_of


def labels_of(catalog):
    return {
        catalog.name(index): [catalog.class_names[label] for label in catalog.classes(index)]
        for index in range(len(catalog))
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,labels\na.mp4,run fast|jump\nb.mp4,jump\nc.mp4,", NAMED),
        ('path,label\na.mp4,"run fast, jump"\nb.mp4,jump\nc.mp4,', NAMED),
        ("path,label\na.mp4,\"['run fast', 'jump']\"\nb.mp4,['jump']\nc.mp4,[]", NAMED),
        ("path,label\na.mp4,['run fast' 'jump']\nb.mp4,{'jump'}\nc.mp4,set()", NAMED),
        ("path,label\na.mp4,run fast\nb.mp4,jump\na.mp4,jump\nc.mp4,", NAMED),
        ("a.mp4,run fast,jump\nb.mp4,jump\nc.mp4", NAMED),
        ("a.mp4\trun fast\tjump\nb.mp4\tjump\nc.mp4", NAMED),
        ("a.mp4 run fast;jump\nb.mp4 jump\nc.mp4", NAMED),
        ("a.mp4 0 1\nb.mp4 0\nc.mp4", NUMBERED),
        ('a.mp4 "0,1"\nb.mp4 0\nc.mp4 ""', NUMBERED),
        ("path,label\na.mp4,[0 1]\nb.mp4,0.0\nc.mp4,", NUMBERED),
    ],
)
def test_forms_of_several_labels(load, text, expected):
    assert labels_of(load(text)) == expected


def test_json_lines_and_a_written_list_keep_any_name(load, tmp_path):
    (tmp_path / "classes.txt").write_text("open, close\n-x\n")
    lines = '{"path": "a.mp4", "labels": ["open, close", "-x"]}\n{"path": "b.mp4", "labels": [1]}\n'
    catalog = load(lines + '{"path": "c.mp4", "labels": []}', name="all.jsonl")
    assert labels_of(catalog) == {"a.mp4": ["open, close", "-x"], "b.mp4": ["-x"], "c.mp4": []}
    rows = [ListRow(catalog.name(index), catalog, index) for index in range(3)]
    write_list(str(tmp_path / "copy.csv"), rows, catalog.class_names)
    assert labels_of(load("", name="copy.csv")) == labels_of(catalog)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 0 1 0\nb.mp4 1", "line 1: '0 1 0' repeats a label"),
        ("path,label\na.mp4,[1 0]\nb.mp4,[0 1]", "One-hot vectors are not read"),
        ("a.mp4 300 1\nb.mp4 200 0", "run up to 300.*count of frames"),
        ("a.mp4 run jump\nb.mp4 run\nc.mp4 jump", "line 1: a.mp4 has label 'run jump', which is"),
        ("path,kind\na.mp4,run\nb.mp4,jump", "no row has a label"),
    ],
)
def test_unclear_labels_are_refused(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


def test_a_lone_list_is_split_so_that_each_split_has_the_rare_class(load, tmp_path):
    rows = []
    for number in range(40):
        (tmp_path / f"v{number}.mp4").write_text(str(number))
        rare = "|rare" if number < 3 else ""
        rows.append(f"v{number}.mp4,{'ab'[number % 2]}{rare}")
    train = load("\n".join(rows), "TRAIN.EVAL_PERIOD", 1, "TEST.ENABLE", True)
    assert train.targets.sum(0).tolist()[2] == 1


@pytest.mark.parametrize(
    ("column", "options"), [("group", ()), ("camera", ("METRICS_BY", ["camera"]))]
)
def test_the_rows_of_one_video_must_agree_on_a_column_in_use(load, tmp_path, column, options):
    text = f"path,label,{column}\na.mp4,run,x\nb.mp4,jump,y\na.mp4,jump,"
    (tmp_path / "test.csv").write_text(f"path,label,{column}\nc.mp4,run,w")
    options = (*options, "TEST.ENABLE", True)
    assert len(load(text + "x", *options)) == 2
    with pytest.raises(UserError, match=rf"disagree in the column {column}, for 1 video.*a\.mp4"):
        load(text + "z", *options)
