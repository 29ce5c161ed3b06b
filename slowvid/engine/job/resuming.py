"""Going on from a run's checkpoint, if the config and the data still allow it."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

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
from slowvid.engine.job.code_record import CodeRecord
from slowvid.engine.job.provenance import Provenance
from slowvid.engine.job.saved_metrics import fit_saved_rows
from slowvid.engine.trainer import Trainer
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import move, pathmgr

logger = logging.getLogger(__name__)


def resume(
    cfg: CfgNode,
    trainer: Trainer,
    provenance: Provenance,
    code: CodeRecord,
    path: str,
    content: Mapping[str, Any],
) -> tuple[int, StepEnd]:
    """Check a checkpoint, load it on every rank, and return the steps that it has taken."""
    trainer.checkpointer.store.foreign = provenance.foreign_checkpoints
    if "resume" not in content:
        _check_pyslowfast_input(cfg, path, content)
        return _resume_pyslowfast(trainer, path, content), StepEnd()
    plan, data, step = trainer.train_loader.plan, content["resume"]["data"], content["step"]
    saved, is_finished = values_in(content["cfg"], path), step == plan.num_steps
    check_resumable(path, saved, cfg, [*trainer.engine.task.fixed_keys, *provenance.own_keys])
    for name, value in trainer.train_loader.description.items():
        if data.get(name) != value:
            raise cannot_resume(path, f"{name} was {data.get(name)} and is {value}")
    if step > plan.num_steps:
        raise cannot_resume(path, "SOLVER.MAX_EPOCH or MAX_ITER now ends the run before it")
    if plan.samples_in(step) != content["samples_seen"]:
        raise cannot_resume(path, "the batch sizes of the steps already taken have changed")
    if is_finished and provenance.changes:
        raise no_step_left(path, some_of(provenance.changes))
    check_changes_have_effect(path, saved, cfg, is_finished)
    if is_finished:
        du.on_master(code.require_unchanged)
    fit_saved_rows(
        content["resume"]["meters"],
        trainer.log.meter.metrics,
        listed_then=saved.get("METRICS", []),
        listed_now=cfg.METRICS,
        unusable_modules=code.affected_by_edits,
    )
    return step, trainer.checkpointer.restore(path, content)


def drop_outdated_best(cfg: CfgNode, trainer: Trainer, step: int) -> None:
    """Weights that were best by another rule, or on other videos, are so no more. A collective."""
    path, judged_on = trainer.checkpointer.store.best_path, trainer.best.judged_on

    def is_outdated() -> bool:
        if not pathmgr.isfile(path):
            return True
        with contextlib.suppress(DamagedCheckpoint):
            content = read_checkpoint(path)
            rule = select(config_values(cfg), ("TRAIN.BEST_METRIC", "TRAIN.BEST_MODE"))
            is_same = content.get("judged_on", judged_on) == judged_on
            is_same &= not describe_changes(values_in(content["cfg"], path), rule)
            if is_same and is_valid_best_checkpoint(path, content):
                return False
        move(path, aside := path.replace("_best.pyth", f"_best_to_{step}.pyth"))
        logger.warning(f"The best weights are chosen anew. The earlier ones are now {aside}.")
        return True

    if du.on_master(is_outdated):
        trainer.best.forget_best()


def _check_pyslowfast_input(cfg: CfgNode, path: str, content: Mapping[str, Any]) -> None:
    try:
        saved = values_in(str(content.get("cfg", "")), path)
    except UserError:
        return  # The checkpoint holds no config.
    sizes = select(
        config_values(cfg), ("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TRAIN_CROP_SIZE")
    )
    # With a long cycle, PySlowFast saves the sizes of the current phase.
    if not saved.get("MULTIGRID.LONG_CYCLE") and (changes := describe_changes(saved, sizes)):
        raise cannot_resume(path, changes)


def _resume_pyslowfast(trainer: Trainer, path: str, content: Mapping[str, Any]) -> int:
    plan = trainer.train_loader.plan
    if not 0 <= content.get("epoch", -1) < plan.num_epochs:
        raise cannot_resume(path, "it holds no epoch within SOLVER.MAX_EPOCH")
    trainer.engine.load_weights(weights_in(content), {}, path)
    logger.warning(f"{path} is PySlowFast's: its epoch is kept, but optimizers start afresh.")
    return min(plan.first_step(content["epoch"] + 1), plan.num_steps)
