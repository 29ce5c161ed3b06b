"""Pooling the tests of all folds into one prediction table and one `test_final` record."""

import hashlib
import os
import shutil
from collections.abc import Sequence

import numpy as np
import torch

from slowvid.config import CfgNode, label_heads, with_keys
from slowvid.engine.evaluation import build_metrics
from slowvid.engine.hooks.records import to_json
from slowvid.engine.job.claims import pooled_claims
from slowvid.engine.job.result_files import ResultFiles, SetToTest
from slowvid.meters.breakdown import breakdown_fields
from slowvid.meters.intervals import CROSS_VALIDATION_VARIANCE
from slowvid.meters.meter import Meter
from slowvid.runs.files import CONFIG_FILE, METRICS_FILE, predictions_path
from slowvid.runs.folder import RunFolder, UnreadableTable
from slowvid.tasks import Task, build_task
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, unescape_formula, write_csv
from slowvid.utils.types import Output, Record

#: A row of a prediction table: its cells by column name.
_Row = dict[str, str]

_FIRST_COLUMNS = ("video", "group", "fold")
_NEGATIVE_NUMBER = r"-[\d.e+-]+"


def pool(cfg: CfgNode, folders: Sequence[str], has_groups: bool) -> Record:
    """Write the pooled table and record into `OUTPUT_DIR`, as if they came from a single test.

    Args:
        cfg: The config of the cross-validation, with its class names filled in.
        folders: The output folder of each fold, in order. Every fold has been tested.
        has_groups: Whether the data set names groups of videos.

    Returns:
        The pooled `test_final` record.
    """
    rows = _read_rows(folders)
    fold_records = [RunFolder(folder).records("test_final")[-1] for folder in folders]
    task = build_task(cfg)
    record = {
        "_type": "test_final",
        "step": 0,
        **_compute_metrics(cfg, task, rows, fold_records),
        "num_skipped": sum(fold["num_skipped"] for fold in fold_records),
        "num_folds": len(folders),
        "predicts": task.predicts,
        "target_kind": task.target_kind,
        **pooled_claims(fold_records, has_groups),
    }
    _write_table(cfg.OUTPUT_DIR, rows, record)
    shutil.copyfile(
        os.path.join(folders[0], CONFIG_FILE), os.path.join(cfg.OUTPUT_DIR, CONFIG_FILE)
    )
    with atomic_write(os.path.join(cfg.OUTPUT_DIR, METRICS_FILE), "w") as file:
        print(to_json(record), file=file)
    return record


def _read_rows(folders: Sequence[str]) -> list[_Row]:
    """Return the rows of all folds, sorted by video, each with its group and its fold's number."""
    rows = []
    for fold_number, folder in enumerate(folders, start=1):
        try:
            for _, row in RunFolder(folder).predictions().rows():
                # In a table without groups, each video is a group by itself.
                rows.append({"group": row["video"], **row, "fold": str(fold_number)})
        except UnreadableTable as error:
            raise UserError(f"{folder}: {error}") from None
    return sorted(rows, key=lambda row: row["video"])


def _compute_metrics(
    cfg: CfgNode, task: Task, rows: Sequence[_Row], fold_records: Sequence[Record]
) -> Record:
    """Return the task's test metrics and their confidence intervals, computed from the table."""

    def float_columns(prefix: str, count: int = cfg.MODEL.NUM_CLASSES) -> torch.Tensor:
        """Return the columns `prefix_0`, `prefix_1` and so on, as videos x classes."""
        columns = [f"{prefix}_{label}" for label in range(count)]
        cells = [[row[column] for column in columns] for row in rows]
        return torch.from_numpy(np.array(cells, np.float32))

    def int_column(column: str) -> torch.Tensor:
        return torch.tensor([int(row[column]) for row in rows])

    has_class_labels = "label" in rows[0]  # Regression has a column for each target instead.
    if heads := label_heads(cfg):
        sizes = {head.name: len(head.class_names) for head in heads}
        one_hots = [torch.eye(size)[int_column(f"{name}_label")] for name, size in sizes.items()]
        scores = [float_columns(f"{name}_score", size) for name, size in sizes.items()]
        labels, values = torch.cat(one_hots, 1), {"scores": torch.cat(scores, 1)}
    else:
        labels = int_column("label") if has_class_labels else float_columns("label")
        values = {"scores": float_columns("score")}
    if has_class_labels and cfg.MODEL.NUM_CLASSES == 2:
        # Each fold may have a different threshold, so keep the folds' predictions, one-hot.
        values["thresholded_scores"] = torch.eye(2)[int_column("prediction")]
    # A user's metric may read more of a step's output than the table holds.
    built_in = [name for name in cfg.METRICS if name.startswith("slowvid.meters.")]
    metrics = build_metrics(task, with_keys(cfg, {"METRICS": built_in}), "test")
    loss = np.average(
        [fold["loss"] for fold in fold_records],
        weights=[fold["num_videos"] for fold in fold_records],
    )
    meter = Meter(metrics)
    meter.update(Output({"loss": torch.tensor(loss)}, values), {"label": labels}, range(len(rows)))
    total = meter.close()
    groups = [row["group"] for row in rows]
    fields = meter.epoch_fields(total)
    fields |= meter.interval_fields(total, groups, CROSS_VALIDATION_VARIANCE)
    columns = {
        name: [unescape_formula(row[f"by_{name}"]) for row in rows]
        for name in fold_records[0].get("metrics_by", {})
    }
    return fields | breakdown_fields(meter, total, columns, groups, CROSS_VALIDATION_VARIANCE)


def _write_table(output_dir: str, rows: Sequence[_Row], record: Record) -> None:
    """Write the pooled table, after moving aside the results of a different cross-validation."""
    other_columns = [column for column in rows[0] if column not in _FIRST_COLUMNS]
    header = [*_FIRST_COLUMNS, *other_columns]
    cells = ([row[column] for column in header] for row in rows)
    # The table's hash stands in for the hashes of all folds' weights and config options.
    table_hash = hashlib.sha256(repr(rows).encode()).hexdigest()
    num_videos = record["num_videos"] + record["num_skipped"]
    results = ResultFiles(output_dir)
    results.make_room(table_hash, record["step"], {"": SetToTest("", num_videos, table_hash)})
    with results.writing("") as folder:
        # Each fold has escaped its text already, and a negative number is no spreadsheet formula.
        write_csv(predictions_path(folder, ""), header, cells, exempt=_NEGATIVE_NUMBER)
