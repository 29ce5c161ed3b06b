"""Printing a command's messages."""

import sys

from slowvid.utils.console import print_line


def say(text: str, to_stderr: bool = False) -> None:
    """Print text that may name files or URLs, without the URLs' passwords and tokens."""
    print_line(text, sys.stderr if to_stderr else sys.stdout)
