"""The names of the files in a run's output folder, shared by their writers and their readers."""

import contextlib
import glob
import os

from slowvid.utils.files import pathmgr
from slowvid.utils.provisional import new_files_removed_on_error

#: The config of the latest training job, and that of a later job which only tested.
CONFIG_FILE = "resolved_config.yaml"
TEST_CONFIG_FILE = "resolved_test_config.yaml"
LOG_FILE = "stdout.log"
METRICS_FILE = "metrics.jsonl"
EVALUATIONS_FILE = "evaluations.csv"
TEST_MANIFEST_FILE = "test_manifest.json"
REPORT_FILE = "report.html"
#: Holds the id under which MLflow and Weights & Biases know the run.
TRACKER_ID_FILE = "tracker_run_id.txt"
#: In a sweep's folder: its table in two formats, and a summary of the videos that all runs use.
SWEEP_TABLE_FILE = "sweep.csv"
SWEEP_LATEX_FILE = "sweep.tex"
SWEEP_VIDEOS_FILE = "sweep_videos.json"
#: In the folder of a sweep's finished run: its final records.
SWEEP_RESULT_FILE = "sweep_result.json"
#: Each debugging run has a folder of its own under DEBUG_FOLDER, and this file in it.
DEBUG_MARKER_FILE = "DEBUGGING_RUN.txt"
DEBUG_FOLDER = "debug"

CHECKPOINTS_FOLDER = "checkpoints"
SPLITS_FOLDER = "splits"
TRAIN_VISUALS_FOLDER = "visuals"
VAL_VISUALS_FOLDER = "val_visuals"
#: In a cross-validation, each fold's folder has its train, val and test lists in this sub-folder.
FOLD_LISTS_FOLDER = "lists"

#: The results of `folder_use`.
CROSS_VALIDATION, SWEEP, DEBUGGING_RUN = "a cross-validation", "a sweep", "a debugging run"


def predictions_path(output_dir: str, set_name: str) -> str:
    """Return the path of a test set's prediction table. An unnamed set has an empty name."""
    suffix = f"_{set_name}" if set_name else ""
    return os.path.join(output_dir, f"test_predictions{suffix}.csv")


def final_folder(output_dir: str) -> str:
    """Return the output folder of the model that `crossval --final` trains on all videos."""
    return os.path.join(output_dir, "final")


def fold_folder(output_dir: str, fold: int | str) -> str:
    """Return the output folder of one fold of a cross-validation. Folds are numbered from 1."""
    return os.path.join(output_dir, f"fold_{fold}")


def folder_use(output_dir: str) -> str:
    """Return what a folder holds if that is anything but an ordinary run, or else ""."""
    markers = {
        CROSS_VALIDATION: os.path.join(fold_folder(output_dir, 1), FOLD_LISTS_FOLDER, "train.csv"),
        SWEEP: os.path.join(output_dir, SWEEP_VIDEOS_FILE),
        DEBUGGING_RUN: os.path.join(output_dir, DEBUG_MARKER_FILE),
    }
    return next((use for use, path in markers.items() if pathmgr.isfile(path)), "")


def runs_of_sweep(output_dir: str) -> list[str]:
    """Return the folders of the runs that have started in a sweep's local folder, sorted."""
    return sorted(glob.glob(os.path.join(glob.escape(output_dir), "*", "seed_*")))


def code_record_path(output_dir: str, task: str) -> str:
    """Return the path of the file that says which code trained the run.

    Runs with different values of `TASK` can share a folder, so the name includes that value.
    """
    return os.path.join(output_dir, f"{task}_code_record.json" if task else "code_record.json")


def holds_checkpoints(output_dir: str) -> bool:
    """Return whether any training run has saved a checkpoint in this output folder."""
    folder = os.path.join(output_dir, CHECKPOINTS_FOLDER)
    names = pathmgr.ls(folder) if pathmgr.isdir(folder) else []
    return any("checkpoint_" in name and name.endswith(".pyth") for name in names)


def provisional_splits(output_dir: str) -> contextlib.AbstractContextManager[None]:
    """Return a context that deletes the split files saved inside it, if its body raises an error.

    It is for commands that train nothing, such as `slowvid check`.
    """
    had_checkpoints = holds_checkpoints(output_dir)
    return new_files_removed_on_error(
        [os.path.join(output_dir, SPLITS_FOLDER)],
        # A training job may have started meanwhile, with the new split.
        unless=lambda: holds_checkpoints(output_dir) and not had_checkpoints,
    )
