"""Scores as lines of text, CSV or JSON. Each is written as it comes, so none is held."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slowvid.inference.windows import Window
from slowvid.meters.thresholds import USUAL
from slowvid.utils.files import atomic_write, inert_path, write_csv

#: Each video's path with its one window, or with each of many.
Results = Iterable[tuple[str, Window]]
# By whether a video may have several labels.
_CHOSEN = {True: ["predictions"], False: ["prediction", "prediction_name"]}


@dataclass(frozen=True)
class ScoreTable:
    class_names: list[str]
    multi_label: bool
    #: How many classes to name for each result.
    top: int
    #: Whether results are windows, and so have times.
    timed: bool
    #: By label, if the model has any.
    thresholds: tuple[float, ...] = ()
    #: Whether scores are the values of targets, which have no order and no prediction.
    regression: bool = False

    def best(self, scores: Tensor) -> list[int]:
        """Of equal scores the lower class wins, as in the test."""
        if self.regression:
            return list(range(len(scores)))
        deciding = torch.from_numpy(deciding_scores(scores.numpy(), self.thresholds))
        return deciding.argsort(descending=True, stable=True)[: self.top].tolist()

    def summary(self, scores: Tensor) -> list[str]:
        return [
            f"{self.class_names[c]} {scores[c]:{'.4g' if self.regression else '.3f'}}"
            for c in self.best(scores)
        ]

    def lines(self, results: Results) -> Iterator[str]:
        for video, (start, end, scores) in results:
            when = f"  {start:.2f}-{end:.2f} s" if self.timed else ""
            yield f"{video}{when}  {', '.join(self.summary(scores))}"

    def write_csv(self, path: str, results: Results) -> None:
        """The columns are named as in test_predictions.csv."""
        chosen = [] if self.regression else _CHOSEN[self.multi_label]
        header = _header(self.timed, chosen, len(self.class_names), bool(self.thresholds))
        write_csv(path, header, (self._row(*result) for result in results))

    def write_json(self, path: str, results: Results) -> None:
        write_json_list(path, (self.as_object(*result) for result in results))

    def as_object(self, video: str, window: Window) -> dict[str, Any]:
        return {"video": video, **self._times(window), **self.described(window.values)}

    def described(self, scores: Tensor) -> dict[str, Any]:
        # By way of text, which gives a float32 its few digits.
        short = [float(str(score)) for score in scores.numpy()]
        top = [
            {"label": c, "name": self.class_names[c], "score": short[c]} for c in self.best(scores)
        ]
        return {"top": top, "scores": short}

    def _times(self, window: Window) -> dict[str, float]:
        return {"start": round(window.start, 3), "end": round(window.end, 3)} if self.timed else {}

    def _row(self, video: str, window: Window) -> list[Any]:
        scores = window.values.numpy()
        deciding = deciding_scores(scores, self.thresholds)
        name = [] if self.multi_label else [self.class_names[deciding.argmax()]]
        chosen = [] if self.regression else [_chosen(deciding, self.multi_label), *name]
        return [
            inert_path(video),
            *self._times(window).values(),
            *chosen,
            *scores,
            *self.thresholds,
        ]


def write_json_list(path: str, objects: Iterable[dict[str, Any]]) -> None:
    with atomic_write(path, "w") as file:
        file.write("[")
        for number, it in enumerate(objects):
            file.write((",\n" if number else "\n") + json.dumps(it))
        file.write("\n]\n")


def _header(timed: bool, chosen: list[str], count: int, has_thresholds: bool) -> list[str]:
    kinds = ("score", "threshold")[: 1 + has_thresholds]
    numbers = [f"{kind}_{c}" for kind in kinds for c in range(count)]
    return ["video", *(["start", "end"] if timed else []), *chosen, *numbers]


def deciding_scores(scores: np.ndarray, thresholds: tuple[float, ...]) -> np.ndarray:
    return scores - np.array(thresholds, np.float32) + np.float32(USUAL) if thresholds else scores


def _chosen(scores: np.ndarray, multi_label: bool) -> str:
    return str(np.flatnonzero(scores >= USUAL).tolist() if multi_label else scores.argmax())
