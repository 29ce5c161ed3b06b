"""A lock on a folder in object storage, which lapses when its job stops renewing it.

Object storage cannot free a killed job's lock, so a lock without an end would block its resume.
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

_DURATION_VARIABLE, _DEFAULT_SECONDS = "SLOWVID_STORE_LEASE_SECONDS", "60"
_RENEWALS_PER_LEASE = 6
_TERM = re.compile(rb"^(\d+\.\d+) seconds from (\d+\.\d+)$", re.MULTILINE)


@contextlib.contextmanager
def leased(marker: str, title: str) -> Iterator[None]:
    """Hold the lease that the object `marker` stands for. `title` says of what."""
    seconds = _duration()
    _wait_until_free(marker, title)
    owner = f"process {os.getpid()} on {socket.gethostname()}\n{uuid.uuid4()}\n".encode()
    is_over = threading.Event()

    def write(term: float) -> None:
        client.put(marker, owner + f"{term:f} seconds from {time.time():f}\n".encode())

    def keep_renewing() -> None:
        while not is_over.wait(seconds / _RENEWALS_PER_LEASE):
            with contextlib.suppress(StoreError):  # The job's next save reports it.
                write(seconds)

    write(seconds)
    renewer = threading.Thread(target=keep_renewing, name="lease", daemon=True)
    with client.only_while_owned(marker, owner):
        renewer.start()
        try:
            yield
        finally:
            is_over.set()
            # The marker stays, so that a job which has lost the lease can still find that out.
            if not isinstance(sys.exception(), StoreError):
                renewer.join()
                with contextlib.suppress(StoreError):
                    write(0)


def _wait_until_free(marker: str, title: str) -> None:
    """A fresh lease may be a killed job's. Only a renewal shows that its job is still running."""
    found = _read(marker)
    if not (term := _TERM.search(found)):
        return
    seconds, renewed_at = float(term[1]), float(term[2])
    remaining = min(renewed_at + seconds - time.time(), seconds)  # Clocks may differ.
    if remaining <= 0:
        return
    logger.info(f"{title} is leased to {_job(found)}. Waiting up to {remaining:.0f} s for it.")
    deadline = time.monotonic() + remaining
    while time.monotonic() < deadline:
        time.sleep(seconds / _RENEWALS_PER_LEASE / 4)
        if (latest := _read(marker)) != found:
            if (term := _TERM.search(latest)) and float(term[1]):
                raise UserError(
                    f"Another job ({_job(latest)}) is using {title}. "
                    "Stop it, or choose another folder."
                )
            return


def _read(marker: str) -> bytes:
    try:
        return client.get(marker)
    except FileNotFoundError:
        return b""


def _job(content: bytes) -> str:
    return content.partition(b"\n")[0].decode(errors="replace")


def _duration() -> float:
    text = os.environ.get(_DURATION_VARIABLE, _DEFAULT_SECONDS)
    if not (text.isdecimal() and int(text) > 0):
        raise UserError(f"{_DURATION_VARIABLE} is {text!r}; it must be a positive whole number.")
    return int(text)
