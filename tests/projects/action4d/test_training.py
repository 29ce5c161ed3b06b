import pytest
import torch
from slowvid.projects.action4d import load_model
from slowvid.projects.action4d.data.volumes import unpack
from slowvid.projects.action4d.losses import temporal_margin_loss
from torch.nn import functional as F

from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.utils.errors import UserError
from tests.projects.action4d.support import (
    RECIPE,
    TINY,
    members,
    small_model,
    small_options,
    volumes,
    write_tar,
)
from tests.support import records, run_here


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("action4d")
    run_here(TINY, folder, "TENSORBOARD.ENABLE", False, "VAL.BATCH_SIZE", 2)
    return folder


def test_both_losses_their_sum_and_the_accuracy_are_logged(run):
    steps = records(run, "train_iter")
    assert len(steps) == 4
    for record in steps:
        assert record["loss"] == pytest.approx(record["loss_class"] + record["loss_margin"])
        assert 0 <= record["step_acc"] <= 100


def test_validation_scores_every_step_of_every_window_as_it_is(run):
    cfg = load_config(TINY, ["OUTPUT_DIR", str(run)])
    data = build_dataset(cfg, "val")
    batch = data.collate([data[SampleKey(index)] for index in range(len(data))])
    model = load_model(CheckpointStore(str(run), "").newest()[0])
    with torch.no_grad():
        logits, embeddings = model(unpack(batch["volumes"], cfg.ACTION4D.GRID[2]))
    labels = batch["label"][:, None].expand(5, 3)
    right = (logits.argmax(-1) == labels).double()
    expected = {
        "num_videos": 5,
        "loss_class": float(F.cross_entropy(logits.transpose(1, 2), labels)),
        "loss_margin": float(temporal_margin_loss(embeddings)),
        "step_acc": 100 * float(right.mean()),
        "last_step_acc": 100 * float(right[:, -1].mean()),
    }
    record = records(run, "val_epoch")[-1]
    assert {name: record[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert record["class_last_step_acc"] == [*(100 * right[:, -1]).tolist(), None]


def test_the_demo_tests_recordings_with_both_forms_of_truth_and_windows(run):
    online, windows = records(run, "test_final")
    # Two recordings of 54 frames, each of which loses two at its start and three at its gap.
    assert (online["num_frames"], windows["num_videos"]) == (2 * 49, 7)
    assert [sum(row) for row in online["confusion"]] == pytest.approx([1] * 6)
    for recording in build_dataset(
        load_config(TINY, ["OUTPUT_DIR", str(run), "TEST.DATASET", "action4d_figure_recordings"]),
        "test",
    ).recordings:
        assert sorted(torch.tensor(recording.truth).bincount().tolist()) == [8, 9, 9, 9, 9, 9]


@pytest.mark.parametrize("mixed", [False, True])
def test_the_recipe_fine_tunes_the_originals_weights_without_validation(
    tmp_path, mixed, monkeypatch
):
    # In bfloat16, oneDNN's weight gradients are unreliable on maps smaller than the kernel.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    start = small_model().state_dict()
    torch.save({f"module.{name}": it for name, it in start.items()}, tmp_path / "start.pkl")
    write_tar(tmp_path / "train.tar", members(volumes(4)))
    (tmp_path / "train.lst").write_text("a/0 1 0\na/0 2 16\n")
    options = ("TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "SOLVER.MAX_EPOCH", 1)
    options += ("TRAIN.BATCH_SIZE", 2, "TRAIN.MIXED_PRECISION", mixed)
    options += ("TRAIN.CHECKPOINT_FILE_PATH", str(tmp_path / "start.pkl"))
    run_here(RECIPE, tmp_path / "out", *small_options(tmp_path, *options))
    trained = load_model(CheckpointStore(str(tmp_path / "out"), "").newest()[0])
    for name, parameter in trained.named_parameters():
        # Adam's first step is as long as its rate, unless a saturated gate has no gradient.
        if name.endswith("weight") and name != "features.0.conv_mask.weight":
            moved = (parameter.detach() - start[name]).abs().max()
            assert float(moved) == pytest.approx(1e-4, rel=0.05), name


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["DATA.NUM_FRAMES", 2], "at least 3"),
        (["ACTION4D.GRID", [61, 61]], "x, y and height"),
        (["ACTION4D.AUG.MAX_SHIFT", 9], "would empty frames"),
        (["ACTION4D.MODEL.CHANNELS", []], "a width for each block"),
        (["SETS.windows.ACTION4D.MODEL.HIDDEN", 3], "for the whole job"),
        (["SETS.windows.TEST.DATASET", "action4d_recordings"], "would write to one folder"),
    ],
)
def test_config_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(TINY, overrides)


@pytest.mark.parametrize(
    "option", [("MODEL.LABEL_SMOOTHING", 0.5), ("MODEL.CLASS_WEIGHTS", [2, 3, 4, 5, 6, 7])]
)
def test_the_class_loss_follows_its_keys(tmp_path, option):
    def first_step(folder, *options):
        run_here(TINY, folder, "LOG_PERIOD", 1, "SOLVER.MAX_EPOCH", 1, *options)
        return records(folder, "train_iter")[0]

    plain, changed = first_step(tmp_path / "plain"), first_step(tmp_path / "changed", *option)
    assert changed["loss_margin"] == plain["loss_margin"]
    assert changed["loss_class"] != plain["loss_class"]


def test_unused_options_are_errors_in_a_job_that_only_tests(tmp_path):
    run_here(TINY, tmp_path / "run", "SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False)
    checkpoint = next((tmp_path / "run/checkpoints").glob("*.pyth"))
    test_only = ("TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", str(checkpoint))
    for key in ("TEST.SAVE_RESULTS_PATH", "SETS.windows.DATA.PATH_PREFIX"):
        with pytest.raises(UserError, match=f"^{key} .* in the task VoxelActions"):
            run_here(TINY, tmp_path / "test", *test_only, key, "name.pkl")
    run_here(TINY, tmp_path / "test", *test_only, "MODEL.ACT_CHECKPOINT", True)
    assert len(records(tmp_path / "test", "test_final")) == 2


@pytest.mark.parametrize(
    "key", ["AUG.ENABLE", "MIXUP.ENABLE", "MULTIGRID.SHORT_CYCLE", "MODEL.ACT_CHECKPOINT"]
)
def test_recipes_for_clips_are_refused(tmp_path, key):
    with pytest.raises(UserError, match=f"{key} has no effect in the task VoxelActions"):
        run_here(TINY, tmp_path, key, True)
