import pickle
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

from slowvid.datasets import DecodeError, Kinetics, SampleKey, build_dataset, read_frames
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.decoder import video_file
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, numbered_frames, numbers_of, write_video
from tests.support import make_config

LONG, SHORT, FOLDER, WIDE, EMPTY = range(5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinetics")
    write_video(root / "long.mp4", numbered_frames(100, 36, 36))
    write_video(root / "short.mp4", numbered_frames(7, 36, 36))
    (root / "frames").mkdir()
    for number, pixels in enumerate(numbered_frames(30, 36, 36)):
        Image.fromarray(pixels).save(root / f"frames/{number}.png")
    write_video(root / "wide.mp4", moving_frames(40, 36, 64))
    (root / "empty.mp4").touch()
    for split in ("train", "val", "test"):
        rows = "long.mp4 0\nshort.mp4 1\nframes 1\nwide.mp4 0\nempty.mp4 0\n"
        (root / f"{split}.csv").write_text(rows)
    return root


def config(folder, *overrides):
    return make_config(
        *("DATA.PATH_TO_DATA_DIR", str(folder), "DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 4),
        *("DATA.TRAIN_CROP_SIZE", 36, "DATA.TEST_CROP_SIZE", 36, "DATA.RANDOM_FLIP", False),
        *("DATA.TRAIN_JITTER_SCALES", [36, 36], "TEST.NUM_ENSEMBLE_VIEWS", 3, *overrides),
    )


def draw(dataset, index, seed=0, **options):
    torch.manual_seed(seed)
    return dataset[SampleKey(index, options=options)]["frames"]


def test_a_training_sample_depends_on_the_seed_alone(folder):
    dataset = build_dataset(config(folder, "DATA.TRAIN_CLIPS_PER_VIDEO", 3), "train")
    assert (len(dataset), dataset.repeats, dataset.views) == (5, 3, 1)
    sample = dataset[SampleKey(SHORT)]
    assert (sample["label"], sample["frames"].dtype) == (1, torch.uint8)
    assert numbers_of(sample["frames"]) == [[0, 5, 6, 6]]
    clips = [numbers_of(draw(dataset, LONG, seed))[0] for seed in range(5)]
    assert all(clip == list(range(clip[0], clip[0] + 16, 5)) for clip in clips)
    assert len({clip[0] for clip in clips}) > 2
    assert torch.equal(draw(pickle.loads(pickle.dumps(dataset)), WIDE), draw(dataset, WIDE))


AREA = (
    *("DATA.TRAIN_JITTER_SCALES_RELATIVE", [0.1, 0.9]),
    *("DATA.TRAIN_JITTER_ASPECT_RELATIVE", [0.75, 1.33]),
)


@pytest.mark.parametrize(
    "keys",
    [("DATA.TRAIN_JITTER_SCALES", [36, 60]), AREA, (*AREA, "DATA.TRAIN_JITTER_MOTION_SHIFT", True)],
)
@pytest.mark.parametrize("index", [SHORT, FOLDER, WIDE])
def test_a_training_clip_is_the_crop_of_its_whole_frames(folder, keys, index):
    dataset = build_dataset(config(folder, "DATA.RANDOM_FLIP", True, *keys), "train")
    video = dataset.open(index)
    frames = torch.stack(list(video))
    for seed in range(6):
        torch.manual_seed(seed)
        pipeline = dataset.pipeline
        expected = pipeline.training_crop(frames[pipeline.sampler.random(video.timing())])
        assert torch.equal(draw(dataset, index, seed), expected[None])


def test_validation_takes_the_centre_and_draws_nothing(folder):
    dataset = build_dataset(config(folder, "DATA.TRAIN_CLIPS_PER_VIDEO", 3), "val")
    assert (dataset.repeats, dataset.views) == (1, 1)
    assert numbers_of(draw(dataset, LONG)) == [[42, 47, 52, 57]]
    assert numbers_of(draw(dataset, FOLDER)) == [[7, 12, 17, 22]]
    expected = read_frames(folder / "wide.mp4", [12, 17, 22, 27])[None, :, :, 14:50]
    assert torch.equal(draw(dataset, WIDE), expected)
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())


def test_all_test_views_come_from_one_pass(folder, monkeypatch):
    dataset = build_dataset(config(folder), "test")
    clips = [read_frames(folder / "wide.mp4", range(start, start + 16, 5)) for start in (0, 8, 16)]
    expected = torch.stack([clip[:, :, left : left + 36] for clip in clips for left in (0, 14, 28)])
    monkeypatch.setattr(video_file, "open_source", opener := Mock(wraps=video_file.open_source))
    assert torch.equal(draw(dataset, WIDE), expected)
    assert (dataset.views, opener.call_count) == (9, 1)


def test_one_test_crop_scales_to_the_least_training_size(folder):
    overrides = "TEST.NUM_SPATIAL_CROPS", 1, "DATA.TEST_CROP_SIZE", 20
    views = draw(build_dataset(config(folder, *overrides), "test"), WIDE)
    assert torch.equal(views[0], read_frames(folder / "wide.mp4", [0, 5, 10, 15])[:, 8:28, 22:42])


def test_options_change_one_sample(folder):
    dataset = build_dataset(config(folder), "train")
    first, second = numbers_of(draw(dataset, LONG, num_frames=2, sampling_rate=20))[0]
    assert second - first == 39
    assert draw(dataset, LONG).shape == (1, 4, 36, 36, 3)
    # Only a crop whose scale shrank with it can span all nine stripes.
    small = [draw(dataset, SHORT, seed, crop_size=18) for seed in range(60)]
    assert {clip.shape for clip in small} == {(1, 4, 18, 18, 3)}
    assert [[0, 5, 6, 6]] in [numbers_of(clip) for clip in small]


@pytest.mark.parametrize(("least", "side"), [(0, 36), (256, 36), (16, 16), (1, 12)])
def test_decoding_size_never_falls_below_what_the_crops_need(folder, least, side):
    sizes = "DATA.TRAIN_CROP_SIZE", 8, "DATA.TEST_CROP_SIZE", 8, "DATA.TRAIN_JITTER_SCALES", [8, 12]
    dataset = build_dataset(config(folder, *sizes, "DATA.DECODING_SHORT_SIZE", least), "test")
    assert dataset.open(LONG).read([0]).shape == (1, side, side, 3)


def test_an_unreadable_video_is_named(folder):
    with pytest.raises(DecodeError, match=r"empty\.mp4: the file is empty"):
        draw(build_dataset(config(folder), "train"), EMPTY)


def test_a_subclass_finds_its_own_videos(folder):
    class Own(Kinetics):
        def load_catalog(self, cfg, split):
            return Catalog(["short.mp4"], [1], ["no", "yes"], str(folder))

    dataset = Own(config(""), "val")
    assert (len(dataset), dataset.name(0), dataset.class_names) == (1, "short.mp4", ["no", "yes"])
    assert numbers_of(draw(dataset, 0)) == [[0, 5, 6, 6]]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("DATA.TRAIN_JITTER_SCALES", [320, 256]),
        ("DATA.TRAIN_JITTER_SCALES", [256]),
        ("DATA.TRAIN_CROP_SIZE", 300),
        ("DATA.TRAIN_JITTER_SCALES_RELATIVE", [0.08, 1.0]),
        ("DATA.TRAIN_JITTER_MOTION_SHIFT", True),
        ("DATA.TARGET_FPS", 0),
        ("DATA.STD", [0.2, 0.0, 0.2]),
        ("DATA.MEAN", [0.4, 0.4]),
        ("DATA.ENSEMBLE_METHOD", "mean"),
        ("TEST.NUM_SPATIAL_CROPS", 2),
    ],
)
def test_a_bad_key_is_named(key, value):
    with pytest.raises(UserError, match=key):
        make_config(key, value)


def test_multigrid_draws_each_stride_up_to_the_widest(folder):
    dataset = build_dataset(config(folder), "train")
    options = {"num_frames": 2, "sampling_rate": 2, "max_sampling_rate": 4}
    clips = [numbers_of(draw(dataset, LONG, seed, **options))[0] for seed in range(20)]
    assert {second - first for first, second in clips} == {3, 5, 7}


def test_repeated_views_differ_and_only_in_training(folder):
    cfg = config(folder, "AUG", {"ENABLE": True, "NUM_SAMPLE": 3, "AA_TYPE": "", "RE_PROB": 1})
    assert draw(build_dataset(cfg, "train"), WIDE).unique(dim=0).shape == (3, 4, 36, 36, 3)
    plain = draw(build_dataset(config(folder), "val"), WIDE)
    assert torch.equal(draw(build_dataset(cfg, "val"), WIDE), plain)
