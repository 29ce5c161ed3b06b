"""The hash that identifies a checkpoint. It stays the same when thresholds are stored later."""

import contextlib
import hashlib
from collections.abc import Mapping
from typing import Any

import torch

from slowvid.checkpoint.files import read_checkpoint
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr


def checkpoint_hash(path: str) -> bytes:
    """Return the SHA-256 of a file as it was before any thresholds were stored in it."""
    with contextlib.suppress(UserError):  # A file that is not a checkpoint is hashed as it is.
        if recorded := _recorded_hash(read_checkpoint(path)):
            return recorded
    return _hash_of_file(path)


def identity_of(path: str, content: Mapping[str, Any]) -> dict[str, str]:
    """Return the `identity` entry that keeps a checkpoint's hash when its file is rewritten."""
    file_hash = _recorded_hash(content) or _hash_of_file(path)
    return {"file": file_hash.hex(), "weights": _hash_of_weights(content)}


def _recorded_hash(content: Mapping[str, Any]) -> bytes | None:
    """Return the hash in a checkpoint's `identity` entry, if the weights still match the entry."""
    identity = content.get("identity")
    if "format_version" not in content or not isinstance(identity, dict):
        return None
    # A program that edits the weights and saves the whole dict has made another model.
    is_unchanged = identity["weights"] == _hash_of_weights(content)
    return bytes.fromhex(identity["file"]) if is_unchanged else None


def _hash_of_file(path: str) -> bytes:
    with pathmgr.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _hash_of_weights(content: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, tensor in content["model_state"].items():
        digest.update(name.encode())
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()
