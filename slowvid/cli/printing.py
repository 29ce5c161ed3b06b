"""What commands tell their user."""

import sys

from slowvid.utils.errors import without_secrets


def say(text: str, aside: bool = False) -> None:
    """Print text that may name files or URLs. An aside goes to the standard error."""
    # A file's name need not be valid text.
    printable = without_secrets(text).encode(errors="backslashreplace").decode()
    print(printable, file=sys.stderr if aside else sys.stdout, flush=True)
