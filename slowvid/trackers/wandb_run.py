"""A run in Weights & Biases. If the server cannot be reached, the run is kept in local files."""

import os
from typing import Any

import wandb

from slowvid.trackers.messages import FINISHED, Metrics, RunDescription

# Even a job that ends at once must leave time to fall back to local files.
_SECONDS_TO_CONNECT = 15


class WandbRun:
    """Starts or resumes the run, and logs its config."""

    def __init__(self, description: RunDescription) -> None:
        try:
            self._run = _start(description, mode=None)
        except wandb.Error as error:
            wandb.teardown()
            self._run = _start(description, mode="offline")
            folder = os.path.dirname(self._run.dir)
            reason = " ".join(str(error).split())
            print(f"Logging offline. Upload it later with `wandb sync {folder}`. {reason}")
        # W&B's own step can only rise, but a resumed run repeats the steps after its checkpoint.
        self._run.define_metric("*", step_metric="step")

    def log(self, metrics: list[Metrics]) -> None:
        for record in metrics:
            self._run.log({**record.values, "step": record.step})

    def finish(self, outcome: str) -> None:
        self._run.finish(exit_code=0 if outcome == FINISHED else 1)


def _start(description: RunDescription, mode: Any) -> Any:
    settings = wandb.Settings(
        init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _SECONDS_TO_CONNECT)),
        silent=True,
        console="off",
        # These would describe this process, and not the job.
        disable_git=True,
        save_code=False,
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
    )
    return wandb.init(
        id=description.run_id,
        name=description.run_name,
        project=description.project or os.environ.get("WANDB_PROJECT") or "slowvid",
        config=description.parameters,
        allow_val_change=True,
        resume="allow",
        dir=os.environ.get("WANDB_DIR") or description.folder,
        mode=mode,
        settings=settings,
    )
