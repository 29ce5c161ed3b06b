"""The feature cache never serves features of another video, of other code, or damaged ones."""

import os
import shutil

import pytest

from slowvid.config import load_config
from slowvid.datasets import build_dataset
from slowvid.datasets.identity import versions
from slowvid.tasks import Probe
from slowvid.tasks.probe.cache import FeatureCache
from slowvid.utils.errors import UserError
from tests.models.pretrained.support import FROZEN, assert_same_scores, run, scores_of
from tests.support import ROOT, records


@pytest.fixture
def videos(data, tmp_path):
    return shutil.copytree(data, tmp_path / "videos")


@pytest.fixture
def probe(tiny, videos, tmp_path):
    def train(name, cache="cache"):
        options = ("PROBE.CACHE_DIR", str(tmp_path / cache), "SOLVER.MAX_EPOCH", 2)
        return run(FROZEN, tmp_path / name, tiny("dinov2").folder, videos, *options)

    return train


def swap_class_folders(videos):
    first, second = sorted(path for path in videos.iterdir() if path.is_dir())[:2]
    spare = first.rename(videos / "spare")
    second.rename(first)
    spare.rename(second)


def test_videos_that_are_swapped_after_they_were_named_poison_nothing(probe, videos, monkeypatch):
    with monkeypatch.context() as patch:
        open_for_writing = FeatureCache.open_for_writing
        patch.setattr(
            FeatureCache,
            "open_for_writing",
            lambda cache: (open_for_writing(cache), swap_class_folders(videos)),
        )
        with pytest.raises(UserError, match=r"\.mp4 changed while the features"):
            probe("disturbed")
    swap_class_folders(videos)
    assert_same_scores(scores_of(probe("later")), scores_of(probe("fresh", "other cache")))


def test_damaged_entries_are_recomputed_and_the_others_kept(probe, tmp_path):
    expected = scores_of(probe("first"))
    entries = sorted(tmp_path.glob("cache/**/*.npz"))
    contents, inode = [path.read_bytes() for path in entries], entries[-1].stat().st_ino
    entries[0].write_bytes(b"")
    entries[1].write_bytes(contents[1][:100])
    # Inside the features, which follow 200 bytes of headers.
    entries[2].write_bytes(contents[2][:256] + bytes(8) + contents[2][264:])
    entries[3].write_bytes(contents[4])
    assert_same_scores(scores_of(probe("second")), expected)
    assert all(len(entries[n].read_bytes()) == len(contents[n]) for n in range(4))
    assert entries[2].read_bytes()[256:264] != bytes(8) and entries[3].read_bytes() != contents[4]
    assert entries[-1].stat().st_ino == inode


def test_the_head_is_chosen_on_the_features_that_the_job_computed(probe, videos, monkeypatch):
    calm, before_first_step = probe("calm"), Probe.before_first_step

    def touch_videos(*arguments):
        before_first_step(*arguments)
        for path in videos.glob("*/*.mp4"):
            os.utime(path, (1e9, 1e9))

    monkeypatch.setattr(Probe, "before_first_step", touch_videos)
    losses = [records(folder, "val_epoch")[-1]["loss"] for folder in (calm, probe("touched"))]
    assert losses[0] == losses[1]


def test_an_edited_decoder_gets_a_new_folder(probe, tmp_path, monkeypatch):
    probe("first")
    view_version = versions.backbone_code_version()
    package = shutil.copytree(ROOT / "slowvid", tmp_path / "package", copy_function=shutil.copy)
    monkeypatch.setattr(versions, "_PACKAGE_FOLDER", package)
    assert versions.feature_code_version.__wrapped__() == versions.feature_code_version()
    with open(package / "datasets/decoder/frame_rate.py", "a") as file:
        file.write("FPS = 1\n")
    # Single views are found by their pixels, so they stay valid.
    assert versions.backbone_code_version.__wrapped__() == view_version
    versions.feature_code_version.cache_clear()
    try:
        probe("second")
    finally:
        versions.feature_code_version.cache_clear()
    assert len(list((tmp_path / "cache").iterdir())) == 4  # Features and motion, twice.


def test_every_image_of_a_frame_list_counts(tmp_path):
    options = ["MOVING_STRIPES.NUM_TRAIN", 4, "MOVING_STRIPES.NUM_TEST", 2]
    cfg = load_config(
        ROOT / "configs/demo/multilabel.yaml", [*options, "OUTPUT_DIR", str(tmp_path)]
    )
    dataset = build_dataset(cfg, "train")
    cache = FeatureCache(str(tmp_path / "cache"), {}, dataset)
    frames = dataset.listed_frames(0)
    assert frames[1] not in dataset.media(0)
    shutil.copy(dataset.listed_frames(1)[0], frames[1])
    cache.require_unchanged(1)
    with pytest.raises(UserError, match="changed"):
        cache.require_unchanged(0)


def test_every_source_in_the_code_hash_exists():
    """A file that was moved would silently drop out of the hash."""
    assert all((ROOT / "slowvid" / name).exists() for name in versions._FEATURE_SOURCES)
