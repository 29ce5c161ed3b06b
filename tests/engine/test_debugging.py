"""Debugging runs, and anomaly detection."""

import json
import re
from collections import Counter

import pytest
import torch
from torch import nn

from slowvid.config import load_config
from slowvid.engine import Hook, run_job
from slowvid.inference import Predictor
from slowvid.results.runs import read_runs
from slowvid.tasks import TASK_REGISTRY
from slowvid.utils.errors import UserError
from tests.engine.runs import JOURNAL, TINY, TOY, assert_same_state, journal, table
from tests.engine.toy import Toy
from tests.inference.support import QUIET
from tests.support import Ranks, records, run_here

ANOMALY = ("TRAIN.DETECT_ANOMALY", True)
WITH_TRAP = ("PROJECTS", f"[tests.engine.toy, {__name__}]", "TASK_NAME", "toy_with_trap")


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "debug" not in path.parts)
    return {path: path.read_bytes() for path in files}


def test_a_debugging_run_keeps_apart_from_a_real_run(out):
    run_here(TOY, out, "SOLVER.MAX_EPOCH", 1)
    real_files = files_in(out)
    for number in (1, 2):
        results = run_job(load_config(TOY, ["OUTPUT_DIR", out, "DEBUG_RUN.QUICK", True]))
        folder = out / f"debug/quick_{number}"
        kinds = Counter(record["_type"] for record in records(folder))
        assert [kinds[kind] for kind in ("train_iter", "train_epoch", "val_epoch")] == [2, 1, 1]
        assert results["test"]["step"] == 2
        assert "Resuming" not in (folder / "stdout.log").read_text()
    assert files_in(out) == real_files
    assert "debugging run" in read_runs([str(folder)])[0].notes[0]
    with pytest.raises(UserError, match="holds a debugging run"):
        run_here(TOY, folder)


def test_a_quick_run_reads_few_videos_of_every_class(recordings, out, caplog):
    data = ("TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", recordings)
    stages = ("TRAIN.BEST_METRIC", "auc", "TRAIN.THRESHOLD_BY", "f1", "BN.USE_PRECISE_STATS", True)
    stages += ("MODEL.POSITIVE_CLASS", "b")
    run_here(TINY, out, *QUIET, *data, *stages, "DEBUG_RUN.QUICK", True)
    folder = out / "debug/quick_1"
    rows = table(folder / "test_predictions.csv")
    assert len(rows) <= 9 and {row["label_name"] for row in rows} == {"a", "b"}
    assert "from 12 videos" in (folder / "stdout.log").read_text()
    caplog.clear()
    assert Predictor(folder).class_names == ["a", "b"]
    assert "is of a debugging run" in caplog.text


class SameInput(Hook):
    """Fails unless the model gets the same input in every step, although the hook changes it."""

    first = None

    def after_step(self, run, clock, batch, out):
        self.first = batch["x"].clone() if self.first is None else self.first
        assert torch.equal(batch["x"], self.first)
        batch["x"].zero_()


def test_one_fixed_batch_is_overfitted(out):
    hooks = ("HOOKS", f"[tests.engine.toy.Journal, {__name__}.SameInput]")
    run_here(TOY, out, "DEBUG_RUN.OVERFIT_STEPS", 40, "SOLVER.WARMUP_EPOCHS", 2, *hooks)
    folder = out / "debug/overfit_1"
    assert len(journal(folder)) == 40 and len({tuple(row[1:]) for row in journal(folder)}) == 1
    assert {record["_type"] for record in records(folder)} == {"train_iter", "train_epoch"}
    assert {record["lr"] for record in records(folder)} == {0.05}
    log = (folder / "stdout.log").read_text()
    first, last = map(float, re.search(r"loss went from (\S+) to (\S+) in 40 steps", log).groups())
    assert last < first / 50
    assert load_config(folder / "resolved_config.yaml").DEBUG_RUN.OVERFIT_STEPS == 40


@pytest.mark.slow
def test_each_ranks_trace_has_the_phases_of_each_step(out):
    Ranks(TOY, out, "DEBUG_RUN.PROFILE_STEPS", 2, "LOG_PERIOD", 1, count=2).succeed()
    phases = ("wait for data", "forward and backward", "backward", "optimizer step", "log")
    for rank in range(2):
        events = json.loads((out / f"debug/profile_1/trace_rank_{rank}.json").read_text())
        names = Counter(event["name"] for event in events["traceEvents"])
        assert [names[f"slowvid: {phase}"] for phase in phases] == [2] * len(phases)
        assert "aten::" in (out / f"debug/profile_1/operators_rank_{rank}.txt").read_text()
    assert records(out / "debug/profile_1")[-1]["step"] == 5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("DEBUG_RUN.QUICK", True, "DEBUG_RUN.OVERFIT_STEPS", 5), "Set one at a time"),
        (("DEBUG_RUN.QUICK", True, "TRAIN.ENABLE", False), "TRAIN.ENABLE is False"),
        (("DEBUG_RUN.PROFILE_STEPS", 16), "more than the run's 18"),
        ((*ANOMALY, "COMPILE", True), "Add COMPILE False"),
    ],
)
def test_refusals(out, overrides, message):
    with pytest.raises(UserError, match=message):
        run_here(TOY, out, *overrides)


class Trap(nn.Module):
    """Makes the fault that `kind` names in its third training step."""

    kind = ""

    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU(inplace=True)
        self.mask = nn.Identity()
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        self.steps += self.training
        kind = self.kind if self.steps == 3 else ""
        x = x + self.mask(torch.tensor(-torch.inf)).exp()  # This infinity does no harm.
        if kind == "forward":
            x = x / 0
        if kind == "backward":
            x = x + (x - x).sqrt()
        return self.relu(x)


@TASK_REGISTRY.register()
class ToyWithTrap(Toy):
    def build_nets(self):
        model = super().build_nets()["model"]
        return {"model": model.insert(3, Trap())}


@pytest.mark.parametrize(
    ("kind", "finding"),
    [
        ("forward", "relu (ReLU), whose input from the layer model.3 (Trap) was not finite"),
        ("backward", "backward pass of the layer model.3 (Trap), in SqrtBackward0"),
        ("loss", "the task's own code, such as the loss function"),
    ],
)
def test_the_advice_on_a_nan_names_the_layer(out, monkeypatch, inject, kind, finding):
    monkeypatch.setattr(Trap, "kind", kind)
    for overrides, expected in (((), "add TRAIN.DETECT_ANOMALY True"), (ANOMALY, finding)):
        if kind == "loss":
            inject("step 3 0 nan")
        with pytest.raises(UserError, match="not finite at step 3") as error:
            run_here(TOY, out, *WITH_TRAP, *overrides)
        assert expected in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_the_anomaly_of_another_rank_is_named(out, inject, strategy):
    inject("step 2 1 nan")
    ranks = Ranks(TOY, out, *ANOMALY, "DIST_STRATEGY", strategy, count=2)
    assert ranks.wait() == [1, 1]
    assert "on rank 1. That step was not applied. It first appears in the task" in ranks.output


def test_anomaly_detection_changes_no_result(tmp_path):
    options = ("TASK_NAME", "toy_in_turn", "TOY.CRITIC", True, "SOLVER.ACCUM_STEPS", 2, *JOURNAL)
    options += ("SOLVER.MAX_EPOCH", 1, "SOLVER.EMA_DECAY", 0.5)
    run_here(TOY, tmp_path / "plain", *options)
    run_here(TOY, tmp_path / "watched", *options, *ANOMALY)
    assert_same_state(tmp_path / "plain", tmp_path / "watched")
