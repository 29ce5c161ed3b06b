"""Writing events as lines of text, a CSV list of spans, JSON or WebVTT subtitles."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from slowvid.inference.prediction.tables import write_json_list
from slowvid.utils.events import Event
from slowvid.utils.files import atomic_write, inert_path, write_csv

#: Pairs of a video's path and one of its events, in order. A video without events has one None.
Results = Iterable[tuple[str, Event | None]]


@dataclass(frozen=True)
class EventTable:
    """Formats the events of videos."""

    #: Whether a video without events gets a CSV row. Training for localisation reads such a row as
    #: "no events", but training a classifier would read it as a missing label.
    lists_every_video: bool = False

    def lines(self, results: Results) -> Iterator[str]:
        for video, event in results:
            if event is None:
                yield f"{video}  no events"
            else:
                start, end, label, score = event
                yield f"{video}  {start:.2f}-{end:.2f} s  {label} {score:.3f}"

    def write_csv(self, path: str, results: Results) -> None:
        # A class name such as -1 must be read back as it is, so it is not escaped as a formula.
        write_csv(path, ("video", *Event._fields), self._rows(results), exempt=r"[-+]\w*")

    def write_json(self, path: str, results: Results) -> None:
        write_json_list(path, (event_object(video, event) for video, event in results if event))

    def write_vtt(self, path: str, results: Results) -> None:
        """Write a subtitle for each event of one video."""
        with atomic_write(path, "w") as file:
            file.write("WEBVTT\n")
            for _, event in results:
                if event is None:
                    continue
                times = f"{_timestamp(event.start)} --> {_timestamp(event.end)}"
                text = html.escape(" ".join(event.label.split()), quote=False)
                file.write(f"\n{times}\n{text} {event.score:.2f}\n")

    def _rows(self, results: Results) -> Iterator[list[Any]]:
        for video, event in results:
            if event is not None:
                yield [inert_path(video), *_rounded(event)]
            elif self.lists_every_video:
                yield [inert_path(video), "", "", "", ""]


def event_object(video: str, event: Event) -> dict[str, Any]:
    """Return an event as a JSON object."""
    return {"video": video, **_rounded(event)._asdict()}


def _rounded(event: Event) -> Event:
    return Event(round(event.start, 3), round(event.end, 3), event.label, round(event.score, 4))


def _timestamp(seconds: float) -> str:
    """Return a time as HH:MM:SS.mmm."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
