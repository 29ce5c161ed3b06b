"""Waiting for all machines or ranks to join a job, and naming any that do not."""

import socket
import time
import uuid
from datetime import timedelta

import torch.distributed as dist

from slowvid.utils.errors import UserError, some_of

_POLL_SECONDS = 0.05


def connect(host: str, port: int, timeout: float, serve: bool = False) -> dist.TCPStore:
    """Open the job's key-value store, which shard 0 serves. With `serve`, start that server."""
    deadline = time.monotonic() + timeout
    # A client waits for the server. torch would wait too, but print stack traces meanwhile.
    while not serve:
        try:
            socket.create_connection((host, port), min(timeout, 5)).close()
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise UserError(
                    f"Shard 0 did not answer at {host}:{port} within {timeout} s ({error}). "
                    "Start it, give every shard its address, or raise DIST_TIMEOUT."
                ) from None
            time.sleep(0.25)
    try:
        return dist.TCPStore(
            host, port, is_master=serve, timeout=timedelta(seconds=timeout), multi_tenant=True
        )
    except dist.DistError as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"Cannot use {host}:{port}: {reason}. Try another port.") from None


def wait_for_all(
    store: dist.Store, role: str, index: int, count: int, timeout: float
) -> dist.Store:
    """Wait until all members of the job have joined.

    After an elastic restart, the store still holds the keys of the previous attempt. So each member
    posts a new random token, and member 0 answers each token with the name of this attempt.

    Args:
        store: The job's key-value store.
        role: What the members are: "shard" or "rank".
        index: This member's number.
        count: The number of members.
        timeout: The longest wait, in seconds.

    Returns:
        A view of the store in which no earlier attempt has left keys.
    """
    token = uuid.uuid4().hex
    attempt = token if index == 0 else None
    missing = [member for member in range(count) if member != index]
    deadline = time.monotonic() + timeout
    try:
        store.set(f"{role}/token/{index}", token)
        while time.monotonic() < deadline:
            if index == 0:
                _answer_tokens(store, role, missing, attempt=token)
            if attempt is None and store.check([f"answer/{token}"]):
                attempt = store.get(f"answer/{token}").decode()
            if attempt is not None:
                store.set(f"{attempt}/here/{index}", str(count))
                for member in list(missing):
                    key = f"{attempt}/here/{member}"
                    if store.check([key]):
                        _check_count(role, count, member, int(store.get(key)))
                        missing.remove(member)
                if not missing:
                    return dist.PrefixStore(attempt, store)
            time.sleep(_POLL_SECONDS)
    except dist.DistError:
        pass  # Shard 0 gave up first.
    known_missing = missing if attempt else [0]  # Without member 0, nothing is known of the rest.
    raise UserError(
        f"Of {count} {role}s, {role} {some_of(known_missing, 16)} did not join "
        f"within {timeout} s. Start every shard with the same address, or raise DIST_TIMEOUT."
    )


def _answer_tokens(store: dist.Store, role: str, members: list[int], attempt: str) -> None:
    """Tell the name of this attempt to each of these members that has posted a token."""
    for member in members:
        key = f"{role}/token/{member}"
        if store.check([key]):
            store.set(f"answer/{store.get(key).decode()}", attempt)


def _check_count(role: str, count: int, member: int, members_count: int) -> None:
    if members_count != count:
        raise UserError(
            f"This {role} expects {count} {role}s, but {role} {member} expects {members_count}. "
            "Give every machine the same NUM_SHARDS, NUM_GPUS and NUM_PROCS."
        )
