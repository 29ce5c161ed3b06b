import itertools
import json
import subprocess

import av
import pytest
import torch

from slowvid.config import load_config
from slowvid.datasets import build_dataset, iter_frames
from slowvid.datasets.decoder import open_video
from slowvid.inference import Event, Predictor, Window
from slowvid.inference.prediction.copies import EventClips
from slowvid.inference.prediction.event_tables import EventTable
from slowvid.inference.windows import WindowPredictor
from slowvid.utils.errors import UserError
from tests.datasets.videos import numbered_frames, numbers_of, sound_packets, write_video
from tests.engine.runs import TINY, table
from tests.inference.support import QUIET, needs_ffmpeg, slowvid, small_checkpoint
from tests.support import records

# The class of each second of the video.
SECONDS = "aabaabbbca"


@pytest.fixture
def long_video(tmp_path, monkeypatch):
    """The model reads a view's frame number, and so follows `SECONDS`."""

    def scores_of(views):
        seconds = [number // 30 for number in numbers_of(views[:, 0])]
        labels = torch.tensor(["abcde".index(SECONDS[second]) for second in seconds])
        return 0.05 + 0.75 * torch.eye(5)[labels]

    def predict_views(self, quantity, items):
        return [scores_of(item.inputs["frames"]) for item in items]

    monkeypatch.setattr(WindowPredictor, "predict_views", predict_views)
    monkeypatch.chdir(tmp_path)
    return write_video(tmp_path / "long.mp4", numbered_frames(300, 36, 36)).name


def spans(path):
    return [(float(row["start"]), float(row["end"]), row["label"]) for row in table(path)]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", [(0, 2, "a"), (2, 3, "b"), (3, 5, "a"), (5, 8, "b"), (8, 9, "c"), (9, 10, "a")]),
        ("--gap 1 --shortest 2", [(0, 5, "a"), (5, 8, "b")]),
        ("--labels b --gap 2", [(2, 8, "b")]),
        ("--labels e --threshold 0.01", [(0, 10, "e")]),
        ("--threshold 0.9", []),
    ],
)
def test_windows_become_a_table_of_events(checkpoint, long_video, words, expected):
    events = ("--events", "--window", 1, "--out", "events.csv")
    slowvid("predict", checkpoint, long_video, *events, *words.split())
    assert spans("events.csv") == expected


def test_python_json_and_clips_have_the_same_events(tmp_path, checkpoint, long_video):
    words = ("--window", 1, "--labels", "b", "--out", "clips/a.json", "--cut", "clips")
    slowvid("predict", checkpoint, long_video, "--events", *words)
    events = Predictor(checkpoint).events(long_video, 1, labels=["b"])
    assert events == [(2, 3, "b", pytest.approx(0.8)), (5, 8, "b", pytest.approx(0.8))]
    with pytest.raises(UserError, match="no class 'ab'"):  # Not the classes a and b.
        Predictor(checkpoint).events(long_video, labels="ab")
    assert Predictor(checkpoint).events(long_video, 1, labels="b") == events
    assert json.loads((tmp_path / "clips/a.json").read_text()) == [
        {"video": "long.mp4", **event._asdict(), "score": 0.8} for event in events
    ]
    clips = {
        str(path.relative_to(tmp_path)): numbers_of(torch.stack(list(iter_frames(path))))
        for path in tmp_path.glob("clips/*/*")
    }
    assert clips == {
        "clips/b/long_2.000-3.000.mp4": list(range(60, 90)),
        "clips/b/long_5.000-8.000.mp4": list(range(150, 240)),
    }


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [(0, 1, "fight"), (1, 3, "play")]),
        ({"MODEL.POSITIVE_CLASS": "fight"}, [(0, 1, "fight")]),
        (
            {"MODEL.POSITIVE_CLASS": "fight", "MODEL.THRESHOLDS": [["fight", 0.3]]},
            [(0, 2, "fight")],
        ),
        (
            {"DATA.MULTI_LABEL": True, "MODEL.HEAD_ACT": "sigmoid", "MODEL.LOSS_FUNC": "bce"}
            | {"MODEL.THRESHOLDS": [["fight", 0.3]]},
            [(0, 2, "fight"), (1, 3, "play")],
        ),
    ],
)
def test_the_runs_own_rule_decides(tmp_path, keys, expected):
    keys = {"MODEL.NUM_CLASSES": 2, **keys}
    small_checkpoint(tmp_path / "a.pyth", class_names=("fight", "play"), **keys)
    windows = [Window(n, n + 1, torch.tensor([p, 1 - p])) for n, p in enumerate([0.9, 0.4, 0.1])]
    events = Predictor(tmp_path / "a.pyth").event_finder().events(windows)
    assert sorted(event[:3] for event in events) == expected


def test_ffmpeg_reads_the_subtitles_and_a_label_stays_text(tmp_path):
    events = [Event(0.5, 59.9996, "a", 0.5), Event(3725.25, 3730, "<b>x --> y\n\n&", 1)]
    EventTable().write_vtt(str(tmp_path / "a.vtt"), [("a.mp4", event) for event in events])
    with av.open(str(tmp_path / "a.vtt")) as file:
        cues = [(it.pts, it.duration, bytes(it)) for it in file.demux() if it.size]
    assert cues == [(500, 59500, b"a 0.50"), (3725250, 4750, b"&lt;b&gt;x --&gt; y &amp; 1.00")]


@needs_ffmpeg
@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_clip_has_the_sound_of_its_time_and_stays_in_its_folder(tmp_path, name):
    inputs = "-f lavfi -i testsrc=s=32x32:r=10:d=9 -f lavfi -i anoisesrc=r=8000:d=9 -g 10 -c:a aac"
    subprocess.run(["ffmpeg", "-v", "error", *inputs.split(), tmp_path / name], check=True)
    video, clips = open_video(tmp_path / name), EventClips(str(tmp_path / "clips"), [name])
    assert list(clips.write(name, video, [Event(5, 7, "../b", 1)], 30, lambda: None)) == [""]
    [clip] = (tmp_path / "clips/%2E.%2Fb").iterdir()
    with av.open(str(tmp_path / name)) as file:
        start = float(file.streams.video[0].start_time * file.streams.video[0].time_base)
    expected = [(t - start - 5, it) for t, it in sound_packets(tmp_path / name)]
    expected = [(t, it) for t, it in expected if 0 <= t < 2]
    for (time, data), (true_time, true_data) in zip(sound_packets(clip), expected, strict=True):
        assert time == pytest.approx(true_time, abs=0.01) and true_data.endswith(data)


def test_a_damaged_video_keeps_its_earlier_events(tmp_path, checkpoint, long_video):
    whole = write_video(tmp_path / "a.mkv", numbered_frames(300, 36, 36), options={"g": "10"})
    whole.write_bytes(whole.read_bytes()[: whole.stat().st_size * 3 // 4])
    words = ("--events", "--window", 1, "--labels", "a", "--gap", 9, "--out", "a.csv")
    with pytest.raises(SystemExit, match="cut off"):
        slowvid("predict", checkpoint, "a.mkv", long_video, *words)
    assert spans("a.csv") == [(0, 5, "a"), (0, 10, "a")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gap 0", "--gap needs --events"),
        ("--out a.vtt", "the events that --events finds"),
        ("b.mp4 --events --out a.vtt", "for one video"),
        ("--events --labels f", "no class 'f'"),
        ("--events --cut .", "contains the input"),
        ("--events --threshold 50", "--threshold: 50 is not from 0 to 1"),
        ("--detector mine", "action detection"),
        ("--every-window", "live input"),
    ],
)
def test_mistakes_get_a_message(checkpoint, videos, monkeypatch, capsys, words, message):
    monkeypatch.chdir(videos[0].parent)
    with pytest.raises(SystemExit) as stopped:
        slowvid("predict", checkpoint, "a.mp4", *words.split())
    assert message in f"{stopped.value} {capsys.readouterr().err}"  # argparse prints its own.


@pytest.mark.slow
def test_a_corrected_table_is_trained_on(tmp_path, checkpoint, long_video):
    slowvid("predict", checkpoint, long_video, "--events", "--window", 1, "--out", "events.csv")
    text = (tmp_path / "events.csv").read_text()
    (tmp_path / "events.csv").write_text(text.replace("8.0,9.0,c", "8.5,9.0,b"))
    keys = ["TRAIN.DATASET", "kinetics", "DATA.TRAIN_LIST", "events.csv", "MODEL.NUM_CLASSES", 0]
    keys += ["TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "TRAIN.BATCH_SIZE", 2]
    keys += ["DATA.PATH_TO_DATA_DIR", ".", "OUTPUT_DIR", "run", *QUIET]
    slowvid("run", "--cfg", TINY, *keys)
    assert records(tmp_path / "run", "train_epoch") and Predictor("run").class_names == ["a", "b"]
    catalog = build_dataset(load_config(TINY, keys), "train").catalog
    bounds = [*itertools.pairwise([0, 2, 3, 5, 8]), (8.5, 9), (9, 10)]
    assert [catalog.span(row) for row in range(len(catalog))] == bounds
