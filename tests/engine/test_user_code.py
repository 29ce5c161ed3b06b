"""A run records its code, and a finished run whose code has changed is an error."""

import hashlib
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import pytest

from slowvid.checkpoint.user_code import user_modules
from slowvid.config import load_config
from slowvid.engine import Stopped
from slowvid.utils.errors import UserError
from tests.engine.runs import TOY, assert_same_state, newest
from tests.support import Ranks, records, run_here

METRIC = """\
from slowvid.meters import Metric

class Count(Metric):
    def rows(self, out, batch):
        return {"COLUMN": batch["index"]}

    def compute(self, table):
        return {"count": len(table["COLUMN"]) // DIVISOR}
"""
WORKING = METRIC.replace("DIVISOR", "1")
PROJECT = ("PROJECTS", "[tests.engine.toy, my_project.py]")
ENDS_EARLY = ("TRAIN.BEST_METRIC", "count", "TRAIN.BEST_MODE", "max", "TRAIN.PATIENCE", 1)
COUNTING = ("METRICS", "[my_metric.py:Count]")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a module in the working folder, and forget the imported ones, as a new process does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def write(name, source):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(source)
        forget()

    write("my_project.py", "import my_helper")
    write("my_helper.py", "SCALE = 1")
    write("my_metric.py", WORKING)
    yield write
    forget()


def test_the_users_imports_are_followed_and_libraries_are_not(write):
    write("my_project.py", "import os, torch, my_helper\ndef later():\n    import my_tools.late")
    write("my_tools/__init__.py", "")
    write("my_tools/late.py", "from . import inner\nfrom .other import name\nimport not_installed")
    for name in ("my_tools/inner.py", "my_tools/other.py", "my_tools/unused.py", "my_unused.py"):
        write(name, "name = 1")
    found = user_modules(load_config(TOY, [*PROJECT, *COUNTING]))
    assert {name for name in found if not name.startswith("tests")} == {
        *("my_project", "my_helper", "my_metric"),
        *("my_tools", "my_tools.late", "my_tools.inner", "my_tools.other"),
    }


def test_a_run_records_its_code_its_commit_and_the_packages(write, tmp_path, out):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    run_here(TOY, out, *PROJECT)
    [job] = json.loads((out / "code_record.json").read_text())["jobs"]
    assert job["modules"]["my_helper"] == hashlib.sha256(b"SCALE = 1").hexdigest()
    commit = subprocess.check_output([*git, "log", "--format=%H"], text=True).strip()
    assert job["git_commits"][str(tmp_path)] == commit
    assert job["packages"]["torch"] == importlib.metadata.version("torch")


@pytest.mark.parametrize(
    ("edited", "ending"), [("my_helper.py", ()), ("my_metric.py", ()), ("my_helper.py", ENDS_EARLY)]
)
def test_a_finished_run_with_edited_code_is_an_error(write, out, edited, ending):
    options = (*PROJECT, *COUNTING, *ending)
    run_here(TOY, out, *options)
    assert newest(out)["step"] == (12 if ending else 18)
    write(edited, Path(edited).read_text() + "\nEDITED = True")
    for _ in range(2):
        with pytest.raises(UserError, match=f"edited since: .*{edited}.*ALLOW_CHANGED_CODE"):
            run_here(TOY, out, *options)
    assert len(records(out, "test_final")) == 1
    run_here(TOY, out, *options, "TRAIN.ALLOW_CHANGED_CODE", True)
    run_here(TOY, out, *options)  # The edit is accepted for good.
    assert records(out, "test_final")[-1]["count"]


def test_edited_code_counts_only_once_it_has_trained(write, out):
    run_here(TOY, out, *PROJECT)
    write("my_helper.py", "SCALE = 2")
    run_here(TOY, out, *PROJECT, "SOLVER.MAX_EPOCH", 4)
    run_here(TOY, out, *PROJECT, "SOLVER.MAX_EPOCH", 4)
    jobs = json.loads((out / "code_record.json").read_text())["jobs"]
    assert [job["from_step"] for job in jobs] == [0, 18]
    (out / "checkpoints/checkpoint_epoch_00004.pyth").unlink()
    with pytest.raises(UserError, match="edited since"):
        run_here(TOY, out, *PROJECT)


def test_a_test_refuses_edited_projects_and_accepts_edited_metrics(write, tmp_path, out):
    run_here(TOY, out, *PROJECT, *COUNTING)
    weights = ("TEST.CHECKPOINT_FILE_PATH", out / "checkpoints/checkpoint_epoch_00003.pyth")
    test_only = (*PROJECT, *COUNTING, "TRAIN.ENABLE", False, weights[0], str(weights[1]))
    write("my_metric.py", WORKING + "\nEDITED = True")
    run_here(TOY, out, *test_only)
    write("my_helper.py", "SCALE = 2")
    for folder in (out, tmp_path / "elsewhere"):
        with pytest.raises(UserError, match=r"my_helper\.py differs.*ALLOW_CHANGED_CODE True"):
            run_here(TOY, folder, *test_only)
    run_here(TOY, tmp_path / "elsewhere", *test_only, "TRAIN.ALLOW_CHANGED_CODE", True)
    assert len(records(tmp_path / "elsewhere", "test_final")) == 1


def test_editing_a_file_during_training_does_not_stop_the_test(write, out):
    edit = "open('my_helper.py', 'w').write('SCALE = 2')"
    write("my_metric.py", WORKING.replace('return {"count"', f'{edit}; return {{"count"'))
    run_here(TOY, out, *PROJECT, *COUNTING)
    assert Path("my_helper.py").read_text() == "SCALE = 2"
    assert len(records(out, "test_final")) == 1


@pytest.mark.parametrize(
    "failing_call", [1, *(pytest.param(call, marks=pytest.mark.slow) for call in (2, 6, 7))]
)
def test_a_run_goes_on_after_its_metric_is_repaired(write, tmp_path, out, failing_call):
    """`compute` is called for each epoch's training and validation, and then for the test."""
    run_here(TOY, tmp_path / "undisturbed")
    counter = "import itertools\ncalls = itertools.count(1)\n"
    write("my_metric.py", counter + METRIC.replace("DIVISOR", f"(next(calls) != {failing_call})"))
    with pytest.raises((ZeroDivisionError, UserError)):
        run_here(TOY, out, *COUNTING)
    write("my_metric.py", WORKING.replace("COLUMN", "renamed"))
    run_here(TOY, out, *COUNTING)
    assert_same_state(out, tmp_path / "undisturbed")
    [test] = records(out, "test_final")
    assert test["count"] == test["num_videos"]


@pytest.mark.slow
def test_a_metric_can_be_added_when_resuming_on_more_ranks(tmp_path, out, inject):
    inject("step 9 0 SIGTERM")
    with pytest.raises(Stopped):
        run_here(TOY, out)
    (metric := tmp_path / "my_metric.py").write_text(WORKING)
    Ranks(TOY, out, "METRICS", f"[{metric}:Count]", count=2).succeed()
    assert [epoch.get("count") for epoch in records(out, "train_epoch")] == [None, None, 36]


@pytest.mark.parametrize("change", ["added", "removed", "edited", "none"])
def test_metrics_can_change_in_the_middle_of_an_epoch(write, tmp_path, out, inject, change):
    run_here(TOY, tmp_path / "undisturbed")
    inject("step 9 0 SIGTERM")
    with pytest.raises(Stopped):
        run_here(TOY, out, *(() if change == "added" else COUNTING))
    if change == "edited":
        write("my_metric.py", WORKING.replace("COLUMN", "renamed"))
    run_here(TOY, out, *(() if change == "removed" else COUNTING))
    epochs, expected = (records(run, "train_epoch") for run in (out, tmp_path / "undisturbed"))
    for field in ("loss", "top1_err", "num_videos"):
        assert [epoch[field] for epoch in epochs] == [epoch[field] for epoch in expected]
    counts = {"added": [None, None, 36], "removed": [36, None, None], "edited": [36, None, 36]}
    assert [epoch.get("count") for epoch in epochs] == counts.get(change, [36, 36, 36])
