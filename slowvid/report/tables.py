"""The tables at the end of the page: all of the runs' results, and where their configs differ."""

import math
import os
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from slowvid.report.charts import binary_class_values, data_wait
from slowvid.report.privacy import redact
from slowvid.results.runs import SavedRun
from slowvid.utils.errors import without_secrets
from slowvid.utils.types import Record

#: For each row's title, a value for each run. None stands for a run without that value.
RowsByRun = dict[str, list[Any]]

_CONFIG_ROWS = {
    "model": "MODEL.MODEL_NAME",
    "backbone": "MODEL.BACKBONE",
    "data": "DATA.PATH_TO_DATA_DIR",
}


def results_table(runs: Sequence[SavedRun]) -> RowsByRun:
    """Return each run's test and validation scores, its model and data, and its training speed."""
    return _side_by_side([_results_of(run) for run in runs])


def config_differences(runs: Sequence[SavedRun]) -> RowsByRun:
    """Return the config options whose values are not the same in all runs."""
    rows = {}
    for key, values in _side_by_side([run.settings for run in runs]).items():
        if key != "OUTPUT_DIR" and len({str(value) for value in values}) > 1:
            rows[key] = [None if value is None else str(redact(value)) for value in values]
    return rows


def scores_of(run: SavedRun) -> dict[str, float]:
    """Return the numbers among a run's test and validation scores, by their titles."""
    return {
        f"{prefix} {title}": value
        for prefix, record in _evaluations(run)
        for title, value in _scores(record, run).items()
        if isinstance(value, int | float)
    }


def format_value(value: Any) -> str:
    """Return the text of a table cell: a dash for None or NaN, and a float with four digits."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return str(value)


def _side_by_side(columns: Sequence[dict[str, Any]]) -> RowsByRun:
    titles = dict.fromkeys(title for column in columns for title in column)
    return {title: [column.get(title) for column in columns] for title in titles}


def _evaluations(run: SavedRun) -> Iterator[tuple[str, Record]]:
    """Yield each set's latest test and validation record, with the start of its rows' titles."""
    for kind, split_title in (("test_final", "test"), ("val_epoch", "last val")):
        for set_name, record in run.latest(kind).items():
            yield f"{split_title} {set_name}" if set_name else split_title, record


def _results_of(run: SavedRun) -> dict[str, Any]:
    rows: dict[str, Any] = {}
    for prefix, record in _evaluations(run):
        for title, value in (_scores(record, run) | _circumstances(record, run)).items():
            rows[f"{prefix} {title}"] = value
    for title, key in _CONFIG_ROWS.items():
        rows[title] = redact(run.settings.get(key)) or None
    if training := run.training_records():
        throughputs = [
            record["samples_per_sec"] for record in training if record.get("samples_per_sec")
        ]
        rows["steps"] = max(record["step"] for record in run.records)
        rows["samples per second, median"] = statistics.median(throughputs) if throughputs else None
        rows["data wait, % of a step"] = data_wait(training)
    return {title: value for title, value in rows.items() if value is not None}


def _scores(record: Record, run: SavedRun) -> dict[str, Any]:
    """Return an evaluation's metrics and their confidence intervals, sorted by title."""
    scores: dict[str, Any] = {}
    for name, value in record.items():
        if not run.is_worth_showing(name, value):
            continue
        # For a binary classifier, show the precision and the like of both classes, by name.
        if class_values := binary_class_values(record, name):
            for class_name, class_value in zip(run.class_names(2), class_values, strict=True):
                scores[f"{name} of {class_name}"] = class_value
        else:
            scores[name] = value
    for name, value in record.items():
        if f"{name}_low" not in record or not run.is_worth_showing(name, value):
            continue
        title = name if name in scores else f"{name} of {record.get('positive_class')}"
        low, high = format_value(record[f"{name}_low"]), format_value(record.get(f"{name}_high"))
        scores[f"{title}, 95% interval"] = f"{low} to {high}"
    return dict(sorted(scores.items()))


def _circumstances(record: Record, run: SavedRun) -> dict[str, Any]:
    """Return on which videos, and with which checkpoint, an evaluation was made."""
    return {
        "videos": record.get("num_videos"),
        "groups": record.get("num_groups"),
        "folds": record.get("num_folds"),
        "kept apart from training": record.get("kept_apart") or None,
        "videos that are validation videos too": record.get("num_in_validation"),
        "videos that also chose the checkpoint": record.get("num_chose_weights"),
        "videos that also chose the threshold": record.get("num_chose_thresholds"),
        "files": "those of validation" if record.get("reads_validation_files") else None,
        "skipped": record.get("num_skipped") or None,
        "weights": _describe_checkpoint(record, run) if record.get("checkpoint") else None,
    }


def _describe_checkpoint(record: Record, run: SavedRun) -> str:
    file_name = os.path.basename(without_secrets(str(record["checkpoint"])))
    parts = [file_name] if file_name else []
    if record["step"]:
        parts.append(f"step {record['step']}")
    best_metric = run.settings.get("TRAIN.BEST_METRIC")
    if best_metric and file_name.endswith("checkpoint_best.pyth"):
        parts.append(f"the best by {best_metric}")
    return ", ".join(parts)
