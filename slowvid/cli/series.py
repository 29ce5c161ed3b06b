"""What `crossval` and `sweep` share: a series of ordinary runs, each in a sub-folder.

A series has no state of its own to resume. Its command starts each run again, and the run resumes.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

from slowvid.cli import run
from slowvid.config import CfgNode
from slowvid.config.defaults.debugging import debugging_mode
from slowvid.runs.files import TEST_CONFIG_FILE, folder_use, holds_checkpoints
from slowvid.utils.errors import UserError
from slowvid.utils.files import LOCK_FILE, is_local, locked


def check_series_config(cfg: CfgNode, command: str) -> None:
    """Raise an error if this process cannot start a series of runs of the config."""
    from slowvid.engine.cluster.environment import is_rank
    from slowvid.tasks.base import task_class

    task_class(cfg)  # Raises an error if the task is not registered.
    if is_rank():
        raise UserError(f"Start {command} once on each machine. It starts the ranks of each run.")
    if debugging_mode(cfg):
        raise UserError(
            f"{command} makes real runs. Remove the DEBUG_RUN option, or debug with `slowvid run`."
        )


@contextlib.contextmanager
def claim_folder(cfg: CfgNode, command: str, use: str) -> Iterator[None]:
    """Lock `OUTPUT_DIR` from the first node, unless it holds a run or another kind of series.

    Args:
        cfg: The config of the series.
        command: The command's name, for messages.
        use: What `folder_use` says of a folder that this command has written.
    """
    folder = cfg.OUTPUT_DIR
    holds_test = os.path.isfile(os.path.join(folder, TEST_CONFIG_FILE))
    if not is_local(folder) or holds_test or holds_checkpoints(folder):
        raise UserError(f"{command} needs a local OUTPUT_DIR that holds no run, unlike {folder}.")
    if folder_use(folder) not in ("", use):
        raise UserError(f"OUTPUT_DIR {folder} holds {folder_use(folder)}. Choose another.")
    with contextlib.ExitStack() as stack:
        if cfg.SHARD_ID == 0:
            os.makedirs(folder, exist_ok=True)
            stack.enter_context(locked(os.path.join(folder, LOCK_FILE), f"OUTPUT_DIR {folder}"))
        yield


def start_or_resume(config_path: str, overrides: Sequence[str]) -> None:
    """Do one run of a series as `slowvid run` does, on as many ranks as its config asks for."""
    run.main(["--cfg", config_path, *overrides])
