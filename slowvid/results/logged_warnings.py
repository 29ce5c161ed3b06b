"""Reading a run's warnings back from its stdout.log."""

import os
import re
from typing import NamedTuple

from slowvid.runs.files import LOG_FILE
from slowvid.runs.folder import read_utf8
from slowvid.utils.files import pathmgr

# The start of an entry, as `utils/logging.py` writes it. An entry may span several lines.
_ENTRY_START = re.compile(r"^\[[\d/: ]+\]\[([A-Z]+)\] ", re.MULTILINE)
_RECORD_START = "json_stats:"
_FRESH_START = "This run starts afresh."
_JOB_START = "World size "


class LoggedWarnings(NamedTuple):
    """A run's warnings, each of them once and oldest first.

    Attributes:
        latest: Those of the run's latest job.
        earlier: Those that only the jobs before it logged. Some may no longer apply.
    """

    latest: list[str]
    earlier: list[str]


def logged_warnings(folder: str) -> LoggedWarnings:
    """Return the warnings of the run in this folder, which may have been resumed by several jobs.

    The log also holds the warnings of earlier runs in the folder, and of jobs that failed before
    they had a result. Those say nothing about this run, and are left out.
    """
    path = os.path.join(folder, LOG_FILE)
    if not pathmgr.isfile(path):
        return LoggedWarnings([], [])
    _, *levels_and_texts = _ENTRY_START.split(read_utf8(path))
    latest: list[str] = []
    earlier: list[str] = []
    is_new_job = False
    since_last_record: list[str] = []
    for level, text in zip(levels_and_texts[::2], levels_and_texts[1::2], strict=True):
        if text.startswith(_FRESH_START):
            latest, earlier = [], []
        elif text.startswith(_JOB_START):
            (earlier if is_new_job else latest).extend(since_last_record)
            since_last_record.clear()
            is_new_job = True
        elif level == "WARNING":
            since_last_record.append(text.strip())
        elif level == "ERROR":
            since_last_record.clear()
            is_new_job = False  # The job before it is still the latest one with a result.
        elif text.startswith(_RECORD_START):
            if is_new_job:
                latest, earlier, is_new_job = [], earlier + latest, False
            latest += since_last_record
            since_last_record.clear()
    if is_new_job:
        latest, earlier = [], earlier + latest
    latest = list(dict.fromkeys(latest + since_last_record))
    return LoggedWarnings(latest, [text for text in dict.fromkeys(earlier) if text not in latest])
