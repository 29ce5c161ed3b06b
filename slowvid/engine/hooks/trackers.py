"""The hooks that pass a run's config and records on to MLflow and to Weights & Biases."""

import contextlib
import importlib.util
import json
import logging
import math
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import uuid
from typing import Any

from slowvid.config import CfgNode
from slowvid.config.fingerprint import config_values
from slowvid.engine.hooks.base import Hook, Run
from slowvid.runs.files import TRACKER_ID_FILE
from slowvid.runs.folder import RunFolder
from slowvid.trackers.messages import FAILED, FINISHED, STOPPED, Metrics, RunDescription
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.files import atomic_write, is_local, pathmgr, read_text
from slowvid.utils.signals import Stopped
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)

#: How long a job that has ended waits for a tracker to take the remaining records.
SECONDS_TO_FINISH = 30.0
# The user's environment overrides these.
_SENDER_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # The sender tries again by itself.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "WANDB_ERROR_REPORTING": "false",
}
# Matches the names of options, such as a project's, whose text is a credential.
_CREDENTIAL = re.compile(r"(?:^|[._])(?:TOKEN|SECRET|PASSWORD|PASSWD|(?:API)?KEY|CREDENTIALS?)\b")


class _Tracker(Hook):
    """Feeds a sender process, `slowvid.trackers.sender`, without ever waiting for it."""

    #: The name of the tracker's library, and of slowvid's extra that installs it.
    library: str
    title: str
    #: Whether the sender skips what its server has, so that it can be given the whole log.
    fills_gaps: bool
    #: What to tell the user if the tracker has not taken everything.
    advice: str

    def __init__(self, cfg: CfgNode, project: str) -> None:
        super().__init__(cfg)
        if importlib.util.find_spec(self.library) is None:
            raise UserError(
                f"{self.library.upper()}.ENABLE needs the package {self.library}. Install it with "
                f"`pip install 'slowvid[{self.library}]'`."
            )
        self._project = project
        self._sender: subprocess.Popen[str] | None = None
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def before_train(self, run: Run) -> None:
        self._start(run.step)

    def on_record(self, record: Record) -> None:
        if self._sender is None:  # The job only tests.
            self._start(record["step"])
        self._send(record)

    def close(self) -> None:
        if self._sender is None:
            return
        error = sys.exception()
        was_stopped = isinstance(error, Stopped | KeyboardInterrupt)
        self._outbox.put(STOPPED if was_stopped else FAILED if error else FINISHED)
        try:
            self._sender.wait(SECONDS_TO_FINISH)
        except subprocess.TimeoutExpired:
            os.killpg(self._sender.pid, signal.SIGKILL)
            self._sender.wait()
        for thread in self._threads:
            thread.join(timeout=1)
        if self._sender.returncode:
            logger.warning(f"{self.title} lacks some records of this job. {self.advice}")

    def _start(self, first_step: int) -> None:
        folder = self.cfg.OUTPUT_DIR
        description = RunDescription(
            tracker=self.library,
            run_id=_run_id(folder),
            run_name=without_secrets(folder),
            project=self._project,
            parameters=public_options(self.cfg),
            first_step=first_step,
            folder=folder if is_local(folder) else os.curdir,
            seconds_to_finish=SECONDS_TO_FINISH,
        )
        self._outbox.put(description)
        if self.fills_gaps:
            for line in RunFolder(folder).log_lines():
                if line.record:
                    self._send(line.record)
        self._sender = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "slowvid.trackers.sender"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_SENDER_ENVIRONMENT | dict(os.environ),
            text=True,
            errors="replace",
            start_new_session=True,  # It must outlive a signal to the job's process group.
        )
        for work in (self._write_messages, self._log_warnings):
            self._threads.append(threading.Thread(target=work, args=(self._sender,), daemon=True))
            self._threads[-1].start()

    def _send(self, record: Record) -> None:
        if record["_type"] == "val_iter":
            return  # All iterations of a validation have the same step.
        prefix = record["_type"]
        if record.get("set"):
            prefix += f"/{record['set']}"
        values = {
            f"{prefix}/{name}": value
            for name, value in record.items()
            if type(value) in (int, float) and math.isfinite(value) and name != "step"
        }
        self._outbox.put(Metrics(record["step"], values, time.time()))

    def _write_messages(self, sender: Any) -> None:
        """Write the outbox to the sender, up to the job's outcome, which is a string."""
        message = None
        with contextlib.suppress(OSError), sender.stdin as pipe:  # `close` reports a dead sender.
            while not isinstance(message, str):
                message = self._outbox.get()
                pipe.write(json.dumps(message, default=str) + "\n")
                pipe.flush()

    def _log_warnings(self, sender: Any) -> None:
        with sender.stdout as pipe:
            for line in pipe:
                logger.warning(f"{self.title}: {line.strip()}")


class MlflowTracker(_Tracker):
    """The hook for `MLFLOW.ENABLE`."""

    library, title, fills_gaps = "mlflow", "MLflow", True
    advice = "They are in metrics.jsonl. Run the same command again to send them."

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg, cfg.MLFLOW.EXPERIMENT)


class WandbTracker(_Tracker):
    """The hook for `WANDB.ENABLE`."""

    library, title, fills_gaps = "wandb", "Weights & Biases", False
    advice = "`wandb sync` uploads what is in its local files, and metrics.jsonl has everything."

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg, cfg.WANDB.PROJECT)


def _run_id(output_dir: str) -> str:
    """Return the id under which trackers know the run in this folder. The first call saves one."""
    path = os.path.join(output_dir, TRACKER_ID_FILE)
    saved_id = read_text(path).strip() if pathmgr.isfile(path) else ""
    if re.fullmatch(r"[0-9a-f]{32}", saved_id):
        return saved_id
    run_id = uuid.uuid4().hex
    with atomic_write(path, "w") as file:
        print(run_id, file=file)
    return run_id


def public_options(cfg: CfgNode) -> dict[str, Any]:
    """Return the config's values by dotted key, without the secrets of URLs or any credentials."""
    return {
        key: "REDACTED" if value and isinstance(value, str) and _CREDENTIAL.search(key) else value
        for key, value in config_values(cfg).items()
        if value != {}
    }
