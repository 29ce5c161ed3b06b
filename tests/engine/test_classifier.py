"""A real classifier on real video files."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score, top_k_accuracy_score

from slowvid.config import load_config
from slowvid.datasets import DATASET_REGISTRY, SampleKey, build_dataset
from slowvid.datasets.builtin.demo.moving_digits import MovingDigits
from slowvid.engine import Hook
from slowvid.tasks import build_task
from slowvid.utils.errors import UserError
from tests.engine.runs import TINY, TOY, newest, results, table
from tests.support import ROOT, Ranks, records, run_here

DEMO = ROOT / "configs/demo/classify.yaml"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a finished run, and the overrides that test its checkpoint elsewhere."""
    folder = tmp_path_factory.mktemp("trained")
    pictures = ["TRAIN.VISUAL_PERIOD", 10, "VAL.NUM_VISUALS", 1, "TOP_K", "[1, 2, 5]"]
    run_here(TINY, folder, "TEST.SAVE_RESULTS_PATH", "scores.pkl", *pictures)
    checkpoint = records(folder, "test_final")[0]["checkpoint"]
    reuse = ["TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", checkpoint]
    return folder, [*reuse, "DATA.PATH_TO_DATA_DIR", folder, "TOP_K", "[1, 2, 5]"]


def predictions(folder):
    rows = table(folder / "test_predictions.csv")
    scores = [[float(v) for name, v in row.items() if name.startswith("score_")] for row in rows]
    return [row["video"] for row in rows], [int(row["label"]) for row in rows], np.array(scores)


class ByClip(Hook):
    def after_eval_step(self, run, where, batch, out):
        task, ByClip.frames = build_task(self.cfg), batch["frames"]
        ByClip.scores = out.values["scores"]
        ByClip.each = torch.stack([task.clip_scores(run.nets["model"], it) for it in self.frames])


def test_validation_averages_several_clips_as_the_test_does(out):
    options = ["VAL.NUM_ENSEMBLE_VIEWS", 3, "DATA.SAMPLING_RATE", 1, "SOLVER.MAX_EPOCH", 1]
    options += ["OUTPUT_DIR", out, "TRAIN.MAX_SAMPLES", 6, "DATA_LOADER.NUM_WORKERS", 0]
    options += ["TEST.ENABLE", False, "RESNET.ZERO_INIT_FINAL_BN", False]
    run_here(TINY, out, *options, "HOOKS", f"[{__name__}.ByClip]")
    assert ByClip.each.shape[1] == 3 and not torch.equal(ByClip.each[:, 0], ByClip.each[:, 2])
    torch.testing.assert_close(ByClip.scores, ByClip.each.mean(1), rtol=0, atol=1e-6)
    cfg = load_config(TINY, [*options, "TEST.NUM_ENSEMBLE_VIEWS", 3, "TEST.NUM_SPATIAL_CROPS", 1])
    videos = build_dataset(cfg, "val").viewed_as_in_test(cfg)
    assert torch.equal(ByClip.frames[-1], videos[SampleKey(len(videos) - 1)]["frames"])

    with pytest.raises(UserError, match="chooses its own clips"):
        run_here(TOY, out / "toy", "VAL.NUM_ENSEMBLE_VIEWS", 3)


@pytest.mark.parametrize(
    ("ranks", "shards", "videos"), [(1, 1, 7), (2, 1, 7), (3, 1, 7), (2, 2, 7), (3, 1, 2)]
)
def test_the_same_results_on_any_number_of_ranks(out, trained, ranks, shards, videos):
    folder, reuse = trained
    Ranks(TINY, out, *reuse, "TEST.MAX_SAMPLES", videos, count=ranks, shards=shards).succeed()
    names, labels, scores = predictions(out)
    expected_names, expected_labels, expected_scores = (c[:videos] for c in predictions(folder))
    assert (names, labels) == (expected_names, expected_labels)
    np.testing.assert_allclose(scores, expected_scores, atol=1e-6)
    [record] = results(out, "test_final")
    assert record["num_videos"] == videos and "top5_acc" not in record
    assert record["auc"] == pytest.approx(roc_auc_score(labels, expected_scores[:, 1]))
    accuracy = top_k_accuracy_score(labels, expected_scores[:, 1], k=1)
    assert record["top1_acc"] == pytest.approx(100 * accuracy)


def test_top_k_of_several_classes_agrees_with_scikit_learn(out):
    four = ["MOVING_DIGITS.NUM_CLASSES", 4, "MOVING_DIGITS.NUM_TRAIN", 6, "SOLVER.MAX_EPOCH", 1]
    run_here(TINY, out, *four, "TOP_K", "[1, 2, 3]")
    _, labels, scores = predictions(out)
    [record] = records(out, "test_final")
    for k in (1, 2, 3):
        assert record[f"top{k}_acc"] == pytest.approx(
            100 * top_k_accuracy_score(labels, scores, k=k)
        )
    assert "auc" not in record


def test_pyslowfasts_pickle_sums_the_views(trained):
    scores, labels = pickle.loads((trained[0] / "scores.pkl").read_bytes())
    _, expected_labels, means = predictions(trained[0])
    np.testing.assert_allclose(scores, 3 * means, rtol=1e-6)
    assert labels.tolist() == expected_labels


def test_pictures(trained):
    assert Image.open(trained[0] / "visuals/iter_00000010.png").size == (32, 6 * 32)
    [video] = (trained[0] / "val_visuals").iterdir()
    assert video.name == "val_0000.mp4"
    assert Image.open(video / "00000003-000012.png").size == (32, 32)


def test_a_test_refuses_weights_that_fit_only_in_part(tmp_path, out, trained):
    weights = newest(trained[0])["model_state"]
    del weights["head.projection.bias"]
    torch.save({"model_state": weights}, tmp_path / "partial.pyth")
    with pytest.raises(UserError, match=r"head.projection.bias"):
        run_here(TINY, out, *trained[1], "TEST.CHECKPOINT_FILE_PATH", tmp_path / "partial.pyth")


@DATASET_REGISTRY.register()
class ShuffledDigits(MovingDigits):
    def __getitem__(self, key):
        sample = super().__getitem__(key)
        return {**sample, "frames": sample["frames"][:, torch.randperm(16)]}


@pytest.mark.slow
def test_the_demo_learns_from_the_order_of_frames_alone(tmp_path):
    def accuracy(dataset):
        options = ["SOLVER.MAX_EPOCH", 3, "TRAIN.EVAL_PERIOD", 0, "DATA.PATH_TO_DATA_DIR", tmp_path]
        run_here(DEMO, tmp_path / dataset, "TRAIN.DATASET", dataset, *options)
        return records(tmp_path / dataset, "test_final")[0]["top1_acc"]

    assert accuracy("moving_digits") > 90
    assert accuracy("shuffled_digits") < 38  # Chance is 25, and three deviations are 13.


@pytest.mark.slow
def test_the_test_is_in_float32_unless_it_is_asked_not_to_be(tmp_path):
    common = ("DATA_LOADER.NUM_WORKERS", 0, "TRAIN.AMP_DTYPE", "bfloat16")
    run_here(TINY, tmp_path, *common, "TRAIN.MIXED_PRECISION", True)
    run_here(TINY, tmp_path, *common, "TRAIN.ENABLE", False)
    run_here(TINY, tmp_path, *common, "TRAIN.ENABLE", False, "TEST.MIXED_PRECISION", True)
    after_training, in_float32, mixed = records(tmp_path, "test_final")
    assert after_training["loss"] == in_float32["loss"] != mixed["loss"]
