"""The files of annotation tools and published data sets give the rows of our own table."""

import json
import shutil
import zipfile

import pympi
import pytest

from tests.datasets.catalog.files import write_video
from tests.tasks.localisation.support import config, events_of

MULTI_LABEL = ("DATA.MULTI_LABEL", True, "MODEL.HEAD_ACT", "sigmoid")


@pytest.fixture
def data(data):
    return data.train_only()


def events(data, name, *overrides):
    """Return each video's events as localisation reads them, by the video's name."""
    options = ("DATA.TRAIN_LIST", name, "OUTPUT_DIR", str(data.output_dir), *data.options)
    found = events_of(config(data.folder, *options, *overrides), "train")
    return {
        video: [(round(start, 3), round(end, 3), label) for start, end, label in rows]
        for video, rows in found.items()
    }


def samples(data, name, *overrides):
    """Return each sample's name and classes as classification reads them."""
    catalog = data.load("train", "DATA.TRAIN_LIST", name, *overrides)
    return [
        (catalog.name(index), *(catalog.class_names[label] for label in catalog.classes(index)))
        for index in range(len(catalog))
    ]


def error(data, name, *overrides):
    return data.error("train", "DATA.TRAIN_LIST", name, *overrides)


def task(video, *results, **fields):
    annotations = [{"result": list(results), "was_cancelled": False}]
    return {"data": {"video": video, **fields}, "annotations": annotations}


def choice(*labels, control="choice"):
    return {"from_name": control, "type": "choices", "value": {"choices": list(labels)}}


def frames(first, last, label):
    value = {"ranges": [{"start": first, "end": last}], "timelinelabels": [label]}
    return {"from_name": "events", "type": "timelinelabels", "value": value}


def test_label_studio_choices(data, caplog):
    data.touch("clips/my clip (1).mp4", "cam1/b.mp4", "cam2/b.mp4", "c.mp4", "d.mp4")
    tasks = [
        task("/data/upload/3/0a1b2c3d-my_clip_1.mp4", choice("run"), site="north"),
        task("/data/local-files/?d=home/me/cam2/b.mp4", choice("walk")),
        task("https://videos.invalid/c.mp4?token=1", choice("walk")),
        {"data": {"video": "d.mp4"}, "annotations": [], "predictions": [{"result": [choice("x")]}]},
    ]
    data.write("export.json", json.dumps(tasks))
    expected = [("clips/my clip (1).mp4", "run"), ("cam2/b.mp4", "walk"), ("c.mp4", "walk")]
    assert samples(data, "export.json") == expected
    assert "left out 1 task(s) that nobody has submitted: d.mp4" in caplog.text
    assert data.load("train", "DATA.TRAIN_LIST", "export.json").columns(0)["site"] == "north"

    tasks[2]["annotations"].append({"result": [choice("run", "walk")]})
    data.write("export.json", json.dumps(tasks))
    assert "task 3 has 2 annotations that disagree" in error(data, "export.json")
    tasks[2]["annotations"][1]["ground_truth"] = True
    data.write("export.json", json.dumps(tasks))
    assert "export.json, task 3: c.mp4 has label 'run|walk'" in error(data, "export.json")
    assert samples(data, "export.json", *MULTI_LABEL)[2] == ("c.mp4", "run", "walk")


def test_a_video_is_never_taken_for_another_of_its_name(data):
    data.touch("cam1/a.mp4", "cam2/b.mp4", "cam3/b.mp4")
    data.write("export.json", json.dumps([task("/far/cam2/a.mp4", choice("x"))]))
    assert "there is no /far/cam2/a.mp4" in error(
        data, "export.json", "MODEL.CLASS_NAMES", "[x, y]"
    )
    data.write("export.json", json.dumps([task("b.mp4", choice("x"))]))
    assert "may be cam2/b.mp4 or cam3/b.mp4" in error(data, "export.json")


def test_several_controls_need_a_choice(data):
    data.touch("a.mp4", "b.mp4")
    tasks = [
        task(video, choice(verb, control="Verb"), choice(noun, control="noun"))
        for video, verb, noun in [("a.mp4", "cut", "egg"), ("b.mp4", "put", "pan")]
    ]
    data.write("export.json", json.dumps(tasks))
    assert "DATA.COLUMNS '[verb=label]'" in error(data, "export.json")
    assert samples(data, "export.json", "DATA.COLUMNS", "[verb=label]")[1] == ("b.mp4", "put")
    assert samples(data, "export.json", "DATA.COLUMNS", "[verb=ignore]")[1] == ("b.mp4", "pan")
    _, verb, noun = samples(data, "export.json", "DATA.LABEL_COLUMNS", "[verb, noun]")[1]
    assert verb.endswith("put") and noun.endswith("pan")


def test_label_studio_timelines_count_frames_from_1_at_the_rate_of_the_config(data):
    data.touch("a.mp4", "b.mp4")
    tasks = [task("a.mp4", frames(1, 20, "run"), frames(11, 50, "talk")), task("b.mp4")]
    data.write("export.json", json.dumps(tasks))
    assert "DATA.ANNOTATION_FPS" in error(data, "export.json")
    rate = ("DATA.ANNOTATION_FPS", 10)
    expected = {"a.mp4": [(0, 2, "run"), (1, 5, "talk")], "b.mp4": []}
    assert events(data, "export.json", *rate) == expected
    spans = ["a.mp4 [0 s to 2 s]", "a.mp4 [1 s to 5 s]"]
    assert samples(data, "export.json", *rate) == [(spans[0], "run"), (spans[1], "talk")]
    overlapping = [(spans[0], "run", "talk"), (spans[1], "talk"), ("b.mp4",)]
    assert samples(data, "export.json", *rate, *MULTI_LABEL) == overlapping


def cvat_track(label, outside_by_frame, attributes=""):
    boxes = "".join(f'<box frame="{n}" outside="{o}"/>' for n, o in outside_by_frame.items())
    return f'<track id="0" label="{label}" {attributes}>{boxes}</track>'


def test_cvat_tasks_and_projects(data):
    write_video(data.folder / "a.mp4", 1, fps=10)
    write_video(data.folder / "b.mp4", 1, fps=5)
    track = cvat_track("run", {1: 0, 2: 0, 3: 1, 8: 0, 9: 0})
    meta = "<meta><task><name>first</name><source>a.mp4</source></task></meta>"
    with zipfile.ZipFile(data.folder / "task.zip", "w") as file:
        file.writestr("annotations.xml", f"<annotations>{meta}{track}</annotations>")
    assert events(data, "task.zip") == {"a.mp4": [(0.1, 0.3, "run"), (0.8, 1, "run")]}

    tasks = "".join(
        f"<task><id>{number}</id><size>{size}</size><source>{video}</source></task>"
        for number, size, video in [(1, 10, "a.mp4"), (2, 5, "b.mp4")]
    )
    tracks = cvat_track("run", {0: 0}, 'task_id="1"') + cvat_track("sit", {11: 0}, 'task_id="2"')
    meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
    data.write("project.xml", f"<annotations>{meta}{tracks}</annotations>")
    expected = {"a.mp4": [(0, 0.1, "run")], "b.mp4": [(0.2, 0.4, "sit")]}
    assert events(data, "project.xml") == expected


def test_a_folder_of_elan_files(data):
    data.touch("videos/a b.mp4", "videos/c.mp4", "elan/day 2/notes.txt")
    first, second = pympi.Eaf(), pympi.Eaf()
    first.add_linked_file("file:///C:/x/a.wav", mimetype="audio/x-wav")
    first.add_linked_file("file:///C:/x/a b.mp4", "../videos/a b.mp4", "video/mp4", 500)
    first.add_tier("nod")
    first.add_annotation("default", 1000, 2500, "wave")
    first.add_annotation("nod", 2000, 3000)
    first.to_file(data.folder / "elan/a.eaf")
    second.add_linked_file("file:///Users/me/c.mp4", mimetype="video/mp4")
    second.to_file(data.folder / "elan/day 2/c.eaf")
    expected = {"videos/a b.mp4": [(1.5, 3, "wave"), (2.5, 3.5, "nod")], "videos/c.mp4": []}
    assert events(data, "elan") == expected

    first.add_linguistic_type("gloss", "Symbolic_Association", timealignable=False)
    first.add_tier("Hand", "gloss", parent="default")
    first.add_ref_annotation("Hand", "default", 1500, "left")
    first.to_file(data.folder / "elan/a.eaf")
    assert "different kinds of labels in default, nod, hand" in error(data, "elan")
    assert events(data, "elan", "DATA.COLUMNS", "[hand=label]")["videos/a b.mp4"] == [
        (1.5, 3, "left")
    ]
    data.write("elan/mine.csv", "path,label\nc.mp4,x\n")
    assert "mine.csv is not an annotation tool's export" in error(data, "elan")


def test_via_options_and_points(data):
    data.touch("a.mp4", "b.mp4")
    project = {
        "project": {},
        "attribute": {"1": {"aname": "act", "type": 4, "options": {"0": "run", "1": "sit"}}},
        "file": {"7": {"fname": "a.mp4"}, "8": {"fname": "b.mp4"}},
        "view": {"1": {"fid_list": [7]}},
        "metadata": {
            "1_a": {"vid": "1", "z": [1.25, 2], "xy": [], "av": {"1": "1"}},
            "1_b": {"vid": "1", "z": [5], "xy": [], "av": {"1": "0"}},
        },
    }
    data.write("via.json", json.dumps(project))
    assert "annotation 1_b: the span from 5 to 5 is empty" in error(data, "via.json")
    expected = {"a.mp4": [(1.25, 2, "sit"), (4, 6, "run")]}
    assert events(data, "via.json", "DATA.POINT_EVENT_SECONDS", 2) == expected


def test_boris_times_run_on_across_media_files(data):
    data.touch("a.mp4", "b.mp4")
    header = (
        "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Behavior type"
    )
    start = "1,player #1:/x/a.mp4;/x/b.mp4|player #2:/x/c.mp4,100,10.000;20.000|30.000"
    rows = [
        ("rat", "START", 108),
        ("cat", "START", 111),
        ("rat", "STOP", 112),
        ("cat", "STOP", 113),
    ]
    lines = [f"{start},{subject},eat,{status},{time},/x/a.mp4" for subject, status, time in rows]
    data.write("events.csv", "\n".join([f"{header},Time,Media file name", *lines]))
    expected = {"a.mp4": [(8, 10, "eat")], "b.mp4": [(0, 2, "eat"), (1, 3, "eat")]}
    assert events(data, "events.csv") == expected
    data.write("events.csv", "\n".join([f"{header},Time,Media file name", *lines[:3]]))
    assert "line 3: the START of 'eat' is not part of a pair" in error(data, "events.csv")

    write_video(data.folder / "b.mp4", 20, fps=1)
    header = "Observation id\tMedia file\tTotal length\tBehavior\tStart (s)\tStop (s)\tComment stop"
    data.write("old.tsv", f"{header}\nfirst day\tb.mp4\t30\teat\t11\t13\t\n")
    assert "may count other media files" in error(data, "old.tsv")
    data.write("old.tsv", f"{header}\nfirst day\tb.mp4\t20\teat\t11\t13\t\n")
    assert events(data, "old.tsv") == {"b.mp4": [(11, 13, "eat")]}


def test_published_tables(data):
    data.touch("P01/videos/P01_01.MP4", "AB12C.mp4", "Arson/Arson001_x264.mp4")
    data.touch("Normal/Normal_Videos_002_x264.mp4")
    data.write(
        "epic.csv",
        "narration_id,video_id,start_timestamp,stop_timestamp,start_frame,stop_frame,verb_class,"
        "noun_class\nP01_01_0,P01_01,00:00:01.50,00:01:02.00,90,3720,0,1\n",
    )
    assert events(data, "epic.csv") == {"P01/videos/P01_01.MP4": [(1.5, 62, "0")]}
    nouns = events(data, "epic.csv", "DATA.COLUMNS", "[noun_class=label]")
    assert nouns == {"P01/videos/P01_01.MP4": [(1.5, 62, "1")]}
    data.write("c.csv", "id,subject,scene,actions,length\nAB12C,S,Hall,c001 1 12;c002 5 4,10.5\n")
    assert events(data, "c.csv") == {"AB12C.mp4": [(1, 10.5, "c001")]}
    assert samples(data, "c.csv", *MULTI_LABEL) == [("AB12C.mp4", "c001", "c002")]
    rows = (
        "Arson001_x264.mp4  Arson  31  60  91  120  \nNormal_Videos_002_x264.mp4  Normal"
        + "  -1" * 4
    )
    data.write("test.txt", rows)
    assert list(events(data, "test.txt").values()) == [[(1, 2, "Arson"), (3, 4, "Arson")], []]
    data.write("few.txt", "Arson/Arson001_x264.mp4\nNormal/Normal_Videos_002_x264.mp4\n")
    assert [label for _, label in samples(data, "few.txt")] == ["Arson", "Normal"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.json", '[{"video": "a.mp4", "label": "x"}]', "is JSON of an unknown form"),
        ("a.txt", '[\n {\n  "video": "a.mp4"\n }\n]', "is JSON of an unknown form"),
        ("a.csv", '<?xml version="1.0"?>\n<videos/>', "is XML of an unknown form"),
        ("a.xml", "<annotations>", "is not valid XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY x "y">]><annotations>&x;</annotations>', "has a DOCTYPE"),
        ("a.xml", "<annotations><image/></annotations>", "is CVAT for images"),
        ("a.json", '[{"data": {"video": "a.mp4"}, "annotations": 3}]', "does not have the form"),
        ("a.json", '[{"data": {"video": "a.mp4"}, "predictions": []}]', "no submitted annotation"),
    ],
)
def test_json_and_xml_are_never_read_as_rows(data, name, content, expected):
    data.write(name, content)
    assert expected in error(data, name)


BORIS_TABULAR = [(3.3, 7.75, "s"), (9.9, 16.2, "s"), (18.35, 24.475, "s"), (38.425, 46.1, "s")]
#: For each real file: its number of videos and of events, and one of its videos' first events.
REAL_FILES = {
    "boris_tabular.csv": (1, 4, "video_test_25fps_360s.mp4", BORIS_TABULAR),
    "boris_tabular.xlsx": (1, 4, "video_test_25fps_360s.mp4", BORIS_TABULAR),
    "boris_aggregated.tsv": (2, 18, "video_test_25fps_360s.mp4", [(47.765, 73.49, "s")]),
    "via.json": (1, 2, "clip 1.mp4", [(251.987, 255.211, "4CV"), (403.682, 406.785, "4CV")]),
    "cvat_video.xml": (1, 3, "t.mp4", [(1, 1.3, "II"), (1, 1.3, "klhg"), (1.3, 1.6, "II")]),
    "label_studio_annotation.json": (
        *(1, 2, "opossum_snow_short.mp4"),
        [(0, 0.4, "Car"), (0.16, 0.6, "croquet_ball")],
    ),
    "activitynet_mmaction2.json": (2, 2, "v_test2.mp4", [(1, 2, "Drinking beer")]),
    "ucf_crime_excerpt.txt": (60, 63, "Abuse028_x264.mp4", [(5.467, 8, "Abuse")]),
    "epic_kitchens_100_excerpt.csv": (1, 59, "P01_11.mp4", [(0, 1.89, "0"), (1.56, 2.45, "1")]),
    "charades_excerpt.csv": (39, 426, "YSKX3.mp4", [(5.4, 14.1, "c075"), (11.8, 16.62, "c076")]),
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files(data, shared, name):
    shutil.copy(shared / "data/annotations/tools" / name, data.folder)
    num_videos, num_events, video, first_events = REAL_FILES[name]
    data.touch(video, "v_test1.mp4")
    if name == "boris_aggregated.tsv":
        for seconds in (180, 360):
            write_video(data.folder / f"video_test_25fps_{seconds}s.mp4", seconds, fps=1)
    elif name.endswith(".xml"):
        write_video(data.folder / video, 2, fps=10)
    elif name.startswith(("ucf", "charades")):
        rows = (data.folder / name).read_text().splitlines()
        data.touch(*(row.replace(",", ".mp4 ").split()[0] for row in rows))
    found = events(data, name, "DATA.POINT_EVENT_SECONDS", 1)
    assert found[video][: len(first_events)] == first_events
    assert len(found) == num_videos
    assert sum(map(len, found.values())) == num_events
