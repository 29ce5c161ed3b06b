"""File access through iopath, which serves object stores and the handlers that users register."""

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

pathmgr = PathManager()
pathmgr.set_logging(False)
pathmgr.register_handler(URLHandler())
pathmgr.register_handler(StoreHandler())

PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".lock"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# Those of Windows. Each further one makes short files harder to tell.
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1254", "gb18030", "big5", "cp932", "cp949")
_LONG_ASCII = re.compile(rb"([\t-~]{32})[\t-~]+([\t-~]{32})")


def is_local(path: str) -> bool:
    return "://" not in path


def is_store(path: str) -> bool:
    """Whether fsspec serves this path. Other URLs can be opened, but not looked into."""
    return not is_local(path) and isinstance(handler_of(path), StoreHandler)


def handler_of(url: str) -> PathHandler | None:
    return next((it for start, it in pathmgr._path_handlers.items() if url.startswith(start)), None)


def shares_bucket(path: str, named: str) -> bool:
    """Whether `path` is in the bucket of `named`. Who names a place there has named the bucket."""
    return is_store(named) and client.bucket_of(path) == client.bucket_of(named)


def absolute(path: str) -> str:
    if is_store(path):
        return client.normalized(path)
    return os.path.abspath(os.path.expanduser(path)) if path and is_local(path) else path


def is_file(path: str) -> bool:
    return pathmgr.isfile(path) if is_store(path) else os.path.isfile(path)


def is_missing(path: str) -> bool:
    """Whether there is surely no such file. A URL is not asked."""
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
    """Write a file that is either whole or unchanged, whenever the process dies."""
    text_options: dict[str, Any] = {}
    if "b" not in mode:
        text_options = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    folder = os.path.dirname(path) or "."
    pathmgr.mkdirs(folder)
    if is_store(path):
        content = io.BytesIO()
        with content if "b" in mode else io.TextIOWrapper(content, **text_options) as buffer:
            yield buffer
            buffer.flush()
            client.put(path, content.getvalue())
        return
    if not is_local(path):
        # Object stores cannot rename, but they publish an object only once it is complete.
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
    pathmgr.mkdirs(os.path.dirname(target))
    if is_local(source):
        shutil.move(source, target)
        return
    for path in _objects_at(source):
        if shares_bucket(target, source):
            client.copy(path, target + path.removeprefix(source))
        else:
            with pathmgr.open(path, "rb") as old, atomic_write(target + path[len(source) :]) as new:
                shutil.copyfileobj(old, new)
        pathmgr.rm(path)


def remove_tree(folder: str) -> None:
    if is_local(folder):
        shutil.rmtree(folder)
        return
    for path in _objects_at(folder):
        pathmgr.rm(path)


def _objects_at(path: str) -> list[str]:
    if not pathmgr.isdir(path):
        return [path]
    return [it for name in pathmgr.ls(path) for it in _objects_at(os.path.join(path, name))]


def write_csv(
    path: str, header: Sequence[str], rows: Iterable[Sequence[Any]], exempt: str = "(?!)"
) -> None:
    """Write a table atomically. Text that a spreadsheet would run as a formula gets a `'`.

    Text that matches the pattern `exempt` is left as it is.
    """

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
        return f"'{cell}" if is_formula and not re.fullmatch(exempt, cell) else cell

    with atomic_write(path, "w") as file:
        # csv leaves a lone carriage return unquoted, and a spreadsheet starts a row at it.
        plain = csv.writer(file, lineterminator="\n")
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in itertools.chain([header] if header else [], rows):
            has_return = any(isinstance(cell, str) and "\r" in cell for cell in row)
            (quoted if has_return else plain).writerow(map(inert, row))


def inert_path(path: str) -> str:
    """With ./ a name such as -abc.mp4 is still the same path, and is no spreadsheet formula."""
    return f"./{path}" if path.startswith(FORMULA_STARTS) else path


def require_writable(folder: str) -> None:
    """Refuse, before any work, a folder that cannot be made or written to. Makes nothing."""
    if is_store(folder):
        client.put(path := os.path.join(folder, f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"), b"")
        client.remove(path)
    if not is_local(folder):
        if type(handler_of(folder)) in (type(None), URLHandler):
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
    """Hold a lock file, which the system frees however the process ends. `title` says of what.

    Yields False on a file system without locks.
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
    """Make a local `folder` with `write(empty_folder)` unless it exists, and return it.

    Any number of processes may call this together: one writes and the rest wait.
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
    """Read a text file that a user wrote, whichever common encoding it was saved in."""
    try:
        with pathmgr.open(path, "rb") as file:
            raw = file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    # chardet weighs only the start of its input, and a long list may have its first accent late.
    brief, known = _LONG_ASCII.sub(rb"\1\2", raw), _UNICODE + _CODE_PAGES
    found = chardet.detect(brief, max_bytes=len(brief) + 1, include_encodings=known)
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
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno} is not valid JSON: {error.msg}.") from None
