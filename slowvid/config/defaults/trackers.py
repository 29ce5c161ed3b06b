"""Experiment tracker options. docs/trackers.md explains them."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

CONFIG_DEFAULTS: dict[str, Any] = {
    "MLFLOW": {
        # Log the config and the metrics to MLflow. The environment variable MLFLOW_TRACKING_URI
        # says where the server is.
        "ENABLE": False,
        # The experiment's name. If empty, it is MLFLOW_EXPERIMENT_NAME, or else "slowvid".
        "EXPERIMENT": "",
    },
    "WANDB": {
        # Log the config and the metrics to Weights & Biases, with the account of `wandb login`.
        "ENABLE": False,
        # The project's name. If empty, it is WANDB_PROJECT, or else "slowvid".
        "PROJECT": "",
    },
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each tracker that is configured for a single data set."""
    for name, block in cfg.SETS.items():
        for section in CONFIG_DEFAULTS.keys() & block.keys():
            yield f"SETS.{name} sets {section}, which belongs to the whole job. Move it out."
