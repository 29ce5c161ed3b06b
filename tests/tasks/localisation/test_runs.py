"""Whole runs: on videos and on ready-made features, then `predict` and the report."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

from slowvid.cli import main
from slowvid.config import load_config
from slowvid.datasets import DecodeError, SampleKey
from slowvid.datasets.builtin.demo.sliding_digits import write_videos
from slowvid.engine import run_job
from slowvid.inference import Predictor
from slowvid.inference.localiser import Localiser
from slowvid.tasks import Localisation
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from slowvid.utils.signals import StopRequest
from tests.datasets.videos import moving_frames, write_video
from tests.engine.learning import at_rate_zero
from tests.engine.runs import table
from tests.inference.support import slowvid
from tests.models.pretrained import tiny_models
from tests.report.support import in_chromium
from tests.support import ROOT
from tests.tasks.localisation.support import RECIPES, config, events_of

ONLY_TRAINING = ("TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False)
ODD_CLASS = "<b>left</b> & $5"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    write_videos(folder, count=10, seconds=16)
    (folder / "events.csv").write_text(
        (folder / "events.csv").read_text().replace("left", ODD_CLASS)
    )
    run_job(config(folder, "LOCALISATION.THRESHOLD", 0.1))
    return folder / "run"


def filled(cfg, split="train"):
    dataset = Localisation.build_dataset(cfg, split)
    dataset.fill_cache(torch.device("cpu"), StopRequest())
    return dataset


def thumos_like(folder, frames=(16, 4)):
    """Features that show their events, at two rates."""
    rng, database = np.random.default_rng(0), {}
    for number in range(6):
        fps, name = (25, 30)[number % 2], f"video_{number}"
        events = [(1.0 + number, 4.0 + number, "Diving"), (14.0 - number / 2, 15.5, "Shotput")]
        centres = (
            np.arange((16 * fps - frames[0]) // frames[1] + 1) * frames[1] + frames[0] / 2
        ) / fps
        shown = np.stack([(centres > a) & (centres < b) for a, b, _ in events] * 2, 1)
        np.save(folder / f"{name}.npy", (shown + rng.normal(0, 0.05, shown.shape)).astype("f2"))
        annotations = [{"segment": [a, b], "label": label} for a, b, label in events]
        subset = "Test" if number in (2, 3) else "Validation"
        database[name] = {"subset": subset, "duration": 16, "fps": fps, "annotations": annotations}
    (folder / "thumos14.json").write_text(json.dumps({"database": database}))
    keys = ["DATA.TRAIN_LIST", folder / "thumos14.json", "LOCALISATION.FEATURE_DIR", folder]
    keys += ["LOCALISATION.FEATURE_WIDTH", 4, "OUTPUT_DIR", folder / "run", "NUM_GPUS", 0]
    return [*keys, "DATA_LOADER.NUM_WORKERS", 0, "TENSORBOARD.ENABLE", False]


def test_predict_gives_the_tests_events(run):
    with Localiser(load_trained(str(run)), "cpu") as localiser:
        with pytest.raises(DecodeError, match=r"events\.csv"):
            list(localiser.find(run.parent / "events.csv"))
        for row in table(run / "test_predictions.csv"):
            found = list(localiser.find(run.parent / row["video"]))
            assert [[*it[:3], round(it.score, 3)] for it in found] == json.loads(row["events"])
            assert found and float(row["duration"]) == 16
        assert list(localiser.find(run.parent / "000.mp4", threshold=1)) == []


def test_the_commands_table_can_be_trained_on(run, tmp_path):
    video, out = run.parent / "000.mp4", tmp_path / "events.csv"
    slowvid("predict", run, video, "--out", out)
    events = sorted(it[:3] for it in Predictor(run).events(video))
    assert events and events_of(config(tmp_path, *ONLY_TRAINING), "train") == {str(video): events}
    out.unlink()
    slowvid("predict", run, video, "--threshold", 1, "--out", out)
    assert out.read_text().splitlines()[1:] == [f"{video},,,,"]
    with pytest.raises(SystemExit, match="--gap does not apply"):
        slowvid("predict", run, video, "--gap", 1)


def test_a_cut_off_recording_keeps_its_earlier_events(run, tmp_path):
    write_video(video := tmp_path / "cut.mkv", moving_frames(160), fps=10)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with pytest.raises(SystemExit, match=r"cut\.mkv"):
        slowvid("predict", run, video, "--threshold", 0.001, "--out", tmp_path / "found.csv")
    ends = [float(row["end"]) for row in table(tmp_path / "found.csv")]
    assert ends and max(ends) < 10
    with pytest.raises(DecodeError):
        Predictor(run).events(video)


def test_a_test_counts_videos_without_events_and_names_unreadable_ones(run, tmp_path):
    tested = table(run / "test_predictions.csv")
    eventful = next(row for row in tested if row["true_events"] != "[]")
    for name in (eventful["video"], "quiet.mp4"):  # The same pictures, said to show nothing.
        shutil.copy(run.parent / eventful["video"], tmp_path / name)
    (tmp_path / "bad.mp4").write_text("no video")
    rows = [(eventful["video"], *it) for it in json.loads(eventful["true_events"])]

    def score(*more):
        with open(tmp_path / "test.csv", "w") as file:
            csv.writer(file).writerows([("video", "start", "end", "label"), *rows, *more])
        keys = "TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", load_trained(str(run)).path
        return run_job(config(tmp_path, *keys))["test"]["map"]

    assert 0 < score(["quiet.mp4"]) < score()
    with pytest.raises(UserError, match=r"lack 1 unreadable test videos: bad.mp4"):
        score(["bad.mp4"])


def test_features_are_those_of_their_windows_and_computed_once(tmp_path):
    frames = np.zeros((53, 32, 32, 3), np.uint8)
    frames[20:30] = 255
    write_video(tmp_path / "a.mp4", frames, fps=10)
    (tmp_path / "events.csv").write_text("video,start,end,label\na.mp4,2,3,flash\na.mp4,4,end,dark")
    cfg = config(tmp_path, *ONLY_TRAINING, "LOCALISATION.WINDOW", 1.0, "DATA.SAMPLING_RATE", 0)
    sequence = filled(cfg).sequence(0)
    assert sequence.grid == (1, 0.5, pytest.approx(5.3)) and len(sequence.features) == 10
    assert sequence.grid.seconds(sequence.features[:, -1].argmax()) == 2.5
    [file] = (tmp_path / "cache").rglob("*.npz")
    before = file.stat().st_mtime_ns
    dataset = filled(cfg)
    assert file.stat().st_mtime_ns == before
    dataset.split = "test"
    np.testing.assert_allclose(dataset[SampleKey(0)]["truth"], [[2, 3, 1], [4, 5.3, 0]])

    other = filled(config(tmp_path, *ONLY_TRAINING, "LOCALISATION.STRIDE", 0.2))
    assert len(other.sequence(0).features) == 25
    for span, what in (("20,30", "starts at 20"), ("2,30", "ends at 30")):
        (tmp_path / "events.csv").write_text(f"video,start,end,label\na.mp4,{span},flash")
        with pytest.raises(UserError, match=f"a.mp4: an event {what} s, but the video ends at 5.3"):
            filled(cfg)


def test_a_crops_events_lie_where_its_features_show_them(tmp_path):
    keys = *thumos_like(tmp_path), "LOCALISATION.LENGTH", 30
    dataset = filled(load_config(RECIPES / "thumos14.yaml", keys))
    np.random.seed(0)
    for number in range(40):
        crop, expected = dataset[SampleKey(number % 4)], torch.zeros(30, 2)
        for start, end, label in crop["events"].tolist():
            expected[
                (torch.arange(30) > start + 1e-4) & (torch.arange(30) < end - 1e-4), int(label)
            ] = 1
        assert torch.equal(crop["features"][:, :2].round(), expected)


def test_the_thumos14_recipe_learns_from_ready_made_features(tmp_path):
    small = (
        "LOCALISATION.WIDTH 16 LOCALISATION.LEVELS 4 LOCALISATION.DROP_PATH 0 SOLVER.BASE_LR 0.01"
    )
    keys = *small.split(), "SOLVER.EMA_DECAY", 0.5, "SOLVER.MAX_EPOCH", 20
    keys += "LOCALISATION.DETECTIONS_FILE", "detections.json", "TRAIN.CHECKPOINT_PERIOD", 0
    cfg = load_config(RECIPES / "thumos14.yaml", [*thumos_like(tmp_path), *keys])
    assert run_job(cfg)["test"]["map_50"] > 0.9
    results = json.loads((tmp_path / "run/detections.json").read_text())["results"]
    assert list(results) == ["video_2", "video_3"]
    with Localiser(load_trained(cfg.OUTPUT_DIR)) as localiser:  # video_3 has 30 frames a second.
        best = max(localiser.find(tmp_path / "video_3.npy", 0), key=lambda it: it.score)
    first = results["video_3"][0]
    assert best[:3] == (*first["segment"], first["label"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.zeros((4, 97)), r"shape \(4, 97\), and not a row of 4 numbers"),
        (np.zeros((25, 4)), "it lasts 16 s, but its features cover 4.48 s"),
        (np.array([[print] * 4]), "not a .npy file of numbers"),
        (None, r"there is no .*video_0.npy"),
    ],
)
def test_wrong_features_are_refused(tmp_path, content, message):
    cfg = load_config(RECIPES / "thumos14.yaml", thumos_like(tmp_path))
    (tmp_path / "video_0.npy").unlink() if content is None else np.save(
        tmp_path / "video_0", content
    )
    with pytest.raises(UserError, match=message):
        filled(cfg)


def test_features_as_npz_and_pt_files(tmp_path):
    cfg = load_config(RECIPES / "thumos14.yaml", thumos_like(tmp_path))
    features = np.load(tmp_path / "video_0.npy")
    (tmp_path / "video_0.npy").unlink()
    torch.save(torch.from_numpy(features), tmp_path / "video_0.pt")
    assert np.allclose(filled(cfg).sequence(0).features, features)
    np.savez(tmp_path / "video_0.npz", feats=2 * features, times=np.arange(3))
    assert np.allclose(filled(cfg).sequence(0).features, 2 * features)
    (tmp_path / "video_0.npz").unlink()
    torch.save(print, tmp_path / "video_0.pt")
    with pytest.raises(UserError, match=r"not a \.pt file of numbers"):
        filled(cfg)


def test_features_by_frames_need_each_videos_rate(tmp_path):
    (tmp_path / "events.csv").write_text("video,start,end,label\nvideo_0.mp4,1,4,Diving")
    keys = *thumos_like(tmp_path), "DATA.TRAIN_LIST", tmp_path / "events.csv", *ONLY_TRAINING
    with pytest.raises(UserError, match="needs each video's fps"):
        filled(load_config(RECIPES / "thumos14.yaml", keys))


@pytest.mark.slow
def test_the_report_draws_truth_above_prediction(run, tmp_path):
    main(["report", str(run), "--out", str(page := tmp_path / "report.html")])
    rows, html = table(run / "test_predictions.csv"), page.read_text()
    events = [it for row in rows for c in ("true_events", "events") for it in json.loads(row[c])]
    assert html.count("<i style") == len(events)
    assert all(
        f"left: {100 * it[0] / 16:.3f}%; right: calc(100% - {100 * it[1] / 16:.3f}%)" in html
        for it in events
    )
    facts = in_chromium(page)
    assert f"{ODD_CLASS}\ntruth\npredicted" in facts["text"] and not facts["overflow"]
    assert facts["played"] == [True] * len(facts["mistakes"])
    assert [row[0] for row in facts["classes"][0][1:]] == [ODD_CLASS, "down", "right", "up"]
    main(["report", str(run), "--out", str(page), "--mistakes", "0"])
    assert not any(row["video"] in page.read_text() for row in rows)


@pytest.mark.slow
def test_the_recipe_for_videos_caches_a_published_backbones_own_features(tmp_path):
    model, pixels = tiny_models.save("xclip", tmp_path / "xclip")
    for number in range(3):
        write_video(tmp_path / f"{number}.mp4", moving_frames(8, seed=number), fps=4)
    rows = "".join(f"\n{number}.mp4,0.5,1.5,fight" for number in range(3))
    (tmp_path / "events.csv").write_text(f"video,start,end,label{rows}")
    keys = ["DATA.PATH_TO_DATA_DIR", tmp_path, "MODEL.BACKBONE", tmp_path / "xclip"]
    keys += ["PROBE.CACHE_DIR", tmp_path / "cache", "OUTPUT_DIR", tmp_path / "run"]
    keys += ["SOLVER.MAX_ITER", 2, "SOLVER.WARMUP_ITERS", 0, "DATA.TARGET_FPS", 4]
    keys += ["DATA.WHOLE_PICTURE", False]  # The processor takes a centre crop.
    assert run_job(load_config(RECIPES / "videos.yaml", keys))["test"]["num_videos"] == 1
    trained = load_trained(str(tmp_path / "run"))
    dataset = filled(trained.cfg)
    frames = dataset.videos.open(0).read(range(2, 6)).numpy()
    expected = tiny_models.FAMILIES["xclip"].features(model, pixels(frames))
    torch.testing.assert_close(dataset.sequence(0).tensor()[1:2], expected, atol=0.02, rtol=0)
    with Localiser(trained, "cpu") as localiser:
        assert next(localiser.find(tmp_path / "0.mp4", 0)).label == "fight"


@pytest.mark.slow
def test_the_demo_scores_five_times_an_untrained_head(tmp_path):
    def score(name, *keys):
        own = ["DATA.PATH_TO_DATA_DIR", tmp_path, "OUTPUT_DIR", tmp_path / name, *keys]
        return run_job(load_config(demo, [*own, "TRAIN.EVAL_PERIOD", 0]))["test"]["map"]

    demo = ROOT / "configs/demo/localisation.yaml"
    untrained = score("untrained", *at_rate_zero(demo), "SOLVER.MAX_ITER", 1)
    assert score("trained") > max(0.7, 5 * untrained)
