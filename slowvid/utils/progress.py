"""Showing how far long work has come, and the time that is left. Every command does it here.

Progress goes to standard error: as a bar on a terminal, and as occasional lines in a pipe or a
file. Only a job's first rank shows it. If pieces of work are nested, the bar shows the innermost.
"""

import contextlib
import datetime
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from slowvid.utils.console import print_line
from slowvid.utils.terminal import bar_line, is_terminal

__all__ = ["Progress", "with_progress"]

T = TypeVar("T")

# The pause between two lines starts short and doubles, so that days of work do not fill a log.
_FIRST_PAUSE_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 60.0

# The `Progress` objects of unfinished work, the innermost last. A forked process has none.
_unfinished: list["Progress"] = []
os.register_at_fork(after_in_child=_unfinished.clear)
#: A worker process adds a function that passes `report_position` on to its parent.
position_listeners: list[Callable[[float], None]] = []


class Progress:
    """Shows the progress of one piece of work. Use it as a context manager, or call `close`.

    Args:
        title: What is being done, such as "Scoring".
        total: The number of items.
        unit: What the items are, in the plural.
        done: The number of items that an earlier run has finished.
    """

    def __init__(self, title: str, total: int, unit: str = "videos", done: int = 0) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, done
        #: Values to show after the time left, such as the loss.
        self.details: Mapping[str, Any] = {}
        self._done_at_start = done
        # It also counts the parts of videos that are still being read.
        self._position = float(done)
        self._start_time = self._last_line_time = time.monotonic()
        self._pause = _FIRST_PAUSE_SECONDS
        self._is_shown = os.environ.get("RANK", "0") == "0"
        self._has_bar = self._is_shown and is_terminal(sys.stderr)
        _unfinished.append(self)
        self._draw_bar()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def advance(self, count: int = 1) -> None:
        """Count `count` more items as finished."""
        self.done += count
        self.show_partly_done(0)

    def show_partly_done(self, items: float) -> None:
        """Show that work on the unfinished items adds up to `items`, such as 0.5 of a video."""
        # Some files are read twice, but progress never goes back.
        self._position = min(max(self._position, self.done + items), self.total)
        if self._has_bar:
            if bar_line.is_due():
                self._draw_bar()
        elif self._is_shown and self.done < self.total:
            self._print_line_if_due()

    def postpone_line(self) -> None:
        """Give a pipe no line for the longest pause, because other output has shown progress."""
        self._last_line_time = time.monotonic()
        self._pause = _LONGEST_PAUSE_SECONDS

    def _time_left(self) -> str:
        """Return a text such as "0:01:30", or an empty one if nothing has been finished yet."""
        finished_here = self._position - self._done_at_start
        if finished_here <= 0:
            return ""
        seconds_per_item = (time.monotonic() - self._start_time) / finished_here
        seconds_left = round(seconds_per_item * (self.total - self._position))
        return str(datetime.timedelta(seconds=seconds_left))

    def close(self) -> None:
        """Remove the bar."""
        if self not in _unfinished:
            return
        _unfinished.remove(self)
        if _unfinished:
            _unfinished[-1]._draw_bar()
        else:
            with contextlib.suppress(OSError):
                bar_line.remove()

    def _draw_bar(self) -> None:
        if self._has_bar and _unfinished[-1:] == [self]:
            with contextlib.suppress(OSError):  # A closed terminal must not end the work.
                bar_line.draw(self.title, self._position / max(self.total, 1), self._status())

    def _print_line_if_due(self) -> None:
        if time.monotonic() < self._last_line_time + self._pause:
            return
        self._last_line_time = time.monotonic()
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        with contextlib.suppress(OSError):  # A closed pipe must not end the work.
            percent = int(100 * self._position / self.total)
            print_line(f"{self.title}: {percent}%, {self._status()}", sys.stderr)

    def _status(self) -> str:
        """Return a text such as "3 of 12 videos, 0:01:30 left, loss 0.52"."""
        parts = [f"{self.done} of {self.total} {self.unit}"]
        if time_left := self._time_left():
            parts.append(f"{time_left} left")
        return ", ".join([*parts, *(f"{name} {value}" for name, value in self.details.items())])


def with_progress(items: Iterable[T], title: str, total: int, unit: str = "videos") -> Iterator[T]:
    """Show the progress of a loop.

    Args:
        items: What the loop goes through.
        title: What is being done, such as "Scoring".
        total: The number of items.
        unit: What the items are, in the plural.

    Yields:
        The items. Each counts as finished when the loop asks for the next.
    """
    with Progress(title, total, unit) as progress:
        for item in items:
            yield item
            progress.advance()


def announce_step(title: str) -> None:
    """Say that a slow step begins, whose progress cannot be measured."""
    print_line(f"{title}...", sys.stderr)


def report_position(videos: float) -> None:
    """Tell the progress that counts videos how much of the unfinished ones has been read.

    The decoder calls this with a fraction of its file, so that one long video has a time left too.
    """
    for listener in position_listeners:
        listener(videos)
    for innermost in _unfinished[-1:]:  # A slice is safe while another thread changes the list.
        if innermost.unit == "videos":
            innermost.show_partly_done(videos)
