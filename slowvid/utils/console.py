"""Printing lines and tables for people: styled on a terminal, and plain in a pipe or a file."""

import contextlib
import sys
import textwrap
from collections.abc import Sequence
from typing import TextIO

from slowvid.utils.errors import without_secrets
from slowvid.utils.terminal import PIPED_WIDTH, console_for, is_terminal


def print_line(text: str, stream: TextIO) -> None:
    """Print a line at once, above any progress bar, and without its URLs' passwords and tokens."""
    # A file name may be invalid Unicode, or have characters that the terminal's encoding lacks.
    encoding = getattr(stream, "encoding", None) or "utf-8"
    stream.write(f"{without_secrets(text)}\n".encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def show(text: str = "") -> None:
    """Print a line of a run's output. A closed pipe does not end the run."""
    with contextlib.suppress(OSError):
        print_line(text, sys.stdout)


def styled(text: str, style: str) -> str:
    """Return the text in a rich style such as "bold", if standard output is a terminal."""
    if not is_terminal(sys.stdout):
        return text
    console = console_for(sys.stdout)
    with console.capture() as captured:
        console.print(text, style=style, end="")
    return captured.get()


def console_width() -> int:
    """Return how many characters fit into a line of standard output."""
    return console_for(sys.stdout).width if is_terminal(sys.stdout) else PIPED_WIDTH


def show_paragraph(label: str, text: str, style: str = "bold") -> None:
    """Print a label and then a text, whose further lines are indented. Paths are never broken."""
    width = max(min(console_width(), PIPED_WIDTH) - len(label), 20)
    lines = textwrap.wrap(
        without_secrets(text), width, break_long_words=False, break_on_hyphens=False
    )
    show(styled(label, style) + f"\n{' ' * len(label)}".join(lines))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], alignment: str) -> None:
    """Print an indented table.

    Args:
        header: The name of each column.
        rows: The cells of each row.
        alignment: For each column, "<" to align it on the left or ">" on the right.
    """
    from rich.table import Table

    table = Table(box=None, padding=(0, 0, 0, 2), header_style="bold")
    for name, side in zip(header, alignment, strict=True):
        table.add_column(name, justify="left" if side == "<" else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(without_secrets, row))
    console = console_for(sys.stdout)
    with console.capture() as captured:
        console.print(table, soft_wrap=False)
    for line in captured.get().splitlines():
        show(line.rstrip())
