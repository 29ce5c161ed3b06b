"""A lock on a folder in object storage, which lapses when its job stops renewing it.

Object storage cannot free a killed job's lock, so a lock that never expired would block its resume.
"""

import contextlib
import logging
import os
import re
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator

from slowvid.utils.errors import StoreError, UserError
from slowvid.utils.stores import client

logger = logging.getLogger(__name__)

_DURATION_VARIABLE = "SLOWVID_STORE_LEASE_SECONDS"
_DEFAULT_SECONDS = "60"
_RENEWALS_PER_LEASE = 6
# The lock's last line: the lease's length, and the Unix time at which it was last renewed.
_EXPIRY = re.compile(rb"^(\d+\.\d+) seconds from (\d+\.\d+)$", re.MULTILINE)


@contextlib.contextmanager
def leased(lock_path: str, title: str) -> Iterator[None]:
    """Hold the lock object at `lock_path` during the block, renewing it in a background thread.

    `title` names the locked folder in messages.
    """
    seconds = _lease_seconds()
    _wait_until_free(lock_path, title)
    owner = f"process {os.getpid()} on {socket.gethostname()}\n{uuid.uuid4()}\n".encode()
    is_over = threading.Event()

    def write(valid_seconds: float) -> None:
        client.put(lock_path, owner + f"{valid_seconds:f} seconds from {time.time():f}\n".encode())

    def keep_renewing() -> None:
        while not is_over.wait(seconds / _RENEWALS_PER_LEASE):
            with contextlib.suppress(StoreError):  # The job's next save reports it.
                write(seconds)

    write(seconds)
    renewer = threading.Thread(target=keep_renewing, name="lease", daemon=True)
    with client.only_while_owned(lock_path, owner):
        renewer.start()
        try:
            yield
        finally:
            is_over.set()
            # The lock is expired, not deleted, so that a job which lost the lease can find out.
            if not isinstance(sys.exception(), StoreError):
                renewer.join()
                with contextlib.suppress(StoreError):
                    write(0)


def _wait_until_free(lock_path: str, title: str) -> None:
    """Wait until an existing lease expires, or raise `UserError` if its job renews it.

    An unexpired lease may be a killed job's. Only a renewal shows that its job is still running.
    """
    content = _read_lock(lock_path)
    expiry = _EXPIRY.search(content)
    if not expiry:
        return
    seconds, renewed_at = float(expiry[1]), float(expiry[2])
    remaining = min(renewed_at + seconds - time.time(), seconds)  # Clocks may differ.
    if remaining <= 0:
        return
    logger.info(
        f"{title} is leased to {_job_name(content)}. Waiting up to {remaining:.0f} s for it."
    )
    deadline = time.monotonic() + remaining
    while time.monotonic() < deadline:
        time.sleep(seconds / _RENEWALS_PER_LEASE / 4)
        latest = _read_lock(lock_path)
        if latest == content:
            continue
        expiry = _EXPIRY.search(latest)
        was_renewed = expiry is not None and float(expiry[1]) > 0
        if was_renewed:
            raise UserError(
                f"Another job ({_job_name(latest)}) is using {title}. "
                "Stop it, or choose another folder."
            )
        return


def _read_lock(lock_path: str) -> bytes:
    try:
        return client.get(lock_path)
    except FileNotFoundError:
        return b""


def _job_name(content: bytes) -> str:
    return content.partition(b"\n")[0].decode(errors="replace")


def _lease_seconds() -> float:
    text = os.environ.get(_DURATION_VARIABLE, _DEFAULT_SECONDS)
    if not (text.isdecimal() and int(text) > 0):
        raise UserError(f"{_DURATION_VARIABLE} is {text!r}; it must be a positive whole number.")
    return int(text)
