"""Resuming a run from its checkpoint, after checking that the config and the data allow it."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

from slowvid.checkpoint.code_record import CodeRecord
from slowvid.checkpoint.comparison import (
    cannot_resume,
    check_changes_have_effect,
    check_resumable,
    no_step_left,
)
from slowvid.checkpoint.files import DamagedCheckpoint, read_checkpoint
from slowvid.checkpoint.store import is_valid_best_checkpoint
from slowvid.checkpoint.weights import weights_in
from slowvid.config import CfgNode
from slowvid.config.fingerprint import config_values, describe_changes, select, values_in
from slowvid.engine.checkpointer import StepEnd
from slowvid.engine.job.provenance import Provenance
from slowvid.engine.job.saved_metrics import match_saved_tables
from slowvid.engine.trainer import Trainer
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import move, pathmgr

logger = logging.getLogger(__name__)

_INPUT_SIZE_OPTIONS = ("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TRAIN_CROP_SIZE")


def resume(
    cfg: CfgNode,
    trainer: Trainer,
    provenance: Provenance,
    code_record: CodeRecord,
    path: str,
    checkpoint: Mapping[str, Any],
) -> tuple[int, StepEnd]:
    """Check the checkpoint at `path`, and load it into the trainer. Call this on every rank.

    Returns:
        The number of optimizer steps taken, and what was still to be done after the last step.
    """
    trainer.checkpointer.store.foreign = provenance.foreign_checkpoints
    if "resume" not in checkpoint:  # PySlowFast wrote it.
        _check_pyslowfast_input_size(cfg, path, checkpoint)
        return _resume_pyslowfast(trainer, path, checkpoint), StepEnd()

    step = checkpoint["step"]
    saved_options = values_in(checkpoint["cfg"], path)
    fixed_options = [*trainer.engine.task.fixed_keys, *provenance.model_options]
    check_resumable(path, saved_options, cfg, fixed_options)
    _check_same_batches(trainer, path, checkpoint)

    # A finished run has no step left, so changed data, options or code would have no effect.
    is_finished = step == trainer.train_loader.plan.num_steps
    if is_finished and provenance.video_changes:
        raise no_step_left(path, some_of(provenance.video_changes))
    check_changes_have_effect(path, saved_options, cfg, is_finished)
    if is_finished:
        du.on_master(code_record.require_unchanged)

    match_saved_tables(
        checkpoint["resume"]["meters"],
        trainer.log.meter.metrics,
        listed_then=saved_options.get("METRICS", []),
        listed_now=cfg.METRICS,
        edited_modules=code_record.affected_by_edits,
    )
    return step, trainer.checkpointer.restore(path, checkpoint)


def drop_outdated_best(cfg: CfgNode, trainer: Trainer, step: int) -> None:
    """Choose the best checkpoint anew if the metric or the validation videos have changed.

    The earlier best checkpoint is renamed, and not deleted. Call this on every rank.
    """
    path = trainer.checkpointer.store.best_path
    judged_on = trainer.best.judged_on

    def rename_if_outdated() -> bool:
        """Return whether the run is left without a best checkpoint."""
        if not pathmgr.isfile(path):
            return True
        with contextlib.suppress(DamagedCheckpoint):
            checkpoint = read_checkpoint(path)
            rule = select(config_values(cfg), ("TRAIN.BEST_METRIC", "TRAIN.BEST_MODE"))
            has_same_videos = checkpoint.get("judged_on", judged_on) == judged_on
            has_same_rule = not describe_changes(values_in(checkpoint["cfg"], path), rule)
            if has_same_videos and has_same_rule and is_valid_best_checkpoint(path, checkpoint):
                return False
        new_path = path.replace("_best.pyth", f"_best_to_{step}.pyth")
        move(path, new_path)
        logger.warning(f"The best checkpoint is chosen anew. The earlier one is now {new_path}.")
        return True

    if du.on_master(rename_if_outdated):
        trainer.best.forget_best()


def _check_same_batches(trainer: Trainer, path: str, checkpoint: Mapping[str, Any]) -> None:
    """Raise an error unless this job would have drawn the same batches up to the checkpoint."""
    plan, step = trainer.train_loader.plan, checkpoint["step"]
    saved_description = checkpoint["resume"]["data"]
    for name, value in trainer.train_loader.description.items():
        if saved_description.get(name) != value:
            raise cannot_resume(path, f"{name} was {saved_description.get(name)} and is {value}")
    if step > plan.num_steps:
        raise cannot_resume(path, "SOLVER.MAX_EPOCH or MAX_ITER now ends the run before it")
    if plan.samples_in(step) != checkpoint["samples_seen"]:
        raise cannot_resume(path, "the batch sizes of the steps already taken have changed")


def _check_pyslowfast_input_size(cfg: CfgNode, path: str, checkpoint: Mapping[str, Any]) -> None:
    try:
        saved_options = values_in(str(checkpoint.get("cfg", "")), path)
    except UserError:
        return  # The checkpoint holds no config.
    if saved_options.get("MULTIGRID.LONG_CYCLE"):
        return  # PySlowFast then saves the sizes of the current phase, and not the configured ones.
    if changes := describe_changes(saved_options, select(config_values(cfg), _INPUT_SIZE_OPTIONS)):
        raise cannot_resume(path, changes)


def _resume_pyslowfast(trainer: Trainer, path: str, checkpoint: Mapping[str, Any]) -> int:
    """Load the weights of a PySlowFast checkpoint, and return the step at which its epoch ends."""
    plan = trainer.train_loader.plan
    if not 0 <= checkpoint.get("epoch", -1) < plan.num_epochs:
        raise cannot_resume(path, "it holds no epoch within SOLVER.MAX_EPOCH")
    trainer.engine.load_weights(weights_in(checkpoint), {}, path)
    logger.warning(f"{path} is PySlowFast's: its epoch is kept, but optimizers start afresh.")
    return min(plan.first_step(checkpoint["epoch"] + 1), plan.num_steps)
