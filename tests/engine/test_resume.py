import itertools
from unittest import mock

import pytest
import torch

from slowvid.engine import Stopped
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

EVERYTHING = (
    *("TOY.CRITIC", True, "SOLVER.EMA_DECAY", 0.9, "SOLVER.FREEZE", "[['0', 10]]"),
    *("TRAIN.MIXED_PRECISION", True, "TRAIN.AMP_DTYPE", "float16", "SOLVER.ACCUM_STEPS", 2),
    *("BN.USE_PRECISE_STATS", True, "TRAIN.BEST_METRIC", "auc", *JOURNAL),
)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    run_here(TOY, folder, *EVERYTHING)
    return folder


@pytest.mark.parametrize(
    ("fault", "ending", "saved_step"),
    [
        ("step 9 0 SIGTERM", Stopped, 9),
        ("step 12 0 SIGUSR1", Stopped, 12),
        ("step 18 0 SIGINT", Stopped, 18),
        ("evaluate 1 0 SIGTERM", Stopped, 6),
        ("step 10 0 raise", ZeroDivisionError, 9),
        ("evaluate 1 0 raise", ZeroDivisionError, 6),
        ("update 10 0 raise", ZeroDivisionError, 6),  # Half a step is never saved.
        ("step 10 0 nan", UserError, 9),
    ],
)
def test_an_interrupted_run_ends_as_if_it_had_not_been(
    out, inject, undisturbed, fault, ending, saved_step
):
    inject(fault)
    with pytest.raises(ending):
        run_here(TOY, out, *EVERYTHING)
    assert newest(out)["step"] == saved_step
    run_here(TOY, out, *EVERYTHING)
    assert_same_state(out, undisturbed)
    assert results(out) == results(undisturbed)
    assert journal(out)[-1] == journal(undisturbed)[-1]
    assert [row["step"] for row in table(out / "evaluations.csv")] == ["6", "12", "18"]


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_newest_checkpoint_is_passed_over(out, undisturbed, damage):
    run_here(TOY, out, *EVERYTHING, "TEST.ENABLE", False)
    path = out / "checkpoints/checkpoint_epoch_00003.pyth"
    content = path.read_bytes()
    weights = newest(out)["model_state"]["0.weight"].numpy().tobytes()
    flipped = content.replace(weights, weights[::-1])
    path.write_bytes({"cut": content[:-500], "flipped": flipped, "empty": b""}[damage])
    run_here(TOY, out, *EVERYTHING)
    assert "checkpoint_epoch_00003.pyth is damaged" in (out / "stdout.log").read_text()
    assert_same_state(out, undisturbed)
    assert results(out) == results(undisturbed)


@pytest.mark.slow
def test_another_world_size_continues_the_same_samples(tmp_path, out, inject):
    run_here(TOY, tmp_path / "alone", *JOURNAL)
    inject("step 8 2 SIGTERM")
    assert Ranks(TOY, out, *JOURNAL, count=3).wait() == [143] * 3
    Ranks(TOY, out, *JOURNAL, "TRAIN.BATCH_SIZE", 3, count=2, shards=2).succeed()
    assert journal(out) == journal(tmp_path / "alone")
    assert [r["num_videos"] for r in records(out, "train_epoch")] == [36, 36, 36]


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["TOY.OFFSET", 1], "the training list"),
        (["TOY.WIDTH", 8], "TOY.WIDTH was 16 and is 8"),
        (["TRAIN.BATCH_SIZE", 12], "TRAIN.BATCH_SIZE"),
        (["RESNET.DEPTH", 101], "RESNET.DEPTH was 50 and is 101"),
        (["RNG_SEED", 5], "RNG_SEED"),
        (["SOLVER.OPTIMIZING_METHOD", "adam"], "SOLVER.OPTIMIZING_METHOD"),
        (["SOLVER.MAX_EPOCH", 2], "SOLVER.MAX_EPOCH"),
    ],
)
def test_a_meaningless_resume_is_refused_by_name(out, overrides, named):
    run_here(TOY, out)
    before = results(out)
    with pytest.raises(UserError, match=named):
        run_here(TOY, out, *overrides)
    assert results(out) == before


def test_a_finished_run_can_be_extended(out):
    run_here(TOY, out)
    run_here(TOY, out, "SOLVER.MAX_EPOCH", 4, "SOLVER.WEIGHT_DECAY", 0.5)
    assert [r["epoch"] for r in records(out, "val_epoch")] == [1, 2, 3, 4]
    assert newest(out)["resume"]["optimizers"]["model"]["param_groups"][1]["weight_decay"] == 0.5


def test_loading_starts_at_step_0_and_resuming_wins(tmp_path, out):
    run_here(TOY, tmp_path / "first")
    start = tmp_path / "first/checkpoints/checkpoint_epoch_00003.pyth"
    options = ("TRAIN.CHECKPOINT_FILE_PATH", start, "SOLVER.FREEZE", "[['0', -1]]")
    run_here(TOY, out, *options, "SOLVER.MAX_EPOCH", 1)
    assert newest(out)["step"] == 6
    weights = [newest(folder)["model_state"]["0.weight"] for folder in (out, tmp_path / "first")]
    assert torch.equal(*weights)
    start.unlink()
    run_here(TOY, out, *options, "SOLVER.MAX_EPOCH", 2)
    assert newest(out)["step"] == 12


def test_a_fresh_start_sets_the_earlier_run_aside(out):
    run_here(TOY, out)
    (out / "checkpoints/pretrained.pyth").write_text("the user's")
    run_here(TOY, out, "TRAIN.AUTO_RESUME", False, "SOLVER.MAX_EPOCH", 1)
    assert [r["step"] for r in records(out, "test_final")] == [6]
    assert checkpoint_names(out) == ["checkpoint_epoch_00001.pyth", "pretrained.pyth"]
    assert newest(out / "earlier_run_1")["step"] == 18


def test_a_fresh_start_does_not_move_the_weights_it_starts_from(out):
    run_here(TOY, out)
    start = out / "checkpoints/checkpoint_epoch_00003.pyth"
    with pytest.raises(UserError, match="Choose another OUTPUT_DIR"):
        run_here(TOY, out, "TRAIN.AUTO_RESUME", False, "TRAIN.CHECKPOINT_FILE_PATH", start)
    assert start.exists()


def test_a_stop_says_how_to_resume(out, inject):
    inject("step 2 0 SIGTERM")
    with pytest.raises(Stopped, match=r"add TRAIN.AUTO_RESUME True"):
        run_here(TOY, out, "TRAIN.AUTO_RESUME", False)


def test_checkpoints_by_the_minute(out, inject):
    inject("update 5 0 raise")
    with pytest.raises(ZeroDivisionError):
        run_here(TOY, out, "TRAIN.CHECKPOINT_MINUTES", 1e-9)
    assert checkpoint_names(out) == [f"checkpoint_resume_0000000{n}.pyth" for n in (3, 4)]


def test_a_checkpoint_is_saved_every_15_minutes_by_default(out, inject, monkeypatch):
    minutes = itertools.count(step=4)  # The clock is read once in each step, and once for a save.
    clock = mock.Mock(monotonic=lambda: 60 * next(minutes))
    for module in ("trainer", "checkpointer"):
        monkeypatch.setattr(f"slowvid.engine.{module}.time", clock)
    inject("update 6 0 raise")
    with pytest.raises(ZeroDivisionError):
        run_here(TOY, out)
    assert checkpoint_names(out) == ["checkpoint_resume_00000004.pyth"]


def test_pyslowfasts_checkpoint_in_the_folder_gives_weights_and_epoch(tmp_path, out):
    run_here(TOY, tmp_path / "first")
    (out / "checkpoints").mkdir(parents=True)
    theirs = {"epoch": 1, "model_state": newest(tmp_path / "first")["model_state"], "cfg": ""}
    torch.save(theirs, out / "checkpoints/checkpoint_epoch_00002.pyth")
    run_here(TOY, out)
    [epoch] = records(out, "train_epoch")
    assert epoch["epoch"] == 3
    assert epoch["loss"] < records(tmp_path / "first", "train_epoch")[0]["loss"]


def test_a_run_lives_in_an_object_store(tmp_path, inject, object_store, undisturbed):
    inject("step 9 0 SIGTERM")
    with pytest.raises(Stopped):
        run_here(TOY, "store://run", *EVERYTHING[:-2])
    run_here(TOY, "store://run", *EVERYTHING[:-2])
    assert_same_state(object_store / "run", undisturbed)
    assert results(object_store / "run") == results(undisturbed)
