"""Finding the weights that a job tests, and loading them into the task's main network."""

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.store import CheckpointStore
from slowvid.checkpoint.weights import Weights, load_trained_weights
from slowvid.config import CfgNode
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.origins import origin_of
from slowvid.config.watching import with_read_tracking
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.models.precision import Precision
from slowvid.runs.files import CONFIG_FILE, holds_checkpoints
from slowvid.runtime.dtypes import agreed_dtype, choose_dtype
from slowvid.tasks import Nets, Task, build_task
from slowvid.tasks.base import gives_features
from slowvid.tasks.changed_code import require_same_code
from slowvid.tasks.shaping import shaping_keys
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.files import absolute, pathmgr

logger = logging.getLogger(__name__)


class TrainingProgress(NamedTuple):
    """How far training had come when a checkpoint was saved. `epoch` is counted from 1."""

    step: int
    samples_seen: int
    epoch: int


class WeightsToTest(NamedTuple):
    """The weights of a test. `progress` is None unless a slowvid run saved them."""

    weights: Weights
    progress: TrainingProgress | None


def find_weights_to_test(cfg: CfgNode) -> WeightsToTest:
    """Read the weights to test. Call this on every rank.

    A backbone that is used as published needs no checkpoint. Otherwise the checkpoint is the first
    that exists of `TEST.CHECKPOINT_FILE_PATH`, the run's best, the run's newest, and
    `TRAIN.CHECKPOINT_FILE_PATH`.
    """
    if is_used_as_published(cfg):
        du.on_master(lambda: _check_output_dir_fits(cfg, cfg.MODEL.BACKBONE, model_folder=""))
        return WeightsToTest(Weights.of(cfg.MODEL.BACKBONE, {}), progress=None)
    return du.on_master(lambda: _read_weights(cfg))


def build_net_to_test(
    cfg: CfgNode, run: Run, tested: WeightsToTest, sets: Sequence[Evaluation]
) -> Nets:
    """Return the task's main network with these weights, on its device. Call this on every rank.

    It also lets the data sets fill their caches, and gives each of `sets` the dtype that suits
    these weights, so that they are ready to be evaluated.
    """
    task = build_task(with_read_tracking(cfg))
    nets = task.build_nets()
    tested.weights.metadata.require_same(cfg, shaping_keys(task, nets))
    name, main_net = next(iter(nets.items()))
    du.on_master(lambda: require_same_code(tested.weights.metadata, cfg, task, main_net))
    load_trained_weights(main_net, tested.weights, cfg.MODEL.CLASS_NAMES)
    precision = _with_chosen_dtype(cfg, sets[0].precision, task, main_net.eval())
    for evaluation in sets:
        evaluation.precision = precision
        evaluation.dataset.fill_cache(precision.device, run.stop)
    precision.place(main_net)
    precision.pack_weights(main_net)
    return {name: main_net}


def _with_chosen_dtype(cfg: CfgNode, precision: Precision, task: Task, net: nn.Module) -> Precision:
    """Return `precision` with the dtype that `TEST.DTYPE` gives these weights, as in `predict`."""
    if cfg.TEST.MIXED_PRECISION:
        return precision
    features = functools.partial(task.clip_features, net) if gives_features(type(task)) else None
    dtype = agreed_dtype(choose_dtype(cfg, precision.device, net, features))
    return dataclasses.replace(precision, dtype=dtype, backbone_only=True)


def _read_weights(cfg: CfgNode) -> WeightsToTest:
    store = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK)
    found_in_run = None
    if not cfg.TEST.CHECKPOINT_FILE_PATH:
        # `TRAIN.BEST_METRIC ''` on the command line asks for the newest checkpoint.
        wants_newest = not cfg.TRAIN.BEST_METRIC and origin_of(cfg, "TRAIN.BEST_METRIC") == "typed"
        found_in_run = store.to_score(best=not wants_newest)

    if found_in_run is not None:
        path, checkpoint = found_in_run
        weights = Weights.of(path, checkpoint, cfg.TEST.CHECKPOINT_CLEAR_NAME_PATTERN)
        if not cfg.TRAIN.ENABLE:
            _check_choice_is_unambiguous(cfg, weights)
        if cfg.TRAIN.BEST_METRIC and not weights.metadata.best_by:
            logger.warning("The run has kept no best checkpoint, so its newest is tested.")
    else:
        section = cfg.TEST if cfg.TEST.CHECKPOINT_FILE_PATH else cfg.TRAIN
        path = section.CHECKPOINT_FILE_PATH
        if not path:
            raise UserError(
                f"There are no weights to test: {store.folder} has no checkpoint. "
                "Set TEST.CHECKPOINT_FILE_PATH, or train first."
            )
        checkpoint = read_checkpoint(path)
        weights = Weights.of(path, checkpoint, section.CHECKPOINT_CLEAR_NAME_PATTERN)
        if not cfg.TRAIN.ENABLE:
            _check_output_dir_fits(cfg, weights.metadata.title, model_folder=weights.metadata.run)

    if not checkpoint.keys() >= {"format_version", "step", "samples_seen", "epoch"}:
        return WeightsToTest(weights, progress=None)
    step, samples_seen = checkpoint["step"], checkpoint["samples_seen"]
    return WeightsToTest(weights, TrainingProgress(step, samples_seen, checkpoint["epoch"] + 1))


def _check_choice_is_unambiguous(cfg: CfgNode, weights_of_run: Weights) -> None:
    """Raise an error if `TRAIN.CHECKPOINT_FILE_PATH` may be meant, instead of the run's weights."""
    named = without_secrets(cfg.TRAIN.CHECKPOINT_FILE_PATH)
    started_from = str(weights_of_run.metadata.values.get("TRAIN.CHECKPOINT_FILE_PATH", named))
    if named and os.path.basename(named) != os.path.basename(started_from):
        raise UserError(
            f"OUTPUT_DIR holds {weights_of_run.metadata.path}, of a run that did not start from "
            f"{named}. Name the weights to test with TEST.CHECKPOINT_FILE_PATH."
        )


def _check_output_dir_fits(cfg: CfgNode, model_name: str, model_folder: str) -> None:
    """Raise an error if `OUTPUT_DIR` holds a training run, and the model is not from that run.

    Beside the run's training curves, the test's results would be taken for the run's results.
    `model_folder` is the output folder of the run that trained the model, or is empty.
    """
    folder = cfg.OUTPUT_DIR
    if model_folder and os.path.realpath(model_folder) == os.path.realpath(absolute(folder)):
        return
    if holds_checkpoints(folder) and pathmgr.isfile(os.path.join(folder, CONFIG_FILE)):
        raise UserError(
            f"OUTPUT_DIR {folder} holds a training run, and {model_name} is not one of its "
            "checkpoints. Choose another OUTPUT_DIR for this test."
        )
