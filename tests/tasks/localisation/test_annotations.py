"""Tables, ActivityNet's JSON and THUMOS14's files, and the splits that follow from them."""

import itertools
import json
import math

import pytest

from slowvid.config import load_config
from slowvid.utils.errors import UserError
from tests.tasks.localisation.support import RECIPES, config, events_of

ALL_FOR_TRAINING = ("TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False)
HEADER = "video,start,end,label"


def write(folder, videos="", **files):
    """Nothing here decodes, so any distinct bytes are a video."""
    texts = {name: name for name in videos.split()}
    for name, text in (texts | {k.replace("__", "."): v for k, v in files.items()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def activitynet(**videos):
    def entry(subset, *events):
        annotations = [{"segment": [a, b], "label": label} for a, b, label in events]
        return {"subset": subset, "duration": 60, "annotations": annotations}

    return json.dumps({"database": {name: entry(*it) for name, it in videos.items()}})


def test_a_table_as_predict_writes_it_and_a_user_corrects_it(tmp_path):
    rows = "a.mp4,1,2.5,run,0.9\nb.mp4,,,,\n./a.mp4,1:00,end,jump,\na.mp4,1,2.5,run,0.4\nc,,,run\nd"
    write(tmp_path, "a.mp4 b.mp4 c.mkv d.mp4 unlisted.mp4", events__csv=f"{HEADER},score\n{rows}")
    assert events_of(config(tmp_path, *ALL_FOR_TRAINING), "train") == {
        "a.mp4": [(1, 2.5, "run"), (60, math.inf, "jump")],
        "b.mp4": [],
        "c.mkv": [(0, math.inf, "run")],
        "d.mp4": [],
    }


def test_a_division_keeps_videos_copies_and_groups_whole_and_gives_each_split_both_kinds(tmp_path):
    rows = [f"{n}.mp4,{t},{t + 1},c{n % 3},g{n // 2}" for n in range(12) for t in (0, 5, 9)]
    rows += [f"{n}.mp4,,,,g{n}" for n in range(12, 18)] + ["copy.mp4,1,2,c0,own"]
    names = " ".join(f"{n}.mp4" for n in range(18))
    write(tmp_path, names, copy__mp4="0.mp4", events__csv="\n".join([f"{HEADER},group", *rows]))
    for seed in range(3):
        cfg = config(tmp_path, "DATA.SPLIT_SEED", seed, "OUTPUT_DIR", str(tmp_path / f"run{seed}"))
        splits = [events_of(cfg, split) for split in ("train", "val", "test")]
        assert sorted(name for it in splits for name in it) == sorted([*names.split(), "copy.mp4"])
        for videos in splits:
            assert {len(own) for name, own in videos.items() if name != "copy.mp4"} == {0, 3}
            assert ("copy.mp4" in videos) == ("0.mp4" in videos)
            assert all(
                (f"{n}.mp4" in videos) == (f"{n + 1}.mp4" in videos) for n in range(0, 12, 2)
            )


def test_each_split_gets_a_rare_class(tmp_path):
    rows = [f"{n}.mp4,1,2,usual" for n in range(30)] + [f"{n}.mp4,3,4,rare" for n in range(3)]
    names = " ".join(f"{n}.mp4" for n in range(30))
    write(tmp_path, names, events__csv="\n".join([HEADER, *rows]))
    for seed, split in itertools.product(range(3), ("train", "val", "test")):
        cfg = config(tmp_path, "DATA.SPLIT_SEED", seed, "OUTPUT_DIR", str(tmp_path / f"run{seed}"))
        assert sum((3, 4, "rare") in it for it in events_of(cfg, split).values()) == 1


def test_a_split_without_events_is_refused_and_doubtful_classes_are_named(tmp_path, caplog):
    rows = "a.mp4,1,2,Fight\na.mp4,3,4,fight\nb.mp4\nc.mp4\nd.mp4"
    write(tmp_path, "a.mp4 b.mp4 c.mp4 d.mp4", events__csv=f"{HEADER}\n{rows}")
    with pytest.raises(UserError, match="differ only in letter case: Fight, fight"):
        events_of(config(tmp_path), "train")
    both = config(tmp_path, "MODEL.CLASS_NAMES", ["Fight", "fight"])
    events_of(both, "train")
    assert "differ only in letter case" in caplog.text
    with pytest.raises(UserError, match="gives the test videos no event"):
        events_of(both, "test")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_folders_named_after_splits_are_kept(tmp_path, is_absolute):
    folder, splits = tmp_path / "dev", ("train", "val", "test")
    names = [f"videos/{split}/{n}.mp4" for split in splits for n in range(4)]
    paths = [str(folder / name) if is_absolute else name for name in [*names, "videos/lone.mp4"]]
    rows = [HEADER, *(f"{path},1,2,run" for path in paths)]
    write(folder, " ".join([*names, "videos/lone.mp4"]), events__csv="\n".join(rows[:-1]))
    assert [name for it in splits for name in events_of(config(folder), it)] == paths[:-1]
    write(folder, events__csv="\n".join(rows))
    with pytest.raises(UserError, match="others in no folder of a split"):
        events_of(config(folder), "train")


def test_two_tables_to_train_on_need_a_choice(tmp_path):
    tables = {f"{it}__csv": f"{HEADER}\na.mp4,1,2,{it}" for it in ("events", "train")}
    write(tmp_path, "a.mp4", **tables)
    with pytest.raises(UserError, match=r"both .*events.csv and .*train.csv"):
        events_of(config(tmp_path), "train")
    cfg = config(tmp_path, "DATA.TRAIN_LIST", "events.csv", *ALL_FOR_TRAINING)
    assert events_of(cfg, "train") == {"a.mp4": [(1, 2, "events")]}


def test_features_may_be_named_by_their_path_as_predict_does(tmp_path):
    write(tmp_path, "features/a.npy", events__csv=f"{HEADER}\nfeatures/a.npy,1,2,run")
    keys = "LOCALISATION.FEATURE_DIR", tmp_path / "features", "LOCALISATION.FEATURE_WIDTH", 4
    keys += "DATA.PATH_TO_DATA_DIR", tmp_path, *ALL_FOR_TRAINING
    cfg = load_config(RECIPES / "features.yaml", keys)
    assert events_of(cfg, "train") == {"a.npy": [(1, 2, "run")]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,label\na.mp4,run", "no columns start and end"),
        (f"{HEADER}\na.mp4,1,2,run\nb.mp4,1,2,", r"line 3: b.mp4 has no label"),
        (f"{HEADER}\na.mp4,1,2,run\nb.mp4,3,2,run", r"line 3: the span from 3 to 2"),
        (f"{HEADER}\na.mp4,1,2,run\nz.mp4,1,2,run", r"line 3: there is no .*z.mp4"),
        (f"{HEADER}\na.mp4\nb.mp4", "gives the training videos no event"),
        (f"{HEADER},group\na.mp4,1,2,run,x\na.mp4,3,4,run,y", "line 3: a.mp4 is in the groups"),
    ],
)
def test_a_wrong_table_is_refused_by_line(tmp_path, text, message):
    write(tmp_path, "a.mp4 b.mp4", events__csv=text)
    with pytest.raises(UserError, match=message):
        events_of(config(tmp_path, *ALL_FOR_TRAINING), "train")


def test_a_video_cannot_have_rows_in_two_splits(tmp_path):
    rows = "a.mp4,1,2,run,train\nb.mp4,1,2,run,val\nb.mp4,5,6,run,test"
    write(tmp_path, "a.mp4 b.mp4", events__csv=f"{HEADER},split\n{rows}")
    with pytest.raises(UserError, match=r"rows of b.mp4 in both val and test"):
        events_of(config(tmp_path), "val")


def test_videos_without_annotations_are_refused(tmp_path):
    write(tmp_path, "run/a.mp4 jump/b.mp4")
    with pytest.raises(UserError, match=r"as events.csv"):
        events_of(config(tmp_path), "train")


def test_activitynets_json(tmp_path):
    text = activitynet(
        a=("training", (1, 2, "Tai chi"), (4, 4, "Tai chi"), (3, 9, "Rock-paper-scissors")),
        b=("training",),
        c=("validation", (0, 70, "Tai chi")),
        d=("testing",),
    )
    write(tmp_path, "v/v_a.mp4 v/v_b.mkv v/val/v_c.mp4 v/d.webm", net__json=text)
    cfg = config(tmp_path, "DATA.TRAIN_LIST", "net.json", "DATA.PATH_PREFIX", "v")
    assert [events_of(cfg, split) for split in ("train", "val", "test")] == [
        {"v_a.mp4": [(1, 2, "Tai chi"), (3, 9, "Rock-paper-scissors")], "v_b.mkv": []},
        {"val/v_c.mp4": [(0, 70, "Tai chi")]},
        {"d.webm": []},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", 'has no "database"'),
        ('{"database": {"a": {}}}', "video a: 'annotations' is lacking"),
        ('{"database": {"a": [1]}}', "video a: the entry has another form"),
        (activitynet(a=(None,)), "video a: the entry has another form"),
        (activitynet(a=("other",)), "video a: the subset 'other'"),
        (activitynet(a=("training", (5, 2, "x"))), "video a: the segment from 5 to 2"),
        (activitynet(a=("training", (1, math.nan, "x"))), "video a: nan is not"),
        (activitynet(a=("training", (1, 2, None))), "video a: None is not a label"),
        (activitynet(z=("training", (1, 2, "x"))), r"there is no .*z.mp4"),
    ],
)
def test_wrong_json_is_refused_by_video(tmp_path, text, message):
    write(tmp_path, "a.mp4", net__json=text)
    with pytest.raises(UserError, match=message):
        events_of(config(tmp_path, "DATA.TRAIN_LIST", "net.json", *ALL_FOR_TRAINING), "train")


def test_thumos14_trains_on_its_validation_videos(tmp_path):
    write(tmp_path / "val", Diving_val__txt="v1  2.5 8.0\n", CliffDiving_val__txt="v1  2.5 8.0\n")
    write(tmp_path / "test", Diving_test__txt="t1 1 2\r\n", Ambiguous_test__txt="t1 3 4\nt2 5 6\n")
    write(tmp_path, "videos/v1.mp4 videos/t1.mp4 videos/t2.mp4 videos/t3.mp4")
    lists = "DATA.TRAIN_LIST", "val", "DATA.TEST_LIST", str(tmp_path / "test")
    cfg = config(tmp_path, *lists, "TRAIN.EVAL_PERIOD", 0)
    assert events_of(cfg, "train") == {
        "videos/v1.mp4": [(2.5, 8, "CliffDiving"), (2.5, 8, "Diving")]
    }
    assert events_of(cfg, "test") == {"videos/t1.mp4": [(1, 2, "Diving")], "videos/t2.mp4": []}
    write(tmp_path / "val", Diving_val__txt="v1 2.5 8.0\nv1 9.0\n")
    with pytest.raises(UserError, match=r"Diving_val.txt, line 2"):
        events_of(cfg, "train")


@pytest.mark.parametrize(
    "keys",
    [
        ("MODEL.TUNING", "full"),
        ("MODEL.HEAD", "attentive"),
        ("DATA.RANDOM_FLIP", True),
        ("PROBE.LR_FACTORS", [1, 2]),
        ("LOCALISATION.FEATURE_DIR", "features"),
        ("LOCALISATION.FEATURE_FRAMES", [16, 4]),
        ("LOCALISATION.STRIDE", 0.01),
        ("LOCALISATION.STRIDE", 3),
        ("LOCALISATION.WINDOW", "inf"),
        ("LOCALISATION.WIDTH", 30),
        ("LOCALISATION.ATTENTION_WINDOW", 8),
        ("LOCALISATION.TIOU_THRESHOLDS", [0]),
        ("LOCALISATION.DETECTIONS_FILE", "events.csv"),
    ],
    ids=str,
)
def test_a_key_that_cannot_work_is_refused_by_name(keys):
    with pytest.raises(UserError, match=keys[0]):
        load_config(RECIPES / "videos.yaml", keys)
