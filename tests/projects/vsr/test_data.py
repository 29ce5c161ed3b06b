import pickle
import random

import pytest
import torch
from slowvid.projects.vsr.data.lists import read_clip_list
from slowvid.projects.vsr.resize import DEGRADATIONS

from slowvid.config import load_config
from slowvid.datasets import DecodeError, SampleKey, build_dataset, read_frames
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.projects.vsr.support import CONFIGS, QUIET, TINY, noise, write_frames
from tests.support import run_here

shrink = DEGRADATIONS["BI"]


def dataset(kind, root, split, *overrides):
    basics = ["TRAIN.DATASET", kind, "DATA.PATH_TO_DATA_DIR", root]
    sample = ["VSR.DATA.CROP_SIZE", 4, "VSR.DATA.NUM_FRAMES", 3]
    return build_dataset(load_config(CONFIGS / "base.yaml", [*basics, *sample, *overrides]), split)


def names(data):
    return [data.name(index) for index in range(len(data))]


def draw(data, count):
    random.seed(0)
    return [data[SampleKey(0)] for _ in range(count)]


def write_pair(high_folder, low_folder, count=4, seed=0, **naming):
    """The low side is one that no degradation gives, and that survives flips."""
    low = write_frames(low_folder, noise(count, 8, 12, seed), **naming)
    return low, write_frames(high_folder, blocks(low), **naming)


def blocks(low):
    return low.repeat_interleave(4, -1).repeat_interleave(4, -2)


@pytest.fixture
def vid4(tmp_path):
    for seed, clip in enumerate(["walk", "city"]):
        write_pair(tmp_path / "GT" / clip, tmp_path / "BIx4" / clip, seed=seed)
    (tmp_path / "meta_info_Vid4_GT.txt").write_text("walk 4 (32,48,3)\ncity 4 (32,48,3)\n")
    return tmp_path


def test_vid4_reads_its_list_and_its_stored_side(vid4):
    data = pickle.loads(pickle.dumps(dataset("vid4", vid4, "test")))
    assert names(data) == ["walk", "city"]
    sample = data[SampleKey(1)]
    assert torch.equal(sample["low"], noise(4, 8, 12, seed=1))
    assert torch.equal(sample["high"], blocks(sample["low"]))


def test_a_side_that_is_not_stored_is_made(vid4):
    overrides = ("VSR.DATA.DEGRADATION", "BD", "VSR.DATA.MAX_EVAL_FRAMES", 2)
    sample = dataset("vid4", vid4, "test", *overrides)[SampleKey(0)]
    assert len(sample["high"]) == 2
    assert torch.equal(sample["low"], DEGRADATIONS["BD"](sample["high"]))


def test_reds_holds_reds4_out_and_renumbers_the_validation_clips(tmp_path):
    for part, clips in (("train", ["000", "001", "011", "015", "020"]), ("val", ["003"])):
        for clip in clips:
            low = tmp_path / f"{part}_sharp_bicubic/X4" / clip
            write_pair(tmp_path / f"{part}_sharp" / clip, low, 3, seed=int(clip))
    assert names(dataset("reds", tmp_path, "train")) == ["001", "243"]
    assert names(dataset("reds", tmp_path, "test")) == ["000", "011", "015", "020"]
    assert names(dataset("reds", tmp_path, "val", "VSR.DATA.VAL_CLIPS", "[011]")) == ["011"]

    lines = [f"243/{frame:08}.png (32, 48, 3)\n" for frame in range(3)]
    (tmp_path / "meta_info_reds4_val.txt").write_text("".join(lines))
    assert torch.equal(dataset("reds", tmp_path, "val")[SampleKey(0)]["low"], noise(3, 8, 12, 3))
    (tmp_path / "meta_info_reds4_val.txt").write_text("".join(lines).replace("243", "007"))
    with pytest.raises(UserError, match="clip 007 is missing"):
        dataset("reds", tmp_path, "val")


@pytest.mark.parametrize("start", ["", "train"])
def test_reds_is_read_as_its_archives_unpack(tmp_path, start):
    for part, clips in (("train", ["000", "001", "011", "015", "020"]), ("val", ["000"])):
        for clip in clips:
            high = tmp_path / part / f"{part}_sharp"
            write_pair(high / clip, high.with_name(f"{high.name}_bicubic") / "X4" / clip, 3)
    data = dataset("reds", tmp_path / start, "train")
    assert names(data) == ["001", "240"]
    assert (tmp_path / "val/val_sharp/000").samefile(data.clips[1].high)
    assert (tmp_path / "val/val_sharp_bicubic/X4/000").samefile(data.clips[1].low)
    assert names(dataset("reds", tmp_path / start, "test")) == ["000", "011", "015", "020"]
    low = ("VSR.DATA.LOW_DIR", tmp_path / "train/train_sharp_bicubic/X4")
    with pytest.raises(UserError, match="clip 240 is missing"):
        dataset("reds", tmp_path / start, "train", *low)


@pytest.mark.parametrize(
    ("folder", "list_name", "figures"),
    [("GT", "meta_info_Vimeo90K_{}_GT.txt", " 7 (32, 48, 3)"), ("sequences", "sep_{}list.txt", "")],
)
def test_vimeo_is_mirrored_and_scores_its_fourth_frame(tmp_path, folder, list_name, figures):
    naming = {"pattern": "im{}.png", "first": 1}
    low, high = write_pair(
        tmp_path / folder / "00001/0002", tmp_path / "BIx4/00001/0002", 7, **naming
    )
    for part in ("train", "test"):
        (tmp_path / list_name.format(part)).write_text(f"00001/0002{figures}\n\n")
    sample = dataset("vimeo90k", tmp_path, "test")[SampleKey(0)]
    assert torch.equal(sample["low"], low[[0, 1, 2, 3, 4, 5, 6, 6, 5, 4, 3, 2, 1, 0]])
    assert torch.equal(sample["high"], high[3:4]) and sample["scored"].tolist() == [3, 10]
    sample = dataset("vimeo90k", tmp_path, "train", "VSR.DATA.NUM_FRAMES", 7)[SampleKey(0)]
    assert len(sample["low"]) == 14 and torch.equal(sample["low"], sample["low"].flip(0))
    assert torch.equal(sample["high"], blocks(sample["low"]))

    (tmp_path / folder / "00001/0002/im7.png").unlink()
    (tmp_path / "BIx4/00001/0002/im7.png").unlink()
    with pytest.raises(UserError, match="00001/0002 should have 7 frames"):
        dataset("vimeo90k", tmp_path, "test")


def test_a_plain_folder_holds_videos_and_frames_of_any_size(tmp_path):
    video = write_video(tmp_path / "test/deep/a.MP4", moving_frames(5, 34, 50))
    frames = write_frames(tmp_path / "test/b", noise(11, 21, 18), "frame{}.png", first=1)
    write_frames(tmp_path / "test/deep", noise(1), "poster.png")
    write_frames(tmp_path / "train/c", noise(2))
    (tmp_path / "test/b/._frame1.png").write_text("left by macOS")
    data = dataset("vsr_folder", tmp_path, "test")
    assert names(data) == ["b", "deep/a.MP4"]
    batch = data.collate([{**data[SampleKey(index)], "index": index} for index in range(2)])
    assert torch.equal(batch["high"][0], frames[..., :20, :16])
    assert torch.equal(batch["high"][1], read_frames(video, range(5)).movedim(3, 1)[..., :32, :48])
    torch.testing.assert_close(batch["low"], [shrink(high) for high in batch["high"]])
    assert names(dataset("vsr_folder", tmp_path, "train")) == ["c"]
    with pytest.raises(UserError, match="has no val"):
        dataset("vsr_folder", tmp_path, "val")


def test_a_plain_folder_may_have_its_own_low_side(tmp_path):
    low, _ = write_pair(tmp_path / "high", tmp_path / "low")
    data = dataset("vsr_folder", tmp_path / "high", "test", "VSR.DATA.LOW_DIR", tmp_path / "low")
    assert names(data) == ["high"] and torch.equal(data[SampleKey(0)]["low"], low)
    assert data.media(0) == [str(tmp_path / "high")]


def test_stored_crops_stay_aligned_under_every_augmentation(vid4):
    data = dataset("vid4", vid4, "train", "VSR.AUG.RECOLOR", True, "VSR.AUG.STRIDES", [-1, 2])
    for sample in draw(data, 20):
        assert sample["low"].shape == (3, 3, 4, 4)
        assert torch.equal(sample["high"], blocks(sample["low"]))


@pytest.mark.parametrize("kind", ["BI", "BD"])
@pytest.mark.parametrize("shake", [0, 2])
def test_made_crops_are_the_degradation_of_their_target(tmp_path, kind, shake):
    write_frames(tmp_path, noise(3, 40, 48))
    options = ("VSR.DATA.DEGRADATION", kind, "VSR.AUG.SHAKES", [shake], "VSR.DATA.CROP_SIZE", 8)
    for sample in draw(dataset("vsr_folder", tmp_path, "train", *options), 10):
        expected = DEGRADATIONS[kind](sample["high"])
        assert torch.equal(sample["low"][..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2])


def test_all_eight_orientations_come_up_and_borders_match_a_whole_frame(tmp_path):
    frames = write_frames(tmp_path, noise(3, 16, 16))
    turned = [x.rot90(turns, (2, 3)) for x in (frames, frames.mT) for turns in range(4)]
    samples = draw(dataset("vsr_folder", tmp_path, "train", "VSR.DATA.CACHE", True), 60)
    assert {s["high"].numpy().tobytes() for s in samples} == {x.numpy().tobytes() for x in turned}
    assert all(torch.equal(sample["low"], shrink(sample["high"])) for sample in samples)


@pytest.mark.parametrize(
    ("length", "stride", "runs"),
    [
        (1, 1, {(0, 0, 0, 0)}),
        (3, 1, {(0, 1, 2, 1)}),
        (5, 1, {(0, 1, 2, 3), (1, 2, 3, 4)}),
        (8, -2, {(6, 4, 2, 0), (7, 5, 3, 1)}),
        (2, 0, {(0, 0, 0, 0), (1, 1, 1, 1)}),
    ],
)
def test_frames_follow_the_stride_and_a_short_clip_plays_back(tmp_path, length, stride, runs):
    write_frames(tmp_path, torch.arange(length).byte().view(-1, 1, 1, 1).repeat(1, 3, 16, 16))
    options = ("VSR.DATA.NUM_FRAMES", 4, "VSR.AUG.STRIDES", [stride])
    data = dataset("vsr_folder", tmp_path, "train", *options)
    assert {tuple(sample["low"][:, 0, 0, 0].tolist()) for sample in draw(data, 12)} == runs


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("GT/city/00000002.png", r"city lacks frames after 00000001\.png"),
        ("GT/city/00000003.png", "city should have 4 frames"),
        ("BIx4/city/00000000.png", "city has 4 frames in .* but 3"),
    ],
)
def test_a_missing_frame_names_the_clip(vid4, lost, message):
    (vid4 / lost).unlink()
    with pytest.raises(UserError, match=message):
        dataset("vid4", vid4, "test")


@pytest.mark.parametrize(
    ("folder", "pattern", "message"),
    [
        ("BIx4", "{:08}.png", "city is 48x32 .* not 4 times the 16x9"),
        ("GT", "{:08}.png", "city is listed as 48x32"),
        ("GT", "{:08}.jpg", "city holds one frame twice"),
    ],
)
def test_wrong_frames_name_the_clip(vid4, folder, pattern, message):
    write_frames(vid4 / folder / "city", noise(4, 9, 16), pattern)
    with pytest.raises(UserError, match=message):
        dataset("vid4", vid4, "test")


def test_an_odd_or_broken_frame_is_a_decode_error(vid4):
    write_frames(vid4 / "GT/walk", noise(1, 32, 44), first=2)
    (vid4 / "GT/city/00000000.png").write_bytes(b"")
    data = dataset("vid4", vid4, "test")
    for index, message in enumerate([r"walk, 00000002\.png is 44x32", r"city/00000000\.png"]):
        with pytest.raises(DecodeError, match=message):
            data[SampleKey(index)]


@pytest.mark.parametrize(
    ("split", "overrides", "message"),
    [
        ("train", ("VSR.DATA.CROP_SIZE", 9), "walk is 48x32, but needs 36 .*CROP_SIZE"),
        ("test", ("VSR.EVAL.CROP_BORDER", 11), "walk is 48x32, but needs 33 .*CROP_BORDER"),
        ("test", ("VSR.DATA.TEST_CLIPS", ["c*", "wak"]), "no clip matches 'wak'"),
        ("test", ("DATA.PATH_TO_DATA_DIR", ""), "not a folder"),
    ],
)
def test_settings_that_the_data_cannot_meet_are_explained(vid4, split, overrides, message):
    with pytest.raises(UserError, match=message):
        dataset("vid4", vid4, split, *overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a/b 41 (576,720,3)\nc 1 (8, 12, 3)",
        "# clips\r\n\r\na\\b\t41\t(576, 720, 3) \r\nc/ 1 (8,12,3)\r\n \r\n",
        '"a/b";41;"(576,720,3)"\nc,1,8,12,3\n',
    ],
)
def test_lists_are_read_however_they_were_saved(tmp_path, text, encoding):
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    expected = {"a/b": (41, (576, 720)), "c": (1, (8, 12))}
    assert read_clip_list(str(tmp_path / "list.txt")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 3\nb many", "line 2: cannot read"),
        ("a\nb\na", "line 3: a is also on"),
        ("\n", "no clips"),
    ],
)
def test_a_bad_list_names_its_line(tmp_path, text, message):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read_clip_list(str(tmp_path / "list.txt"))


def test_a_folder_without_splits_is_not_scored_on_its_training_clips(tmp_path):
    for seed, name in enumerate("ab"):
        write_frames(tmp_path / "clips" / name, noise(2, seed=seed))
    keys = ("TRAIN.DATASET", "vsr_folder", "DATA.PATH_TO_DATA_DIR", tmp_path / "clips", *QUIET)
    keys += ("SOLVER.MAX_ITER", 1, "TRAIN.BATCH_SIZE", 1, "VSR.DATA.TRAIN_CLIPS", ["a"])
    with pytest.raises(UserError, match=r"1 of the 2 .*: a\. .*DATA\.ALLOW_OVERLAP"):
        run_here(TINY, tmp_path / "run", *keys)
    run_here(
        TINY, tmp_path / "run", *keys, "VSR.DATA.VAL_CLIPS", ["b"], "VSR.DATA.TEST_CLIPS", ["b"]
    )
