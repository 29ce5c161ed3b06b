"""Keeping the sharded part of optimizers' state out of a checkpoint's file, and beside it."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from slowvid.checkpoint.shards import read_shards, write_shards
from slowvid.checkpoint.store import CheckpointStore
from slowvid.solver.solver import Solver, numbers_by_name
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.files import PARTIAL_SUFFIX, atomic_write, pathmgr
from slowvid.utils.tensors import is_sharded


def require_shared(store: CheckpointStore) -> None:
    """Refuse, before any training, a folder that not all ranks see. A collective."""

    def leave_mark() -> str:
        name = f"{store.stem}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        with atomic_write(os.path.join(store.folder, name)):
            return name

    mark = os.path.join(store.folder, du.on_master(leave_mark))
    with contextlib.suppress(OSError):  # NFS may remember that there was no such folder.
        pathmgr.mkdirs(store.folder)
    sees = du.all_gather_unaligned(pathmgr.isfile(mark))
    du.on_master(lambda: pathmgr.rm(mark))
    if not all(sees):
        raise UserError(
            "FSDP's checkpoints need an OUTPUT_DIR that all machines share, and shard "
            f"{sees.index(False) // du.get_local_size()} has another. Use a network file system or "
            "an object store."
        )


def save_sharded(folder: str, optimizers: Mapping[str, dict[str, Any]]) -> dict[str, int]:
    """Write the sharded tensors, leave None in their places, and return checksums. A collective."""
    tensors = {}
    for saved in optimizers.values():  # These entries are the optimizer's own.
        saved["state"] = {number: dict(entry) for number, entry in saved["state"].items()}
    for net, name, entry, key in _places(optimizers):
        if is_sharded(entry[key]):
            tensors[f"{net}.{name}.{key}"], entry[key] = entry[key], None
    return write_shards(folder, tensors)


def load_sharded(
    folder: str, optimizers: Mapping[str, dict[str, Any]], solvers: Mapping[str, Solver]
) -> None:
    """Undo `save_sharded`, for the ranks and the strategy of today. A collective."""
    tensors: dict[str, Tensor] = {}
    parameters = {net: solver.named_parameters() for net, solver in solvers.items()}
    for net, name, entry, key in _places(optimizers):
        # The solver refuses a checkpoint that trains other parameters.
        if entry[key] is None and name in parameters.get(net, ()):
            tensors[f"{net}.{name}.{key}"] = entry[key] = torch.empty_like(parameters[net][name])
    read_shards(folder, tensors)


def _places(optimizers: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any], str]]:
    for net, saved in optimizers.items():
        for name, number in numbers_by_name(saved).items():
            entry = saved["state"].get(number, {})
            yield from ((net, name, entry, key) for key in entry)
