"""Ref-DAVIS, and J&F."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image
from slowvid.projects.refvos import JAndF
from slowvid.projects.refvos.davis_metric import boundary_accuracy, region_similarity
from slowvid.projects.refvos.flow import main as compute_flow

from slowvid.config import config_for_set, load_config
from slowvid.datasets import build_dataset
from slowvid.tasks import Output
from slowvid.utils.errors import UserError
from tests.projects.refvos import support
from tests.projects.refvos.support import at, box, names, numbers, sample
from tests.support import records, run_here

FILES = [f"Davis17_annot{n}{kind}.txt" for n in (1, 2) for kind in ("", "_full_video")]
LINES = (
    'bear 1 "a bear"\nmotor-bike 2 "a rider, by the café"\nmotor-bike 1 "a bike"\ndog 1 "a dog"\n'
)
# J and F by davis2017-evaluation's db_eval_iou and db_eval_boundary, for `mask_pairs`.
RECORDED = {
    "within the tolerance": (0.90971429, 1.0),
    "just beyond it": (0.89098453, 0.83227848),
    "with a stray blob": (0.87793345, 0.84491979),
    "over the corner": (0.92859961, 0.94930876),
    "striped": (0.42848594, 0.37194383),
    "apart": (0.0, 0.0),
    "nothing predicted": (0.0, 0.0),
    "both empty": (1.0, 1.0),
    "everything predicted of nothing": (0.0, 1.0),
}


def mask_pairs():
    rows, columns = np.indices((150, 220))

    def disc(row, column, radius):
        return (rows - row) ** 2 + (columns - column) ** 2 < radius**2

    empty, ball = rows < 0, disc(70, 90, 40)
    return {
        "within the tolerance": (disc(70, 93, 40), ball),
        "just beyond it": (disc(72, 93, 40), ball),
        "with a stray blob": (ball | disc(20, 190, 15), ball),
        "over the corner": (disc(140, 210, 45), disc(147, 214, 50)),
        "striped": (ball & (columns % 7 < 3), ball),
        "apart": (disc(20, 190, 15), ball),
        "nothing predicted": (empty, ball),
        "both empty": (empty, empty),
        "everything predicted of nothing": (~empty, empty),
    }


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "data"
    for video, length in {"bear": 2, "motorbike": 3, "dog": 4}.items():
        support.write_frames(root / f"DAVIS/JPEGImages/480p/{video}", range(length), ".jpg")
        for frame in range(length):
            support.write_palette(root / f"DAVIS/Annotations/480p/{video}/{frame:05}.png", frame)
    at(root / "DAVIS/ImageSets/2017/train.txt").write_text("dog\n")
    at(root / "DAVIS/ImageSets/2017/val.txt").write_text("bear\nmotorbike\n")
    for name, encoding in zip(FILES, ["utf-8", "utf-8", "latin-1", "latin-1"], strict=True):
        at(root / "davis_text_annotations" / name).write_text(LINES, encoding)
    return root


def dataset(root, *overrides):
    keys = ("REFVOS.DATA.TEST_SPLIT", "val", "REFVOS.DATA.BLANK_FLOW", True)
    return support.dataset("ref_davis", root, "test", *keys, *overrides)


@pytest.mark.parametrize("name", RECORDED)
def test_j_and_f_are_those_of_the_davis_evaluation(name):
    pair = mask_pairs()[name]
    assert (region_similarity(*pair), boundary_accuracy(*pair)) == pytest.approx(RECORDED[name])


def test_each_sentence_weighs_the_same_however_long_its_video():
    cases = ["striped", "both empty", "apart", "striped"]
    ours, truth = ([torch.from_numpy(mask_pairs()[it][side]) for it in cases] for side in (0, 1))
    batch = {"truth": truth, "referral": torch.tensor([7, 2, 7, 7])}
    found = JAndF().compute(JAndF().rows(Output(values={"masks": ours}), batch))
    j, f = ((2 * it / 3 + 1) / 2 for it in RECORDED["striped"])
    assert found == pytest.approx({"j_mean": j, "f_mean": f, "j_and_f": (j + f) / 2})


def test_each_sentence_of_each_file_is_a_sample_in_every_frame(root):
    data = dataset(root)
    assert len(data) == 4 * (2 + 3 + 3)
    assert names(data) == names(dataset(root, "REFVOS.DATA.DAVIS_FILES", FILES[:1])) * 4
    found = sample(data, 3)
    assert (found["sentence"], numbers(found["frames"])) == ("a rider, by the café", [1, 3, 2])
    assert np.array_equal(found["truth"], box(1, 1))
    assert [sample(data, index)["referral"] for index in (0, 1, 2, 4, 5, 8)] == [0, 0, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('bear 3 "a cub"', "line 1: bear has no object 3"),
        ('bear 0 "grass"', "line 1: bear has no object 0"),
        ('bear "a bear"', "line 1: cannot read"),
        ('baer 1 "a bear"', "no sentence for bear"),
    ],
)
def test_bad_sentences_are_named(root, line, message):
    path = root / "davis_text_annotations" / FILES[1]
    path.write_text(LINES.replace('bear 1 "a bear"', line))
    with pytest.raises(UserError, match=message):
        dataset(root)


def test_a_missing_video_is_left_out_only_on_request(root):
    (root / "DAVIS/JPEGImages/480p/bear").rename(root / "elsewhere")
    with pytest.raises(UserError, match="bear: no such video"):
        dataset(root)
    assert len(dataset(root, "DATA.SKIP_MISSING", True)) == 4 * (3 + 3)


def test_the_recipe_tests_on_the_validation_split(root):
    keys = ["SETS.davis.DATA.PATH_TO_DATA_DIR", root, "REFVOS.DATA.BLANK_FLOW", True]
    cfg = load_config(support.RECIPES / "ref_youtube_vos_davis.yaml", keys)
    assert names(build_dataset(config_for_set(cfg, *cfg.TEST.SETS), "test")) == names(dataset(root))


def test_the_real_masks_of_one_frame_against_the_next(shared):
    masks = shared / "data/davis/Annotations/480p/tennis"
    pair = [np.array(Image.open(masks / f"0000{frame}.png")) == 1 for frame in (0, 1)]
    assert (region_similarity(*pair), boundary_accuracy(*pair)) == pytest.approx(
        (0.3876, 0.40156675)
    )


@pytest.mark.slow
def test_a_run_reports_j_and_f(root, tmp_path):
    pytest.importorskip("cv2")
    compute_flow(["ref_davis", str(root), "--method", "opencv"])
    keys = {
        "TRAIN": {"DATASET": "ref_davis", "BEST_METRIC": "j_and_f", "EVAL_PERIOD": 2},
        "TEST.SETS": [],
        "SOLVER.MAX_ITER": 2,
        "DATA.PATH_TO_DATA_DIR": root,
        "REFVOS.MODEL.FLOW_METHOD": "opencv",
        "REFVOS.DATA": {"VAL_SPLIT": "val", "TEST_SPLIT": "val"},
    }
    run_here(support.TINY, tmp_path / "run", *(word for pair in keys.items() for word in pair))
    (final,) = records(tmp_path / "run", "test_final")
    with open(tmp_path / "run/test_predictions.csv", encoding="utf-8") as file:
        table = np.array([(row["iou"], row["boundary_f"]) for row in csv.DictReader(file)], float)
    sentences = np.split(table, np.cumsum([2, 3, 3] * 4)[:-1])
    j, f = np.mean([frames.mean(0) for frames in sentences], axis=0)
    assert j > 0
    assert (final["j_mean"], final["j_and_f"]) == pytest.approx((j, (j + f) / 2), abs=1e-6)
