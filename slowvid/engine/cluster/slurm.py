"""Reading this process's node and rank from the environment variables that srun sets."""

import contextlib
import re
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from slowvid.utils.errors import UserError


class SlurmStep(NamedTuple):
    """One `srun` command, and this process's place among its tasks."""

    host: str  # The name of the first node.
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
    counts = env.get("SLURM_STEP_TASKS_PER_NODE", "")
    if "," in counts:  # Equal counts read "8(x4)", and unequal counts "8,7".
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
    """Tell whether Slurm's variables come from an `srun --pty bash` in which the command was typed.

    SLURM_PTY_PORT alone does not show this. Such a shell passes that variable on to the tasks of a
    further srun, which have no terminal, and passes all its variables on to an sbatch script.
    """
    if "SLURM_PTY_PORT" not in env:
        return False
    process, task_pid = psutil.Process(), env.get("SLURM_TASK_PID")
    with contextlib.suppress(psutil.Error):  # A site may hide root's processes.
        titles = (" ".join(parent.cmdline()) for parent in process.parents())
        if any(re.match(r"slurmstepd: \[\d+\.batch\]", title) for title in titles):
            return True
    if not task_pid:
        return True
    is_the_task = task_pid == str(process.pid)
    return not is_the_task and bool(process.terminal())
