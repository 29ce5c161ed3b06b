"""Accuracy metrics for labelled windows, and for the frames of continuous recordings."""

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
    """Accuracy on labelled windows, in percent. The model predicts a class at each of T steps.

    `step_acc` counts all steps of all windows. `last_step_acc` counts only each window's last
    step, and `class_last_step_acc` lists the last step's accuracy for each class.
    """

    in_iterations = "window"

    def __init__(self, num_classes: int) -> None:
        self.num_classes = num_classes

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        return {
            "steps": out.values["logits"].argmax(-1),  # N x T
            "label": batch["label"].clone(),
            "prediction": out.values["scores"].argmax(-1),
        }

    def compute_partial(self, table: Table) -> dict[str, Any]:
        return {"step_acc": _percent(table["steps"] == table["label"][:, None])}

    def compute(self, table: Table) -> dict[str, Any]:
        labels = table["label"]
        is_correct = table["steps"][:, -1] == labels
        per_class = [_percent(is_correct[labels == label]) for label in range(self.num_classes)]
        return {
            **self.compute_partial(table),
            "last_step_acc": _percent(is_correct),
            "class_last_step_acc": per_class,
        }

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        return {
            "label": table["label"].tolist(),
            "prediction": table["prediction"].tolist(),
            "steps": [" ".join(map(str, steps)) for steps in table["steps"].tolist()],
        }


class _RecordingMetric(Metric):
    """Base class of the metrics that pool all frames that have ground truth.

    A row of the table is one stretch of a recording, with a list entry for each of its frames.
    """

    def rows(self, out: Output, batch: Batch) -> dict[str, list]:
        # Plain lists, unlike tensors, do not keep the loader workers' shared memory alive.
        return {
            "frames": [frame_numbers.tolist() for frame_numbers in batch["frames"]],
            "truth": [labels.tolist() for labels in batch["truth"]],
            "prediction": [scores.argmax(-1).tolist() for scores in out.values["frame_scores"]],
            "recording": list(batch["recording"]),
        }


class FrameAccuracy(_RecordingMetric):
    """Logs `frame_acc`, in percent, and `num_frames`, the number of frames that it covers.

    It also writes each recording's predictions to a file in `folder`, under `OUTPUT_DIR`.
    """

    def __init__(self, folder: str = "predictions") -> None:
        self.folder = folder

    def compute(self, table: Table) -> dict[str, Any]:
        truth, prediction = _labels_and_predictions(table, tolerance=0)
        return {"frame_acc": _percent(truth == prediction), "num_frames": len(truth)}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        num_correct: list[int | str] = []
        for labels, predictions in zip(table["truth"], table["prediction"], strict=True):
            if UNKNOWN in labels:
                num_correct.append("")
            else:
                pairs = zip(labels, predictions, strict=True)
                num_correct.append(sum(label == prediction for label, prediction in pairs))
        return {"frames": [len(frames) for frames in table["frames"]], "right": num_correct}

    def save(self, table: Table, folder: str) -> None:
        lines_by_recording: dict[str, list[str]] = defaultdict(list)
        stretches = zip(table["recording"], table["frames"], table["prediction"], strict=True)
        for recording, frames, predictions in stretches:
            for frame, prediction in zip(frames, predictions, strict=True):
                lines_by_recording[recording].append(f"{frame} {prediction}\n")
        for recording, lines in lines_by_recording.items():
            path = os.path.join(folder, self.folder, PREDICTIONS_FILE.format(recording))
            with atomic_write(path, "w") as file:
                file.writelines(lines)


class TolerantAccuracy(_RecordingMetric):
    """Logs `tolerant_acc`, which also accepts the label of a frame up to `tolerance` away."""

    def __init__(self, tolerance: int = 3) -> None:
        self.tolerance = tolerance

    def compute(self, table: Table) -> dict[str, Any]:
        truth, prediction = _labels_and_predictions(table, self.tolerance)
        return {"tolerant_acc": _percent(truth == prediction)}


class FrameConfusion(_RecordingMetric):
    """Confusion matrices, with a row of fractions per true class, or None if the class is absent.

    `confusion` counts the predictions as they are. In `tolerant_confusion`, a prediction counts as
    correct if it matches the label of a frame up to `tolerance` away.
    """

    def __init__(self, num_classes: int, tolerance: int = 3) -> None:
        self.num_classes, self.tolerance = num_classes, tolerance

    def compute(self, table: Table) -> dict[str, Any]:
        fields, num_classes = {}, self.num_classes
        for name, tolerance in (("confusion", 0), ("tolerant_confusion", self.tolerance)):
            truth, prediction = _labels_and_predictions(table, tolerance)
            counts = (truth * num_classes + prediction).bincount(minlength=num_classes**2)
            matrix = counts.double().view(num_classes, num_classes)
            fields[name] = [(row / row.sum()).tolist() if row.any() else None for row in matrix]
        return fields


def _labels_and_predictions(table: Table, tolerance: int) -> tuple[Tensor, Tensor]:
    """Return the label and the prediction of every frame that has ground truth, as 1-D tensors.

    A prediction that matches the label of a frame up to `tolerance` away is replaced with the
    frame's true label. The tolerance does not reach across missing frames or recordings.
    """
    id_by_name: dict[str, int] = {}
    recording_ids: list[int] = []
    for name, frames in zip(table["recording"], table["frames"], strict=True):
        recording_id = id_by_name.setdefault(name, len(id_by_name))
        recording_ids.extend(recording_id for _ in frames)
    recording = torch.tensor(recording_ids)
    frame = _concatenate(table["frames"])
    truth = _concatenate(table["truth"])
    prediction = _concatenate(table["prediction"])

    is_tolerated = torch.zeros(len(frame), dtype=torch.bool)
    for distance in range(1, min(tolerance, len(frame) - 1) + 1):
        # Compare every frame with the frame `distance` places later.
        early, late = slice(None, -distance), slice(distance, None)
        same_recording = recording[early] == recording[late]
        no_gap = same_recording & (frame[early] + distance == frame[late])
        is_tolerated[early] |= no_gap & (prediction[early] == truth[late])
        is_tolerated[late] |= no_gap & (prediction[late] == truth[early])
    prediction = torch.where(is_tolerated, truth, prediction)
    has_label = truth != UNKNOWN
    return truth[has_label], prediction[has_label]


def _concatenate(stretches: Sequence[Sequence[int]]) -> Tensor:
    return torch.tensor([value for stretch in stretches for value in stretch])


def _percent(is_correct: Tensor) -> float | None:
    """Return the percentage of true values, or None for an empty tensor."""
    if not is_correct.numel():
        return None
    return 100 * int(is_correct.sum()) / is_correct.numel()
