"""The names of the results in a run's folder, for those who write them and those who read them."""

import contextlib
import os

from slowvid.utils.files import pathmgr
from slowvid.utils.provisional import new_files_removed_on_error

LOG_FILE = "stdout.log"
METRICS_FILE = "metrics.jsonl"
EVALUATIONS_FILE = "evaluations.csv"
TEST_MANIFEST_FILE = "test_manifest.json"
SPLITS_FOLDER = "splits"


def fold_folder(output_dir: str, fold: int | str) -> str:
    return os.path.join(output_dir, f"fold_{fold}")


def code_record_path(output_dir: str, task: str) -> str:
    """Runs with different values of `TASK` can share a folder, as their checkpoints do."""
    return os.path.join(output_dir, f"{task}_code_record.json" if task else "code_record.json")


def holds_checkpoints(output_dir: str) -> bool:
    folder = os.path.join(output_dir, "checkpoints")
    names = pathmgr.ls(folder) if pathmgr.isdir(folder) else []
    return any("checkpoint_" in name and name.endswith(".pyth") for name in names)


def provisional_splits(output_dir: str) -> contextlib.AbstractContextManager[None]:
    """For commands that train nothing: if they fail, they take back the splits that they saved."""
    had_checkpoints = holds_checkpoints(output_dir)
    return new_files_removed_on_error(
        [os.path.join(output_dir, SPLITS_FOLDER)],
        # A training job may have started meanwhile, with the new split.
        unless=lambda: holds_checkpoints(output_dir) and not had_checkpoints,
    )


def predictions_path(output_dir: str, set_name: str) -> str:
    suffix = f"_{set_name}" if set_name else ""
    return os.path.join(output_dir, f"test_predictions{suffix}.csv")
