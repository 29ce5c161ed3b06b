"""Scores of labelled windows, and of the frames of continuous recordings."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.meters import Metric, Table
from slowvid.tasks import Batch, Output
from slowvid.utils.files import atomic_write

from .data.truth import UNKNOWN

PREDICTIONS_FILE = "pred-v-{}.txt"


class StepAccuracy(Metric):
    """`step_acc`, the window accuracy: right steps over windows times T. In percent.

    `last_step_acc` counts each window's last step alone; `class_last_step_acc` is that by class.
    """

    in_iterations = "window"

    def __init__(self, num_classes: int) -> None:
        self.num_classes = num_classes

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        steps, label = out.values["logits"].argmax(-1), batch["label"].clone()
        return {"steps": steps, "label": label, "prediction": out.values["scores"].argmax(-1)}

    def compute_partial(self, table: Table) -> dict[str, Any]:
        return {"step_acc": _percent(table["steps"] == table["label"][:, None])}

    def compute(self, table: Table) -> dict[str, Any]:
        label = table["label"]
        right = table["steps"][:, -1] == label
        return {
            **self.compute_partial(table),
            "last_step_acc": _percent(right),
            "class_last_step_acc": [_percent(right[label == c]) for c in range(self.num_classes)],
        }

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        steps = [" ".join(map(str, row)) for row in table["steps"].tolist()]
        return {name: table[name].tolist() for name in ("label", "prediction")} | {"steps": steps}


class _OfFrames(Metric):
    """A row is a stretch of a recording. Scores pool the frames of all that have ground truth."""

    def rows(self, out: Output, batch: Batch) -> dict[str, list]:
        # As plain lists, they hold on to no memory of the loader's workers.
        rows = {name: [it.tolist() for it in batch[name]] for name in ("frames", "truth")}
        predictions = [scores.argmax(-1).tolist() for scores in out.values["frame_scores"]]
        return {**rows, "prediction": predictions, "recording": list(batch["recording"])}


class FrameAccuracy(_OfFrames):
    """`frame_acc` in percent, of `num_frames` predictions. It also writes them to files."""

    def __init__(self, folder: str = "predictions") -> None:
        self.folder = folder

    def compute(self, table: Table) -> dict[str, Any]:
        truth, prediction = _scored(table, tolerance=0)
        return {"frame_acc": _percent(truth == prediction), "num_frames": len(truth)}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        stretches = zip(table["truth"], table["prediction"], strict=True)
        return {
            "frames": [len(frames) for frames in table["frames"]],
            "right": [
                "" if UNKNOWN in truth else sum(map(int.__eq__, truth, prediction))
                for truth, prediction in stretches
            ],
        }

    def save(self, table: Table, folder: str) -> None:
        lines: dict[str, list[str]] = defaultdict(list)
        for name, frames, labels in zip(
            table["recording"], table["frames"], table["prediction"], strict=True
        ):
            lines[name] += map("{} {}\n".format, frames, labels)
        for name, text in lines.items():
            path = os.path.join(folder, self.folder, PREDICTIONS_FILE.format(name))
            with atomic_write(path, "w") as file:
                file.writelines(text)


class TolerantAccuracy(_OfFrames):
    """`tolerant_acc`: the truth of a predicted frame up to `tolerance` away counts too."""

    def __init__(self, tolerance: int = 3) -> None:
        self.tolerance = tolerance

    def compute(self, table: Table) -> dict[str, Any]:
        truth, prediction = _scored(table, self.tolerance)
        return {"tolerant_acc": _percent(truth == prediction)}


class FrameConfusion(_OfFrames):
    """A row of shares for each true class, or None if it never occurs.

    `confusion` is of the predictions as they are. In `tolerant_confusion`, the tolerated ones have
    been replaced with the truth.
    """

    def __init__(self, num_classes: int, tolerance: int = 3) -> None:
        self.num_classes, self.tolerance = num_classes, tolerance

    def compute(self, table: Table) -> dict[str, Any]:
        fields, classes = {}, self.num_classes
        for name, tolerance in (("confusion", 0), ("tolerant_confusion", self.tolerance)):
            truth, prediction = _scored(table, tolerance)
            counts = (truth * classes + prediction).bincount(minlength=classes**2).double()
            rows = counts.view(classes, classes)
            fields[name] = [(row / row.sum()).tolist() if row.any() else None for row in rows]
        return fields


def _scored(table: Table, tolerance: int) -> tuple[Tensor, Tensor]:
    """Return the truth and the predictions, with each tolerated one replaced by the truth."""
    indices: dict[str, int] = {}
    recording = torch.tensor([indices.setdefault(it, len(indices)) for it in table["recording"]])
    recording = recording.repeat_interleave(torch.tensor([len(it) for it in table["frames"]]))
    frame, truth, prediction = (
        torch.tensor([value for stretch in table[name] for value in stretch])
        for name in ("frames", "truth", "prediction")
    )
    tolerated = torch.zeros(len(frame), dtype=torch.bool)
    for step in range(1, min(tolerance, len(frame) - 1) + 1):
        early, late = slice(None, -step), slice(step, None)
        unbroken = (recording[early] == recording[late]) & (frame[early] + step == frame[late])
        tolerated[early] |= unbroken & (prediction[early] == truth[late])
        tolerated[late] |= unbroken & (prediction[late] == truth[early])
    known = truth != UNKNOWN
    return truth[known], truth.where(tolerated, prediction)[known]


def _percent(right: Tensor) -> float | None:
    return 100 * int(right.sum()) / right.numel() if right.numel() else None
