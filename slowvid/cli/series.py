"""What `crossval` and `sweep` share: a series of ordinary runs, each in a sub-folder.

A series has no state of its own to resume. Its command starts each run again, and the run resumes.
"""

import contextlib
import datetime
import os
import time
from collections.abc import Iterator, Sequence

from slowvid.cli import run
from slowvid.cli.printing import say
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


class SeriesProgress:
    """Announces each run of a series, with the time left.

    It draws no bar, because a run may be other processes that write to the same terminal.

    Args:
        noun: What a run is called, such as "Fold".
        total: The number of runs.
    """

    def __init__(self, noun: str, total: int) -> None:
        self._noun, self._total = noun, total
        self._start_time = time.monotonic()
        self._num_started = 0

    def announce(self, number: int, name: str = "") -> None:
        """Say that the run with this number, counted from 1, starts now."""
        text = f"{self._noun} {number} of {self._total}{f': {name}' if name else ''}."
        if self._num_started:
            seconds_per_run = (time.monotonic() - self._start_time) / self._num_started
            seconds_left = round(seconds_per_run * (self._total - number + 1))
            text = f"\n{text} About {datetime.timedelta(seconds=seconds_left)} left."
        self._num_started += 1
        say(text, to_stderr=True)


def start_or_resume(config_path: str, overrides: Sequence[str]) -> None:
    """Do one run of a series as `slowvid run` does, on as many ranks as its config asks for."""
    run.main(["--cfg", config_path, *overrides])
