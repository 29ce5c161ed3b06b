"""File access through iopath: local files, URLs, object storage, and users' own handlers."""

import contextlib
import csv
import errno
import functools
import io
import itertools
import json
import logging
import os
import re
import shutil
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import chardet
import filelock
from iopath.common.file_io import PathHandler, PathManager

from slowvid.utils.downloads import URLHandler
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.stores import client
from slowvid.utils.stores.handler import StoreHandler

__all__ = [
    "atomic_write",
    "build_once",
    "is_local",
    "pathmgr",
    "read_json",
    "read_text",
    "require_writable",
]

logger = logging.getLogger(__name__)

#: Opens any kind of path. Register an iopath `PathHandler` with it to add another kind.
pathmgr = PathManager()
pathmgr.set_logging(False)
pathmgr.register_handler(URLHandler())
pathmgr.register_handler(StoreHandler())

PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".lock"
#: A spreadsheet may run a cell that starts with one of these characters as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# The Windows code pages. Each further candidate makes a short file's encoding harder to detect.
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1254", "gb18030", "big5", "cp932", "cp949")
# A long run of ASCII characters, with its first and last 32 as groups.
_LONG_ASCII = re.compile(rb"([\t-~]{32})[\t-~]+([\t-~]{32})")


def is_local(path: str) -> bool:
    """Tell whether a path is on a local or mounted disk.

    Args:
        path: Any path. It need not exist.

    Returns:
        False for a URL or a path in object storage, and otherwise True.
    """
    return "://" not in path


def is_store(path: str) -> bool:
    """Tell whether a path is in object storage. Other URLs can be opened, but not listed."""
    return not is_local(path) and isinstance(handler_of(path), StoreHandler)


def handler_of(url: str) -> PathHandler | None:
    """Return the handler with which `pathmgr` opens a URL, or None if there is none."""
    for prefix, handler in pathmgr._path_handlers.items():
        if url.startswith(prefix):
            return handler
    return None


def shares_bucket(path: str, named: str) -> bool:
    """Tell whether `named` is in object storage, and `path` is in the same bucket."""
    return is_store(named) and client.bucket_of(path) == client.bucket_of(named)


def absolute(path: str) -> str:
    """Return a path in absolute, normalised form. A URL or an empty path is left as it is."""
    if is_store(path):
        return client.normalized(path)
    if path and is_local(path):
        return os.path.abspath(os.path.expanduser(path))
    return path


def is_file(path: str) -> bool:
    return pathmgr.isfile(path) if is_store(path) else os.path.isfile(path)


def is_missing(path: str) -> bool:
    """Tell whether there is certainly no such file. A URL is not checked, and so gives False."""
    return (is_local(path) or is_store(path)) and not is_file(path)


def is_folder(path: str) -> bool:
    return pathmgr.isdir(path) if is_store(path) else os.path.isdir(path)


def size_of(path: str) -> int:
    return client.info(path)["size"] if is_store(path) else os.path.getsize(path)


def list_folder(path: str) -> dict[str, bool]:
    """Return each name in a folder, and whether it is a folder."""
    if is_store(path):
        return client.entries(path)
    with os.scandir(path) as entries:
        return {entry.name: entry.is_dir() for entry in entries}


@contextlib.contextmanager
def atomic_write(path: str, mode: str = "wb") -> Iterator[IO[Any]]:
    """Open a file for writing, so that it is either complete or unchanged if the process dies.

    The content replaces `path` only when the `with` block ends without an error.

    Args:
        path: A local or remote path. Missing folders are created.
        mode: "wb" for bytes, or "w" for UTF-8 text.

    Yields:
        The file object to write to.
    """
    text_options: dict[str, Any] = {}
    if "b" not in mode:
        text_options = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    folder = os.path.dirname(path) or "."
    pathmgr.mkdirs(folder)
    if is_store(path):
        content = io.BytesIO()
        buffer = content if "b" in mode else io.TextIOWrapper(content, **text_options)
        with buffer:
            yield buffer
            buffer.flush()
            client.put(path, content.getvalue())
        return
    if not is_local(path):
        # A user's handler may be unable to rename. Object storage, which such handlers usually
        # serve, publishes an object only once it is complete.
        with pathmgr.open(path, mode) as file:
            yield file
        return
    partial = f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    try:
        with open(partial, mode, **text_options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        # A failed `write` names no file, and a failed `open` names the temporary one.
        if error.errno and error.filename in (None, partial):
            error.filename, error.filename2 = path, None
        raise
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def move(source: str, target: str) -> None:
    """Move a file or a folder. In object storage, each object is copied and then deleted."""
    pathmgr.mkdirs(os.path.dirname(target) or ".")
    if is_local(source):
        shutil.move(source, target)
        return
    for path in _objects_at(source):
        new_path = target + path.removeprefix(source)
        if shares_bucket(target, source):
            client.copy(path, new_path)
        else:
            with pathmgr.open(path, "rb") as old_file, atomic_write(new_path) as new_file:
                shutil.copyfileobj(old_file, new_file)
        pathmgr.rm(path)


def remove_tree(folder: str) -> None:
    if is_local(folder):
        shutil.rmtree(folder)
        return
    for path in _objects_at(folder):
        pathmgr.rm(path)


def _objects_at(path: str) -> list[str]:
    """Return every object under a remote folder, or the path itself if it is no folder."""
    if not pathmgr.isdir(path):
        return [path]
    objects = []
    for name in pathmgr.ls(path):
        objects += _objects_at(os.path.join(path, name))
    return objects


def write_csv(
    path: str, header: Sequence[str], rows: Iterable[Sequence[Any]], exempt: str = "(?!)"
) -> None:
    """Write a table atomically. Text that a spreadsheet would run as a formula gets a `'`.

    Text that matches the pattern `exempt` is left as it is. The default pattern matches nothing.
    """

    def escape_formula(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
        return f"'{cell}" if is_formula and not re.fullmatch(exempt, cell) else cell

    with atomic_write(path, "w") as file:
        # csv leaves a lone carriage return unquoted, and a spreadsheet starts a row at it.
        plain_writer = csv.writer(file, lineterminator="\n")
        quoting_writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in itertools.chain([header] if header else [], rows):
            has_return = any(isinstance(cell, str) and "\r" in cell for cell in row)
            writer = quoting_writer if has_return else plain_writer
            writer.writerow([escape_formula(cell) for cell in row])


def unescape_formula(cell: str) -> str:
    """Remove the `'` that `write_csv` puts before text that looks like a formula."""
    is_escaped = cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS)
    return cell[1:] if is_escaped else cell


def inert_path(path: str) -> str:
    """Put ./ before a path such as -abc.mp4, so a spreadsheet does not run it as a formula."""
    return f"./{path}" if path.startswith(FORMULA_STARTS) else path


def require_writable(folder: str) -> None:
    """Check, before any work, that a folder can be created or written to. It is not created.

    Args:
        folder: A local or remote folder, which need not exist yet.

    Raises:
        UserError: If a test write fails.
    """
    if is_store(folder):
        test_path = os.path.join(folder, f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        client.put(test_path, b"")
        client.remove(test_path)
    if not is_local(folder):
        handler = handler_of(folder)
        if handler is None or type(handler) is URLHandler:
            raise UserError(f"Cannot write to {folder}. Name a folder on a disk or in a store.")
        return
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        # With content, as a full disk still takes an empty file.
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(bytes(1024))
    except OSError as error:
        raise UserError(f"Cannot write to {folder or '.'}: {error.strerror}.") from None


@contextlib.contextmanager
def locked(path: str, title: str, wait: bool = False) -> Iterator[bool]:
    """Hold a lock file, which the operating system frees however the process ends.

    `title` names what is locked, for messages. If another job holds the lock, this waits if `wait`,
    and otherwise raises `UserError`. Yields False on a file system without locks, and else True.
    """
    # A marker file in place of a real lock would outlive a killed job, and block its resume.
    lock = filelock.FileLock(path, blocking=wait, fallback_to_soft=False)
    try:
        lock.acquire()
        with open(path, "w") as file:
            file.write(f"process {os.getpid()} on {socket.gethostname()}")
    except filelock.Timeout:
        raise UserError(
            f"Another job ({read_text(path).strip()}) is using {title}. "
            "Stop it, or choose another folder."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise UserError(f"Cannot write to {title}: {error.strerror}.") from None
        logger.warning(f"{title} has no file locks: a second job there would go unnoticed.")
    try:
        yield lock.is_locked
    finally:
        lock.release()


def build_once(folder: str, write: Callable[[str], None]) -> str:
    """Create and fill a local folder, unless it exists. It appears only once it is complete.

    Any number of processes may call this together: one writes and the rest wait.

    Args:
        folder: The folder to create.
        write: Called with the path of an empty temporary folder, which it fills.

    Returns:
        The normalised path of `folder`.
    """
    folder = os.path.normpath(folder)
    os.makedirs(os.path.dirname(folder) or ".", exist_ok=True)
    with locked(f"{folder}.lock", folder, wait=True) as has_lock:
        if not os.path.isdir(folder):
            partial = folder + PARTIAL_SUFFIX
            if has_lock:
                shutil.rmtree(partial, ignore_errors=True)
            else:  # Others may be writing too, and the first to finish wins.
                partial = f"{folder}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
            os.makedirs(partial)
            write(partial)
            try:
                os.rename(partial, folder)
            except OSError:
                if not os.path.isdir(folder):
                    raise
                shutil.rmtree(partial)
    return folder


def read_text(path: str) -> str:
    """Read a text file that a user wrote, in whichever common encoding it was saved.

    Args:
        path: A local or remote file.

    Returns:
        The text.

    Raises:
        UserError: If the file cannot be read or decoded.
    """
    try:
        with pathmgr.open(path, "rb") as file:
            raw = file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    # chardet weighs only the start of its input, and a long list may have its first accent late.
    # So long runs of ASCII are shortened, and chardet is given all that remains.
    sample = _LONG_ASCII.sub(rb"\1\2", raw)
    candidates = _UNICODE + _CODE_PAGES
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=candidates)
    encoding = found["encoding"] or "utf-8"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    if encoding.lower() not in _UNICODE:
        _warn_of_encoding(without_secrets(path), encoding)
    return text


@functools.cache  # A job reads a list once for each split.
def _warn_of_encoding(path: str, encoding: str) -> None:
    logger.warning(
        f"{path} is not Unicode, and was read as {encoding}. Save it as UTF-8 to be sure."
    )


def read_json(path: str) -> Any:
    """Read a JSON file that a user wrote, in whichever common encoding it was saved.

    Args:
        path: A local or remote file.

    Returns:
        The parsed value.

    Raises:
        UserError: If the file cannot be read, or is not valid JSON.
    """
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno} is not valid JSON: {error.msg}.") from None
