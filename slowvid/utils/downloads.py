"""Downloading the files at URLs into a local cache.

A copy is kept under a hash of its whole URL, so two servers never share a copy and no token is
stored. A copy is reused only if it is intact and the server's headers for the file are unchanged.
"""

import contextlib
import functools
import hashlib
import http.client
import json
import os
import re
import shutil
import string
import urllib.parse
import urllib.request
from email.message import Message
from typing import Any

import filelock
from iopath.common.file_io import HTTPURLHandler

from slowvid.utils.errors import without_secrets
from slowvid.utils.stores.disk_cache import cache_home

TIMEOUT_SECONDS = 60


class URLHandler(HTTPURLHandler):
    """Replaces iopath's own cache, which ignores a URL's host and never notices a changed file."""

    def _get_local_path(self, path: str, *_: Any, **__: Any) -> str:
        return download(path, os.path.join(cache_home(), "downloads"))


def download(url: str, folder: str, timeout: float = TIMEOUT_SECONDS) -> str:
    """Return the path of an up-to-date copy in `folder`. Every failure is an `OSError`."""
    try:
        path = copy_path(url, folder)
        os.makedirs(folder, exist_ok=True)
        with (
            filelock.FileLock(f"{path}.lock"),
            urllib.request.urlopen(escaped(url), timeout=timeout) as response,
        ):
            version = _version_on_server(response.headers)
            if version is None or version != _record_if_intact(path).get("version"):
                _save(response, path, version)
    except (ValueError, http.client.InvalidURL):  # Their messages quote any part of the URL.
        raise OSError("it is not a valid URL") from None
    except http.client.HTTPException as error:
        raise OSError(f"the server's response is not valid: {type(error).__name__}") from None
    return path


def copy_path(url: str, folder: str) -> str:
    """Return where a URL's copy is kept. It keeps the extension, by which FFmpeg tells formats."""
    name = os.path.basename(without_secrets(url).partition("?")[0])
    safe_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[-64:]
    return os.path.join(folder, f"{hashlib.sha256(os.fsencode(url)).hexdigest()[:32]}-{safe_name}")


def is_intact(path: str) -> bool:
    """Tell whether a copy exists, with the content that was downloaded."""
    return bool(_record_if_intact(path))


def escaped(url: str) -> str:
    """Percent-encode the spaces, quotes and non-ASCII characters of a URL, and nothing else."""
    return urllib.parse.quote(url, safe=string.punctuation.replace('"', ""))


def content_hash(path: str) -> str:
    """Return a local file's SHA-256. The file is read again only if it has changed."""
    status = os.stat(path)
    return _hash_of_version(path, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _hash_of_version(path: str, *version: int) -> str:
    """Hash a file. `version` is only part of the cache key."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _version_on_server(headers: Message) -> list[str | None] | None:
    """Return the headers that change when the file does, or None if the server sends none."""
    # A file that was modified in this very second may change again without getting a new time.
    has_usable_time = headers["Last-Modified"] not in (None, headers["Date"])
    if not (headers["ETag"] or has_usable_time):
        return None
    return [headers["ETag"], headers["Last-Modified"], headers["Content-Length"]]


def _record_if_intact(path: str) -> dict[str, Any]:
    """Return the JSON record beside a copy if its hash still matches the copy, or else {}."""
    with contextlib.suppress(OSError, ValueError), open(f"{path}.json") as file:
        record = json.load(file)
        if isinstance(record, dict) and record.get("sha256") == content_hash(path):
            return record
    return {}


def _save(response: Any, path: str, version: list[str | None] | None) -> None:
    """Write a response's body to `path` atomically, and a JSON record of it beside that."""
    partial = f"{path}.partial"
    try:
        with open(partial, "wb") as file:
            shutil.copyfileobj(response, file)
        size, stated_size = os.path.getsize(partial), response.headers["Content-Length"]
        if stated_size and size != int(stated_size):
            raise OSError(f"the download ended after {size} of {stated_size} bytes")
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)
    with open(f"{path}.json", "w") as file:
        json.dump({"version": version, "sha256": content_hash(path)}, file)
