"""LoRA and full fine-tuning, through the shared loops."""

import signal

import pytest
import torch

from slowvid.engine import Hook
from slowvid.inference import Predictor
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from tests.engine.learning import assert_learned, at_rate_zero
from tests.engine.runs import assert_same_state, newest
from tests.inference.support import slowvid, small_checkpoint
from tests.models.pretrained.support import (
    FROZEN,
    FULL,
    LORA,
    assert_same_scores,
    options,
    run,
    scores_of,
)
from tests.support import Ranks, records, run_here, run_net

FAST = ("SOLVER.BASE_LR", 0.01, "TRAIN.BATCH_SIZE", 6)


@pytest.mark.parametrize("recipe", [LORA, FULL])
def test_it_learns_and_predict_gives_the_tests_scores(tiny, data, tmp_path, recipe):
    backbone = tiny("xclip").folder
    run(recipe, tmp_path / "run", backbone, data, *FAST)
    run(recipe, tmp_path / "idle", backbone, data, *FAST, *at_rate_zero(recipe))
    assert_learned(tmp_path / "run", tmp_path / "idle")
    predictor, scores = Predictor(tmp_path / "run"), scores_of(tmp_path / "run")
    assert_same_scores({it: predictor.scores(data / it).tolist() for it in scores}, scores)


class KeepModel(Hook):
    def after_step(self, run, clock, batch, out):
        KeepModel.net = run.nets["model"]


def test_lora_leaves_the_base_alone_and_is_merged_on_export(tiny, data, tmp_path):
    theirs = tiny("timm")
    hook = ["HOOKS", [f"{__name__}.KeepModel"]]
    run(LORA, tmp_path, theirs.folder, data, *FAST, *hook)
    state = KeepModel.net.backbone.network.state_dict()
    base = {k.replace(".base_layer", ""): v for k, v in state.items() if "lora_" not in k}
    torch.testing.assert_close(base, theirs.model.state_dict(), rtol=0, atol=0)
    assert all("lora_" in it or it.startswith("head.") for it in newest(tmp_path)["model_state"])
    slowvid("export", tmp_path, "--out", tmp_path / "model.pt2")
    assert not any("lora" in name for name in torch.export.load(tmp_path / "model.pt2").state_dict)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [LORA, FULL, FROZEN])
def test_a_stopped_run_on_two_ranks_resumes_bit_for_bit(tiny, data, tmp_path, recipe):
    keys = [*FAST, "SOLVER.MAX_EPOCH", 3, "TRAIN.MIXED_PRECISION", False, "MODEL.DROPOUT_RATE", 0.1]
    keys = options(recipe, tiny("dinov2").folder, data, *keys)
    Ranks(recipe, tmp_path / "whole", *keys, count=2).succeed()
    keys += ["HOOKS", "[tests.test_contract.Preempt]"]
    assert Ranks(recipe, tmp_path / "parts", *keys, count=2).wait() == [128 + signal.SIGTERM] * 2
    Ranks(recipe, tmp_path / "parts", *keys, count=2).succeed()
    assert_same_state(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "family"), [(LORA, "dinov2"), (FULL, "xclip")])
def test_fsdp_tunes_as_ddp_does_and_resumes(tiny, data, tmp_path, recipe, family):
    keys = [*FAST, "SOLVER.MAX_EPOCH", 2, "TRAIN.MIXED_PRECISION", False]
    keys += ["SOLVER.OPTIMIZING_METHOD", "sgd", "MODEL.ACT_CHECKPOINT", True]
    keys = options(recipe, tiny(family).folder, data, *keys)
    Ranks(recipe, tmp_path / "ddp", *keys, count=2).succeed()
    keys += ["HOOKS", "[tests.test_contract.Preempt]", "DIST_STRATEGY", "fsdp"]
    assert Ranks(recipe, tmp_path / "fsdp", *keys, count=2).wait() == [128 + signal.SIGTERM] * 2
    Ranks(recipe, tmp_path / "fsdp", *keys, count=2).succeed()
    assert_same_state(tmp_path / "fsdp", tmp_path / "ddp", rtol=1e-3, atol=1e-5)
    assert_same_scores(scores_of(tmp_path / "fsdp"), scores_of(tmp_path / "ddp"))


@pytest.mark.parametrize("recipe", [LORA, FULL])
def test_a_probe_starts_fine_tuning_and_another_models_file_does_not(tiny, data, tmp_path, recipe):
    backbone = tiny("dinov2").folder
    probe = (
        run(FROZEN, tmp_path / "probe", backbone, data) / "checkpoints/checkpoint_epoch_00003.pyth"
    )
    idle = [*at_rate_zero(recipe), "SOLVER.MAX_EPOCH", 1, "TRAIN.CHECKPOINT_FILE_PATH"]
    run(recipe, tmp_path / "tuned", backbone, data, *idle, str(probe))
    assert_same_scores(scores_of(tmp_path / "tuned"), scores_of(tmp_path / "probe"))
    small_checkpoint(tmp_path / "other.pyth")
    with pytest.raises(UserError, match="barely matches"):
        run(recipe, tmp_path / "other", backbone, data, *idle, str(tmp_path / "other.pyth"))


def test_a_test_takes_the_backbone_of_its_weights(tiny, data, tmp_path):
    """The recipe names X-CLIP, which is not even looked for."""
    run(LORA, tmp_path, tiny("dinov2").folder, data, *FAST)
    run_here(LORA, tmp_path, "DATA.PATH_TO_DATA_DIR", str(data), "TRAIN.ENABLE", False)
    first, second = records(tmp_path, "test_final")
    assert first["loss"] == second["loss"]
    with pytest.raises(UserError, match="is not the backbone"):
        load_trained(str(tmp_path), overrides=["MODEL.BACKBONE", tiny("clip").folder])


def test_starting_weights_that_would_be_misread_or_lost_are_refused(tiny, data, tmp_path):
    backbone, short = tiny("dinov2").folder, ["SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False]
    weights = run(FULL, tmp_path / "full", backbone, data, *short) / "checkpoints"
    start = ["TRAIN.CHECKPOINT_FILE_PATH", str(weights / "checkpoint_best.pyth")]
    with pytest.raises(UserError, match="new checkpoints would lose"):
        run(LORA, tmp_path / "lora", backbone, data, *start)
    with pytest.raises(UserError, match="was trained on the backbone"):
        run(FULL, tmp_path / "other", tiny("xclip").folder, data, *start)


@pytest.mark.slow
def test_the_advice_about_a_lora_checkpoint_works(tiny, data, tmp_path):
    def train(recipe, folder, *keys):
        short = ["SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False]
        return run(recipe, tmp_path / folder, tiny("timm").folder, data, *short, *keys)

    start = [
        "TRAIN.CHECKPOINT_FILE_PATH",
        str(train(LORA, "a") / "checkpoints/checkpoint_best.pyth"),
    ]
    with pytest.raises(UserError, match=r"ALPHA was 16.* in another OUTPUT_DIR\.$"):
        train(LORA, "a", "MODEL.LORA.ALPHA", 3)
    train(LORA, "alpha", "MODEL.LORA.ALPHA", 3)
    with pytest.raises(UserError, match="CHECKPOINT_FILE_PATH can give it these weights"):
        train(LORA, "a", "RNG_SEED", 5)
    with pytest.raises(UserError, match=r"holds LoRA adapters.*lora\.yaml.*leave out TRAIN\.CHECK"):
        train(FULL, "b", *start)
    train(LORA, "b", *start, "RNG_SEED", 5)
    train(FULL, "full")


def test_a_frozen_backbone_without_the_cache_takes_augmentation(tiny, data, tmp_path):
    keys = ["MODEL.TUNING", "frozen", "TASK_NAME", "classification", "DATA.RANDOM_FLIP", True]
    run(LORA, tmp_path, tiny("dinov2").folder, data, *FAST, *keys)
    assert all(name.startswith("head.") for name in newest(tmp_path)["model_state"])
    assert records(tmp_path, "test_final")[0]["auc"] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", [FROZEN, LORA, FULL])
def test_on_a_gpu_it_learns_and_scores_as_on_the_cpu(tiny, data, tmp_path, recipe):
    pytest.importorskip("peft")
    on_gpu = ["NUM_GPUS", 1, "ALLOW_TF32", False, "TRAIN.MIXED_PRECISION", True, *FAST]
    keys = options(recipe, tiny("xclip").folder, data, "SOLVER.MAX_EPOCH", 3, *on_gpu)
    run_net(recipe, tmp_path / "run", *keys)
    run_net(recipe, tmp_path / "idle", *keys, *at_rate_zero(recipe))
    assert_learned(tmp_path / "run", tmp_path / "idle")
    predictor = Predictor(tmp_path / "run", device="cpu")
    for name, scores in scores_of(tmp_path / "run").items():
        assert predictor.scores(data / name).tolist() == pytest.approx(scores, abs=1e-3)
