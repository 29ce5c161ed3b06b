"""A model's windows are as long as its training clips, in `predict` and in long spans."""

import numpy as np
import pytest

from slowvid.config import load_config
from slowvid.datasets import build_dataset
from slowvid.engine.crossval.folds import all_videos
from slowvid.inference import Predictor
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.support import slowvid
from tests.models.pretrained.support import FROZEN, run
from tests.support import make_config, records

ONE_HEAD = ("PROBE.LR_FACTORS", [10], "PROBE.DECAY_FACTORS", [1])


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Dark for 40 frames, and then light for 24."""
    frames = moving_frames(64, seed=99) // 2
    frames[40:] += 100
    return write_video(tmp_path_factory.mktemp("recording") / "cam.mp4", frames)


@pytest.fixture(scope="module")
def trained(tiny, data, tmp_path_factory):
    return run(FROZEN, tmp_path_factory.mktemp("run"), tiny("videomae").folder, data, *ONE_HEAD)


def test_the_default_window_is_a_training_videos_length(trained, recording):
    ends = [window.end for window in Predictor(trained).timeline(recording)]
    assert ends == pytest.approx(np.arange(1, 9) * 8 / 30)


def test_a_last_window_is_scored_as_a_short_video(trained, recording, tmp_path):
    model = Predictor(trained)
    frames = moving_frames(150, seed=3)
    for video in (recording, write_video(tmp_path / "longer.mp4", frames)):
        [window] = model.timeline(video, window=20)
        np.testing.assert_allclose(window.values, model.scores(video), atol=1e-5)
    stream = model.stream(fps=30, window=2)
    windows = [window for frame in frames[:100] for window in stream.push(frame)]
    np.testing.assert_allclose(stream.finish()[0].values, model.scores(frames[60:100]), atol=1e-5)
    assert len(windows) == 1


def test_events_are_trained_on_as_the_windows_that_found_them(
    trained,
    tiny,
    data,
    recording,
    tmp_path,
):
    events = tmp_path / "events.csv"
    slowvid("predict", trained, recording, "--events", "--out", events)
    assert len(table(events)) < 8
    extra = ("DATA.EXTRA_TRAIN_LIST", str(events), "TRAIN.BATCH_SIZE", 2)
    folder = run(FROZEN, tmp_path / "run", tiny("videomae").folder, data, *ONE_HEAD, *extra)
    assert records(folder, "train_epoch")[0]["num_videos"] == 18 + 8
    assert (folder / "stdout.log").read_text().count("] Adding ") == 1
    tests = [records(path, "test_final")[0]["videos_digest"] for path in (trained, folder)]
    assert tests[0] == tests[1]


def test_a_window_in_two_events_gets_both_labels(recording, tmp_path):
    rows = f"video,start,end,label\n{recording},0,1.5,a\n{recording},1,2,b\n"
    (tmp_path / "events.csv").write_text(rows)
    keys = ["DATA.TRAIN_LIST", str(tmp_path / "events.csv"), "DATA.CLIP_SECONDS", 0.5]
    keys += ["DATA.MULTI_LABEL", True, "MODEL.HEAD_ACT", "sigmoid", "OUTPUT_DIR", str(tmp_path)]
    keys += ["DATA.SAMPLING_RATE", 0]
    catalog = build_dataset(load_config(FROZEN, keys), "train").catalog
    assert [catalog.span(index)[0] for index in range(4)] == [0, 0.5, 1, 1.5]
    assert catalog.targets.tolist() == [[1, 0], [1, 0], [1, 1], [0, 1]]


def test_crossval_cuts_corrections_to_a_clip_with_a_sampling_rate(data, recording, tmp_path):
    (tmp_path / "events.csv").write_text(f"video,start,end,label\n{recording},0,2,dark_room\n")
    keys = ["DATA.EXTRA_TRAIN_LIST", str(tmp_path / "events.csv"), "OUTPUT_DIR", tmp_path]
    keys += ["DATA.PATH_TO_DATA_DIR", data, "DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 5]
    rows = all_videos(make_config(*keys, "MODEL.NUM_CLASSES", 0)).rows
    spans = [row.catalog.span(row.number) for row in rows if "cam.mp4" in row.path]
    assert spans == [(0, 0.667), (0.667, 1.333), (1.333, 2)]


def test_crossval_cuts_corrections_to_the_length_of_the_videos(tiny, data, recording, tmp_path):
    # There are so many corrections that their own length would otherwise become the window.
    others = [write_video(tmp_path / f"{n}x.mp4", moving_frames(48, seed=n)) for n in range(3)]
    rows = [f"{recording},0,1.6,dark_room\n"]
    rows += [f"{name},{n / 10},{(n + 1) / 10},dark_room\n" for name in others for n in range(15)]
    (tmp_path / "events.csv").write_text("video,start,end,label\n" + "".join(rows))
    keys = ["DATA.EXTRA_TRAIN_LIST", tmp_path / "events.csv", "OUTPUT_DIR", tmp_path / "folds"]
    keys += ["DATA.PATH_TO_DATA_DIR", data, "MODEL.BACKBONE", tiny("videomae").folder, *ONE_HEAD]
    keys += ["PROBE.CACHE_DIR", tmp_path / "cache", "SOLVER.MAX_EPOCH", 1]
    slowvid("crossval", "--cfg", FROZEN, "--folds", 2, *keys, "DATA_LOADER.NUM_WORKERS", 0)
    tested = [row["video"] for row in table(tmp_path / "folds/test_predictions.csv")]
    windows = [name for name in tested if "cam.mp4" in name]
    assert len(windows) == 6 and "[0 s to 0.267 s]" in windows[0]
