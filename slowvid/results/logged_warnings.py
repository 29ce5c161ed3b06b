"""Reading a run's warnings back from its stdout.log."""

import os
import re

from slowvid.runs.files import LOG_FILE
from slowvid.runs.folder import read_utf8
from slowvid.utils.files import pathmgr

# The start of an entry, as `utils/logging.py` writes it. An entry may span several lines.
_ENTRY_START = re.compile(r"^\[[\d/: ]+\]\[([A-Z]+)\] ", re.MULTILINE)
_RECORD_START = "json_stats:"
_FRESH_START = "This run starts afresh."


def logged_warnings(folder: str) -> list[str]:
    """Return each different warning of the run in this folder once, oldest first.

    The log also holds the warnings of earlier runs in the folder, and of jobs that failed before
    they had a result. Those say nothing about this run, and are left out.
    """
    path = os.path.join(folder, LOG_FILE)
    if not pathmgr.isfile(path):
        return []
    _, *levels_and_texts = _ENTRY_START.split(read_utf8(path))
    warnings: list[str] = []
    since_last_record: list[str] = []
    for level, text in zip(levels_and_texts[::2], levels_and_texts[1::2], strict=True):
        if text.startswith(_FRESH_START):
            warnings.clear()
        elif level == "WARNING":
            since_last_record.append(text.strip())
        elif level == "ERROR":
            since_last_record.clear()
        elif text.startswith(_RECORD_START):
            warnings += since_last_record
            since_last_record.clear()
    return list(dict.fromkeys(warnings + since_last_record))
