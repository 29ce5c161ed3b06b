"""Writing the results of action detection as lines of text, CSV in AVA's format, or JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from slowvid.inference.actions import KeyFrame
from slowvid.inference.prediction.tables import ScoreTable, write_json_list
from slowvid.utils.files import inert_path, write_csv

#: Pairs of a video's path and one of its key frames.
Results = Iterable[tuple[str, KeyFrame]]
_HEADER = ("video", "second", "x1", "y1", "x2", "y2", "action", "score")


@dataclass(frozen=True)
class ActionTable:
    """Formats the boxes and the action scores of the people in key frames."""

    #: Formats the action scores of one person.
    score_table: ScoreTable

    def lines(self, results: Results) -> Iterator[str]:
        for video, (second, boxes, scores) in results:
            prefix = f"{video}  {second:.2f} s"
            if len(boxes) == 0:
                yield f"{prefix}  nobody"
            for box, box_scores in zip(boxes.tolist(), scores, strict=True):
                corners = " ".join(f"{coordinate:.3f}" for coordinate in box)
                yield f"{prefix}  [{corners}]  {', '.join(self.score_table.summary(box_scores))}"

    def write_csv(self, path: str, results: Results) -> None:
        """Write a row for each person and action. As in AVA, actions are numbered from 1."""
        write_csv(path, _HEADER, _rows(results))

    def write_json(self, path: str, results: Results) -> None:
        """Write an object for each person."""
        write_json_list(path, self._objects(results))

    def _objects(self, results: Results) -> Iterator[dict[str, Any]]:
        for video, (second, boxes, scores) in results:
            for box, box_scores in zip(boxes.tolist(), scores, strict=True):
                fields = self.score_table.score_fields(box_scores)
                yield {"video": video, "second": second, "box": box, **fields}


def _rows(results: Results) -> Iterator[tuple[Any, ...]]:
    for video, (second, boxes, scores) in results:
        for box, box_scores in zip(boxes.tolist(), scores.numpy(), strict=True):
            for action, score in enumerate(box_scores, start=1):
                yield inert_path(video), second, *box, action, score
