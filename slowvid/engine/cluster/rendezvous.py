"""Waiting for everyone to join, and saying who did not."""

import socket
import time
import uuid
from datetime import timedelta

import torch.distributed as dist

from slowvid.utils.errors import UserError, some_of

_POLL_SECONDS = 0.05


def connect(host: str, port: int, timeout: float, serve: bool = False) -> dist.TCPStore:
    """Open the job's key-value store, which shard 0 serves."""
    deadline = time.monotonic() + timeout
    while not serve:  # torch would wait too, but fill the screen with stack traces meanwhile.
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


def roll_call(store: dist.Store, role: str, index: int, count: int, timeout: float) -> dist.Store:
    """Wait until all `count` shards or ranks are here, and return a fresh corner of the store.

    After an elastic restart the store still holds the last attempt's keys, so the first member
    answers each newcomer's own token with the name of this attempt.
    """
    token = uuid.uuid4().hex
    attempt = token if index == 0 else None
    missing = [member for member in range(count) if member != index]
    deadline = time.monotonic() + timeout
    try:
        store.set(f"{role}/token/{index}", token)
        while time.monotonic() < deadline:
            for member in missing if index == 0 else []:
                if store.check([f"{role}/token/{member}"]):
                    store.set(f"answer/{store.get(f'{role}/token/{member}').decode()}", token)
            if attempt is None and store.check([f"answer/{token}"]):
                attempt = store.get(f"answer/{token}").decode()
            if attempt is not None:
                store.set(f"{attempt}/here/{index}", str(count))
                for member in [m for m in missing if store.check([f"{attempt}/here/{m}"])]:
                    _check_count(role, count, member, int(store.get(f"{attempt}/here/{member}")))
                    missing.remove(member)
                if not missing:
                    return dist.PrefixStore(attempt, store)
            time.sleep(_POLL_SECONDS)
    except dist.DistError:
        pass  # Shard 0 gave up first.
    raise UserError(
        f"Of {count} {role}s, {role} {some_of(missing if attempt else [0], 16)} did not join "
        f"within {timeout} s. Start every shard with the same address, or raise DIST_TIMEOUT."
    )


def _check_count(role: str, count: int, member: int, theirs: int) -> None:
    if theirs != count:
        raise UserError(
            f"This {role} expects {count} {role}s, but {role} {member} expects {theirs}. "
            "Give every machine the same NUM_SHARDS, NUM_GPUS and NUM_PROCS."
        )
