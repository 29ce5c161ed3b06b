"""A run in MLflow. Nothing that the server already has is sent again."""

import os
import re

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from slowvid.trackers.messages import FAILED, FINISHED, STOPPED, Metrics, RunDescription

# The server chooses a run's id, so slowvid's id is a tag by which a later job finds the run.
_ID_TAG = "slowvid_run_id"
_STATUS = {FINISHED: "FINISHED", FAILED: "FAILED", STOPPED: "KILLED"}
# MLflow's limits.
_MAX_NAME_LENGTH = 250
_MAX_VALUE_LENGTH = 6000


class MlflowRun:
    """Finds or creates the run, and logs its parameters."""

    def __init__(self, description: RunDescription) -> None:
        self._client = client = MlflowClient()
        name = description.project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "slowvid"
        experiment = client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
        found = client.search_runs([experiment_id], f"tags.{_ID_TAG} = '{description.run_id}'")
        if found:
            run = found[0]
            client.update_run(run.info.run_id, status="RUNNING")
        else:
            tags = {_ID_TAG: description.run_id}
            run = client.create_run(experiment_id, tags=tags, run_name=description.run_name)
        self._run_id = run.info.run_id
        self._log_parameters(description, run.data.params)
        #: The name, step and value of each point that earlier jobs have logged.
        self._known_points = {
            (point.key, point.step, point.value)
            for metric_name in run.data.metrics
            for point in client.get_metric_history(self._run_id, metric_name)
        }

    def log(self, metrics: list[Metrics]) -> None:
        times = {
            (_valid_name(name), record.step, float(value)): record.time
            for record in metrics
            for name, value in record.values.items()
        }
        points = [
            Metric(name, value, int(1000 * time), step)
            for (name, step, value), time in times.items()
            if (name, step, value) not in self._known_points
        ]
        if points:
            self._client.log_batch(self._run_id, metrics=points, synchronous=True)

    def finish(self, outcome: str) -> None:
        self._client.set_terminated(self._run_id, _STATUS[outcome])

    def _log_parameters(self, description: RunDescription, logged: dict[str, str]) -> None:
        parameters = []
        for key, value in description.parameters.items():
            name, text = _valid_name(key), str(value)[:_MAX_VALUE_LENGTH]
            if logged.get(name, text) != text:  # MLflow never lets a parameter change.
                name = _valid_name(f"{key} from step {description.first_step}")
            if name not in logged:
                parameters.append(Param(name, text))
        self._client.log_batch(self._run_id, params=parameters, synchronous=True)


def _valid_name(name: str) -> str:
    """Replace what MLflow refuses in a name: most punctuation, and what looks like a path."""
    parts = re.sub(r"[^\w./ -]", "_", name[:_MAX_NAME_LENGTH]).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)
