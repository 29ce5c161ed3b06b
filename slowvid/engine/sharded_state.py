"""Saving and loading FSDP's sharded optimizer state, in a folder beside the checkpoint file."""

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
    """Raise an error unless all ranks see the same checkpoint folder. All ranks must call this."""

    def write_marker() -> str:
        name = f"{store.stem}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        with atomic_write(os.path.join(store.folder, name)):
            return name

    marker = os.path.join(store.folder, du.on_master(write_marker))
    with contextlib.suppress(OSError):  # NFS may remember that there was no such folder.
        pathmgr.mkdirs(store.folder)
    sees_marker = du.all_gather_unaligned(pathmgr.isfile(marker))
    du.on_master(lambda: pathmgr.rm(marker))
    if not all(sees_marker):
        raise UserError(
            "FSDP's checkpoints need an OUTPUT_DIR that all machines share, and shard "
            f"{sees_marker.index(False) // du.get_local_size()} has another. Use a network file "
            "system or object storage."
        )


def save_sharded(folder: str, optimizers: Mapping[str, dict[str, Any]]) -> dict[str, int]:
    """Write the optimizers' sharded tensors to `folder`. All ranks must call this.

    Args:
        folder: A new folder.
        optimizers: The optimizers' state dicts, by network name. Each tensor that is written is
            replaced by None.

    Returns:
        The checksum of each file.
    """
    # A state dict shares its entries with the live optimizer, so copy them before changing them.
    for state_dict in optimizers.values():
        state_dict["state"] = {index: dict(entry) for index, entry in state_dict["state"].items()}
    tensors = {}
    for net, name, entry, key in _state_values(optimizers):
        if is_sharded(entry[key]):
            tensors[f"{net}.{name}.{key}"] = entry[key]
            entry[key] = None
    return write_shards(folder, tensors)


def load_sharded(
    folder: str, optimizers: Mapping[str, dict[str, Any]], solvers: Mapping[str, Solver]
) -> None:
    """Put back the tensors that `save_sharded` replaced by None. All ranks must call this.

    The number of ranks and the strategy may differ from those that saved the tensors.
    """
    tensors: dict[str, Tensor] = {}
    parameters = {net: solver.named_parameters() for net, solver in solvers.items()}
    for net, name, entry, key in _state_values(optimizers):
        # An unknown parameter is skipped here, and `Solver.load_state_dict` reports it.
        if entry[key] is None and name in parameters.get(net, ()):
            entry[key] = torch.empty_like(parameters[net][name])
            tensors[f"{net}.{name}.{key}"] = entry[key]
    read_shards(folder, tensors)


def _state_values(optimizers: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any], str]]:
    """Yield (network name, parameter name, the parameter's state, a key such as "exp_avg")."""
    for net, state_dict in optimizers.items():
        for name, index in numbers_by_name(state_dict).items():
            entry = state_dict["state"].get(index, {})
            for key in entry:
                yield net, name, entry, key
