"""A sweep's folder: giving all runs one split, and remembering the results of finished runs."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from typing import Any

from slowvid.checkpoint.user_code import code_hashes
from slowvid.config import CfgNode
from slowvid.config.fingerprint import config_values
from slowvid.engine.job.output import final_records
from slowvid.engine.sweep.grid import PlannedRun
from slowvid.runs.files import (
    SPLITS_FOLDER,
    SWEEP_RESULT_FILE,
    SWEEP_VIDEOS_FILE,
    holds_checkpoints,
    runs_of_sweep,
)
from slowvid.runs.sweep_results import RunResults, SettingResults
from slowvid.utils.files import atomic_write, read_text

_FORMAT_VERSION = 1


class SweepFolder:
    """The folder of a sweep, which may hold the runs of an earlier command.

    Args:
        cfg: The config, whose `OUTPUT_DIR` is the sweep's folder.
        runs: The runs of this command.
    """

    def __init__(self, cfg: CfgNode, runs: Sequence[PlannedRun]) -> None:
        self._path, self._runs = cfg.OUTPUT_DIR, runs
        self._is_on_one_machine = cfg.NUM_SHARDS == 1
        self._inputs = {run.name: _hash_of_inputs(run.cfg) for run in runs}
        #: The results of the runs that have finished with today's config and code.
        self._results: dict[str, RunResults] = {}
        for run in runs:
            saved = self._read_saved(run)
            if saved.get("inputs") == self._inputs[run.name]:
                self._results[run.name] = saved["results"]
        # One finished run is resumed in any case, since that checks that the data is unchanged.
        self._first_finished = next(iter(self._results), None)

    def can_skip(self, run: PlannedRun) -> bool:
        """Tell whether a run has finished with this config and code, and need not be started."""
        # Several machines must start the same runs, but they may not share this folder.
        may_skip = self._is_on_one_machine and run.cfg.TRAIN.AUTO_RESUME
        return may_skip and run.name in self._results and run.name != self._first_finished

    def has_finished_before(self, run: PlannedRun) -> bool:
        """Tell whether a run has finished with any config. If it fails now, that has changed."""
        return bool(self._read_saved(run))

    def prepare(self, run: PlannedRun) -> None:
        """Give a run that is about to start the split of the runs before it."""
        folder = run.cfg.OUTPUT_DIR
        if holds_checkpoints(folder) or run.cfg.SHARD_ID != 0:
            return
        trained = (other for other in runs_of_sweep(self._path) if _has_trained(other))
        reference = next(trained, None)
        if reference is None:  # No run depends on the videos yet, so they may still be corrected.
            with contextlib.suppress(FileNotFoundError):
                os.remove(os.path.join(self._path, SWEEP_VIDEOS_FILE))
        elif reference != folder and os.path.isdir(os.path.join(reference, SPLITS_FOLDER)):
            for name in os.listdir(os.path.join(reference, SPLITS_FOLDER)):
                with (
                    open(os.path.join(reference, SPLITS_FOLDER, name), "rb") as source,
                    atomic_write(os.path.join(folder, SPLITS_FOLDER, name)) as target,
                ):
                    shutil.copyfileobj(source, target)

    def record_results(self, run: PlannedRun) -> None:
        """Save the final validation and test records of a run that has just finished."""
        self._results[run.name] = results = final_records(run.cfg)
        content = {"inputs": self._inputs[run.name], "results": results}
        with atomic_write(os.path.join(run.cfg.OUTPUT_DIR, SWEEP_RESULT_FILE), "w") as file:
            json.dump({"format_version": _FORMAT_VERSION, **content}, file, indent=1)

    def first_results(self) -> tuple[CfgNode, RunResults]:
        """Return the config and the final records of the first run that has finished."""
        run = next(run for run in self._runs if run.name in self._results)
        return run.cfg, self._results[run.name]

    def results_by_setting(self) -> list[SettingResults]:
        """Return each setting, in the grid's order, with the results of its finished runs."""
        runs_by_folder: dict[str, list[PlannedRun]] = {}
        for run in self._runs:
            runs_by_folder.setdefault(os.path.dirname(run.name), []).append(run)
        settings = []
        for folder, runs in runs_by_folder.items():
            finished = [self._results[run.name] for run in runs if run.name in self._results]
            settings.append(SettingResults(runs[0].setting, folder, finished, len(runs)))
        return settings

    def _read_saved(self, run: PlannedRun) -> dict[str, Any]:
        """Return a run's saved results. Without a readable file, the run is simply resumed."""
        path = os.path.join(run.cfg.OUTPUT_DIR, SWEEP_RESULT_FILE)
        with contextlib.suppress(ValueError):
            saved = json.loads(read_text(path)) if os.path.isfile(path) else {}
            if isinstance(saved, dict) and saved.get("format_version") == _FORMAT_VERSION:
                return saved
        return {}


def _has_trained(folder: str) -> bool:
    return holds_checkpoints(folder) or os.path.isfile(os.path.join(folder, SWEEP_RESULT_FILE))


def _hash_of_inputs(cfg: CfgNode) -> str:
    """Return a hash of a run's config and of the user's code."""
    inputs = json.dumps([config_values(cfg), code_hashes(cfg)], sort_keys=True, default=str)
    return hashlib.sha256(inputs.encode()).hexdigest()
