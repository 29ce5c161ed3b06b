"""The names of the results in a run's folder, for those who write them and those who read them."""

import os

LOG_FILE = "stdout.log"
METRICS_FILE = "metrics.jsonl"
EVALUATIONS_FILE = "evaluations.csv"


def fold_folder(output_dir: str, fold: int | str) -> str:
    return os.path.join(output_dir, f"fold_{fold}")


def predictions_path(output_dir: str, set_name: str) -> str:
    suffix = f"_{set_name}" if set_name else ""
    return os.path.join(output_dir, f"test_predictions{suffix}.csv")
