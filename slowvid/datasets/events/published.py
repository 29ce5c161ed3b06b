"""The annotations of ActivityNet and THUMOS14, as rows like those of a list of spans."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.lists.cells import WHOLE, split_named
from slowvid.datasets.catalog.lists.reader import MISSING
from slowvid.datasets.tables import Table, read_columns
from slowvid.datasets.tables.columns import number
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_folder, list_folder, read_json

_THUMOS_FILE = re.compile(r"([^.].*)_(val|test)\.txt", re.IGNORECASE)
_NO_CLASS = "Ambiguous"
_ENTRY = (
    'An entry is like {"subset": "training", "duration": 60.0, "annotations": '
    '[{"segment": [2.0, 8.5], "label": "jump"}]}.'
)


class Annotated(NamedTuple):
    #: "train", "val", "test", or empty if the file does not say.
    split: str
    #: Start, end and label.
    events: list[tuple[float, float, str]]
    #: 0 if the file does not say.
    duration: float = 0.0
    fps: float = 0.0


class PublishedList:
    """It stands in for a `VideoList`. Its rows name videos by id, and do not look for them."""

    is_kinetics = False

    def __init__(self, path: str) -> None:
        self.path = path
        self.videos = _thumos(path) if is_folder(path) else dict(_activitynet(path))
        self.splits = {video.split for video in self.videos.values()} - {""}
        if self.splits and (lone := [n for n, it in self.videos.items() if not it.split]):
            raise UserError(f"{path}: {lone[0]} has no subset, but other videos have one.")
        if self.splits == {"val", "test"}:  # THUMOS14 is trained on its validation videos.
            self.splits = {"train", "test"}
            for name, video in self.videos.items():
                self.videos[name] = video._replace(split=video.split.replace("val", "train"))

    def read(self, roots: Sequence[str], split: str = "") -> Listing:
        rows = Listing(self.path, roots[0], missing_advice=MISSING)
        for name, video in self.videos.items():
            if split in ("", video.split) or not video.split:
                for *span, label in video.events or [(*WHOLE, "")]:
                    rows.add(name, str(label))
                    rows.times.extend(span)
        return rows


def is_published_list(path: str) -> bool:
    return is_folder(path) or path.lower().endswith(".json")


def _activitynet(path: str) -> Iterator[tuple[str, Annotated]]:
    content = read_json(path)
    if not (isinstance(content, dict) and isinstance(content.get("database"), dict)):
        raise UserError(f'{path} has no "database" that maps videos to entries. {_ENTRY}')
    for name, entry in content["database"].items():
        try:
            subset = entry.get("subset", "")
            if subset and not split_named(subset):
                raise ValueError(f"the subset {subset!r} is not training, validation or testing")
            events = [_event(it["segment"], it["label"]) for it in entry["annotations"]]
            duration, fps = (_amount(entry.get(key) or 0) for key in ("duration", "fps"))
        except KeyError as error:
            raise UserError(f"{path}, video {name}: {error} is lacking. {_ENTRY}") from None
        except (AttributeError, TypeError, ValueError) as error:
            what = error if isinstance(error, ValueError) else "the entry has another form"
            raise UserError(f"{path}, video {name}: {what}. {_ENTRY}") from None
        yield name, Annotated(split_named(subset), events, duration, fps)


def _thumos(folder: str) -> dict[str, Annotated]:
    """A video with nothing but ambiguous segments is one without events."""
    videos: dict[str, Annotated] = {}
    for match in filter(None, map(_THUMOS_FILE.fullmatch, sorted(list_folder(folder)))):
        label, split = match[1], "train" if match[2].lower() == "val" else "test"
        table = Table(os.path.join(folder, match[0]))
        for line, cells in read_columns(table, ("video", "start", "end"), required=3):
            try:
                event = _event(list(map(number, cells[1:])), label)
            except ValueError as error:
                raise UserError(f"{table.at(line)}: {error}. A row is video start end.") from None
            video = videos.setdefault(cells[0], Annotated(split, []))
            if video.split != split:
                raise UserError(f"{table.at(line)}: {cells[0]} is in both val and test files.")
            video.events.extend([event] * (label != _NO_CLASS))
    if not videos:
        raise UserError(f"{folder} has no rows in files like Diving_val.txt or Diving_test.txt.")
    return dict(sorted(videos.items()))


def _event(segment: Any, label: Any) -> tuple[float, float, str]:
    if not (isinstance(segment, list) and len(segment) == 2):
        raise ValueError(f"{segment} is not a start and an end")
    start, end = segment
    if _amount(start) > _amount(end):
        raise ValueError(f"the segment from {start} to {end} ends before it starts")
    if type(label) not in (str, int) or not str(label).strip():
        raise ValueError(f"{label!r} is not a label")
    return float(start), float(end), str(label)


def _amount(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{value} is not a number from 0")
    return float(value)
