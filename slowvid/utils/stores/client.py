"""The requests that slowvid sends to object storage. The fsspec backend does retries and paging.

A request returns its result, raises `FileNotFoundError` for a not-found response, or else raises
`StoreError`. fsspec's `isfile`, `isdir` and `exists` are never used, as they return False when the
storage is down.
"""

import contextlib
import contextvars
import errno
import functools
import math
import os
import posixpath
import sys
from collections.abc import Callable, Iterator
from typing import Any

from slowvid.utils.errors import StoreError

#: The `sys.audit` event that is raised, with the bucket, before each request.
AUDIT_EVENT = "slowvid.store"
# The libraries' retries are nested, and would wait many minutes for a server that is silent. So
# a request times out after this many seconds, plus the time for its bytes at the slowest speed.
_PATIENCE_SECONDS = 100
_SLOWEST_BYTES_PER_SECOND = 1e5
#: Callbacks that are told, before each request, how many seconds the request may take.
watchers: list[Callable[[float], None]] = []
#: No upload may take longer. A job lowers this, since its other ranks wait only so long for a save.
longest_upload_seconds = math.inf
# For each folder that this process has leased: the lock object's path, and the owner written to it.
_leases: dict[str, bytes] = {}


def bucket_of(path: str) -> str:
    """Return `s3://bucket`, or an empty string for a local path."""
    protocol, found, rest = path.partition("://")
    return f"{protocol}://{rest.partition('/')[0]}" if found else ""


def normalized(path: str) -> str:
    """Resolve `.` and `..`, which never lead out of the bucket."""
    bucket = bucket_of(path)
    return (bucket + posixpath.normpath("/" + path.removeprefix(bucket).lstrip("/"))).rstrip("/")


def info(path: str) -> dict[str, Any]:
    """Return fsspec's metadata of an object or a folder, such as its "type" and "size"."""
    return _request("info", path, size=0)


def version(path: str, metadata: dict[str, Any] | None = None) -> str:
    """Return a text that changes when an object does, or any object directly in a folder.

    `metadata` is the result of `info`, if the caller has it. Its fields differ between providers.
    """
    metadata = metadata or info(path)
    if metadata["type"] == "directory":
        return repr([sorted(entry.items()) for entry in _request("ls", path, detail=True)])
    return repr((normalized(path), sorted(metadata.items())))


def kind_of(path: str) -> str:
    """Return "file", "directory", or an empty string if there is neither."""
    try:
        return info(path)["type"]
    except FileNotFoundError:
        return ""


def entries(folder: str) -> dict[str, bool]:
    """Return each name in a folder, and whether it is a folder."""
    start = normalized(folder).partition("://")[2] + "/"
    found = {
        entry["name"].removeprefix(start).rstrip("/"): entry["type"] == "directory"
        for entry in _request("ls", folder, detail=True)
        if entry["name"].startswith(start)
    }
    found.pop("", None)  # Web consoles mark a folder with an empty object of its name.
    return found


def get(path: str) -> bytes:
    """Download a whole object."""
    return _request("cat_file", path, size=info(path)["size"])


def get_range(path: str, start: int, stop: int) -> bytes:
    """Download an object's bytes from `start` up to, but not including, `stop`."""
    data = _request("cat_file", path, start=start, end=stop, size=stop - start)
    if len(data) != stop - start:
        raise StoreError(f"{path} was replaced while it was read. Start the command again.")
    return data


def put(path: str, data: bytes) -> None:
    """Upload a whole object, which replaces any object at `path`."""
    _check_leases(path)
    try:
        _request("pipe_file", path, data, size=len(data))
    except FileNotFoundError:
        raise StoreError(f"Cannot write {path}: there is no bucket {bucket_of(path)}.") from None


def copy(source: str, target: str) -> None:
    _check_leases(target)
    _request("cp_file", source, normalized(target))


def remove(path: str) -> None:
    _check_leases(path)
    _request("rm_file", path, size=0)


@contextlib.contextmanager
def only_while_owned(lock_path: str, owner: bytes) -> Iterator[None]:
    """In this block, writes to the lock's folder fail unless the lock still starts with `owner`."""
    _leases[normalized(lock_path)] = owner
    try:
        yield
    finally:
        del _leases[normalized(lock_path)]


def _check_leases(path: str) -> None:
    """Raise `StoreError` if `path` is in a leased folder that another job has taken over."""
    for lock_path, owner in list(_leases.items()):
        folder = posixpath.dirname(lock_path) + "/"
        if not normalized(path).startswith(folder):
            continue
        with contextlib.suppress(FileNotFoundError):
            content = _request("cat_file", lock_path, size=0)
            if not content.startswith(owner):
                job = content.partition(b"\n")[0].decode(errors="replace")
                raise StoreError(f"Another job ({job}) has taken over {folder}.")


def _request(method: str, path: str, *args: Any, size: int | None = None, **options: Any) -> Any:
    """Call a method of the fsspec file system that serves `path`.

    `size` is how many bytes will be transferred, if that is known. It sets the request's timeout.
    """
    bucket = bucket_of(path)
    protocol, _, bucket_name = bucket.partition("://")
    if not bucket_name or ":" in bucket_name or "@" in bucket_name:
        # The path is not shown, as it may hold a secret.
        raise StoreError(
            f"Write an object's path as {protocol}://BUCKET/KEY. Credentials come from the "
            "environment or from the store's own files, never from a path."
        )
    sys.audit(AUDIT_EVENT, bucket)
    seconds = _PATIENCE_SECONDS + (size or 0) / _SLOWEST_BYTES_PER_SECOND
    if method == "pipe_file":
        seconds = min(seconds, longest_upload_seconds)
    for watcher in watchers:
        watcher(seconds)
    try:
        # A fresh context hides the connection from audit hooks that forbid network access through
        # a context variable. They have already been able to veto this bucket, at `AUDIT_EVENT`.
        fresh_context = contextvars.Context()
        file_system = fresh_context.run(_file_system, protocol, os.getpid())
        if size is not None and file_system.async_impl:
            options["timeout"] = seconds
        return fresh_context.run(getattr(file_system, method), normalized(path), *args, **options)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
    except ImportError as error:
        raise StoreError(f"{bucket} needs a package: {error}.") from None
    except Exception as error:  # Each store's library raises its own kinds of error.
        reason = "no answer in time" if isinstance(error, TimeoutError) else str(error).rstrip(".")
        raise StoreError(
            f"The store is down, or refuses access, at {path}: {reason or type(error).__name__}. "
            "Check it and your credentials, and start the same command again."
        ) from None


# A client does not survive a fork, so the cache is keyed by process id. A child still keeps its
# parent's client, as freeing that would close connections that the parent is using.
@functools.cache
def _file_system(protocol: str, pid: int) -> Any:
    import fsspec

    if protocol.startswith("s3"):
        # botocore's default three attempts are over in 0.1 s, so any hiccup would end a job.
        os.environ.setdefault("AWS_MAX_ATTEMPTS", "10")
    if protocol in ("gs", "gcs"):
        # gcsfs's default class also uses gRPC, after which a forked worker may hang or crash.
        from gcsfs.core import GCSFileSystem

        file_system_class = GCSFileSystem
    else:
        file_system_class = fsspec.get_filesystem_class(protocol)
    # A cached listing would never show what another rank, or the last job, has written since.
    return file_system_class(use_listings_cache=False)
