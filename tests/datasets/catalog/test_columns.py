"""No column that changes a row's meaning is ignored, and the advice of each refusal works."""

import re

import pytest
import torch

from slowvid.config.stored_tables import with_tables_of_stored_run
from slowvid.datasets.catalog.lists.writer import ListRow, write_list
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.windows import Window
from slowvid.utils.errors import UserError
from tests.datasets.catalog.files import Time, write_ods, write_video, write_xlsx
from tests.support import make_config


@pytest.fixture
def data(data):
    data.touch("a.mp4", "b.mp4")
    return data.train_only()


def advised(message):
    """Return each override of DATA.COLUMNS that an error message suggests."""
    return [("DATA.COLUMNS", value) for value in re.findall(r"DATA.COLUMNS '(.*?)'", message)]


def spans(catalog):
    return [catalog.span(index) for index in range(len(catalog))]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Start Time (hh:mm:ss),End Time (hh:mm:ss)", "0:00:01,0:00:02", "0:01:00,0:01:30"),
        ("Begin Time - ss.msec,End Time - ss.msec", "1.0,2.0", "60.0,90.0"),
        ("from,to", "1,2", "60,90"),
        ("Out,Take,In", "2,x,1", "90,y,60"),
        ("開始,終了", "1,2", "60,90"),
        ("in_ms,out_ms", "1000,2000", "60000,90000"),
        ("Beginn,Dauer", "0:01,1", "1:00,30"),
        ("when", "0:01-0:02", "1:00 - 1:30"),
        ("segment", '"[1.0, 2.0]"', '"[60, 90]"'),
    ],
)
def test_unused_columns_of_times_are_refused_with_their_mapping(data, header, first, second):
    data.write("train.csv", f"video,{header},label\na.mp4,{first},x\nb.mp4,{second},y\n")
    use, ignore = advised(data.error())
    assert spans(data.load("train", *use)) == [(1, 2), (60, 90)]
    assert spans(data.load("train", *ignore)) == [None, None]


def test_times_are_noticed_among_rows_without_any_and_by_repeated_videos(data):
    data.write("train.csv", "video,von,bis,label\n" + "a.mp4,-1,-1,x\n" * 300 + "b.mp4,1,2,y\n")
    assert "von and bis" in data.error()
    data.write("train.csv", "video,t,dt,label\na.mp4,10,2,x\na.mp4,50,3,y\n")
    use, _ = advised(data.error())
    assert spans(data.load("train", *use)) == [(10, 12), (50, 53)]


def test_an_unused_column_of_splits_is_refused(data):
    data.touch("c.mp4")
    data.write("train.csv", "Aufnahme,Art,Teil\na.mp4,x,Train\nb.mp4,y,train\nc.mp4,y,test\n")
    assert "DATA.COLUMNS" in data.error()
    use, _ = advised(data.error("train", "DATA.COLUMNS", "[Aufnahme=path, Art=label]"))
    assert data.rows("train", *use) == [("a.mp4", 0), ("b.mp4", 1)]
    assert "aufnahme=path, art=label, teil=split" in data.load("train", *use).column_mapping
    assert data.rows("test", *use) == [("c.mp4", 1)]


def test_harmless_columns_and_our_own_tables_need_no_mapping(data):
    data.write(
        "train.csv",
        ",id,path,height,width,fps,frames,duration,date,label\n"
        "0,1,a.mp4,240,320,25,100,0:04,2024-01,x\n1,2,b.mp4,240,320,25,90,0:03,2024-02,y\n",
    )
    assert data.rows() == [("a.mp4", 0), ("b.mp4", 1)]


def test_the_table_of_predict_is_a_list(data):
    header = "video,prediction,prediction_name,score_0,score_1\n"
    data.write("train.csv", f"{header}a.mp4,1,y,0.4,0.6\nb.mp4,1,x,0.3,0.7\n")
    assert data.rows() == [("a.mp4", 1), ("b.mp4", 0)]
    data.write("train.csv", f"{header}a.mp4,1,y,0.4,0.6\nb.mp4,0,x,0.3,0.7\n")
    assert "only prediction_name is read" in data.error()


def test_the_multi_label_table_of_predict_is_read_by_its_names(data):
    path, multi_label = data.folder / "train.csv", ("DATA.MULTI_LABEL", True)
    data.options += ["MODEL.HEAD_ACT", "sigmoid"]
    scores = {"a.mp4": [0.9, 0.7], "b.mp4": [0.1, 0.55], "c.mp4": [0.1, 0.8]}
    data.touch(*scores)
    results = [(video, Window(0, 1, torch.tensor(row))) for video, row in scores.items()]
    ScoreTable(["y", "x"], True, 1, False, (0.5, 0.6)).write_csv(str(path), results)
    catalog = data.load("train", *multi_label)
    assert catalog.class_names == ["x", "y"]
    assert catalog.targets.tolist() == [[True, True], [False, False], [True, False]]
    data.write("train.csv", path.read_text().replace("[]", "[0]"))
    assert "only prediction_names is read" in data.error("train", *multi_label)
    data.write("train.csv", 'video,predictions,score_0,score_1\na.mp4,"[0, 1]",1,1\n')
    assert "does not name them" in data.error("train", *multi_label)


def test_a_given_role_replaces_the_usual_one(data):
    data.write("train.csv", "file,label,truth,who,start,end\na.mp4,y,x,p,1,2\nb.mp4,x,y,q,1,2\n")
    catalog = data.load(
        "train", "DATA.COLUMNS", "[truth=label, who=group, start=ignore, end=ignore]"
    )
    assert (catalog.labels.tolist(), spans(catalog)) == ([0, 1], [None, None])
    assert catalog.group(1) == "q"
    assert "no list has a column truht" in data.error("train", "DATA.COLUMNS", "[truht=label]")
    assert "both truth and who" in data.error("train", "DATA.COLUMNS", "[truth=label, who=label]")


@pytest.mark.parametrize("entries", ["[from]", "[a=begin]", "[a=label_ms]", "[a=start, a=end]"])
def test_bad_mappings_are_refused(entries):
    with pytest.raises(UserError, match=r"DATA\.COLUMNS"):
        make_config("DATA.COLUMNS", entries)


def test_written_lists_read_back_without_a_mapping(data):
    write_video(data.folder / "long.mp4", 200, fps=1)
    data.write("train.csv", "path,label,from,to,origin\na.mp4,x,1,2,test\nb.mp4,y,3,4,val\n")
    ignored = data.load("train", "DATA.COLUMNS", "[from=ignore, to=ignore, origin=ignore]")
    data.write("train.csv", "path,label,start_s,end_s\nlong.mp4,x,0.25,1.5\nlong.mp4,y,2,3\n")
    for catalog in (ignored, data.load()):
        rows = [ListRow(catalog.path(index), catalog, index) for index in range(2)]
        write_list(str(data.folder / "train.csv"), rows, catalog.class_names)
        again = data.load()
        assert (again.columns(1), spans(again)) == (catalog.columns(1), spans(catalog))


@pytest.mark.parametrize(
    ("header", "times", "expected"),
    [
        ("start_frame,end_frame", "30,60", [(1.2, 2.4), (1.001, 2.002)]),
        ("start,end", "00:00:01:05,00:00:02:00", [(1.2, 2), (1.167833, 2.002)]),
        # Drop-frame timecodes skip two numbers in the first minute, and none in the tenth.
        ("start,end", "00:01:00;02,00:10:00;00", [(60.08, 600), (60.06, 599.9994)]),
        ("startMs,endMs", "500,1500", [(0.5, 1.5), (0.5, 1.5)]),
    ],
)
def test_frames_and_timecodes_follow_each_video(data, header, times, expected):
    write_video(data.folder / "a.mp4", 1, fps=25)
    write_video(data.folder / "b.mp4", 1, fps=30000 / 1001)
    data.write(
        "train.csv", f"path,{header},label\na.mp4,{times},x\nb.mp4,{times},y\ngone,{times},y"
    )
    assert spans(data.load("train", "DATA.SKIP_MISSING", True)) == expected


def test_frames_without_a_readable_video_need_a_frame_rate(data):
    data.write("train.csv", "path,start_frame,end_frame,label\na.mp4,10,20,x\nb.mp4,0,5,y\n")
    assert "DATA.ANNOTATION_FPS" in data.error()
    assert spans(data.load("train", "DATA.ANNOTATION_FPS", 10)) == [(1, 2), (0, 0.5)]


def test_minutes_that_look_like_seconds_are_refused_where_both_fit(data):
    write_video(data.folder / "a.mp4", 100, fps=1)
    data.write("train.csv", "video,start,stop,class\na.mp4,0.29,0.3,x\na.mp4,0.58,1.05,y\n")
    as_minutes, as_seconds = advised(data.error())
    assert spans(data.load("train", *as_minutes)) == [(29, 30), (58, 65)]
    assert spans(data.load("train", *as_seconds)) == [(0.29, 0.3), (0.58, 1.05)]
    write_video(data.folder / "a.mp4", 60, fps=1)
    assert spans(data.load()) == [(0.29, 0.3), (0.58, 1.05)]


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["980,5", "1.250"], [980.5, 1250]),
        (";", ["1.250,5", "1,250"], [1250.5, 1.25]),
        (";", ["980.5", "1.250"], [980.5, 1.25]),
        ("\t", ["980.5", "1,250"], [980.5, 1250]),
        ("\t", ["980", "1.250"], [980, 1.25]),
        (";", ["980", "1.250"], None),
        ("\t", ["980", "1,250"], None),
    ],
)
def test_numbers_follow_the_decimal_separator_of_their_file(data, separator, cells, expected):
    # The number that shows the separator is in another split than the one that needs it.
    rows = [("path", "label", "end", "start", "split")]
    rows += [
        ("a.mp4", cells[0], cells[0], "0", "test"),
        ("b.mp4", cells[1], cells[1], "0", "train"),
    ]
    data.write("train.csv", "".join(separator.join(row) + "\n" for row in rows))
    data.options += ["TASK_NAME", "regression"]
    if expected is None:
        assert "decimals or thousands" in data.error()
        return
    for split, number in zip(("test", "train"), expected, strict=True):
        catalog = data.load(split)
        assert (catalog.targets.tolist(), spans(catalog)) == ([[number]], [(0, number)])


def test_point_events_are_refused_by_name_or_read(data):
    data.write("train.csv", "path,start,end,label\na.mp4,5,5,bark\na.mp4,1,2,x\nb.mp4,1,2,y\n")
    assert "point event of 'bark'" in data.error()
    assert spans(data.load("train", "DATA.POINT_EVENT_SECONDS", 1))[0] == (4.5, 5.5)
    assert data.load("train", "DATA.POINT_EVENT_SECONDS", 0).class_names == ["x", "y"]


@pytest.mark.parametrize(("name", "write"), [("train.xlsx", write_xlsx), ("train.ods", write_ods)])
def test_spreadsheets_with_typed_cells(data, name, write):
    rows = [["", "My clips"], ["", "File", "Start", "End", "Class"]]
    rows += [["", "a.mp4", Time(83.5), Time(3725), 0], ["", "b.mp4", 1.253, "980,5", 1.0]]
    write(data.folder / name, rows)
    assert spans(data.load()) == [(83.5, 3725), (1.253, 980.5)]
    assert data.load().labels.tolist() == [0, 1]
    write(data.folder / name, [["a.mp4", "x, y z"], ["gone.mp4", "y"]])
    assert f"{name}, row 2: there is no" in data.error()


def test_minutes_and_seconds_that_a_spreadsheet_took_for_hours_and_minutes(data):
    write_video(data.folder / "a.mp4", 100, fps=1)
    rows = [["a.mp4", Time(300), Time(540), "x"], ["a.mp4", Time(3600), Time(4200), "y"]]
    write_xlsx(data.folder / "train.xlsx", [["video", "start", "end", "label"], *rows])
    as_minutes, _ = advised(data.error())
    assert spans(data.load("train", *as_minutes)) == [(5, 9), (60, 70)]


def test_the_sheet_that_names_videos_is_the_list(data):
    write_xlsx(data.folder / "train.xlsx", [["Notes"]], [["a.mp4", "x"], ["b.mp4", "y"]])
    assert data.rows() == [("a.mp4", 0), ("b.mp4", 1)]
    write_xlsx(data.folder / "train.xlsx", [["a.mp4", "x"]], [], [["b.mp4", "y"]])
    assert "has the sheets Day 0, Day 2" in data.error()
    data.write("train.xlsx", "a.mp4,x\n")
    assert "Cannot read the spreadsheet" in data.error()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("observations.xlsx", None),
        ("notes/export.xml", "<annotations>\n<version>1.1</version></annotations>"),
        ("day0/clip0.eaf", "<ANNOTATION_DOCUMENT/>"),
        ("day0/clip0.csv", "Observation id,1\n"),
        ("project.json", '[{"annotations": [{"was_cancelled": false}]}]'),
    ],
)
def test_annotation_files_beside_class_folders_are_named(other_machine, name, content):
    data = other_machine.train_only()
    videos = [f"day{number % 2}/clip{number}.mp4" for number in range(4)]
    data.touch(*videos)
    data.write("day1/clip1.xml", "<camera>clip1.mp4</camera>")
    write_xlsx(data.folder / "costs.xlsx", [["tripod", 40]])
    assert data.load().class_names == ["day0", "day1"]
    if content:
        data.write(name, content)
    else:
        write_xlsx(data.folder / name, [[video, "x"] for video in videos])
    assert name in data.error()
    assert data.load("train", "DATA.STRICT_TABLES", False).class_names == ["day0", "day1"]


def test_a_run_of_an_earlier_release_reads_its_list_as_it_did(data, tmp_path):
    data.write("train.csv", "path;from;to;label\na.mp4;1;2;980,5\nb.mp4;1;2;1.250\n")
    catalog = data.load("train", "TASK_NAME", "regression", "DATA.STRICT_TABLES", False)
    assert (catalog.targets.tolist(), spans(catalog)) == ([[980.5], [1.25]], [None, None])
    stored_options = {"{}": False, "{STRICT_TABLES: false}": False, "{STRICT_TABLES: true}": True}
    assert with_tables_of_stored_run(make_config(), str(tmp_path)).DATA.STRICT_TABLES
    for options, is_strict in stored_options.items():
        (tmp_path / "resolved_config.yaml").write_text(f"RNG_SEED: 1\nDATA: {options}")
        cfg = with_tables_of_stored_run(make_config(), str(tmp_path))
        assert is_strict == cfg.DATA.STRICT_TABLES
