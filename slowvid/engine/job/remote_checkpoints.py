"""Checkpoints that lie on a machine which was shard 0 in an earlier attempt, and is so no more."""

import os
import socket

from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.engine.cluster.environment import was_restarted
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local


def check_shard_0_is_furthest(cfg: CfgNode) -> None:
    """Refuse to start over, or further back, while another disk holds the run. A collective.

    Slurm and torchrun's c10d rendezvous choose shard 0 anew for each attempt.
    """
    if cfg.NUM_SHARDS == 1 or not (cfg.TRAIN.AUTO_RESUME or was_restarted()):
        return
    looks = du.get_local_rank() == 0 and is_local(cfg.OUTPUT_DIR)
    own = _newest_by_kind(CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK)) if looks else {}
    ranks = du.all_gather_unaligned((socket.gethostname(), own))
    master, at_master = ranks[0]
    for rank, (host, paths) in enumerate(ranks):
        for kind, path in paths.items():
            if os.path.basename(path) > os.path.basename(at_master.get(kind, "")):
                raise UserError(
                    f"Shard 0 ({master}) resumes the run, but shard {rank // du.get_local_size()} "
                    f"({host}) has a later checkpoint, {path}. Copy that machine's OUTPUT_DIR to "
                    "shard 0, or to a folder that all share. For a new run, choose another."
                )


def _newest_by_kind(store: CheckpointStore) -> dict[str, str]:
    """Names of one kind differ only in a number of fixed width, so they sort."""
    paths = sorted(set(store.paths()) - {store.best_path})
    return {os.path.basename(path).rpartition("_")[0]: path for path in paths}
