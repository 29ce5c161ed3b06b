"""What makes a job a debugging run: a folder of its own, and a config that shortens it."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from slowvid.config import CfgNode, with_keys
from slowvid.config.defaults.debugging import debugging_mode
from slowvid.config.defaults.loader import split_option
from slowvid.config.origins import record_as_default
from slowvid.datasets import Kinetics, dataset_class
from slowvid.engine.hooks.base import Hook, Run
from slowvid.engine.job.moving import unused_folder
from slowvid.runs.files import DEBUG_FOLDER, DEBUG_MARKER_FILE, SPLITS_FOLDER
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, is_folder
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)

#: The training steps of a quick run. DDP reports unused parameters only in its second step.
QUICK_STEPS = 2
# The samples that a quick run evaluates, of a data set that does not shorten its own list.
_QUICK_EVAL_SAMPLES = 32

_WITHOUT_EVALUATION = {
    "TRAIN.BEST_METRIC": "",
    "TRAIN.BEST_MODE": "auto",
    "TRAIN.PATIENCE": 0,
    "TRAIN.THRESHOLD_BY": "",
    "TRAIN.THRESHOLD_TARGET": 0.0,
    "TRAIN.CHECKPOINT_PERIOD": 0,
    "BN.USE_PRECISE_STATS": False,
    "TEST.ENABLE": False,
}


class EndAfterSteps(Hook):
    """Ends training with step number `num_steps`, which must be at least 2."""

    def __init__(self, num_steps: int) -> None:
        self._num_steps = num_steps

    def after_step(self, run: Run, clock: Clock, batch: Batch, out: Output) -> None:
        if run.step == self._num_steps - 1:  # The ranks agree on the request in the next step.
            run.end_training()


def only_trains(cfg: CfgNode) -> bool:
    """Tell whether the job is a debugging run that neither validates nor tests."""
    return bool(cfg.DEBUG_RUN.OVERFIT_STEPS or cfg.DEBUG_RUN.PROFILE_STEPS)


def with_debugging_options(cfg: CfgNode) -> CfgNode:
    """Return the config of a debugging run, or `cfg` for a real run. Call this on every rank.

    Each debugging run gets a new folder, so it has nothing to resume or to overwrite.
    """
    mode = debugging_mode(cfg)
    if not mode:
        return cfg
    if not cfg.TRAIN.ENABLE:
        raise UserError(
            "A debugging run trains, but TRAIN.ENABLE is False. For a short test, remove the "
            "DEBUG_RUN option and set TEST.MAX_SAMPLES."
        )
    parent = os.path.join(cfg.OUTPUT_DIR, DEBUG_FOLDER)
    options: dict[str, Any] = {
        "OUTPUT_DIR": du.on_master(lambda: unused_folder(parent, mode)),
        "MLFLOW.ENABLE": False,
        "WANDB.ENABLE": False,
        "DATA.SUMMARY_FILE": "",
    }
    # What a real run would find in OUTPUT_DIR is still read from there.
    if "ssl_eval" in cfg.TASK and not (cfg.TRAIN.PRETRAINING_DIR or cfg.TRAIN.CHECKPOINT_FILE_PATH):
        options["TRAIN.PRETRAINING_DIR"] = cfg.OUTPUT_DIR
    if du.on_master(lambda: is_folder(os.path.join(cfg.OUTPUT_DIR, SPLITS_FOLDER))):
        options["DATA.SPLIT_RUN_DIR"] = cfg.OUTPUT_DIR

    if cfg.DEBUG_RUN.QUICK:
        options |= _quick_options(cfg)
    else:
        options |= _WITHOUT_EVALUATION
    if cfg.DEBUG_RUN.OVERFIT_STEPS:
        options |= _overfitting_options(cfg)
    cfg = with_keys(cfg, options)
    record_as_default(cfg, options.keys() - {"DATA.SPLIT_RUN_DIR"})
    return cfg


@contextlib.contextmanager
def marked_as_debugging(cfg: CfgNode) -> Iterator[None]:
    """Mark a debugging run's folder, and say at its start and its end that it is no real run."""
    mode = debugging_mode(cfg)
    notice = (
        f"This is a debugging run ({mode}), in {cfg.OUTPUT_DIR}. Its scores and weights are not "
        "those of a trained model."
    )
    if mode and du.is_master():
        with atomic_write(os.path.join(cfg.OUTPUT_DIR, DEBUG_MARKER_FILE), "w") as file:
            print(notice, file=file)
        logger.warning(notice)
    yield
    if mode:
        logger.warning(notice)


def _quick_options(cfg: CfgNode) -> dict[str, Any]:
    """Return the options that make every periodic stage of the run happen within two steps."""
    options: dict[str, Any] = {"LOG_PERIOD": 1, "LOG_UNIT": "step", "TRAIN.EVAL_START": 0}
    for stage in ("EVAL", "VISUAL"):
        if cfg.TRAIN[f"{stage}_PERIOD"]:
            options |= {f"TRAIN.{stage}_PERIOD": QUICK_STEPS, f"TRAIN.{stage}_UNIT": "step"}
    if cfg.BN.USE_PRECISE_STATS:
        options["BN.NUM_BATCHES_PRECISE"] = QUICK_STEPS
    # The steps make a whole epoch, so that the epoch's metrics are computed too. Multigrid
    # training needs a longer epoch for its larger batches.
    if not (cfg.MULTIGRID.LONG_CYCLE or cfg.MULTIGRID.SHORT_CYCLE):
        options["TRAIN.MAX_SAMPLES"] = QUICK_STEPS * cfg.TRAIN.BATCH_SIZE * cfg.NUM_SHARDS
    for split in ("val", "test"):
        if split_option(cfg, split, "DROP_LAST"):
            options[f"{split.upper()}.DROP_LAST"] = False
        if not _shortens_its_list(cfg, split):
            options[f"{split.upper()}.MAX_SAMPLES"] = _QUICK_EVAL_SAMPLES
            options[f"{split.upper()}.SHUFFLE"] = True  # A list may be sorted by class.
    return options


def _shortens_its_list(cfg: CfgNode, split: str) -> bool:
    """Tell whether a split's data set keeps only a few videos of each class in a debugging run."""
    with contextlib.suppress(UserError):  # A task may build data sets that are not registered.
        load_catalog = getattr(dataset_class(cfg, split), "load_catalog", None)
        return load_catalog is Kinetics.load_catalog and not cfg.TASK_NAME
    return False


def _overfitting_options(cfg: CfgNode) -> dict[str, Any]:
    """Return the options for a constant learning rate, and for a loss that can reach 0."""
    options: dict[str, Any] = {
        "SOLVER.MAX_ITER": cfg.DEBUG_RUN.OVERFIT_STEPS,
        "MULTIGRID.LONG_CYCLE": False,
        "MULTIGRID.SHORT_CYCLE": False,
        "TRAIN.CURRICULUM": [],
        "TRAIN.MAX_SAMPLES": 0,
        "MIXUP.ENABLE": False,
        "MODEL.LABEL_SMOOTHING": 0.0,
    }
    for section in ("SOLVER", *(f"SOLVER.NETS.{name}" for name in cfg.SOLVER.NETS)):
        options[f"{section}.LR_POLICY"] = "constant"
        options[f"{section}.WARMUP_EPOCHS"] = 0.0
        options[f"{section}.WARMUP_ITERS"] = 0
    return options
