"""The requests that slowvid makes of an object store. Retries and paging are the library's.

A request gives its answer, `FileNotFoundError` if the store says so, or else `StoreError`. fsspec's
`isfile`, `isdir` and `exists` are never used, as they answer False for a store that is down.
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

#: Raised, with the bucket, before each request.
AUDIT_EVENT = "slowvid.store"
# The libraries' retries are nested, and would wait many minutes for a store that has gone silent.
_PATIENCE_SECONDS, _SLOWEST_BYTES_PER_SECOND = 100, 1e5
#: Each is told, before a request, how many seconds the store may take over it.
watchers: list[Callable[[float], None]] = []
#: No upload may take longer. A job lowers it, since its other ranks wait only so long for a save.
longest_upload_seconds = math.inf
# The marker of each folder that this process writes a run to, and what it put there.
_claims: dict[str, bytes] = {}


def bucket_of(path: str) -> str:
    """Return `s3://bucket`, or nothing for a local path."""
    protocol, found, rest = path.partition("://")
    return f"{protocol}://{rest.partition('/')[0]}" if found else ""


def normalized(path: str) -> str:
    """Resolve `.` and `..`, which never lead out of the bucket."""
    bucket = bucket_of(path)
    return (bucket + posixpath.normpath("/" + path.removeprefix(bucket).lstrip("/"))).rstrip("/")


def info(path: str) -> dict[str, Any]:
    return _request("info", path, size=0)


def version(path: str, facts: dict[str, Any] | None = None) -> str:
    """Return a text that changes when an object does, or any object directly in a folder.

    `facts` are the result of `info`, if the caller has it. Each store has its own fields there.
    """
    facts = facts or info(path)
    if facts["type"] == "directory":
        return repr([sorted(entry.items()) for entry in _request("ls", path, detail=True)])
    return repr((normalized(path), sorted(facts.items())))


def kind_of(path: str) -> str:
    """Return "file", "directory", or nothing if there is neither."""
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
    found.pop("", None)  # Consoles mark a folder with an empty object of its name.
    return found


def get(path: str) -> bytes:
    return _request("cat_file", path, size=info(path)["size"])


def get_range(path: str, start: int, stop: int) -> bytes:
    data = _request("cat_file", path, start=start, end=stop, size=stop - start)
    if len(data) != stop - start:
        raise StoreError(f"{path} was replaced while it was read. Start the command again.")
    return data


def put(path: str, data: bytes) -> None:
    _check_claims(path)
    try:
        _request("pipe_file", path, data, size=len(data))
    except FileNotFoundError:
        raise StoreError(f"Cannot write {path}: there is no bucket {bucket_of(path)}.") from None


def copy(source: str, target: str) -> None:
    _check_claims(target)
    _request("cp_file", source, normalized(target))


def remove(path: str) -> None:
    _check_claims(path)
    _request("rm_file", path, size=0)


@contextlib.contextmanager
def only_while_owned(marker: str, owner: bytes) -> Iterator[None]:
    """Inside, a write to the marker's folder fails unless the marker still starts with `owner`."""
    _claims[normalized(marker)] = owner
    try:
        yield
    finally:
        del _claims[normalized(marker)]


def _check_claims(path: str) -> None:
    for marker, token in list(_claims.items()):
        if normalized(path).startswith(folder := posixpath.dirname(marker) + "/"):
            with contextlib.suppress(FileNotFoundError):
                if not (found := _request("cat_file", marker, size=0)).startswith(token):
                    job = found.partition(b"\n")[0].decode(errors="replace")
                    raise StoreError(f"Another job ({job}) has taken over {folder}.")


def _request(method: str, path: str, *more: Any, size: int | None = None, **options: Any) -> Any:
    """`size` is how many bytes will travel, if that is known, and sets a deadline."""
    protocol, _, name = (bucket := bucket_of(path)).partition("://")
    if not name or {":", "@"} & set(name):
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
        # In a context of its own: whoever forbids connections has had a say, in the audit.
        apart = contextvars.Context()
        files = apart.run(_file_system, protocol, os.getpid())
        if size is not None and files.async_impl:
            options["timeout"] = seconds
        return apart.run(getattr(files, method), normalized(path), *more, **options)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
    except ImportError as error:
        raise StoreError(f"{bucket} needs a package: {error}.") from None
    except Exception as error:  # Each store's library has errors of its own.
        reason = "no answer in time" if isinstance(error, TimeoutError) else str(error).rstrip(".")
        raise StoreError(
            f"The store is down, or refuses access, at {path}: {reason or type(error).__name__}. "
            "Check it and your credentials, and start the same command again."
        ) from None


# A client does not survive a fork. A child keeps its parent's all the same, as freeing that would
# close connections that the parent still uses.
@functools.cache
def _file_system(protocol: str, process: int) -> Any:
    import fsspec

    if protocol.startswith("s3"):
        # botocore's own three are over in a tenth of a second, so any hiccup would end a job.
        os.environ.setdefault("AWS_MAX_ATTEMPTS", "10")
    if protocol in ("gs", "gcs"):
        # gcsfs's default class also uses gRPC, after which a forked worker may hang or crash.
        from gcsfs.core import GCSFileSystem

        file_system_class = GCSFileSystem
    else:
        file_system_class = fsspec.get_filesystem_class(protocol)
    # A cached listing would never show what another rank, or the last job, has written since.
    return file_system_class(use_listings_cache=False)
