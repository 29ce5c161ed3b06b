"""Scores as lines of text, CSV or JSON. Each is written as it comes, so none is held."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from torch import Tensor

from slowvid.inference.viewer import Window
from slowvid.utils.files import atomic_write, inert_path, write_csv

#: Each video's path with its one window, or with each of many.
Results = Iterable[tuple[str, Window]]


@dataclass(frozen=True)
class ScoreTable:
    class_names: list[str]
    multi_label: bool
    #: How many classes to name for each result.
    top: int
    #: Whether results are windows, and so have times.
    timed: bool

    def best(self, scores: Tensor) -> list[int]:
        """Of equal scores the lower class wins, as in the test."""
        return scores.argsort(descending=True, stable=True)[: self.top].tolist()

    def summary(self, scores: Tensor) -> list[str]:
        return [f"{self.class_names[c]} {scores[c]:.3f}" for c in self.best(scores)]

    def lines(self, results: Results) -> Iterator[str]:
        for video, (start, end, scores) in results:
            when = f"  {start:.2f}-{end:.2f} s" if self.timed else ""
            yield f"{video}{when}  {', '.join(self.summary(scores))}"

    def write_csv(self, path: str, results: Results) -> None:
        """The columns are named as in test_predictions.csv."""
        header = _header(self.timed, self.multi_label, len(self.class_names))
        write_csv(path, header, (self._row(*result) for result in results))

    def write_json(self, path: str, results: Results) -> None:
        with atomic_write(path, "w") as file:
            file.write("[")
            for number, result in enumerate(results):
                file.write((",\n" if number else "\n") + json.dumps(self._object(*result)))
            file.write("\n]\n")

    def _times(self, window: Window) -> dict[str, float]:
        return {"start": round(window.start, 3), "end": round(window.end, 3)} if self.timed else {}

    def _row(self, video: str, window: Window) -> list[Any]:
        scores = window.values.numpy()
        name = [] if self.multi_label else [self.class_names[scores.argmax()]]
        chosen = _chosen(scores, self.multi_label)
        return [inert_path(video), *self._times(window).values(), chosen, *name, *scores]

    def _object(self, video: str, window: Window) -> dict[str, Any]:
        # By way of text, which gives a float32 its few digits.
        scores = [float(str(score)) for score in window.values.numpy()]
        top = [
            {"label": c, "name": self.class_names[c], "score": scores[c]}
            for c in self.best(window.values)
        ]
        return {"video": video, **self._times(window), "top": top, "scores": scores}


def is_our_csv(file: IO[bytes]) -> bool:
    """Whether `write_csv` wrote this, and nobody has added a column or corrected a prediction."""
    rows = csv.reader(line.decode(errors="surrogateescape") for line in file)
    header = next(rows)
    multi_label, first_score = "predictions" in header, header.index("score_0")
    if header != _header("start" in header, multi_label, len(header) - first_score):
        return False
    place = header.index("predictions" if multi_label else "prediction")
    names: dict[str, str] = {}
    return all(
        len(row) == len(header)
        and row[place] == _chosen(np.array(row[first_score:], np.float32), multi_label)
        and names.setdefault(row[place], row[first_score - 1]) == row[first_score - 1]
        for row in rows
    )


def is_our_json(file: IO[bytes]) -> bool:
    """Whether `write_json` wrote this, and nobody has added a field."""
    if file.readline() != b"[\n":
        return False
    results = (json.loads(line.rstrip(b",\n")) for line in file if line != b"]\n")
    return all(
        result.keys() - {"start", "end"} == {"video", "top", "scores"}
        and all(it.keys() == {"label", "name", "score"} for it in result["top"])
        for result in results
    )


def _header(timed: bool, multi_label: bool, num_classes: int) -> list[str]:
    chosen = ["predictions"] if multi_label else ["prediction", "prediction_name"]
    scores = [f"score_{c}" for c in range(num_classes)]
    return ["video", *(["start", "end"] if timed else []), *chosen, *scores]


def _chosen(scores: np.ndarray, multi_label: bool) -> str:
    return str(np.flatnonzero(scores >= 0.5).tolist() if multi_label else scores.argmax())
