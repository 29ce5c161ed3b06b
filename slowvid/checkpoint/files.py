"""Reading and writing one checkpoint file."""

import io
import os
from typing import Any

import torch

from slowvid.checkpoint.formats import DamagedCheckpoint, parse_checkpoint
from slowvid.checkpoint.sources import forget_download, locate
from slowvid.config import values_in
from slowvid.utils.errors import StoreError, UserError
from slowvid.utils.files import atomic_write, pathmgr
from slowvid.utils.stores.client import normalized
from slowvid.utils.stores.disk_cache import cache_home
from slowvid.utils.stores.growing_files import send_pending

FORMAT_VERSION = 1
# The entries in which a checkpoint describes its weights.
METADATA_ENTRIES = (
    *("cfg", "class_names", "own_keys", "project_code", "trained_on"),
    *("step", "samples_seen", "epoch"),
)


def write_checkpoint(path: str, content: dict[str, Any]) -> None:
    """Write a checkpoint atomically: the file is either complete or absent."""
    # Serialise in memory first, as `torch.save` reports a full disk with an obscure error.
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **content}, buffer)
    try:
        _write_after_logs(path, buffer.getbuffer())
    except OSError as error:
        raise cannot_save(path, error) from None


def cannot_save(path: str, error: OSError) -> UserError:
    return UserError(
        f"Cannot write {path}: {error.strerror or error}. Earlier checkpoints are whole. "
        "Make room and start the same command again."
    )


def _write_after_logs(path: str, data: memoryview) -> None:
    """Upload pending log lines, then write. If object storage fails, keep a copy on local disk."""
    try:
        send_pending()
        with atomic_write(path) as file:
            file.write(data)
    except StoreError as error:
        rescued = os.path.join(cache_home(), "unsent", normalized(path).replace("://", "/", 1))
        with atomic_write(rescued) as file:
            file.write(data)
        raise StoreError(
            f"{error}\nThe checkpoint was saved as {rescued} instead. To go on from it, and not "
            f"from an earlier one, first copy it to {path}."
        ) from None


def read_checkpoint(path: str) -> dict[str, Any]:
    """Read a checkpoint onto the CPU, without running any code from the file.

    Args:
        path: A path, a URL or a Hugging Face name. The file may come from `torch.save`,
            safetensors or Caffe2, whatever its suffix.

    Returns:
        The file's dict. `weights_in` finds the state dict in it.

    Raises:
        UserError: If the file is missing or damaged, or holds arbitrary Python objects.
    """
    try:
        with pathmgr.open(locate(path), "rb") as file:
            content = parse_checkpoint(file.read(), path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except DamagedCheckpoint:
        forget_download(path)
        raise
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not a checkpoint.")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer slowvid. Upgrade to read it.")
    return content


def saved_options_in(checkpoint: dict[str, Any], path: str) -> dict[str, Any]:
    """Return the config options that a checkpoint records.

    Args:
        checkpoint: What `read_checkpoint` returned.
        path: Its path, for error messages.

    Returns:
        The values by their dotted names. It is empty for a checkpoint without a config.
    """
    saved_config = checkpoint.get("cfg")
    return values_in(saved_config, path) if isinstance(saved_config, str) else {}
