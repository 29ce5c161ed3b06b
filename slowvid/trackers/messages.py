"""What a job tells the process that talks to a tracker. Each message is one line of JSON."""

from typing import Any, NamedTuple


class RunDescription(NamedTuple):
    """The first message."""

    #: "mlflow" or "wandb".
    tracker: str
    #: It is the same in every job that resumes the run.
    run_id: str
    run_name: str
    #: The MLflow experiment or the W&B project. If empty, the environment names it.
    project: str
    #: The config's values by dotted key, without secrets.
    parameters: dict[str, Any]
    #: The number of optimizer steps that the run had taken when this job began.
    first_step: int
    #: A local folder for the tracker's own files.
    folder: str
    #: How long the process may go on after the job has ended.
    seconds_to_finish: float


class Metrics(NamedTuple):
    """The numbers of one log record."""

    step: int
    #: By names such as "val_epoch/top1_err".
    values: dict[str, float]
    #: When the record was passed on, in seconds since 1970.
    time: float


#: The last message is one of these strings.
FINISHED, FAILED, STOPPED = "finished", "failed", "stopped"
