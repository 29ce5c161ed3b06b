"""MLflow and Weights & Biases, with local files and with loopback ports that never answer."""

import contextlib
import importlib.util
import os
import socket

import pytest

from slowvid.engine.hooks import trackers
from slowvid.utils.errors import UserError
from slowvid.utils.signals import Stopped
from tests.engine.hooks.support import local_mlflow
from tests.engine.runs import TOY
from tests.support import records, run_here

CONFIG_DEFAULTS = {"SERVICE": {"API_KEY": "hunter2", "URL": "https://me:hunter2@example.invalid/a"}}
WITH_SECRETS = ("PROJECTS", f"[tests.engine.toy, {__name__}]")


@pytest.fixture
def silent_server():
    """The URL of a port that accepts connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    """Keep the libraries from the user's accounts, and fail if they try to reach another host."""
    for name in list(os.environ):
        if name.upper().startswith(("MLFLOW_", "WANDB_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(trackers, "SECONDS_TO_FINISH", 300)  # The machine may be busy.
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = {
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), address),
            "NO_PROXY": "127.0.0.1",
            "HOME": str(tmp_path),
            "DO_NOT_TRACK": "true",
            **local_mlflow(tmp_path),
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_BASE_URL": address,
            "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": address,
            "WANDB_MODE": "offline",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield
        proxy.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            connection, _ = proxy.accept()
            pytest.fail(f"A request went to another host: {connection.recv(200)}")


def log_of(folder):
    return (folder / "stdout.log").read_text()


@pytest.mark.slow
def test_mlflow_gets_one_whole_run_although_its_server_was_down(
    out, inject, monkeypatch, silent_server
):
    options = (*WITH_SECRETS, "MLFLOW.ENABLE", True)
    with monkeypatch.context() as server_down:
        server_down.setenv("MLFLOW_TRACKING_URI", silent_server)
        server_down.setattr(trackers, "SECONDS_TO_FINISH", 3)
        run_here(TOY, out, *options, "SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False)
    assert "MLflow lacks some records" in log_of(out)
    inject("step 9 0 SIGTERM")
    with pytest.raises(Stopped):
        run_here(TOY, out, *options, "SOLVER.MAX_EPOCH", 2)
    client = importlib.import_module("mlflow").MlflowClient()
    experiments = [client.get_experiment_by_name("slowvid").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["KILLED"]

    run_here(TOY, out, *options, "SOLVER.MAX_EPOCH", 3)
    [run] = client.search_runs(experiments)
    assert run.info.status == "FINISHED" and log_of(out).count("MLflow lacks") == 1
    for kind, field in (("train_iter", "loss"), ("val_epoch", "auc"), ("test_final", "top1_err")):
        history = client.get_metric_history(run.info.run_id, f"{kind}/{field}")
        expected = [(record["step"], record[field]) for record in records(out, kind)]
        assert sorted((point.step, point.value) for point in history) == expected
    parameters = run.data.params
    assert parameters["SOLVER.BASE_LR"] == "0.05" and "hunter2" not in str(parameters)
    assert [parameters[f"SOLVER.MAX_EPOCH{end}"] for end in ("", " from step 9")] == ["2", "3"]


@pytest.mark.slow
def test_wandb_resumes_its_run_and_keeps_it_in_files_if_its_server_is_down(
    out, monkeypatch, silent_server
):
    options = (*WITH_SECRETS, "WANDB.ENABLE", True)
    run_here(TOY, out, *options, "SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False)
    assert "Weights & Biases" not in log_of(out)
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("WANDB_BASE_URL", silent_server)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    run_here(TOY, out, *options, "SOLVER.MAX_EPOCH", 2)
    assert "Logging offline" in log_of(out) and "lacks some records" not in log_of(out)

    first, second = sorted(out.glob("wandb/offline-run-*/run-*.wandb"))
    run_id = (out / "tracker_run_id.txt").read_text().strip()
    assert first.name == second.name == f"run-{run_id}.wandb"
    for path, kind, field in ((first, "train_epoch", "loss"), (second, "test_final", "auc")):
        content = path.read_bytes()
        assert b"SOLVER.BASE_LR" in content and b"hunter2" not in content
        assert f"{kind}/{field}".encode() in content
        assert repr(records(out, kind)[0][field]).encode() in content


def test_a_fresh_start_is_a_new_tracker_run(out):
    run_here(TOY, out, "SOLVER.MAX_EPOCH", 1)
    first_id = trackers._run_id(str(out))
    run_here(TOY, out, "SOLVER.MAX_EPOCH", 2)
    assert trackers._run_id(str(out)) == first_id
    run_here(TOY, out, "SOLVER.MAX_EPOCH", 1, "TRAIN.AUTO_RESUME", False)
    assert trackers._run_id(str(out)) != first_id


def test_a_missing_library_is_named(out, monkeypatch):
    monkeypatch.setattr(trackers.WandbTracker, "library", "not_installed")
    with pytest.raises(UserError, match=r"pip install 'slowvid\[not_installed\]'"):
        run_here(TOY, out, "WANDB.ENABLE", True)
