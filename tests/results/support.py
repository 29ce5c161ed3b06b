"""Run folders that are written by hand, with nothing trained."""

import json

import numpy as np

from slowvid.utils.files import write_csv

OWN_VIDEOS = {"TRAIN.ENABLE": True, "TRAIN.DATASET": "kinetics"}


def write_run(folder, table, test=(), options=(), earlier=(), log=""):
    """Write a tested run, and return its path.

    `table` has the prediction table's columns by name, `test` has more fields of the test's record,
    and `earlier` has the records before it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    num_videos = len(next(iter(table.values())))
    record = {"_type": "test_final", "step": 30, "num_videos": num_videos, **dict(test)}
    lines = [json.dumps(record) + "\n" for record in [*earlier, record]]
    (folder / "metrics.jsonl").write_text("".join(lines))
    (folder / "resolved_config.yaml").write_text(json.dumps(dict(options)))
    (folder / "stdout.log").write_text(log)
    columns = {"video": [f"{number}.mp4" for number in range(num_videos)], **table}
    rows = zip(*columns.values(), strict=True)
    write_csv(str(folder / "test_predictions.csv"), list(columns), rows, exempt=r"-[\d.e+-]+")
    return str(folder)


def classes_table(confusion, prefix=""):
    """Return the columns of a classifier that has this confusion matrix."""
    counts = np.array(confusion)
    labels, predictions = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(counts))
    scores = 0.1 + 0.7 * np.eye(len(counts))[predictions]
    table = {"label": labels, "prediction": predictions}
    table |= {f"score_{label}": column for label, column in enumerate(scores.T)}
    return {prefix + name: column.tolist() for name, column in table.items()}


def events_table(truth, predicted, num_videos=50):
    """Return the columns of a localisation test whose videos all have the same events."""
    row = {"duration": 100, "true_events": json.dumps(truth), "events": json.dumps(predicted)}
    return {name: [cell] * num_videos for name, cell in row.items()}


def epochs(training, validation, field="top1_err"):
    """Return the records of epochs of 10 steps, given one field's values in each."""
    return [
        {"_type": kind, "step": 10 * epoch, "num_videos": 100, field: value}
        for epoch, values in enumerate(zip(training, validation, strict=True), start=1)
        for kind, value in zip(("train_epoch", "val_epoch"), values, strict=True)
    ]
