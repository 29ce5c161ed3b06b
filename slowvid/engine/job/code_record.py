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

from slowvid.config import CfgNode
from slowvid.engine.job.user_code import user_modules
from slowvid.runs.files import code_record_path
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import atomic_write, pathmgr, read_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class CodeRecord:
    """The run's `code_record.json`, which has an entry for each job that trained it.

    It is compared as of the checkpoint after `step`, and a fresh start, at step 0, ignores it.
    Only the master process reads and writes it. A run without the file is not checked.
    """

    def __init__(self, cfg: CfgNode, step: int) -> None:
        self._cfg, self._path = cfg, code_record_path(cfg.OUTPUT_DIR, cfg.TASK)
        self._modules = user_modules(cfg)
        saved = _read(self._path) if step else {}
        self._step, self._finished_at = step, saved.get("finished_at_step")
        # A job that was killed before its first checkpoint has left nothing in the weights.
        self._jobs: list[dict[str, Any]] = [
            job
            for job in saved.get("jobs", [])
            if job["from_step"] < step or (job["from_step"] == step and not job["trains"])
        ]
        recorded = self._jobs[-1]["modules"] if self._jobs else {}
        #: The names of the user's modules that were edited since the run's last job.
        self.edited = [
            name
            for name, file in self._modules.items()
            if recorded.get(name, file.sha256) != file.sha256
        ]

    @property
    def affected_by_edits(self) -> list[str]:
        """The modules that may behave differently now. Any of them may import an edited one."""
        return list(self._modules) if self.edited else []

    def require_unchanged(self) -> None:
        """Call this when no training step is left, so that edited code would train nothing."""
        refused = self.edited
        if self._finished_at != self._step:  # A metric or hook may have raised after the last step.
            repairable = user_modules(self._cfg, ("HOOKS", "METRICS"))
            refused = [name for name in refused if name not in repairable]
        if refused and not self._cfg.TRAIN.ALLOW_CHANGED_CODE:
            raise UserError(
                f"The run in {self._cfg.OUTPUT_DIR} has finished training, and its code has been "
                f"edited since: {self._files(refused)}. Its weights are those of the earlier "
                "code. To train with the edited code, choose another OUTPUT_DIR. If the edit does "
                "not affect training, as with a repaired metric, set TRAIN.ALLOW_CHANGED_CODE True."
            )

    def warn_of_edits(self) -> None:
        if self.edited:
            logger.warning(
                f"The code has been edited since this run was trained: {self._files(self.edited)}. "
                "All steps so far were taken with the earlier code."
            )

    def add_job(self, has_steps_left: bool) -> None:
        """Record the current code, as that of the coming steps or as an accepted edit."""
        self.warn_of_edits()
        if not (has_steps_left or self.edited):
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
        """Call this once the job has validated and tested its last step."""
        if self._jobs and self._finished_at != self._step:
            self._finished_at = self._step
            self._save()

    def _files(self, modules: Iterable[str]) -> str:
        return some_of(str(self._modules[name].path) for name in modules)

    def _save(self) -> None:
        content = {"format_version": FORMAT_VERSION, "finished_at_step": self._finished_at}
        with atomic_write(self._path, "w") as file:
            json.dump(content | {"jobs": self._jobs}, file, indent=1)


def _read(path: str) -> dict[str, Any]:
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
        # Not `git status` or `git describe`, which run programs that a repository's config names.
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
