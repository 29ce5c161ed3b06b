"""The terminal's last line, which holds a progress bar while other output scrolls above it.

rich is imported only when it is used, because a misspelt option must be reported at once.
"""

import os
import sys
import time
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

#: The width of tables and wrapped text in a pipe or a file.
PIPED_WIDTH = 120
_SECONDS_BETWEEN_DRAWS = 0.1
_BAR_WIDTH = 20


def is_terminal(stream: TextIO) -> bool:
    """Tell whether a stream is a terminal that can move its cursor."""
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def console_for(stream: TextIO) -> "Console":
    """Return a rich console that takes all text literally, so that `[bold]` can name a class."""
    from rich.console import Console

    on_terminal = is_terminal(stream)
    return Console(
        file=stream,
        force_terminal=on_terminal,
        force_jupyter=False,
        width=None if on_terminal else PIPED_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,  # A path stays on one line, so that it can be copied.
    )


class _BarLine:
    """Draws one progress bar on standard error.

    It never takes a second line: redrawing that would erase what another rank has just printed.
    """

    def __init__(self) -> None:
        self._live: Live | None = None
        self._streams = sys.stdout, sys.stderr
        self._drawn_at = 0.0

    def is_due(self) -> bool:
        """Tell whether enough time has passed to draw the bar again."""
        return time.monotonic() >= self._drawn_at + _SECONDS_BETWEEN_DRAWS

    def draw(self, title: str, fraction: float, status: str) -> None:
        """Show a bar that is filled to `fraction`. A narrow terminal loses the end of `status`."""
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        live = self._live or self._start()
        bar = ProgressBar(total=1, completed=fraction, width=_BAR_WIDTH)
        segments = [(segment.text, segment.style or "") for segment in live.console.render(bar)]
        line = Text.assemble((title, "bold"), " ", *segments, f" {int(100 * fraction)}% {status}")
        # Half a number would be misread, so whole parts of the status are dropped.
        width = live.console.width - 1
        if line.cell_len > width and (end := line.plain.rfind(", ", 0, width)) > 0:
            line = line[:end]
        line.truncate(width, overflow="crop")
        live.update(line, refresh=True)
        self._drawn_at = time.monotonic()

    def remove(self) -> None:
        """Erase the bar, if there is one."""
        live, self._live = self._live, None
        if live is not None:
            live.stop()

    def forget(self) -> None:
        """In a forked process, print directly, and leave the bar to the parent."""
        if self._live is not None:
            sys.stdout, sys.stderr = self._streams
            self._live = None

    def _start(self) -> "Live":
        from rich.live import Live

        self._streams = sys.stdout, sys.stderr
        # `Live` replaces the streams with ones that print above the bar. It gets no thread, which
        # could hold a lock while the data loader forks.
        self._live = Live(
            console=console_for(sys.stderr),
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._live.start()
        self._live.console.show_cursor()  # A killed job could not bring it back.
        return self._live


bar_line = _BarLine()
os.register_at_fork(after_in_child=bar_line.forget)
