"""Printing a command's messages."""

import sys

from slowvid.utils.errors import without_secrets
from slowvid.utils.progress import print_line


def say(text: str, to_stderr: bool = False) -> None:
    """Print text that may name files or URLs, without the URLs' passwords and tokens."""
    stream = sys.stderr if to_stderr else sys.stdout
    # A file name may be invalid Unicode, or have characters that the terminal's encoding lacks.
    encoding = getattr(stream, "encoding", None) or "utf-8"
    printable = without_secrets(text).encode(encoding, "backslashreplace").decode(encoding)
    print_line(printable, stream)
