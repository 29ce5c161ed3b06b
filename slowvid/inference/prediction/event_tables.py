"""Events as lines of text, a list of spans, JSON or WebVTT."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from slowvid.inference.prediction.tables import write_json_list
from slowvid.utils.events import Event
from slowvid.utils.files import atomic_write, inert_path, write_csv

#: Each video's path with each of its events by their start, or with None if it has none.
Results = Iterable[tuple[str, Event | None]]


@dataclass(frozen=True)
class EventTable:
    #: Whether a video without events has a row. Localisation reads that as none, and
    #: classification as a missing label.
    lists_every_video: bool = False

    def lines(self, results: Results) -> Iterator[str]:
        for video, it in results:
            found = it and f"{it.start:.2f}-{it.end:.2f} s  {it.label} {it.score:.3f}"
            yield f"{video}  {found or 'no events'}"

    def write_csv(self, path: str, results: Results) -> None:
        rows = (
            (inert_path(video), *(_rounded(event) if event else [""] * len(Event._fields)))
            for video, event in results
            if event or self.lists_every_video
        )
        # A class such as -1 must be read back as it is.
        write_csv(path, ("video", *Event._fields), rows, exempt=r"[-+]\w*")

    def write_json(self, path: str, results: Results) -> None:
        write_json_list(path, (event_object(video, event) for video, event in results if event))

    def write_vtt(self, path: str, results: Results) -> None:
        with atomic_write(path, "w") as file:
            file.write("WEBVTT\n")
            for start, end, label, score in (event for _, event in results if event):
                text = html.escape(" ".join(label.split()), quote=False)
                file.write(f"\n{_clock(start)} --> {_clock(end)}\n{text} {score:.2f}\n")


def event_object(video: str, event: Event) -> dict[str, Any]:
    return {"video": video, **_rounded(event)._asdict()}


def _rounded(event: Event) -> Event:
    return Event(round(event.start, 3), round(event.end, 3), event.label, round(event.score, 4))


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
