import csv
import io
import os
import pickle
import random
import unicodedata

import pytest
from iopath.common.file_io import PathHandler

from slowvid.utils.files import pathmgr

CLEAN = [("v/a.mp4", 0), ("v/b c.mp4", 1)]


@pytest.fixture
def data(data):
    data.touch("v/a.mp4", "v/b c.mp4", "v/d.mp4")
    return data.train_only()


@pytest.mark.parametrize(
    "content",
    [
        "v/a.mp4 0\nv/b c.mp4 1\n",
        "v/a.mp4 300 0\nv/b c.mp4 250 1",
        "v/a.mp4 0 \r\n\r\nv/b c.mp4   1\r\n \r\n",
        "v/a.mp4 0\rv/b c.mp4 1\r",
        "  v/a.mp4\t0\n  v/b c.mp4\t1\n",
        "v/a.mp4 , 0,\nv/b c.mp4, 1,\n,,\n",
        "sep=;\nv/a.mp4;0.0\nv/b c.mp4;1e+00\n",
        '"v/a.mp4","0"\n"v/b c.mp4","1"\n',
        'v/a.mp4 0\n"v/b c.mp4" 1\n',
        "v/a.mp4 0\n'v/b c.mp4' 1\n",
        '"v/a.mp4 0"\n"v/b c.mp4 1"\n',
        "v\\a.mp4,0\nv\\b c.mp4,1\n",
        "# video list, by day\nv/a.mp4 0\n# v/d.mp4 1\nv/b c.mp4 1\n",
        "# path label\nv/a.mp4 0\nv/b c.mp4 1\n",
        "label path\n0 v/a.mp4\n1 v/b c.mp4\n",
        "Class ID;Notes;File Name\n0;x;v/a.mp4\n1;;v/b c.mp4\n",
        "My videos\n\npath,label\nv/a.mp4,0\npath,label\nv/b c.mp4,1\n",
        ",path,label\n0,v/a.mp4,0\n1,v/b c.mp4,1\n",
        "\tpath\tlabel\n0\tv/a.mp4\t0\n1\tv/b c.mp4\t1\n",
        ",0,1\n0,v/a.mp4,0\n1,v/b c.mp4,1\n",
        'path,note,label\nv/a.mp4,"two, ""long""\nlines",0\nv/b c.mp4,,1\n',
        "v/a.mp4 0\nv/b c.mp4 1\n".encode("utf-8-sig"),
        "v/a.mp4\t0\r\nv/b c.mp4\t1\r\n".encode("utf-16"),
    ],
)
def test_lists_as_people_save_them(data, content, caplog):
    data.write("train.csv", content)
    assert data.rows() == CLEAN
    assert all("is the header" in message for message in caplog.messages)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("v/a.mp4 0\nv/d.mp4\n", "line 2: v/d.mp4 has no label"),
        ("v/a.mp4 0\nv/d.mp4 1 2 3\n", "line 2: cannot tell the label"),
        ("v/a.mp4,0,day\nv/d.mp4,1,night\n", "line 1: cannot tell the label"),
        ("v/a.mp4 0,1\nv/d.mp4 1\n", "line 1: cannot tell the label"),
        ('v/a.mp4,"0,1"\nv/d.mp4,"1,2"\n', "line 1: v/a.mp4 has label '0,1'"),
        ("v/a.mp4 0\nv/d.mp4 5 1\n", "line 2: the row has two cells after the path"),
        ("v/a.mp4 0\nv/d.mp4 -1\n", "line 2: v/d.mp4 has label -1"),
        ("v/a.mp4 0\nv/d.mp4 0.5\n", "line 2: v/d.mp4 has label '0.5'"),
        ("v/a.mp4 0\nv/d.mp4 l\n", "line 2: v/d.mp4 has label 'l'"),
        ("v/a.mp4 0\nv/d.mp4 20240101\n", "line 2: v/d.mp4 has label 20240101"),
        ("v/a.mp4,cat\nv/b c.mp4,dog\nv/d.mp4,#N/A\n", "line 3: v/d.mp4 has label '#N/A'"),
        ("v/a.mp4,cat\nv/b c.mp4,dog\nv/d.mp4,?\n", "line 3: v/d.mp4 has label '?'"),
        ("0,v/a.mp4\n1,v/d.mp4\n", "start the list with a header"),
        ("ref,outcome\nv/a.mp4,0\nv/d.mp4,1\n", "line 1: 'ref,outcome' is neither"),
        ("path,seconds\nv/a.mp4,0\nv/d.mp4,1\n", "a column named `label`"),
        ("path,label,label\nv/a.mp4,0,1\n", "line 1: two columns are named label"),
        ("path,label\nv/a.mp4,0\nv/d.mp4,1,5\n", "line 3: the row has more cells"),
        ("v/a.mp4 0\nv x/gone.mp4 1\n", "v x/gone.mp4."),
        ("path,label\n", "holds no videos"),
        (b"PK\x03\x04\x00\x00", "not plain text"),
        ("x" * 200_000, "line 1 is too long"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_what_is_ambiguous_is_refused_by_line(data, content, expected):
    data.write("train.csv", content)
    message = data.error()
    assert expected in message
    assert "train.csv" in message


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t"])
@pytest.mark.parametrize("header", [None, ("path", "label"), ("label", "path")])
@pytest.mark.parametrize("quoting", [False, True])
def test_a_path_that_exists_may_hold_anything(data, separator, header, quoting):
    rng = random.Random(0)
    pieces = ["a", "7", " ", ",", ";", "|", '"', "'", "#", "é", "猫", ".mp4 ", " 1", "\\", "label"]
    stems = {"".join(rng.choices(pieces, k=rng.randint(1, 5))).lstrip() for _ in range(150)}
    rows = [(f"{stem}x.mp4", index % 3) for index, stem in enumerate(sorted(stems))]
    data.touch(*(name for name, _ in rows))
    lines = [row[::-1] if header and header[0] == "label" else row for row in rows]
    lines = [header, *lines] if header else lines
    text = io.StringIO()
    if quoting:
        csv.writer(text, delimiter=separator).writerows(lines)
    else:
        text.writelines(f"{first}{separator}{second}\n" for first, second in lines)
    data.write("train.csv", text.getvalue())
    assert data.rows() == rows


def test_frame_folders_and_other_extensions(data):
    data.touch("clip/1.jpg", "clip 1/1.jpg", "raw.xyz")
    data.write("train.csv", "clip 1\nclip 1 0\nraw.xyz 1\n")
    assert data.rows() == [("clip", 1), ("clip 1", 0), ("raw.xyz", 1)]


@pytest.mark.parametrize(("key", "written"), [("::", "::"), (",", ","), ("\\t", "\t")])
def test_a_chosen_separator_is_the_only_one(data, key, written):
    data.write("train.csv", "".join(f"{name}{written}{label}\n" for name, label in CLEAN))
    assert data.rows("train", "DATA.PATH_LABEL_SEPARATOR", key) == CLEAN
    assert "DATA.PATH_LABEL_SEPARATOR (';')" in data.error(
        "train", "DATA.PATH_LABEL_SEPARATOR", ";"
    )


def test_problems_are_reported_together(data):
    data.write(
        "train.csv", "".join(f"gone{i}.mp4 0\n" for i in range(8)) + "v/a.mp4 0\nv/d.mp4 2\n"
    )
    data.write("test.csv", "lost.mp4 1\n")
    message = data.error("train", "MODEL.NUM_CLASSES", 2, "TEST.ENABLE", True)
    assert f"train.csv, line 1: there is no {data.folder}/gone0.mp4" in message
    assert "and 3 more" in message
    assert "train.csv, line 10: v/d.mp4 has label 2" in message
    assert "test.csv, line 1: there is no" in message


def test_missing_videos_can_be_left_out(data, caplog):
    os.symlink("nowhere", data.folder / "link.mp4")
    data.write("train.csv", "v/a.mp4 0\ngone.mp4 2\nlink.mp4 0\nv/b c.mp4 1\n")
    assert data.rows("train", "DATA.SKIP_MISSING", True) == CLEAN
    assert "left out 2 missing: gone.mp4, link.mp4" in caplog.text
    assert "there is no" in data.error("train", "DATA.SKIP_MISSING", True, "DATA.PATH_PREFIX", "x")


def test_where_relative_paths_start(data, other_machine, monkeypatch):
    def first_path(*overrides):
        return data.load("train", *overrides).path(0)

    data.write("train.csv", "p.mp4 0\nq.mp4 1\n")
    other_machine.touch("p.mp4", "q.mp4")
    monkeypatch.chdir(other_machine.folder)
    assert first_path() == f"{other_machine.folder}/p.mp4"
    data.touch("train/p.mp4", "train/q.mp4")
    assert first_path() == f"{data.folder}/train/p.mp4"
    data.touch("p.mp4", "q.mp4")
    assert first_path() == f"{data.folder}/p.mp4"
    assert first_path("DATA.PATH_PREFIX", "train") == f"{data.folder}/train/p.mp4"
    assert first_path("DATA.PATH_PREFIX", other_machine.folder) == f"{other_machine.folder}/p.mp4"
    data.write("lists/fold.txt", f"{other_machine.folder}/p.mp4 0\nv/a.mp4 1\n")
    assert first_path("DATA.TRAIN_LIST", "lists/fold.txt") == f"{other_machine.folder}/p.mp4"
    assert "DATA.TRAIN_LIST: there is no file" in data.error("train", "DATA.TRAIN_LIST", "no.txt")


def test_accents_as_macos_stores_them(data):
    data.touch(unicodedata.normalize("NFD", "é.mp4"))
    data.write("train.csv", "é.mp4 0\nv/a.mp4 1\n".encode("cp1252"))
    assert os.path.exists(data.load().path(0))


def test_urls_need_consent(data):
    data.write("train.csv", "v/a.mp4 0\nhttps://videos.invalid/a.mp4 1\n")
    assert "DATA.ALLOW_URLS" in data.error("train", "DATA.SKIP_MISSING", True)
    assert data.load("train", "DATA.ALLOW_URLS", True).path(1) == "https://videos.invalid/a.mp4"


def test_lists_in_an_object_store(data):
    class Store(PathHandler):
        def _get_supported_prefixes(self):
            return ["lists://"]

        def _isfile(self, path, **options):
            return path == "lists://bucket/train.csv"

        def _open(self, path, mode="rb", **options):
            return io.BytesIO(b"x y.mp4 0\nz.mp4,1\n")

    pathmgr.register_handler(Store(), allow_override=True)
    catalog = data.load("train", "DATA.PATH_TO_DATA_DIR", "lists://bucket")
    assert (catalog.path(0), list(catalog.labels)) == ("lists://bucket/x y.mp4", [0, 1])


def test_unlabelled_catalogs_ignore_labels(data):
    data.write("train.csv", "v/a.mp4\nv/b c.mp4 1 2 3\n")
    assert data.rows(labelled=False) == [("v/a.mp4", -1), ("v/b c.mp4", -1)]


def test_a_missing_split_says_how_to_do_without(data):
    data.write("train.csv", "v/a.mp4 0\nv/d.mp4 1\n")
    assert "TRAIN.EVAL_PERIOD 0" in data.error("val")
    assert "TEST.ENABLE False" in data.error("test")
    assert "Set DATA.PATH_TO_DATA_DIR" in data.error("train", "DATA.PATH_TO_DATA_DIR", "")
    assert "not a folder" in data.error("train", "DATA.PATH_TO_DATA_DIR", data.folder / "train.csv")


def test_repeated_videos_are_pointed_out(data, caplog):
    data.write("train.csv", "v/a.mp4 0\nv/d.mp4 1\nv/d.mp4 1\n")
    data.write("val.csv", "v/b c.mp4 1\n")
    data.write("test.csv", f"{data.folder}/v/./a.mp4 0\nv/b c.mp4 1\n")
    for split in ("train", "val", "test"):
        data.load(split, "TEST.ENABLE", True)
    repeats, val_test = caplog.messages
    assert "repeats 1 video(s): v/d.mp4" in repeats
    assert "val and test splits share 1 video(s): v/b c.mp4" in val_test


def test_fingerprint_follows_names_and_labels_only(data, other_machine):
    other_machine.train_only().touch("v/a.mp4", "v/d.mp4")
    data.write("train.csv", "v/a.mp4 0\nv/d.mp4 1\n")
    other_machine.write("train.csv", "label,path\n0,v/a.mp4\n1,v/d.mp4\n")
    fingerprint = pickle.loads(pickle.dumps(data.load())).fingerprint()
    assert other_machine.load().fingerprint() == fingerprint
    for changed in ("v/a.mp4 1\nv/d.mp4 0\n", "v/d.mp4 0\nv/a.mp4 1\n"):
        data.write("train.csv", changed)
        assert data.load().fingerprint() != fingerprint


@pytest.mark.parametrize("header", ["", "video_id,label\n"])
def test_ids_without_an_extension(data, header):
    data.touch("v/a.jpg", "v/x.1.MKV", "v/frames/1.jpg", "v/frames.mp4")
    data.write("train.csv", f"{header}v/a,0\nv/b c,1\nv/x.1,0\nv/frames,1\n")
    assert data.rows() == [*CLEAN, ("v/x.1.MKV", 0), ("v/frames", 1)]
    data.touch("v/a.avi")
    assert "v/a may be a.avi or a.mp4" in data.error()


def test_videos_are_looked_for_nowhere_else(data, other_machine, monkeypatch):
    other_machine.touch("p.mp4", "q.mp4")
    monkeypatch.chdir(other_machine.folder)
    data.touch("videos/p.mp4", "val/p.mp4", "../p.mp4", "empty/x")
    data.write("train.csv", "path,label\np.mp4,0\nq,1\n")
    assert "line 2: there is no" in data.error("train", "DATA.PATH_PREFIX", "empty")
    monkeypatch.chdir(data.folder / "empty")
    assert f"line 2: there is no {data.folder}/p.mp4" in data.error()
