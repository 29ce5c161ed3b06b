"""Noticing that a run's newest checkpoint lies on the disk of a node other than the first.

Only the first node (shard 0) saves and loads checkpoints. Slurm and torchrun's c10d rendezvous
choose that node anew for each attempt, so without a shared disk a restart may not find them.
"""

import os
import socket

from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.engine.cluster.environment import was_restarted
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local


def check_first_node_has_newest_checkpoint(cfg: CfgNode) -> None:
    """Raise an error instead of resuming from an older step. Call this on every rank."""
    if cfg.NUM_SHARDS == 1 or not (cfg.TRAIN.AUTO_RESUME or was_restarted()):
        return
    local_paths: dict[str, str] = {}
    if du.get_local_rank() == 0 and is_local(cfg.OUTPUT_DIR):
        local_paths = _newest_by_kind(CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK))
    hosts_and_paths = du.all_gather_unaligned((socket.gethostname(), local_paths))
    master_host, master_paths = hosts_and_paths[0]
    for rank, (host, paths) in enumerate(hosts_and_paths):
        for kind, path in paths.items():
            if os.path.basename(path) > os.path.basename(master_paths.get(kind, "")):
                shard = rank // du.get_local_size()
                raise UserError(
                    f"Shard 0 ({master_host}) resumes the run, but shard {shard} ({host}) has a "
                    f"later checkpoint, {path}. Copy that machine's OUTPUT_DIR to shard 0, or to "
                    "a folder that all share. For a new run, choose another."
                )


def _newest_by_kind(store: CheckpointStore) -> dict[str, str]:
    """Return the newest path for each kind of checkpoint, such as "checkpoint_epoch".

    The names of one kind differ only in a number of fixed width, so the newest sorts last.
    """
    paths = sorted(set(store.paths()) - {store.best_path})
    return {os.path.basename(path).rpartition("_")[0]: path for path in paths}
