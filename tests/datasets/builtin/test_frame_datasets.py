import gc
import pickle

import numpy as np
import pytest
import torch

from slowvid.datasets import Charades, DecodeError, SampleKey, Ssv2
from slowvid.datasets.builtin.frame_list import FrameList
from slowvid.datasets.tables.table import Problems
from slowvid.utils.errors import UserError
from tests.datasets.frame_data import (
    BLUE,
    GREEN,
    HEADER,
    frame_numbers,
    paint,
    write_frames,
    write_ssv2_labels,
)
from tests.support import make_config

MULTI_LABEL = ("DATA.MULTI_LABEL", True, "MODEL.HEAD_ACT", "sigmoid", "MODEL.LOSS_FUNC", "bce")


def config(folder, *overrides):
    return make_config(
        *("DATA.PATH_TO_DATA_DIR", folder, "DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 2),
        *("DATA.TRAIN_JITTER_SCALES", [16, 16], "DATA.TRAIN_CROP_SIZE", 16),
        *("DATA.TEST_CROP_SIZE", 16, "TEST.NUM_ENSEMBLE_VIEWS", 3, *overrides),
    )


def read(path):
    problems = Problems()
    frames = FrameList([str(path)], "", problems)
    assert not problems, str(problems)
    return {
        name: [
            (frames.image(v, f), frames.label_sets[frames.label_codes(v, f, f + 1)[0]][0])
            for f in range(frames.lengths[v])
        ]
        for v, name in enumerate(frames.names)
    }


@pytest.fixture
def folder(tmp_path):
    def labels(video, frame):
        return "" if video == "short" else "0,3" if frame == 0 else "2" if frame == 11 else ""

    for name in ("train.csv", "val.csv"):
        write_frames(tmp_path, name, {"long": 20, "short": 5}, labels)
    write_ssv2_labels(tmp_path, *[{"short": 1, "long": 2}] * 2)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        HEADER + 'a 0 0 a/1.jpg "1,2"\na 0 1 a/2.jpg ""\nb 1 0 b/1.jpg "3"\n',
        "a 0 0 a/1.jpg 1,2\r\nb\t1  0 b\\1.jpg 3 \r\n\r\na 0 1 a/2.jpg\r\n",
        '\ufeffFrames\noriginal_video_id,video_id,frame_id,path,labels\na,0,0,a/1.jpg,"1,2"\n'
        "a,0,1,a/2.jpg,\nb,1,0,b/1.jpg,3.0\n",
        ";path;original_vido_id;video_id;frame_id;labels\n0;a/1.jpg;a;0;0;[1, 2]\n"
        "1;a/2.jpg;a;0;1;[]\n2;b/1.jpg;b;1;0;[3]",
        f'{HEADER}a 0 0 "a/1.jpg" "1,2"\na 0 1 a/2.jpg ""\n{HEADER}b 1 0 b/1.jpg "3"\n',
    ],
)
def test_a_frame_list_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    expected = {"a": [("a/1.jpg", [1, 2]), ("a/2.jpg", [])], "b": [("b/1.jpg", [3])]}
    assert read(tmp_path / "list.csv") == expected


def test_a_frame_list_holds_no_python_object_for_a_frame(tmp_path):
    lines = [f'v{n // 1000} 0 {n} v/{n}.jpg ""\n' for n in range(5000)]
    (tmp_path / "list.csv").write_text("".join(lines))
    reachable = [vars(FrameList([str(tmp_path / "list.csv")], "", Problems()))]
    for item in reachable:
        reachable += gc.get_referents(item) if isinstance(item, dict | list | tuple) else []
        assert not (isinstance(item, np.ndarray) and item.dtype == object)
    assert len(reachable) < 50


def test_charades_trains_on_the_labels_of_the_frames_spanned(folder):
    dataset = pickle.loads(pickle.dumps(Charades(config(folder, *MULTI_LABEL), "train")))
    torch.manual_seed(0)
    starts = set()
    for _ in range(100):
        sample = dataset[SampleKey(0)]
        numbers = frame_numbers(sample["frames"][0])
        start = numbers[0]
        assert numbers == list(range(start, start + 7, 2))
        assert sample["label"].tolist() == [start == 0, 0, start <= 11 <= start + 6, start == 0]
        starts.add(start)
    assert starts == set(range(14))
    short = {tuple(frame_numbers(dataset[SampleKey(1)]["frames"][0])) for _ in range(30)}
    assert short == {(0, 0, 2, 4), (0, 1, 3, 4), (0, 2, 4, 4)}


def test_charades_tests_on_spread_clips_with_all_labels_of_the_video(folder):
    sample = Charades(config(folder, *MULTI_LABEL), "test")[SampleKey(0)]
    clips = [[0, 2, 4, 6], [6, 8, 10, 12], [13, 15, 17, 19]]
    assert frame_numbers(sample["frames"]) == [clip for clip in clips for _ in range(3)]
    assert sample["label"].tolist() == [1, 0, 1, 1]


def test_multigrid_options_shape_the_clip(folder):
    key = SampleKey(0, options={"num_frames": 2, "sampling_rate": 5, "crop_size": 8})
    frames = Charades(config(folder, *MULTI_LABEL), "train")[key]["frames"]
    assert frames.shape == (1, 2, 8, 8, 3)
    assert np.diff(frame_numbers(frames[0])) == [5]


def test_ssv2_takes_a_frame_from_each_segment(folder):
    # 19 / 4 frames to a segment puts their edges at 0, 5, 10, 14 and 19.
    sample = Ssv2(config(folder), "val")[SampleKey(0)]
    assert (frame_numbers(sample["frames"]), sample["label"]) == ([[2, 7, 12, 16]], 2)
    dataset = Ssv2(config(folder), "train")
    torch.manual_seed(0)
    draws = np.array([frame_numbers(dataset[SampleKey(0)]["frames"][0]) for _ in range(60)])
    assert (draws.min(0).tolist(), draws.max(0).tolist()) == ([0, 5, 10, 14], [5, 10, 14, 19])
    assert dataset.class_names[1] == "Moving something 1"


def test_ssv2_trains_with_the_aug_keys(folder):
    keys = ("AUG.ENABLE", True, "AUG.NUM_SAMPLE", 2, "AUG.AA_TYPE", "", "AUG.RE_PROB", 1)
    frames = Ssv2(config(folder, *keys), "train")[SampleKey(0)]["frames"]
    assert frames.shape == (2, 4, 16, 16, 3)
    assert (frames[..., 1] != GREEN).flatten(1).any(1).all()


@pytest.mark.parametrize(("overrides", "left"), [((), 4), (("TEST.SINGLE_CROP", "left"), 0)])
def test_a_single_test_crop_is_the_central_one_by_default(folder, overrides, left):
    paint(folder / "long", np.broadcast_to(np.arange(24)[:, None], (16, 24, 3)))
    cfg = config(folder, "TRAIN.DATASET", "ssv2", "TEST.NUM_SPATIAL_CROPS", 1, *overrides)
    frames = Ssv2(cfg, "test")[SampleKey(0)]["frames"]
    assert frames.shape == (3, 4, 16, 16, 3)
    assert frames[0, 0, 0, :, 0].tolist() == list(range(left, left + 16))


@pytest.mark.parametrize("kind", [Charades, Ssv2])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_model_sees_rgb(folder, kind, reverse):
    keys = ("DATA.REVERSE_INPUT_CHANNEL", reverse, "DATA.MEAN", [0.0], "DATA.STD", [1 / 255])
    cfg = config(folder, *keys, *(MULTI_LABEL if kind is Charades else ()))
    for split in ("train", "val", "test"):
        dataset = kind(cfg, split)
        clips = dataset.pipeline.normalize(dataset[SampleKey(0)]["frames"])
        assert clips[0, 1:, 0, 0, 0].tolist() == pytest.approx([GREEN, BLUE])


def test_problems_come_together_with_their_lines(folder):
    with open(folder / "train.csv", "a") as file:
        file.write('x 2 0 x/1.png "9"\nx 2\nx 2 1 my frames/2.png ""\n')
    with pytest.raises(UserError) as error:
        Charades(config(folder, *MULTI_LABEL, "MODEL.NUM_CLASSES", 4), "train")
    for text in ("line 27: there is label 9", "line 28: there are 2", "line 29", "x/1.png"):
        assert text in str(error.value)


def test_missing_videos_are_skipped_on_request_and_a_lost_frame_is_a_decode_error(folder):
    (folder / "long/long_000020.png").unlink()
    with pytest.raises(UserError, match=r"long_000020\.png"):
        Ssv2(config(folder), "train")
    dataset = Ssv2(config(folder, "DATA.SKIP_MISSING", True), "val")
    assert (len(dataset), dataset.name(0), dataset[SampleKey(0)]["label"]) == (1, "short", 1)
    (folder / "short/short_000002.png").unlink()
    with pytest.raises(DecodeError, match="short_000002"):
        dataset[SampleKey(0)]


def test_ssv2_checks_its_labels_against_its_list(folder):
    write_ssv2_labels(folder, {"short": 7, "other": 0}, {})
    with pytest.raises(UserError) as error:
        Ssv2(config(folder), "train")
    for text in ("[something] 7' is not a class", "long is not in it", "other has no frames"):
        assert text in str(error.value)


def test_charades_needs_the_multi_label_task(folder):
    with pytest.raises(UserError, match=r"DATA\.MULTI_LABEL True"):
        Charades(config(folder), "train")


def test_ssv2_reads_its_labels_as_they_unpack(folder):
    (folder / "labels").mkdir()
    for path in folder.glob("*.json"):
        path.rename(folder / "labels" / path.name.removeprefix("something-something-v2-"))
    for split in ("train", "val"):
        assert Ssv2(config(folder), split).catalog.labels.tolist() == [2, 1]
    (folder / "labels/validation.json").unlink()
    with pytest.raises(UserError, match=r"v2-validation\.json or labels/validation\.json"):
        Ssv2(config(folder), "val")


def test_ssv2_matches_the_models_classes_by_name(folder):
    names = [f"Moving something {number}" for number in (2, 0, 1)]
    dataset = Ssv2(config(folder, "MODEL.CLASS_NAMES", names), "test")
    assert (dataset.class_names, dataset[SampleKey(0)]["label"]) == (names, 0)
    with pytest.raises(UserError, match="names Moving something 2, which are not among the 3"):
        Ssv2(config(folder, "MODEL.CLASS_NAMES", ["Other", *names[1:]]), "test")


@pytest.mark.parametrize(
    ("names", "label"),
    [([], [1, 0, 1, 1]), (list("bacd"), [0, 1, 1, 1]), (list("0123"), [1, 0, 1, 1])],
)
def test_charades_matches_the_models_classes_by_name(folder, names, label):
    (folder / "classes.txt").write_text("a\nb\nc\nd\n")
    keys = ("DATA.CLASS_FILE", "classes.txt", "MODEL.CLASS_NAMES", names)
    dataset = Charades(config(folder, *MULTI_LABEL, *keys), "test")
    assert dataset.class_names == (names or list("abcd"))
    assert dataset[SampleKey(0)]["label"].tolist() == label


def test_charades_labels_are_the_numbers_of_its_class_file(folder):
    (folder / "classes.txt").write_text("1 a\n2 b\n3 c\n")
    write_frames(folder, "val.csv", {"long": 20}, lambda video, frame: "1,2")
    cfg = config(folder, *MULTI_LABEL, "DATA.CLASS_FILE", "classes.txt")
    assert Charades(cfg, "test")[SampleKey(0)]["label"].tolist() == [1, 1, 0]


@pytest.mark.parametrize(("kind", "keys"), [(Charades, MULTI_LABEL), (Ssv2, ())])
def test_a_video_is_known_by_its_frames_and_its_labels(folder, kind, keys):
    before = kind(config(folder, *keys), "train")
    assert before.media(1) == [f"{folder}/short/short_{n:06}.png" for n in (1, 3, 5)]
    if kind is Ssv2:
        write_ssv2_labels(folder, {"short": 1, "long": 0}, {})
    else:
        (folder / "train.csv").write_text((folder / "train.csv").read_text().replace('"2"', '"1"'))
    after = kind(config(folder, *keys), "train")
    assert before.row(0) != after.row(0) and before.row(1) == after.row(1)
