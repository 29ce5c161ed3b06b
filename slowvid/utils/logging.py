"""Log lines go to the console and, once the output folder is known, to a file in it."""

import contextlib
import functools
import logging
from collections.abc import Iterator

from slowvid.utils.console import show, styled
from slowvid.utils.errors import safe_message, without_secrets
from slowvid.utils.stores.growing_files import GrowingFile

#: Set this attribute through `extra` to keep a line off the console.
FILE_ONLY = "file_only"


class _RedactingFormatter(logging.Formatter):
    """Removes passwords and tokens from the URLs in log lines."""

    def format(self, record: logging.LogRecord) -> str:
        hide_secrets = safe_message if record.levelno >= logging.WARNING else without_secrets
        return hide_secrets(super().format(record))


_FORMAT = _RedactingFormatter("[%(asctime)s][%(levelname)s] %(message)s", "%m/%d %H:%M:%S")
_MESSAGE_ONLY = _RedactingFormatter()
_package_logger = logging.getLogger("slowvid")


class _ConsoleHandler(logging.Handler):
    """Prints messages without their time, which the log file has."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, FILE_ONLY, False):
            return
        message = _MESSAGE_ONLY.format(record)
        if record.levelno >= logging.WARNING:
            message = f"{styled(f'{record.levelname}:', 'bold yellow')} {message}"
        show(message)


class _FileHandler(logging.Handler):
    """Appends log lines to a file, which may be in object storage."""

    def __init__(self, file: GrowingFile) -> None:
        super().__init__()
        self.file = file

    def emit(self, record: logging.LogRecord) -> None:
        # A full disk must not end the run here. The next checkpoint's write will report it.
        with contextlib.suppress(OSError):
            self.file.append(f"{self.format(record)}\n".encode(errors="backslashreplace"))


class _BufferHandler(logging.Handler):
    """Collects log records in a list."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append(record)


@contextlib.contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    """Send slowvid's log records to `handler` during the block."""
    handler.setFormatter(_FORMAT)
    _package_logger.setLevel(logging.INFO)
    _package_logger.addHandler(handler)
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)


@contextlib.contextmanager
def buffered_log_records() -> Iterator[list[logging.LogRecord]]:
    """Collect log records until it is known whether, and where, this process should log."""
    handler = _BufferHandler()
    with _logging_to(handler):
        yield handler.records


@contextlib.contextmanager
def each_message_once() -> Iterator[None]:
    """During a `with` block, keep the current log handlers from repeating a message."""
    seen: set[tuple[logging.Handler, str]] = set()

    def is_new(handler: logging.Handler, record: logging.LogRecord) -> bool:
        key = handler, record.getMessage()
        was_seen = key in seen
        seen.add(key)
        return not was_seen

    with contextlib.ExitStack() as stack:
        # Without any handler, Python prints warnings through `lastResort`.
        handlers = [*_package_logger.handlers, *logging.root.handlers, logging.lastResort]
        for handler in filter(None, handlers):
            own_filter = functools.partial(is_new, handler)
            handler.addFilter(own_filter)
            stack.callback(handler.removeFilter, own_filter)
        yield


def logging_to_console(level: int = logging.INFO) -> contextlib.AbstractContextManager[None]:
    """Print slowvid's log lines of at least `level` during a `with` block."""
    return _logging_to(_ConsoleHandler(level))


@contextlib.contextmanager
def logging_to_file(path: str) -> Iterator[None]:
    """Append slowvid's log lines to a file during a `with` block."""
    with contextlib.closing(GrowingFile(path)) as file, _logging_to(_FileHandler(file)):
        yield
