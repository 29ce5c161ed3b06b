"""One table and one record from the tests of all folds."""

import csv
import hashlib
import os
import shutil
from collections.abc import Sequence

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.config.origins import CONFIG_FILE
from slowvid.engine.hooks.records import read_record, to_json
from slowvid.engine.job.claims import pooled_claims
from slowvid.engine.job.earlier_results import EarlierTests, SetToTest
from slowvid.meters.intervals import CROSS_VALIDATION_VARIANCE
from slowvid.meters.meter import Meter
from slowvid.runs.files import METRICS_FILE, predictions_path
from slowvid.tasks import build_task
from slowvid.utils.files import atomic_write, read_text, write_csv
from slowvid.utils.types import Output, Record


def pool(cfg: CfgNode, folders: Sequence[str], has_groups: bool) -> Record:
    """Write them into `OUTPUT_DIR`. The metrics are the task's own, which need only the table."""
    rows = [row | {"fold": str(n)} for n, folder in enumerate(folders, 1) for row in _rows(folder)]
    rows = sorted(({"group": row["video"]} | row for row in rows), key=lambda row: row["video"])
    tests = list(map(_last_test, folders))

    def matrix(name: str) -> torch.Tensor:
        columns = [f"{name}_{c}" for c in range(cfg.MODEL.NUM_CLASSES)]
        return torch.from_numpy(np.array([[row[c] for c in columns] for row in rows], np.float32))

    def numbers(column: str) -> torch.Tensor:
        return torch.tensor([int(row[column]) for row in rows])

    values = {"scores": matrix("score")}
    labels = numbers("label") if "label" in rows[0] else matrix("label")
    if "label" in rows[0] and cfg.MODEL.NUM_CLASSES == 2:  # Each fold may have its own threshold.
        values["deciding"] = torch.eye(2)[numbers("prediction")]
    task = build_task(cfg)
    metrics = task.metrics("test")
    for metric in metrics:
        metric.configure(cfg)
    loss = np.average([it["loss"] for it in tests], weights=[it["num_videos"] for it in tests])
    meter = Meter(metrics)
    meter.update(Output({"loss": torch.tensor(loss)}, values), {"label": labels}, range(len(rows)))
    total = meter.close()
    fields = meter.epoch_fields(total) | meter.interval_fields(
        total, [row["group"] for row in rows], CROSS_VALIDATION_VARIANCE
    )
    fields |= {"num_skipped": sum(it["num_skipped"] for it in tests), "num_folds": len(folders)}
    fields |= {"predicts": task.predicts, "target_kind": task.target_kind}
    record = {"_type": "test_final", "step": 0, **fields, **pooled_claims(tests, has_groups)}
    header = [
        "video",
        "group",
        "fold",
        *(it for it in rows[0] if it not in ("video", "group", "fold")),
    ]
    # Text was made inert when each fold wrote it, and a number may start with a minus.
    cells = ([row[name] for name in header] for row in rows)
    results = EarlierTests(cfg.OUTPUT_DIR)
    # The table stands for the weights and the options of all folds.
    table_hash = hashlib.sha256(repr(rows).encode()).hexdigest()
    num_videos = record["num_videos"] + record["num_skipped"]
    results.make_room(table_hash, record["step"], {"": SetToTest("", num_videos, table_hash)})
    with results.writing("") as folder:
        write_csv(predictions_path(folder, ""), header, cells, exempt=r"-[\d.e+-]+")
    shutil.copyfile(
        os.path.join(folders[0], CONFIG_FILE), os.path.join(cfg.OUTPUT_DIR, CONFIG_FILE)
    )
    with atomic_write(os.path.join(cfg.OUTPUT_DIR, METRICS_FILE), "w") as file:
        print(to_json(record), file=file)
    return record


def _rows(folder: str) -> list[dict[str, str]]:
    path = predictions_path(folder, "")
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        return list(csv.DictReader(file))


def _last_test(folder: str) -> Record:
    records = map(read_record, read_text(os.path.join(folder, METRICS_FILE)).splitlines())
    return [record for record in records if record.get("_type") == "test_final"][-1]
