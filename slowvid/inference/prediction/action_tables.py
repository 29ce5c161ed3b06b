"""Who does what, as lines of text, AVA's rows or JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from slowvid.inference.actions import KeyFrame
from slowvid.inference.prediction.tables import ScoreTable, write_json_list
from slowvid.utils.files import inert_path, write_csv

Results = Iterable[tuple[str, KeyFrame]]
_HEADER = ("video", "second", "x1", "y1", "x2", "y2", "action", "score")


@dataclass(frozen=True)
class ActionTable:
    #: It names the actions of one person.
    scores: ScoreTable

    def lines(self, results: Results) -> Iterator[str]:
        for video, (second, boxes, scores) in results:
            people = [
                f"[{' '.join(f'{it:.3f}' for it in box)}]  {', '.join(self.scores.summary(own))}"
                for box, own in zip(boxes.tolist(), scores, strict=True)
            ]
            yield from (f"{video}  {second:.2f} s  {person}" for person in people or ["nobody"])

    def write_csv(self, path: str, results: Results) -> None:
        rows = (
            (inert_path(video), second, *box, action, score)
            for video, (second, boxes, scores) in results
            for box, own in zip(boxes.tolist(), scores.numpy(), strict=True)
            for action, score in enumerate(own, start=1)
        )
        write_csv(path, _HEADER, rows)

    def write_json(self, path: str, results: Results) -> None:
        write_json_list(path, self._objects(results))

    def _objects(self, results: Results) -> Iterator[dict[str, Any]]:
        for video, (second, boxes, scores) in results:
            for box, own in zip(boxes.tolist(), scores, strict=True):
                yield {"video": video, "second": second, "box": box, **self.scores.described(own)}
