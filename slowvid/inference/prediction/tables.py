"""Writing class scores as lines of text, CSV or JSON. Results are streamed, and never all held.

An export's script holds a copy of the lines and the JSON objects, and gives them NumPy arrays.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from slowvid.datasets.catalog.lists.label_cells import labels_cell
from slowvid.inference.windows import Window
from slowvid.meters.thresholds import DEFAULT_THRESHOLD
from slowvid.utils.files import atomic_write, inert_path, write_csv
from slowvid.utils.heads import LabelHead

#: Pairs of a video's path and one of its windows. A video that is scored whole has one window.
Results = Iterable[tuple[str, Window]]


@dataclass(frozen=True)
class ScoreTable:
    """Formats the scores of videos or windows. A `scores` argument has one value for each class."""

    class_names: list[str]
    multi_label: bool
    #: How many classes to name for each result, or for each of its heads.
    top: int
    #: Whether results are windows, and so have a start and an end.
    timed: bool
    #: Each class's decision threshold, if the model has thresholds.
    thresholds: tuple[float, ...] = ()
    #: Whether the scores are regression outputs, which are not ranked and predict no class.
    regression: bool = False
    #: The heads, if the model has several. Each ranks and predicts its own classes.
    heads: Sequence[LabelHead] = ()

    def top_labels(self, scores: Tensor) -> list[int]:
        """Return the labels to name, best first. In a tie the lower label wins, as in the test."""
        if self.regression:
            return list(range(len(scores)))
        shifted = thresholded_scores(np.asarray(scores), self.thresholds)
        labels = []
        for outputs in [head.outputs for head in self.heads] or [slice(0, None)]:
            best_first = np.argsort(-shifted[outputs], kind="stable")
            labels += (outputs.start + best_first[: self.top]).tolist()
        return labels

    def summary(self, scores: Tensor) -> list[str]:
        """Return a text such as "walk 0.750" for each of the top classes."""
        digits = ".4g" if self.regression else ".3f"
        return [
            f"{self.class_names[label]} {scores[label]:{digits}}"
            for label in self.top_labels(scores)
        ]

    def lines(self, results: Results) -> Iterator[str]:
        for video, (start, end, scores) in results:
            times = f"  {start:.2f}-{end:.2f} s" if self.timed else ""
            yield f"{video}{times}  {', '.join(self.summary(scores))}"

    def write_csv(self, path: str, results: Results) -> None:
        """Write a row for each result, with the column names of test_predictions.csv."""
        write_csv(path, self._header(), (self._row(video, window) for video, window in results))

    def write_json(self, path: str, results: Results) -> None:
        write_json_list(path, (self.as_object(video, window) for video, window in results))

    def as_object(self, video: str, window: Window) -> dict[str, Any]:
        """Return one result as a JSON object."""
        return {"video": video, **self._times(window), **self.score_fields(window.values)}

    def score_fields(self, scores: Tensor) -> dict[str, Any]:
        """Return the JSON fields "top" and "scores"."""
        # Going through `str` keeps a float32's short form: 0.1, and not 0.10000000149011612.
        values = [float(str(score)) for score in np.asarray(scores)]
        top = [
            {"label": label, "name": self.class_names[label], "score": values[label]}
            for label in self.top_labels(scores)
        ]
        return {"top": top, "scores": values}

    def _times(self, window: Window) -> dict[str, float]:
        return {"start": round(window.start, 3), "end": round(window.end, 3)} if self.timed else {}

    def _header(self) -> list[str]:
        header = ["video", "start", "end"] if self.timed else ["video"]
        if self.heads:
            for head in self.heads:
                scores = [f"score_{label}" for label in range(len(head.class_names))]
                columns = ["prediction", "prediction_name", *scores]
                header += [f"{head.name}_{column}" for column in columns]
            return header
        if self.multi_label:
            header += ["predictions", "prediction_names"]
        elif not self.regression:
            header += ["prediction", "prediction_name"]
        header += [f"score_{label}" for label in range(len(self.class_names))]
        header += [f"threshold_{label}" for label in range(len(self.thresholds))]
        return header

    def _row(self, video: str, window: Window) -> list[Any]:
        scores = window.values.numpy()
        row: list[Any] = [inert_path(video), *self._times(window).values()]
        if self.heads:
            for head in self.heads:
                label = int(scores[head.outputs].argmax())
                row += [label, head.class_names[label], *scores[head.outputs]]
            return row
        if not self.regression:
            labels = predicted_labels(scores, self.thresholds, self.multi_label)
            if self.multi_label:
                row += [str(labels), labels_cell([self.class_names[label] for label in labels])]
            else:
                row += [labels[0], self.class_names[labels[0]]]
        return [*row, *scores, *self.thresholds]


def write_json_list(path: str, objects: Iterable[dict[str, Any]]) -> None:
    """Write a JSON list with an object on each line, without holding the objects in memory."""
    with atomic_write(path, "w") as file:
        file.write("[")
        separator = "\n"
        for fields in objects:
            file.write(separator + json.dumps(fields))
            separator = ",\n"
        file.write("\n]\n")


def thresholded_scores(scores: np.ndarray, thresholds: tuple[float, ...]) -> np.ndarray:
    """Shift each class's score so that the class's threshold lies at 0.5."""
    if not thresholds:
        return scores
    return scores - np.array(thresholds, np.float32) + np.float32(DEFAULT_THRESHOLD)


def predicted_labels(
    scores: np.ndarray,
    thresholds: tuple[float, ...],
    multi_label: bool,
    heads: Sequence[LabelHead] = (),
) -> list[int]:
    """Return the best label, or that of each head, or each label that reaches its threshold."""
    if heads:
        return [head.start + int(scores[head.outputs].argmax()) for head in heads]
    shifted = thresholded_scores(scores, thresholds)
    if multi_label:
        return np.flatnonzero(shifted >= DEFAULT_THRESHOLD).tolist()
    return [int(shifted.argmax())]
