"""Which code a run was trained with: hashes of the user's modules, commits and package versions."""

import contextlib
import functools
import importlib.metadata
import json
import logging
import os
import platform
import subprocess
from collections.abc import Iterable
from typing import Any

from slowvid.checkpoint.user_code import user_modules
from slowvid.config import CfgNode
from slowvid.runs.files import code_record_path
from slowvid.utils.errors import UserError, ignoring_user_errors, some_of
from slowvid.utils.files import atomic_write, pathmgr, read_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class CodeRecord:
    """The run's `code_record.json`, which has an entry for each job that trained it.

    Only the master rank reads and writes the file. A run without the file is not checked.

    Args:
        cfg: The job's config, which names the user's modules.
        step: The step of the checkpoint that the job loads. The current code is compared with the
            code that trained this checkpoint. A fresh start, at step 0, ignores the file.
    """

    def __init__(self, cfg: CfgNode, step: int) -> None:
        self._cfg = cfg
        self._path = code_record_path(cfg.OUTPUT_DIR, cfg.TASK)
        self._modules = user_modules(cfg)
        saved = _read(self._path) if step else {}
        self._step = step
        self._finished_at = saved.get("finished_at_step")
        # A job that was killed before its first checkpoint has left nothing in the weights.
        self._jobs: list[dict[str, Any]] = [
            job
            for job in saved.get("jobs", [])
            if job["from_step"] < step or (job["from_step"] == step and not job["trains"])
        ]
        recorded_hashes = self._jobs[-1]["modules"] if self._jobs else {}
        #: The names of the user's modules that were edited since the run's last job.
        self.edited = [
            name
            for name, file in self._modules.items()
            if recorded_hashes.get(name, file.sha256) != file.sha256
        ]

    @property
    def affected_by_edits(self) -> list[str]:
        """All of the user's modules if any was edited, since each may import the edited module."""
        return list(self._modules) if self.edited else []

    def require_unchanged(self) -> None:
        """Raise an error if the user's code was edited. Call this when no training step is left.

        Edited code would train nothing then, and yet the results would seem to come from it.
        """
        forbidden_edits = self.edited
        if self._finished_at != self._step:
            # A metric or hook may have raised an error after the last step, so allow its repair.
            repairable = user_modules(self._cfg, ("HOOKS", "METRICS"))
            forbidden_edits = [name for name in forbidden_edits if name not in repairable]
        if forbidden_edits and not self._cfg.TRAIN.ALLOW_CHANGED_CODE:
            raise UserError(
                f"The run in {self._cfg.OUTPUT_DIR} has finished training, and its code has been "
                f"edited since: {self._paths(forbidden_edits)}. Its weights are those of the "
                "earlier code. To train with the edited code, choose another OUTPUT_DIR. If the "
                "edit does not affect training, as with a repaired metric, set "
                "TRAIN.ALLOW_CHANGED_CODE True."
            )

    def warn_of_edits(self) -> None:
        """Log a warning if the user's code was edited since the run's last job."""
        if self.edited:
            logger.warning(
                f"The code has been edited since this run was trained: {self._paths(self.edited)}. "
                "All steps so far were taken with the earlier code."
            )

    def add_job(self, has_steps_left: bool) -> None:
        """Add an entry for the current code.

        A job without steps left gets an entry only to record that an edit was accepted.
        """
        self.warn_of_edits()
        # The best checkpoint may be older than an edit with which the run went on training.
        accepts_earlier_edits = self._cfg.TRAIN.ALLOW_CHANGED_CODE and any(
            job["trains"] for job in self._jobs[-1:]
        )
        if not (has_steps_left or self.edited or accepts_earlier_edits):
            return
        folders = [os.getcwd(), *(str(file.path.parent) for file in self._modules.values())]
        self._jobs.append(
            {
                "from_step": self._step,
                "trains": has_steps_left,
                "modules": {name: file.sha256 for name, file in self._modules.items()},
                "git_commits": _git_commits([*folders, os.path.dirname(__file__)]),
                "python": platform.python_version(),
                "packages": _package_versions(),
            }
        )
        self._save()

    def mark_finished(self) -> None:
        """Record that the job has validated and tested its last step."""
        if self._jobs and self._finished_at != self._step:
            self._finished_at = self._step
            self._save()

    def _paths(self, modules: Iterable[str]) -> str:
        return some_of(str(self._modules[name].path) for name in modules)

    def _save(self) -> None:
        content = {"format_version": FORMAT_VERSION, "finished_at_step": self._finished_at}
        with atomic_write(self._path, "w") as file:
            json.dump(content | {"jobs": self._jobs}, file, indent=1)


def accepted_hashes(output_dir: str, task: str, step: int) -> set[str]:
    """Return the hashes of the edited modules that a run has accepted for its weights of `step`."""
    hashes: set[str] = set()
    for job in _read(code_record_path(output_dir, task)).get("jobs", []):
        if not job["trains"] and job["from_step"] >= step:
            hashes.update(job["modules"].values())
    return hashes


def trained_hashes(output_dir: str, task: str) -> dict[str, str]:
    """Return the hashes of the user's modules in the run's latest training job, by module name."""
    with ignoring_user_errors():
        jobs = _read(code_record_path(output_dir, task)).get("jobs", [])
        return next((job["modules"] for job in reversed(jobs) if job["trains"]), {})
    return {}


def has_finished(output_dir: str, task: str) -> bool:
    """Tell whether the run's latest training job has validated and tested its last step."""
    with ignoring_user_errors():
        saved = _read(code_record_path(output_dir, task))
        finished_at = saved.get("finished_at_step") or 0
        # A run that was trained on after it had finished has a job that starts at that step.
        jobs = (job for job in saved.get("jobs", []) if job["trains"])
        return finished_at > max((job["from_step"] for job in jobs), default=0)
    return False


def _read(path: str) -> dict[str, Any]:
    """Return the content of a code record, or nothing if there is no such file."""
    if not pathmgr.isfile(path):
        return {}
    saved = read_json(path)
    with contextlib.suppress(KeyError, TypeError):
        has_all_fields = all(
            {"from_step", "trains", "modules"} <= set(job) for job in saved["jobs"]
        )
        if saved["format_version"] == FORMAT_VERSION and has_all_fields:
            return saved
    raise UserError(f"{path} is damaged. Delete it to go on without comparing the run's code.")


def _git_commits(folders: Iterable[str]) -> dict[str, str]:
    """Return the commit of each git repository that holds one of the folders."""
    commits = {}
    for folder in dict.fromkeys(folders):
        # `git status` and `git describe` would run programs that a repository's config names.
        command = ["git", "-C", folder, "rev-parse", "--show-toplevel", "HEAD"]
        try:
            output = subprocess.run(command, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            continue  # There is no git, no repository or no commit.
        repository, _, commit = os.fsdecode(output).strip().rpartition("\n")
        commits[repository] = commit
    return commits


@functools.cache
def _package_versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        if "Name" in metadata:  # Of two installed versions, Python imports the first.
            versions.setdefault(metadata["Name"], metadata["Version"])
    return dict(sorted(versions.items()))
