"""Action detection metrics: AVA's frame-level mAP, and the files that a test writes.

The `Detection` task describes the batches. A key frame's `truths` are its ground-truth boxes, each
as (x1, y1, x2, y2, class index). In files, action ids count from 1, as in AVA.
"""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slowvid.meters.metric import Metric, Table
from slowvid.utils.boxes import MATCHING_IOU, box_iou, timestamp
from slowvid.utils.files import write_csv
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)


class FrameMap(Metric):
    """PASCAL VOC's average precision at an IoU of 0.5, averaged over classes with a true box.

    Args:
        class_names: The name of each action class.
        file_name: If given, a test writes AVA's detection CSV under this name, and each class's
            average precision to a second file beside it.
    """

    def __init__(self, class_names: Sequence[str] = (), file_name: str = "") -> None:
        self.class_names, self.file_name = class_names, file_name

    def rows(self, out: Output, batch: Batch) -> dict[str, Any]:
        # Clone each frame's scores, because a view would be pickled with the whole batch.
        scores = [
            frame_scores.clone() for frame_scores in out.values["scores"].split(batch["num_boxes"])
        ]
        scored = batch["scored"].repeat(len(scores), 1)
        return {"scores": scores, "key_frame": batch["key_frame"], "scored": scored}

    def compute(self, table: Table) -> dict[str, float | None]:
        fields = self.compute_partial(table)
        if fields["map"] is None:
            logger.warning("mAP is undefined: these key frames have no true box of a scored class.")
        return fields

    def compute_partial(self, table: Table) -> dict[str, float | None]:
        precisions, counts = class_precisions(table)
        return {"map": float(precisions[counts > 0].mean()) if counts.any() else None}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        frames = table["key_frame"]
        scores_by_frame = [scores.numpy() for scores in table["scores"]]
        # Frames x classes: the highest score that any box of the frame has.
        best = np.stack([scores.max(0, initial=0) for scores in scores_by_frame])
        return {
            "second": [timestamp(frame["second"]) for frame in frames],
            "num_boxes": [len(frame["boxes"]) for frame in frames],
            "boxes": [json.dumps(frame["boxes"]) for frame in frames],
            "true_actions": [json.dumps(_true_action_ids(frame)) for frame in frames],
            "actions": [json.dumps(_predicted_action_ids(scores)) for scores in scores_by_frame],
            **{f"score_{label + 1}": column for label, column in enumerate(best.T)},
        }

    def save(self, table: Table, folder: str) -> None:
        if not self.file_name:
            return
        path = os.path.join(folder, self.file_name)
        # AVA's evaluators expect no header, and YouTube ids such as -FLn0aeA6EU unescaped.
        write_csv(path, (), _detections(table), exempt=r"-[\w.-]*")
        precisions, counts = class_precisions(table)
        present = np.flatnonzero(counts).tolist()
        rows = [
            (label + 1, self.class_names[label], counts[label], precisions[label])
            for label in present
        ]
        header = ("action", "name", "true_boxes", "ap")
        write_csv(f"{os.path.splitext(path)[0]}_ap.csv", header, rows)


def class_precisions(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's average precision, and its number of true boxes."""
    per_frame = [frame_scores.numpy() for frame_scores in table["scores"]]
    scores = np.concatenate(per_frame)
    pairs = zip(table["key_frame"], per_frame, strict=True)
    hits = np.concatenate([_true_positives(frame, frame_scores) for frame, frame_scores in pairs])
    classes = [truth[4] for frame in table["key_frame"] for truth in frame["truths"]]
    counts = np.bincount(np.array(classes, np.int64), minlength=scores.shape[1])
    precisions = np.zeros(len(counts))
    for label in np.flatnonzero(counts):
        ranked_hits = hits[np.argsort(-scores[:, label], kind="stable"), label]
        precision = ranked_hits.cumsum() / np.arange(1, len(ranked_hits) + 1)
        interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
        precisions[label] = interpolated_precision[ranked_hits].sum() / counts[label]
    return precisions, counts


def _true_positives(frame: dict[str, Any], scores: np.ndarray) -> np.ndarray:
    """Match one key frame's K predicted boxes with its true boxes.

    Returns:
        A boolean array, K x classes. An entry is True if the box has the highest score among the
        boxes that match the same true box of that class.
    """
    hits = np.zeros(scores.shape, bool)
    if not (frame["boxes"] and frame["truths"]):
        return hits
    truths = np.array(frame["truths"])
    overlaps = box_iou(np.array(frame["boxes"]), truths[:, :4])
    for label in {truth[4] for truth in frame["truths"]}:
        class_overlaps = overlaps[:, truths[:, 4] == label]
        # A box can match only the true box that it overlaps most, even if that box is taken.
        closest_truth, overlaps_enough = (
            class_overlaps.argmax(1).tolist(),
            (class_overlaps.max(1) >= MATCHING_IOU).tolist(),
        )
        taken = set()
        for box in np.argsort(-scores[:, label], kind="stable").tolist():
            if overlaps_enough[box] and closest_truth[box] not in taken:
                taken.add(closest_truth[box])
                hits[box, label] = True
    return hits


def _detections(table: Table) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of AVA's detection CSV: video, time, x1, y1, x2, y2, action id and score."""
    classes = np.flatnonzero(table["scored"][0].numpy())
    action_ids = (classes + 1).tolist()
    for frame, scores in zip(table["key_frame"], table["scores"], strict=True):
        scores_by_box = scores.numpy()[:, classes].tolist()
        for box, box_scores in zip(frame["boxes"], scores_by_box, strict=True):
            location = frame["video"], timestamp(frame["second"]), *map(repr, box)
            for action_id, score in zip(action_ids, box_scores, strict=True):
                # Nine digits tell all float32 values apart, so the file ranks as the scores do.
                yield *location, action_id, f"{score:.9g}"


def _true_action_ids(frame: dict[str, Any]) -> list[int]:
    return sorted({truth[4] + 1 for truth in frame["truths"]})


def _predicted_action_ids(scores: np.ndarray) -> list[list[int]]:
    """For K x classes scores, return each box's actions that score at least 0.5."""
    return [(np.flatnonzero(box_scores >= 0.5) + 1).tolist() for box_scores in scores]
