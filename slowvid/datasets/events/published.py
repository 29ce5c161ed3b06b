"""Reads the annotations of ActivityNet (a JSON file) and THUMOS14 (a folder of text files)."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.datasets.catalog.annotations.formats import is_json_of_a_tool
from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.lists.base import MISSING_VIDEOS_ADVICE, ListReader
from slowvid.datasets.catalog.lists.cells import WHOLE_VIDEO, split_named
from slowvid.datasets.tables import Table, read_columns
from slowvid.datasets.tables.columns import parse_number
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_folder, list_folder, read_json

_THUMOS_FILE = re.compile(r"(?P<label>[^.].*)_(?P<subset>val|test)\.txt", re.IGNORECASE)
# THUMOS14 lists ambiguous segments like a class, but they are no events.
_THUMOS_AMBIGUOUS = "Ambiguous"
_ENTRY_ADVICE = (
    'An entry is like {"subset": "training", "duration": 60.0, "annotations": '
    '[{"segment": [2.0, 8.5], "label": "jump"}]}.'
)


class AnnotatedVideo(NamedTuple):
    """What published annotations say about one video."""

    #: "train", "val", "test", or empty if the file does not say.
    split: str
    #: The start and end in seconds, and the label, of each event.
    events: list[tuple[float, float, str]]
    #: The duration in seconds and the frame rate. Each is 0 if the file does not say.
    duration: float = 0.0
    fps: float = 0.0


class PublishedList(ListReader):
    """Gives a row for each event. Rows name videos by id, and `EventLayout` finds their files."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.videos = _read_thumos(path) if is_folder(path) else _read_activitynet(path)
        self.splits = frozenset(video.split for video in self.videos.values() if video.split)
        without_split = [video_id for video_id, video in self.videos.items() if not video.split]
        if self.splits and without_split:
            raise UserError(f"{path}: {without_split[0]} has no subset, but other videos have one.")
        if self.splits == {"val", "test"}:  # THUMOS14 is trained on its validation videos.
            self.splits = frozenset({"train", "test"})
            for video_id, video in self.videos.items():
                if video.split == "val":
                    self.videos[video_id] = video._replace(split="train")

    def read(self, roots: Sequence[str], split: str = "") -> Listing:
        rows = Listing(self.path, roots[0], missing_advice=MISSING_VIDEOS_ADVICE)
        for video_id, video in self.videos.items():
            if split and video.split and video.split != split:
                continue
            # A video without events still gets a row.
            for start, end, label in video.events or [(*WHOLE_VIDEO, "")]:
                rows.add(video_id, label)
                rows.times.extend((start, end))
        return rows


def is_published_list(path: str) -> bool:
    """Whether a list is a folder of THUMOS14's files, or JSON that is no tool's export."""
    if is_folder(path):
        return any(map(_THUMOS_FILE.fullmatch, list_folder(path)))
    return path.lower().endswith(".json") and not is_json_of_a_tool(read_json(path))


def _read_activitynet(path: str) -> dict[str, AnnotatedVideo]:
    content = read_json(path)
    entries = content.get("database", content) if isinstance(content, dict) else None
    # mmaction2's files hold the entries without the outer "database".
    if not isinstance(entries, dict) or (entries is content and not _are_entries(entries)):
        raise UserError(f'{path} has no "database" that maps videos to entries. {_ENTRY_ADVICE}')
    videos = {}
    for video_id, entry in entries.items():
        where = f"{path}, video {video_id}"
        try:
            videos[video_id] = _parse_activitynet_entry(entry)
        except KeyError as error:
            raise UserError(f"{where}: {error} is lacking. {_ENTRY_ADVICE}") from None
        except ValueError as error:
            raise UserError(f"{where}: {error}. {_ENTRY_ADVICE}") from None
        except (AttributeError, TypeError):
            raise UserError(f"{where}: the entry has another form. {_ENTRY_ADVICE}") from None
    return videos


def _are_entries(content: dict[str, Any]) -> bool:
    return any(isinstance(entry, dict) and "annotations" in entry for entry in content.values())


def _parse_activitynet_entry(entry: Any) -> AnnotatedVideo:
    subset = entry.get("subset", "")
    split = split_named(subset)
    if subset and not split:
        raise ValueError(f"the subset {subset!r} is not training, validation or testing")
    events = [_checked_event(event["segment"], event["label"]) for event in entry["annotations"]]
    duration = _non_negative(entry.get("duration") or entry.get("duration_second") or 0)
    return AnnotatedVideo(split, events, duration, fps=_non_negative(entry.get("fps") or 0))


def _read_thumos(folder: str) -> dict[str, AnnotatedVideo]:
    """Read files such as Diving_val.txt. A video with only ambiguous segments has no events."""
    videos: dict[str, AnnotatedVideo] = {}
    for file_name in sorted(list_folder(folder)):
        match = _THUMOS_FILE.fullmatch(file_name)
        if not match:
            continue
        label = match["label"]
        split = "train" if match["subset"].lower() == "val" else "test"
        table = Table(os.path.join(folder, file_name))
        for line, cells in read_columns(table, ("video", "start", "end"), required=3):
            try:
                event = _checked_event([parse_number(cell) for cell in cells[1:]], label)
            except ValueError as error:
                raise UserError(f"{table.at(line)}: {error}. A row is video start end.") from None
            video = videos.setdefault(cells[0], AnnotatedVideo(split, []))
            if video.split != split:
                raise UserError(f"{table.at(line)}: {cells[0]} is in both val and test files.")
            if label != _THUMOS_AMBIGUOUS:
                video.events.append(event)
    if not videos:
        raise UserError(f"{folder} has no rows in files like Diving_val.txt or Diving_test.txt.")
    return dict(sorted(videos.items()))


def _checked_event(segment: Any, label: Any) -> tuple[float, float, str]:
    """Return an event's start, end and label. Raises `ValueError`."""
    if not (isinstance(segment, list) and len(segment) == 2):
        raise ValueError(f"{segment} is not a start and an end")
    start, end = segment
    if _non_negative(start) > _non_negative(end):
        raise ValueError(f"the segment from {start} to {end} ends before it starts")
    if type(label) not in (str, int) or not str(label).strip():
        raise ValueError(f"{label!r} is not a label")
    return float(start), float(end), str(label)


def _non_negative(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{value} is not a number from 0")
    return float(value)
