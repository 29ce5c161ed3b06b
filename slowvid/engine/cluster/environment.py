"""What torchrun's and Slurm's environment variables say about the job."""

import os
from collections.abc import MutableMapping
from typing import Any

from slowvid.config import CfgNode
from slowvid.engine.cluster import slurm
from slowvid.utils.errors import UserError


def is_rank() -> bool:
    """Tell whether a launcher has already made this process one rank of a job."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def was_restarted() -> bool:
    """Tell whether torchrun or Slurm has restarted this job after a failure or a preemption."""
    counts = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
    return any(int(os.environ.get(name, 0)) for name in counts)


def how_to_resume(cfg: CfgNode) -> str:
    """Return a sentence that tells the user how to continue a stopped job."""
    if cfg.TRAIN.ENABLE and not cfg.TRAIN.AUTO_RESUME:
        return "To resume, add TRAIN.AUTO_RESUME True to the command."
    return "The same command resumes."


def read_environment(env: MutableMapping[str, str], on_gpus: bool) -> dict[str, Any]:
    """Return the config options that the launcher or scheduler has decided.

    If Slurm started a task for each rank, this also sets torchrun's variables from Slurm's.
    """
    step = None if "RANK" in env else slurm.read_step(env)
    if step:
        if step.tasks_per_node == 1:  # This process goes on to launch its machine's ranks.
            address = f"tcp://{step.host}:{step.port}"
            return {"NUM_SHARDS": step.nodes, "SHARD_ID": step.node, "INIT_METHOD": address}
        env.update(step.as_torchrun_variables())
    if "RANK" not in env or "WORLD_SIZE" not in env:
        return {}
    rank, world_size = int(env["RANK"]), int(env["WORLD_SIZE"])
    local_size = int(env.setdefault("LOCAL_WORLD_SIZE", str(world_size)))
    local_rank = int(env.get("LOCAL_RANK", rank % local_size))
    if world_size % local_size != 0 or local_rank != rank % local_size:
        raise UserError(
            "Every machine must run the same number of ranks, numbered machine by machine. "
            f"Here rank {rank} of {world_size} is one of {local_size} on its machine."
        )
    count_option = "NUM_GPUS" if on_gpus else "NUM_PROCS"
    return {
        count_option: local_size,
        "NUM_SHARDS": world_size // local_size,
        "SHARD_ID": rank // local_size,
    }
