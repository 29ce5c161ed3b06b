import pytest
import torch

from slowvid.datasets import SampleKey
from slowvid.datasets.decoder.video import Video
from slowvid.datasets.pretraining import build_views
from tests.datasets.videos import numbered_frames, numbers_of, write_video
from tests.support import make_config


def views(folder, split, *overrides):
    options = ["MODEL.MODEL_NAME", "ContrastiveModel", "CONTRASTIVE.TYPE", "simclr"]
    options += ["DATA.PATH_TO_DATA_DIR", folder, "DATA.TRAIN_CROP_NUM_TEMPORAL", 3]
    options += ["TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False]
    return build_views(make_config(*options, *overrides), split)


def write_lists(folder, **texts):
    for name in "abcd":
        (folder / f"{name}.mp4").touch()
    for split, text in texts.items():
        (folder / f"{split}.csv").write_text(text)


def test_clips_come_in_time_order_from_one_pass(tmp_path, monkeypatch):
    frames = numbered_frames(60, 48, 48)
    write_video(tmp_path / "a.mp4", frames)
    (tmp_path / "train.csv").write_text("a.mp4\n")
    reads, read = [], Video.read
    monkeypatch.setattr(Video, "read", lambda *args: reads.append(args) or read(*args))
    options = ["DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 1, "DATA.TRAIN_CROP_NUM_SPATIAL", 2]
    options += ["DATA.TRAIN_CROP_SIZE", 48, "DATA.TRAIN_JITTER_SCALES", [48, 48]]
    dataset = views(tmp_path, "train", *options, "DATA.RANDOM_FLIP", False)
    torch.manual_seed(0)
    sample = dataset[SampleKey(0)]
    numbers = [list(numbers_of(view)) for view in sample["frames"]]
    starts = [clip[0] for clip in numbers[::2]]
    assert numbers == [list(range(start, start + 4)) for start in starts for _ in range(2)]
    assert starts == sorted(set(starts))
    assert (len(reads), sample["label"]) == (1, -1)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a.mp4\nb.mp4\nc.mp4\n", [-1, -1, -1]),
        ("a.mp4 0\nb.mp4 0\nc.mp4 0\n", [-1, -1, -1]),
        ("a.mp4 399\nb.mp4 0\nc.mp4 7\n", [399, 0, 7]),
        ("a.mp4 1\nb.mp4\nc.mp4 0\nd.mp4 -1\n", [1, -1, 0, -1]),
        ("a.mp4,\nb.mp4,walk\ngone.mp4,run\nc.mp4,run\n", [-1, 1, 0]),
    ],
)
def test_any_share_of_a_list_may_have_labels(tmp_path, text, labels):
    write_lists(tmp_path, train=text)
    dataset = views(tmp_path, "train", "MODEL.NUM_CLASSES", 128, "DATA.SKIP_MISSING", True)
    assert dataset.videos.catalog.labels.tolist() == labels


def test_other_splits_take_the_training_lists_classes(tmp_path, caplog):
    write_lists(tmp_path, train="a.mp4 run\nb.mp4 walk\n", val="c.mp4 walk\nd.mp4 swim\n")
    assert views(tmp_path, "val").catalog.labels.tolist() == [1, -1]
    assert "leaves out the videos labelled swim" in caplog.text
