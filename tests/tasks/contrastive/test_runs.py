"""Whole jobs: pre-training on users' lists, and what its checkpoints are good for."""

import json

import pytest
import torch

from slowvid.checkpoint.weights import initial_weights, load_initial_weights
from slowvid.config import load_config
from slowvid.models import build_model
from tests.engine.runs import newest, table
from tests.support import ROOT, records, run_here
from tests.tasks.contrastive.support import tiny

QUIET = ("TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False)
THEIRS = {
    "moco": "MoCo_SlowR50_8x8",
    "simclr": "SimCLR_SlowR50_8x8",
    "byol": "BYOL_SlowR50_8x8",
    "swav": "SwAV_Slow_R50_8x8",
}
# fmt: off
TOY = (
    *QUIET, "NUM_GPUS", 0, "BN.NUM_SYNC_DEVICES", 1, "DATA_LOADER.NUM_WORKERS", 0,
    "RESNET.DEPTH", 10, "RESNET.WIDTH_PER_GROUP", 4, "TRAIN.BATCH_SIZE", 4,
    "DATA.NUM_FRAMES", 2, "DATA.SAMPLING_RATE", 2, "DATA.TRAIN_JITTER_SCALES", [32, 32],
    "DATA.TRAIN_CROP_SIZE", 32, "DATA.TEST_CROP_SIZE", 32, "TEST.NUM_ENSEMBLE_VIEWS", 2,
    "SOLVER.MAX_EPOCH", 1, "TRAIN.MAX_SAMPLES", 8,
)
# fmt: on


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moco")
    run_here(tiny("moco"), folder, *QUIET, "SOLVER.MAX_EPOCH", 1, "TRAIN.VISUAL_PERIOD", 6)
    return folder


@pytest.fixture(scope="module")
def videos(pretrained):
    return pretrained / "drifting_patterns_37_5_7"


def test_records_name_what_they_measure(pretrained):
    [trained], [final] = records(pretrained, "train_epoch"), records(pretrained, "test_final")
    assert 0 <= trained["pretext_acc"] <= 100
    assert not [name for record in records(pretrained) for name in record if name.startswith("top")]
    rows = table(pretrained / "test_predictions.csv")
    right = [row["prediction_name"] == row["video"].split("/")[0] for row in rows]
    assert final["knn_top1_acc"] == pytest.approx(100 * sum(right) / 7)
    assert 0 < final["embedding_spread"] <= 1
    assert list(pretrained.glob("visuals/*.png"))


def test_the_bank_takes_the_training_sets_size_and_is_saved(pretrained):
    state = newest(pretrained, "ssl")["model_state"]
    assert state["knn_mem.memory"].shape == (37, 1, 8)
    assert int((state["knn_mem.labels"] >= 0).sum()) == 36  # The last batch was dropped.


@pytest.mark.parametrize("probe", [True, False], ids=["linear", "finetune"])
def test_a_classifier_starts_from_the_pretrained_encoder(pretrained, videos, probe):
    recipe = ROOT / f"configs/contrastive/{'linear_k400' if probe else 'finetune_ucf101'}.yaml"
    options = ("MODEL.ARCH", "slow_i3d", "MODEL.NUM_CLASSES", 0, "DATA.PATH_TO_DATA_DIR", videos)
    folder = pretrained / recipe.stem
    source = next(pretrained.glob("checkpoints/ssl_*.pyth"))
    (folder / "checkpoints").mkdir(parents=True)
    (folder / "checkpoints" / source.name).write_bytes(source.read_bytes())
    strides = ("RESNET.SPATIAL_STRIDES", [[1], [2], [1], [1]])
    run_here(recipe, folder, *TOY, *options, *strides, "SOLVER.CLIP_GRAD_L2NORM", 1)
    name = "s1.pathway0_stem.conv.weight"
    before = newest(folder, "ssl")["model_state"][f"backbone.{name}"]
    after = newest(folder, load_config(recipe).TASK)["model_state"][name]
    assert after.equal(before) == probe
    torch.testing.assert_close(after, before, rtol=0, atol=0.01)
    assert "top1_acc" in records(folder, "test_final")[0]


def test_lists_need_no_labels(tmp_path, videos):
    for split in ("train", "val", "test"):
        paths = sorted(videos.glob(f"{split}/*/*.mp4"))[:8]
        (tmp_path / f"{split}.csv").write_text("".join(f"{path}\n" for path in paths))
    options = ("TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", tmp_path)
    run_here(tiny("byol"), tmp_path / "out", *QUIET, *options, "SOLVER.MAX_EPOCH", 1)
    [final] = records(tmp_path / "out", "test_final")
    assert "knn_top1_acc" not in final and final["embedding_spread"] > 0
    assert {row["prediction"] for row in table(tmp_path / "out/test_predictions.csv")} == {""}


@pytest.mark.parametrize("method", THEIRS)
def test_pyslowfasts_files_train_at_toy_size(tmp_path, shared, videos, method):
    config = shared / f"pyslowfast/configs/contrastive_ssl/{THEIRS[method]}.yaml"
    small = ("CONTRASTIVE.MLP_DIM", 16, "CONTRASTIVE.LENGTH", 64)
    small += ("CONTRASTIVE.QUEUE_LEN", 64) if method in ("moco", "byol") else ()
    run_here(config, tmp_path, *TOY, *small, "DATA.PATH_TO_DATA_DIR", videos)
    assert records(tmp_path, "train_epoch")[0]["grad_norm"] > 0
    assert records(tmp_path, "test_final")[0]["knn_num_labelled"] == 7


@pytest.mark.parametrize("method", THEIRS)
def test_the_recipes_have_pyslowfasts_names_shapes_and_counts(shared, method):
    reference = json.loads((shared / f"pyslowfast/models/{THEIRS[method]}.json").read_text())
    queue = ["CONTRASTIVE.QUEUE_LEN", 65536] if method == "byol" else []
    cfg = load_config(ROOT / f"configs/contrastive/{method}.yaml", queue)
    with torch.device("meta"):
        model = build_model(cfg)
    assert [[k, list(v.shape)] for k, v in model.state_dict().items()] == reference["state_dict"]
    counts = [(p.numel(), p.numel() * p.requires_grad) for p in model.parameters()]
    expected = [reference["param_count"], reference["trainable_param_count"]]
    assert list(map(sum, zip(*counts, strict=True))) == expected


@pytest.mark.slow
@pytest.mark.parametrize("method", THEIRS)
def test_pyslowfasts_checkpoints_fill_a_classifiers_whole_backbone(tmp_path, shared, method):
    reference = json.loads((shared / f"pyslowfast/models/{THEIRS[method]}.json").read_text())
    # Each tensor holds its own number, and takes no room.
    state = {
        name: torch.tensor(float(number)).expand(shape)
        for number, (name, shape) in enumerate(reference["state_dict"], 2)
    }
    torch.save({"model_state": state, "epoch": 199}, tmp_path / "theirs.pyth")
    options = ["TRAIN.CHECKPOINT_FILE_PATH", tmp_path / "theirs.pyth", "OUTPUT_DIR", tmp_path]
    cfg = load_config(ROOT / "configs/contrastive/linear_k400.yaml", options)
    classifier = build_model(cfg)
    load_initial_weights(classifier, initial_weights(cfg), cfg)
    for name, value in classifier.state_dict().items():
        assert name.startswith("head.") or (value == state[f"backbone.{name}"]).all(), name
