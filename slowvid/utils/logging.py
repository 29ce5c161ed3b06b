"""Log lines go to the console and, once the output folder is known, to a file in it."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from tqdm import tqdm

from slowvid.utils.errors import safe_message, without_secrets
from slowvid.utils.stores.growing_files import GrowingFile

#: Set this attribute through `extra` to keep a line off the console.
FILE_ONLY = "file_only"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        hide_secrets = safe_message if record.levelno >= logging.WARNING else without_secrets
        return hide_secrets(super().format(record))


_FORMAT = _Formatter("[%(asctime)s][%(levelname)s] %(message)s", "%m/%d %H:%M:%S")
_package_logger = logging.getLogger("slowvid")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, FILE_ONLY, False):
            with contextlib.suppress(OSError):  # A closed pipe must not end a run.
                tqdm.write(self.format(record), sys.stdout)  # Keeps a progress bar whole.
                sys.stdout.flush()


class _File(logging.Handler):
    def __init__(self, file: GrowingFile) -> None:
        super().__init__()
        self.file = file

    def emit(self, record: logging.LogRecord) -> None:
        # A full disk is reported by the writes that matter.
        with contextlib.suppress(OSError):
            self.file.append(f"{self.format(record)}\n".encode(errors="backslashreplace"))


class _Held(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append(record)


@contextlib.contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    handler.setFormatter(_FORMAT)
    _package_logger.setLevel(logging.INFO)
    _package_logger.addHandler(handler)
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)


@contextlib.contextmanager
def buffered_log_records() -> Iterator[list[logging.LogRecord]]:
    """Keep lines back until it is known whether, and where, this process should log."""
    held = _Held()
    with _handled_by(held):
        yield held.records


def logging_to_console(level: int = logging.INFO) -> contextlib.AbstractContextManager[None]:
    return _handled_by(_Console(level))


@contextlib.contextmanager
def logging_to_file(path: str) -> Iterator[None]:
    with contextlib.closing(GrowingFile(path)) as file, _handled_by(_File(file)):
        yield
