"""Frames that show their own number prove where a span's clips come from."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.cli import main
from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.datasets.decoder import SpanError
from slowvid.datasets.pretraining import build_views
from tests.datasets.videos import numbered_frames, numbers_of, write_video
from tests.support import run_here

# A file, a span in seconds, and the frames in it. The third is shorter than a clip.
ROWS = [
    ("a.mp4", "0", "2", range(50)),
    ("a.mp4", "0:02", "0:03.2", range(50, 80)),
    ("a.mp4", "5", "5.2", range(125, 130)),
    ("a.mp4", "7", "end", range(175, 200)),
    ("b.avi", "1", "2.2", range(25, 55)),
    ("frames", "0.5", "1.5", range(15, 45)),
]
CONFIG = """
TRAIN: {BATCH_SIZE: 2}
TEST: {NUM_ENSEMBLE_VIEWS: 3, NUM_SPATIAL_CROPS: 1, BATCH_SIZE: 6}
DATA: {NUM_FRAMES: 4, SAMPLING_RATE: 3, TRAIN_JITTER_SCALES: [36, 36], TRAIN_CROP_SIZE: 36,
  TEST_CROP_SIZE: 36, RANDOM_FLIP: False, ALLOW_OVERLAP: True, PATH_TO_DATA_DIR: FOLDER}
DATA_LOADER: {NUM_WORKERS: 0}
MODEL: {MODEL_NAME: ResNet, ARCH: c2d, NUM_CLASSES: 0}
RESNET: {DEPTH: 18, WIDTH_PER_GROUP: 4, TRANS_FUNC: basic_transform, EXPANSION: 1,
  NUM_BLOCK_TEMP_KERNEL: [[0], [0], [0], [0]]}
SOLVER: {MAX_EPOCH: 1, BASE_LR: 0.001}
TENSORBOARD: {ENABLE: False}
NUM_GPUS: 0
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    frames = numbered_frames(200, 36, 36)
    write_video(folder / "a.mp4", frames, fps=25)
    write_video(folder / "b.avi", frames[:60], "mpeg4", {"qmax": "2"}, fps=25)
    (folder / "frames").mkdir()
    for number, pixels in enumerate(frames[:60]):
        Image.fromarray(pixels).save(folder / f"frames/{number}.png")
    rows = "".join(f"{','.join(row[:3])},{'xy'[n % 2]}\n" for n, row in enumerate(ROWS))
    for split in ("train", "val", "test"):
        (folder / f"{split}.csv").write_text(f"path,start,end,label\n{rows}")
    (folder / "outside.csv").write_text("path,start,end,label\na.mp4,0,1,x\na.mp4,7,12,y\n")
    (folder / "my.yaml").write_text(CONFIG.replace("FOLDER", str(folder)))
    return folder / "my.yaml"


def frames_drawn(dataset, index, draws):
    torch.manual_seed(0)
    samples = [dataset[SampleKey(index)]["frames"] for _ in range(draws)]
    return set(np.ravel(numbers_of(torch.cat(samples))).tolist())


def assert_clips_come_from_their_spans(dataset, draws=1):
    assert len(dataset) == len(ROWS)
    for index, (*_, frames) in enumerate(ROWS):
        drawn = frames_drawn(dataset, index, draws)
        assert drawn <= set(frames)
        assert draws == 1 or len(drawn) > len(frames) / 2


def command(name, config, *words):
    main([name, "--cfg", str(config), "--workers", "1", *map(str, words)])


def table(path):
    with open(path) as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("split", "draws"), [("train", 25), ("val", 1), ("test", 1)])
def test_clips_come_from_their_span_alone(config, split, draws):
    assert_clips_come_from_their_spans(build_dataset(load_config(config), split), draws)


def test_so_do_the_views_for_pre_training(config):
    options = ["MODEL.MODEL_NAME", "ContrastiveModel", "CONTRASTIVE.TYPE", "simclr"]
    cfg = load_config(config, [*options, "DATA.TRAIN_CROP_NUM_TEMPORAL", "5"])
    assert_clips_come_from_their_spans(build_views(cfg, "train"), draws=5)


def test_and_those_of_a_prepared_copy(config, tmp_path):
    command("prepare", config, "--out", tmp_path / "copy")
    assert len(list(tmp_path.glob("copy/videos/*/*"))) == 3
    cfg = load_config(config, ["DATA.PATH_TO_DATA_DIR", str(tmp_path / "copy")])
    assert_clips_come_from_their_spans(build_dataset(cfg, "train"), draws=25)


def test_check_counts_each_spans_frames(config, tmp_path):
    command("check", config, "--out", tmp_path)
    counts = [int(row["frames"]) for row in table(tmp_path / "videos.csv")]
    assert counts == [len(frames) for *_, frames in ROWS] * 3


def test_a_span_outside_its_video_is_an_error(config, tmp_path, capsys):
    outside = ["DATA.TRAIN_LIST", "outside.csv"]
    with pytest.raises(SpanError, match="from 7 s to 12 s is outside the video"):
        build_dataset(load_config(config, outside), "train")[SampleKey(1)]
    with pytest.raises(SystemExit, match="Found 1 problem"):
        command("check", config, "--out", tmp_path / "check", *outside)
    assert "a.mp4: the span from 7 s to 12 s is outside" in capsys.readouterr().out
    assert [row["status"] for row in table(tmp_path / "check/videos.csv")][:2] == [
        "ok",
        "unreadable",
    ]
    with pytest.raises(SystemExit, match="from 7 s to 12 s is outside"):
        command("prepare", config, "--out", tmp_path / "copy", *outside)
    assert len(table(tmp_path / "copy/train.csv")) == 1


def test_a_run_scores_and_pictures_each_span(config, tmp_path):
    run_here(config, tmp_path)
    rows = table(tmp_path / "test_predictions.csv")
    assert [row["video"] for row in rows[:2]] == ["a.mp4 [0 s to 2 s]", "a.mp4 [2 s to 3.2 s]"]
    assert len({row["video"] for row in rows}) == len(ROWS)
    main(["report", str(tmp_path), "--out", str(tmp_path / "page.html")])
    page = (tmp_path / "page.html").read_text()
    mistakes = [row["video"] for row in rows if row["label"] != row["prediction"]]
    assert mistakes and all(video in page for video in mistakes)
    assert page.count("data:image/jpeg") == len(mistakes)


def test_a_run_needs_no_count_beside_class_names(config, tmp_path):
    (tmp_path / "from_one.csv").write_text("path,start,end,label\na.mp4,0,1,1\na.mp4,1,2,2\n")
    options = ["DATA.TRAIN_LIST", tmp_path / "from_one.csv", "MODEL.CLASS_NAMES", "[1,2]"]
    options += ["DATA.TEST_LIST", tmp_path / "from_one.csv", "TRAIN.EVAL_PERIOD", 0]
    run_here(config, tmp_path / "run", *map(str, options))
    rows = table(tmp_path / "run/test_predictions.csv")
    assert [(row["label"], row["label_name"]) for row in rows] == [("0", "1"), ("1", "2")]
