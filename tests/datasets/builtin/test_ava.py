import pickle

import numpy as np
import pytest
import torch

from slowvid.config import load_config
from slowvid.datasets import Ava, SampleKey
from slowvid.datasets.builtin.ava.annotations import read_boxes, read_exclusions, read_label_map
from slowvid.datasets.tables.table import Problems
from slowvid.utils.errors import UserError
from tests.datasets.frame_data import BLUE, GREEN, frame_numbers, paint, write_frames
from tests.support import ROOT, make_config

TRUE = """\
a,1,0.25,0.25,0.5,0.75,1,0
a,1,0.250,0.250,0.500,0.750,3,0
a,1,0.6,0.1,0.9,0.9,2,1
a,3,0.25,0.25,0.5,0.75,1,0
-b,0,0.25,0.25,0.5,0.75,3,0
-b,4,0.25,0.25,0.5,0.75,3,0
-b,7.5,0.25,0.25,0.5,0.75,1,0
"""
PREDICTED = """\
a,0001,0.26,0.25,0.5,0.75,,0.9
a,0001,0.6,0.1,0.9,0.9,,0.89
a,0002,0.1,0.1,0.2,0.2,,0.95
-b,0000,0.25,0.25,0.5,0.75,,0.99
-b,0004,0.25,0.25,0.5,0.75,,0.99
"""


@pytest.fixture
def folder(tmp_path):
    """Two videos of 3 s and 8 s from time 0, at 5 frames a second."""
    write_frames(tmp_path, "frames.csv", {"a": 15, "-b": 40}, size=(32, 48))
    (tmp_path / "true.csv").write_text(TRUE)
    (tmp_path / "predicted.csv").write_text(PREDICTED)
    (tmp_path / "excluded.csv").write_text("-b,0000\n")
    (tmp_path / "map.pbtxt").write_text('item { name: "sit" id: 1 }\nitem {id: 3, name: "a {b}"}')
    return tmp_path


def load(folder, split, *overrides):
    keys = {
        "FRAME_LIST_DIR": folder,
        "ANNOTATION_DIR": folder,
        "TRAIN_LISTS": ["frames.csv"],
        "TEST_LISTS": ["frames.csv"],
        "TRAIN_GT_BOX_LISTS": ["true.csv"],
        "TEST_PREDICT_BOX_LISTS": ["predicted.csv"],
        "GROUNDTRUTH_FILE": "true.csv",
        "LABEL_MAP_FILE": "map.pbtxt",
        "EXCLUSION_FILE": "excluded.csv",
        "FPS": 5,
        "START_SECOND": 0,
    }
    cfg = make_config(
        *(word for key, value in keys.items() for word in (f"AVA.{key}", value)),
        *("DETECTION.ENABLE", True, "MODEL.HEAD_ACT", "sigmoid", "MODEL.LOSS_FUNC", "bce"),
        *("DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 2, "DATA.TRAIN_JITTER_SCALES", [40, 56]),
        *("DATA.TRAIN_CROP_SIZE", 36, "DATA.TEST_CROP_SIZE", 40, *overrides),
    )
    return Ava(cfg, split)


def samples(dataset):
    return {dataset.name(index): dataset[SampleKey(index)] for index in range(len(dataset))}


def test_clips_surround_their_key_frames_at_any_rate_and_start(folder):
    dataset = pickle.loads(pickle.dumps(load(folder, "train")))
    found = samples(dataset)
    assert {name: frame_numbers(sample["frames"]) for name, sample in found.items()} == {
        "-b,0000": [0, 0, 0, 2],
        "-b,0004": [16, 18, 20, 22],
        "-b,7.5": [34, 36, 38, 39],
        "a,0001": [1, 3, 5, 7],
        "a,0003": [11, 13, 14, 14],
    }
    assert found["a,0001"]["labels"].tolist() == [[1, 0, 1], [0, 1, 0]]
    assert (dataset.class_names, dataset.mean_boxes) == (["sit", "2", "a {b}"], 6 / 5)


def test_training_adds_confident_predicted_boxes_once(folder):
    found = samples(
        load(folder, "train", "AVA.TRAIN_PREDICT_BOX_LISTS", ["true.csv", "predicted.csv"])
    )
    assert found["a,0001"]["labels"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert found["a,0002"]["labels"].tolist() == [[0, 0, 0]]
    assert found["-b,0004"]["labels"].tolist() == [[0, 0, 1]]


def test_predicted_training_boxes_bring_their_actions_or_are_negatives(folder):
    lines = ["0.1,0.1,0.2,0.2,1,0.95", "0.1,0.1,0.2,0.2,2,0.95", "0.3,0.1,0.4,0.2,-1,0.9"]
    (folder / "more.csv").write_text("".join(f"a,0002,{line}\n" for line in lines))
    found = samples(load(folder, "train", "AVA.TRAIN_PREDICT_BOX_LISTS", ["more.csv"]))
    assert found["a,0002"]["labels"].tolist() == [[1, 1, 0], [0, 0, 0]]
    with pytest.raises(UserError, match=r"ground-truth boxes alone, set it to \[\]"):
        load(folder, "train", "AVA.TRAIN_PREDICT_BOX_LISTS", ["lost.csv"])


@pytest.mark.parametrize("name", ["SLOWFAST_32x2_R50_SHORT", "SLOW_8x8_R50_SHORT"])
def test_the_recipes_read_pyslowfasts_boxes(name, shared):
    folders = ROOT, shared / "pyslowfast"
    ours, theirs = (load_config(it / f"configs/AVA/{name}.yaml").AVA for it in folders)
    # It lists the true boxes a second time, which adds none.
    theirs.TRAIN_PREDICT_BOX_LISTS.remove(*theirs.TRAIN_GT_BOX_LISTS)
    assert ours == theirs


def test_evaluation_keeps_true_boxes_that_no_prediction_is_near(folder):
    found = samples(load(folder, "test"))
    counts = {n: (len(s["boxes"]), len(s["key_frame"]["truths"])) for n, s in found.items()}
    assert counts == {
        "-b,0004": (1, 1),
        "-b,7.5": (0, 1),
        "a,0001": (1, 2),  # Action 2 is not in the label map.
        "a,0002": (1, 0),
        "a,0003": (0, 1),
    }
    assert found["a,0001"]["frames"].shape == (4, 40, 60, 3)
    assert found["a,0001"]["labels"].tolist() == [[1, 0, 1]]
    assert list(samples(load(folder, "val"))) == ["-b,0004"]
    assert len(load(folder, "val", "AVA.FULL_TEST_ON_VAL", True)) == 5


def test_a_person_id_is_not_taken_for_a_score(folder):
    found = samples(load(folder, "test", "AVA.TEST_PREDICT_BOX_LISTS", ["true.csv"]))
    assert len(found["a,0001"]["boxes"]) == 2


@pytest.mark.parametrize("split", ["train", "val", "test"])
@pytest.mark.parametrize("flip", [False, True])
def test_boxes_follow_the_picture(folder, split, flip):
    picture = np.zeros((32, 48, 3))
    picture[8:24, 12:24] = 255
    paint(folder / "-b", picture)
    dataset = load(folder, split, "AVA.TEST_FORCE_FLIP", flip, "DATA.RANDOM_FLIP", flip)
    index = [dataset.name(i) for i in range(len(dataset))].index("-b,0004")
    torch.manual_seed(0)
    for _ in range(20 if split == "train" else 1):
        sample = dataset[SampleKey(index)]
        rows, columns = np.nonzero(sample["frames"][0, ..., 0].numpy() > 127)
        if len(rows):
            lit = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert sample["boxes"][0].tolist() == pytest.approx(lit, abs=1.01)
    assert split == "train" or (lit[0] > sample["frames"].shape[2] / 2 - 1) == flip


def test_channel_order_and_colour_jitter(folder):
    def colours(*overrides, count=1):
        dataset = load(folder, "train", *overrides)
        return np.array([dataset[SampleKey(1)]["frames"][0, 0, 0].tolist() for _ in range(count)])

    assert colours().tolist() == [[16, GREEN, BLUE]]
    assert colours("AVA.BGR", True).tolist() == [[BLUE, GREEN, 16]]
    torch.manual_seed(0)
    jitter = ("AVA.TRAIN_USE_COLOR_AUGMENTATION", True, "DATA.TRAIN_PCA_EIGVAL", [0.4, 0, 0])
    only_green = ("DATA.TRAIN_PCA_EIGVEC", [[0, 1, 0], [1, 0, 0], [0, 0, 1]])
    spread = colours(*jitter, *only_green, count=60).std(0)
    assert spread.tolist() == pytest.approx([0, 255 * 0.1 * 0.4, 0], rel=0.3)
    assert colours(*jitter, "AVA.TRAIN_PCA_JITTER_ONLY", False, count=20).std(0)[1] > 20


def test_all_files_are_cross_checked_at_once(folder):
    bad = [
        "a,4,0.1,0.1,0.2,0.2,1,0",
        "a,1,10,20,30,40,1,0",
        "a,1,0.1,0.1,0.2,0.2,0,0",
        "a,1,0.1,0.1,0.2,0.2,4,0",
        "b,1,0.1,0.1,0.2,0.2,1,0",
        "a,1,0.1,nan,0.2,0.2,1,0",
    ]
    (folder / "train.csv").write_text(TRUE + "\n".join(bad))
    (folder / "predicted.csv").write_text("-b,-1,0.1,0.1,0.2,0.2,,1\n")
    (folder / "excluded.csv").unlink()
    with pytest.raises(UserError) as error:
        load(folder, "train", "AVA.TRAIN_GT_BOX_LISTS", ["train.csv"], "MODEL.NUM_CLASSES", 3)
    for text in (
        "train.csv, line 8: second 4 is outside a, whose 15 frames span seconds 0 to 3",
        "line 9: the box is 10, 20, 30, 40",
        "line 10: the action is '0'",
        "line 11: the action is 4",
        "line 12: video b is in no frame list (Did you mean -b?)",
        "line 13: 'nan' is not a number",
        "predicted.csv, line 1: second -1 is outside -b",
        "AVA.EXCLUSION_FILE: there is no",
    ):
        assert text in str(error.value)


def test_a_missing_video_is_left_out_on_request(folder):
    (folder / "a/a_000001.png").unlink()
    with pytest.raises(UserError, match=r"AVA\.FRAME_DIR"):
        load(folder, "test")
    found = samples(load(folder, "test", "DATA.SKIP_MISSING", True))
    assert list(found) == ["-b,0004", "-b,7.5"]
    assert len(load(folder, "train", "DATA.SKIP_MISSING", True)) == 3


def test_a_video_on_one_side_only_is_named(folder, caplog):
    (folder / "predicted.csv").write_text(PREDICTED[: PREDICTED.index("-b")])
    assert len(load(folder, "test")) == 5
    assert "No box is predicted in -b" in caplog.text
    (folder / "true.csv").write_text(TRUE[TRUE.index("-b") :])
    with pytest.raises(UserError, match=r"true\.csv: video a is not in it"):
        load(folder, "test")


@pytest.mark.parametrize("lead", ["", "-b,0005\n" * 3], ids=["last", "first"])
def test_true_boxes_with_empty_key_frames_name_all_that_are_scored(folder, lead):
    (folder / "predicted.csv").write_text(PREDICTED + "a,0003\n-b,0006,0.1,0.1,0.2,0.2,,1\n")
    (folder / "true.csv").write_text(lead + TRUE + "a,0002\n")
    found = samples(load(folder, "test"))
    assert list(found) == ["-b,0004", "-b,7.5", "a,0001", "a,0002", "a,0003"]
    assert (len(found["a,0002"]["boxes"]), found["a,0002"]["key_frame"]["truths"]) == (1, [])
    assert len(load(folder, "train")) == 5
    (folder / "true.csv").write_text(TRUE + "a,two\n")
    with pytest.raises(UserError, match="line 8: 'two' is not a number"):
        load(folder, "test")


def test_the_label_map_must_number_the_actions_as_the_model_does(folder):
    for names in (["sit", "run", "a {b}"], ["1", "2", "3"]):
        assert load(folder, "test", "MODEL.CLASS_NAMES", names).class_names == names
    with pytest.raises(UserError, match="action 1 is 'sit', but the model's is 'a "):
        load(folder, "test", "MODEL.CLASS_NAMES", ["a {b}", "2", "sit"])


def test_a_key_frame_is_known_by_its_whole_video_and_its_labels(folder):
    before = load(folder, "train")
    assert before.media(3) == before.media(4) == [f"{folder}/a/a_{n:06}.png" for n in (1, 8, 15)]
    (folder / "true.csv").write_text(TRUE.replace("0.9,2,1", "0.9,3,1"))
    after = load(folder, "train")
    assert [after.name(i) for i in range(5) if before.row(i) != after.row(i)] == ["a,0001"]


@pytest.mark.parametrize(
    "text",
    [
        "a,0902,0.1,0.2,0.5,0.9,12,0\n",
        "video_id;timestamp;x1;y1;x2;y2;action_id;person_id\r\na;902;0,1;0,2;0,5;0,9;12;0\r\n",
        ",action,video,second,x1,x2,y1,y2\n0,12.0,a,902.0,0.1,0.5,0.2,0.9\n",
        "# My boxes\n\na\t902\t.1\t.2\t.5\t.9\t12\n",
    ],
)
def test_a_box_file_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    problems = Problems()
    file = read_boxes(str(tmp_path / "boxes.csv"), problems)
    assert not problems, str(problems)
    assert (file.names, file.seconds.tolist(), file.actions.tolist()) == (["a"], [902], [12])
    assert file.boxes.tolist() == [[0.1, 0.2, 0.5, 0.9]]


def test_the_real_files_parse(shared):
    folder, problems = shared / "data/annotations/ava", Problems()

    def rows(name):
        return [line.split(",") for line in (folder / name).read_text().split()]

    everything = read_label_map(f"{folder}/ava_action_list_v2.2.pbtxt", problems)
    scored = read_label_map(f"{folder}/ava_action_list_v2.2_for_activitynet_2019.pbtxt", problems)
    assert (list(everything), len(scored)) == (list(range(1, 81)), 60)
    assert everything[1] == scored[1] == "bend/bow (at the waist)"
    for split in ("train", "val", "test"):
        name = f"ava_{split}_excluded_timestamps_v2.2.csv"
        assert read_exclusions(f"{folder}/{name}", problems) == {(v, int(s)) for v, s in rows(name)}
    name = "ava_val_v2.2_60classes_excerpt.csv"
    assert read_boxes(f"{folder}/{name}", problems).actions.tolist() == [
        int(r[6]) for r in rows(name)
    ]
    name = "ava_val_predicted_boxes_excerpt.csv"
    confident = [list(map(float, row[2:6])) for row in rows(name) if float(row[7]) >= 0.9]
    assert read_boxes(f"{folder}/{name}", problems, 0.9).boxes.tolist() == confident
    assert not problems, str(problems)
