"""This process's place in a step of Slurm's, as srun's variables give it."""

import contextlib
import re
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from slowvid.utils.errors import UserError


class SlurmStep(NamedTuple):
    host: str  # Of the first node.
    port: str
    nodes: int
    node: int
    tasks_per_node: int
    task_on_node: int

    def as_torchrun_variables(self) -> dict[str, str]:
        return {
            "MASTER_ADDR": self.host,
            "MASTER_PORT": self.port,
            # Not SLURM_PROCID, which a cyclic distribution deals out across the nodes.
            "RANK": str(self.node * self.tasks_per_node + self.task_on_node),
            "WORLD_SIZE": str(self.nodes * self.tasks_per_node),
            "LOCAL_RANK": str(self.task_on_node),
            "LOCAL_WORLD_SIZE": str(self.tasks_per_node),
        }


def read_step(env: Mapping[str, str]) -> SlurmStep | None:
    """Return None unless srun started this command as one of several tasks."""
    tasks = int(env.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or _only_inherits_from_a_shell(env):
        return None
    if "," in (counts := env.get("SLURM_STEP_TASKS_PER_NODE", "")):  # Equal ones read "8(x4)".
        raise UserError(
            f"Every machine must run the same number of tasks, but Slurm started {counts}. "
            "Give it --ntasks-per-node."
        )
    nodes = int(env["SLURM_STEP_NUM_NODES"])
    # Steps that run at once, of one job or of neighbours in the queue, get different ports.
    offset = int(env["SLURM_JOB_ID"]) + 997 * int(env.get("SLURM_STEP_ID", 0))
    return SlurmStep(
        host=env.get("MASTER_ADDR") or first_host(env["SLURM_STEP_NODELIST"]),
        port=env.get("MASTER_PORT") or str(20000 + offset % 10000),
        nodes=nodes,
        node=int(env["SLURM_NODEID"]),
        tasks_per_node=tasks // nodes,
        task_on_node=int(env["SLURM_LOCALID"]),
    )


def first_host(node_list: str) -> str:
    """Return the first name of a Slurm host list such as `gpu[03-05,09],login1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", node_list).partition(",")[0]


def _only_inherits_from_a_shell(env: Mapping[str, str]) -> bool:
    """Tell whether the variables are those of an `srun --pty bash`, where this was typed.

    SLURM_PTY_PORT alone does not say. The shell hands it on to the tasks of a further srun,
    which have no terminal, and with all the rest to a script that it gives to sbatch.
    """
    if "SLURM_PTY_PORT" not in env:
        return False
    process, task = psutil.Process(), env.get("SLURM_TASK_PID")
    with contextlib.suppress(psutil.Error):  # A site may hide root's processes.
        titles = (" ".join(parent.cmdline()) for parent in process.parents())
        if any(re.match(r"slurmstepd: \[\d+\.batch\]", title) for title in titles):
            return True
    return not task or (task != str(process.pid) and bool(process.terminal()))
