"""What commands tell their user."""

import sys

from slowvid.utils.errors import without_secrets


def say(text: str, aside: bool = False) -> None:
    """Print text that may name files or URLs. An aside goes to the standard error."""
    stream = sys.stderr if aside else sys.stdout
    # A file's name need not be valid text, or text that this terminal has.
    encoding = getattr(stream, "encoding", None) or "utf-8"
    printable = without_secrets(text).encode(encoding, "backslashreplace").decode(encoding)
    print(printable, file=stream, flush=True)
