import math
import re

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from slowvid.checkpoint import read_checkpoint
from slowvid.config import load_config
from slowvid.utils.errors import UserError
from tests.engine.runs import (
    JOURNAL,
    TOY,
    assert_same_state,
    checkpoint_names,
    journal,
    newest,
    results,
    table,
)
from tests.support import Ranks, records, run_here

PLAIN = ("TOY.NOISY", False, "TOY.CRITIC", True)


def test_records_checkpoints_and_config(out):
    run_here(TOY, out, "TENSORBOARD.ENABLE", True, "LOG_PERIOD", 2)
    assert {r["_type"] for r in records(out)} == {
        *("train_iter", "train_epoch", "val_iter", "val_epoch", "test_final")
    }
    step = records(out, "train_iter")[3]
    assert (step["epoch"], step["iter"], step["step"], step["samples_seen"]) == (2, 2, 8, 48)
    assert step["lr"] == pytest.approx(0.05 * (1 + math.cos(math.pi * 7 / 18)) / 2)
    assert step["samples_per_sec"] == pytest.approx(6 / step["dt"], rel=1e-4)
    assert 0 < step["dt_data"] < step["dt"] and 0 <= step["auc_this_rank"] <= 1
    errors = [r["top1_err"] for r in records(out, "val_epoch")]
    assert records(out, "val_epoch")[-1]["min_top1_err"] == min(errors) < 20

    log = (out / "stdout.log").read_text()
    assert re.findall(r"json_stats: (.*)", log) == (out / "metrics.jsonl").read_text().splitlines()
    assert "World size 1" in log and "Loader length 6" in log and "x float32 6x4" in log
    assert checkpoint_names(out) == [f"checkpoint_epoch_0000{n}.pyth" for n in (1, 2, 3)]
    saved = torch.load(out / "checkpoints/checkpoint_epoch_00003.pyth", weights_only=True)
    assert (saved["format_version"], saved["epoch"]) == (1, 2)
    assert saved["class_names"] == ["below", "above"]
    assert load_config(out / "resolved_config.yaml").LOG_PERIOD == 2

    board = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train_epoch/loss")] == [6, 12, 18]


def test_iteration_budget_and_periods_in_steps(out):
    periods = ["TRAIN.EVAL_UNIT", "step", "TRAIN.EVAL_PERIOD", 4, "TRAIN.EVAL_START", 7]
    periods += ["TRAIN.CHECKPOINT_UNIT", "step", "TRAIN.CHECKPOINT_PERIOD", 5, "LOG_UNIT", "epoch"]
    run_here(TOY, out, "SOLVER.MAX_ITER", 14, "LOG_PERIOD", 1, *periods)
    assert [r["step"] for r in records(out, "val_epoch")] == [8, 12, 14]
    assert [r["step"] for r in records(out, "train_iter")] == [6, 12]
    assert [r["num_videos"] for r in records(out, "train_epoch")] == [36, 36, 12]
    assert [row["step"] for row in table(out / "evaluations.csv")] == ["8", "12", "14"]
    periodic = [name for name in checkpoint_names(out) if "iter" in name]
    assert periodic == [f"checkpoint_iter_{step:08d}.pyth" for step in (5, 10, 14)]


def test_the_best_and_the_last_checkpoints_are_kept(out):
    run_here(TOY, out, "SOLVER.MAX_EPOCH", 5, "TRAIN.KEEP_LAST", 2, "TRAIN.BEST_METRIC", "top1_err")
    assert checkpoint_names(out) == [
        f"checkpoint_{name}.pyth" for name in ("best", "epoch_00004", "epoch_00005")
    ]
    best = min(records(out, "val_epoch"), key=lambda record: record["top1_err"])
    assert read_checkpoint(str(out / "checkpoints/checkpoint_best.pyth"))["step"] == best["step"]


def test_workflow_and_named_evaluation_sets(out):
    sets = {"a": {"TOY.TRAIN": 12}, "b": {"TOY.OFFSET": 100, "TOY.VAL": 5, "TOY.TEST": 4}}
    names = ["VAL.SETS", "[a, b]", "TEST.SETS", "[a, b]", "TRAIN.WORKFLOW", "[[a, 3], [b, 1]]"]
    run_here(TOY, out, "SETS", sets, *names, "SOLVER.MAX_ITER", 8, *JOURNAL)
    steps = [drawn for _, *drawn in journal(out)]
    assert "".join("b" if min(drawn) >= 100 else "a" for drawn in steps) == "aaabaaab"
    assert sorted(steps[2] + steps[4]) == list(range(12))  # A pass over a goes on after b's turn.
    assert [(r["set"], r["num_videos"]) for r in records(out, "val_epoch")] == [("a", 11), ("b", 5)]
    assert len(table(out / "test_predictions_b.csv")) == 4


def test_loader_options_per_split(out):
    options = ["DATA_LOADER.SHUFFLE", False, "DATA_LOADER.DROP_LAST", False, "TEST.MAX_SAMPLES", 3]
    options += ["VAL.BATCH_SIZE", 4, "VAL.DROP_LAST", True, "VAL.NUM_WORKERS", 1]
    run_here(TOY, out, *options, *JOURNAL)
    assert journal(out)[6][1:] == [36, 37, 38, 39, 0, 1]
    assert records(out, "val_epoch")[0]["num_videos"] == 8
    assert records(out, "test_final")[0]["num_videos"] == 3


def test_the_worker_count_changes_nothing(tmp_path):
    for workers in (0, 2):
        run_here(TOY, tmp_path / str(workers), "DATA_LOADER.NUM_WORKERS", workers)
    assert_same_state(tmp_path / "0", tmp_path / "2")
    assert results(tmp_path / "0") == results(tmp_path / "2")


@pytest.mark.parametrize(("ranks", "parts"), [(1, 3), (2, 1), (3, 2)])
def test_ranks_and_accumulation_equal_one_joined_batch(tmp_path, ranks, parts):
    options = (*PLAIN, "SOLVER.FREEZE", "[['0', 4]]", "SOLVER.CLIP_GRAD_L2NORM", 0.5)
    run_here(TOY, tmp_path / "joined", *options)
    Ranks(TOY, tmp_path / "split", *options, "SOLVER.ACCUM_STEPS", parts, count=ranks).succeed()
    assert_same_state(tmp_path / "joined", tmp_path / "split", rtol=1e-4, atol=1e-6)
    epochs = [results(tmp_path / name, "train_epoch")[-1] for name in ("joined", "split")]
    for field in ("loss", "critic_loss", "grad_norm", "top1_err", "auc", "num_videos"):
        assert epochs[0][field] == pytest.approx(epochs[1][field], rel=1e-4)


def test_each_network_has_its_own_solver(out):
    own = {"critic": {"OPTIMIZING_METHOD": "adam", "BASE_LR": 0.003, "LR_POLICY": "constant"}}
    run_here(TOY, out, *PLAIN, "SOLVER.NETS", own)
    record, optimizers = records(out, "train_epoch")[-1], newest(out)["resume"]["optimizers"]
    assert record["lr_critic"] == 0.003 != record["lr"]
    assert "exp_avg" in optimizers["critic"]["state"][0]
    assert "momentum_buffer" in optimizers["model"]["state"][0]


def test_the_weight_average_is_what_is_saved_as_the_model(out):
    every_step = ["TRAIN.CHECKPOINT_UNIT", "step", "SOLVER.MAX_ITER", 2]
    run_here(TOY, out, "SOLVER.EMA_DECAY", 0.75, *every_step)
    before, after = (read_checkpoint(str(out / "checkpoints" / n)) for n in checkpoint_names(out))
    live = after["resume"]["nets"]["model"]["0.weight"]
    expected = 0.75 * before["model_state"]["0.weight"] + 0.25 * live
    torch.testing.assert_close(after["model_state"]["0.weight"], expected)
    assert not torch.allclose(expected, live)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_follows_float32(tmp_path, dtype):
    run_here(TOY, tmp_path / "plain", *PLAIN)
    run_here(
        TOY, tmp_path / "mixed", *PLAIN, "TRAIN.MIXED_PRECISION", True, "TRAIN.AMP_DTYPE", dtype
    )
    plain, mixed = (records(tmp_path / n, "train_epoch")[-1]["loss"] for n in ("plain", "mixed"))
    assert mixed != plain and mixed == pytest.approx(plain, rel=0.3)
    assert bool(newest(tmp_path / "mixed")["resume"]["scaler"]) == (dtype == "float16")


@pytest.mark.slow
def test_a_compiled_network_trains_and_keeps_its_names(tmp_path):
    options = (
        "TOY.NOISY",
        False,
        "SOLVER.MAX_ITER",
        3,
        "TEST.ENABLE",
        False,
        "TRAIN.EVAL_PERIOD",
        0,
    )
    run_here(TOY, tmp_path / "eager", *options)
    run_here(TOY, tmp_path / "compiled", *options, "COMPILE", True)
    assert_same_state(tmp_path / "eager", tmp_path / "compiled", rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["TRAIN.BATCH_SIZE", 48], r"batch \(48\) is larger than the training set \(40"),
        (["TRAIN.ENABLE", False], "no weights to test"),
        (["TRAIN.BEST_METRIC", "top_err"], "Did you mean top1_err"),
        (["SOLVER.FREEZE", "[[backbone, 3]]"], "'backbone' names no module"),
        (["SOLVER.NETS.critic.BASE_LR", 1], "no such network"),
        (["TRAIN.VISUAL_PERIOD", 1], "draws no pictures"),
        (["TASK_NAME", "toys"], "Did you mean Toy"),
    ],
)
def test_mistakes_are_named(out, overrides, message):
    with pytest.raises(UserError, match=message):
        run_here(TOY, out, *overrides)


def test_two_backwards_after_one_forward_are_refused(out, inject):
    inject("step 1 0 twice")
    with pytest.raises(RuntimeError, match="needs a new forward pass"):
        run_here(TOY, out)


def test_training_substitutes_names_and_counts_unreadable_videos(tmp_path):
    options = ("TOY.UNREADABLE", "[train_3.mp4, val_2.mp4]", "TRAIN.DROP_LAST", False, *JOURNAL)
    run_here(TOY, tmp_path / "a", *options)
    run_here(TOY, tmp_path / "b", *options, "DATA_LOADER.NUM_WORKERS", 2)
    assert journal(tmp_path / "a") == journal(tmp_path / "b")
    assert all(len(drawn) == 6 and 3 not in drawn for _, *drawn in journal(tmp_path / "a"))
    assert [r["num_skipped"] for r in records(tmp_path / "a", "train_epoch")] == [1, 1, 1]
    validation = records(tmp_path / "a", "val_epoch")[0]
    assert (validation["num_videos"], validation["num_skipped"]) == (10, 1)
    log = (tmp_path / "a/stdout.log").read_text()
    assert log.count("train_3.mp4 is cut short") == 1 and "val_2.mp4 is cut short" in log


def test_training_stops_past_the_limit_of_unreadable_videos(out):
    with pytest.raises(UserError, match=r"MAX_UNREADABLE allows 2: train_"):
        run_here(TOY, out, "TOY.UNREADABLE", [f"train_{index}.mp4" for index in range(8)])


def test_a_test_with_unreadable_videos_writes_its_results_and_fails(out):
    with pytest.raises(UserError, match=r"test_1.mp4.*TEST.ALLOW_SKIPPED"):
        run_here(TOY, out, "TOY.UNREADABLE", "[test_1.mp4]")
    assert len(table(out / "test_predictions.csv")) == 6
    run_here(TOY, out, "TOY.UNREADABLE", "[test_1.mp4]", "TEST.ALLOW_SKIPPED", True)
    assert [r["num_skipped"] for r in records(out, "test_final")] == [1, 1]
