"""Testing one set of weights, which must fit the model whole."""

import logging
from collections.abc import Sequence
from typing import Any

from slowvid.checkpoint.files import FACTS, read_checkpoint
from slowvid.checkpoint.store import CheckpointStore
from slowvid.checkpoint.weights import load_strict, warn_of_other_input, weights_in
from slowvid.config import CfgNode
from slowvid.engine.comparison import warn_of_other_model
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.engine.loops import eval_epoch
from slowvid.engine.precision import Precision
from slowvid.engine.reports import evaluation_fields
from slowvid.tasks import build_task
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)


def checkpoint_to_test(cfg: CfgNode) -> dict[str, Any]:
    """Return the `path`, the `weights`, and what else the file says about them. A collective."""

    def read() -> dict[str, Any]:
        store, section = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK), cfg.TEST
        found = None if cfg.TEST.CHECKPOINT_FILE_PATH else store.newest()
        if found is None:
            section = cfg.TEST if cfg.TEST.CHECKPOINT_FILE_PATH else cfg.TRAIN
            if not section.CHECKPOINT_FILE_PATH:
                raise UserError(
                    f"There are no weights to test: {store.folder} has no checkpoint. "
                    "Set TEST.CHECKPOINT_FILE_PATH, or train first."
                )
            found = section.CHECKPOINT_FILE_PATH, read_checkpoint(section.CHECKPOINT_FILE_PATH)
        path, content = found
        facts = {key: content[key] for key in FACTS} if content.keys() >= set(FACTS) else {}
        weights = weights_in(content, section.CHECKPOINT_CLEAR_NAME_PATTERN)
        warn_of_other_input(weights, path, cfg)
        return {"path": path, "weights": weights, **facts}

    return du.on_master(read)


def test(
    cfg: CfgNode,
    run: Run,
    precision: Precision,
    test_sets: Sequence[Evaluation],
    checkpoint: dict[str, Any],
) -> None:
    path = checkpoint["path"]
    name, net = next(iter(build_task(cfg).build_nets().items()))
    load_strict(net, checkpoint["weights"], path)
    run.nets = {name: precision.place(net)}
    if "cfg" in checkpoint:
        warn_of_other_model(path, checkpoint["cfg"], cfg)
        run.step, run.samples_seen = checkpoint["step"], checkpoint["samples_seen"]
        run.epoch = checkpoint["epoch"] + 1
    logger.info(f"Testing {path}.")
    skipped: list[str] = []
    for evaluation in test_sets:
        skipped += _test_set(run, evaluation, path)
    if skipped and not cfg.TEST.ALLOW_SKIPPED:
        raise UserError(
            f"The results are written, but lack {len(skipped)} unreadable test videos: "
            f"{some_of(skipped)}. Mend or unlist them, or set TEST.ALLOW_SKIPPED True."
        )


def _test_set(run: Run, evaluation: Evaluation, path: str) -> list[str]:
    """Return the names of the videos that were skipped."""
    with evaluation.loader:
        total = eval_epoch(run, evaluation, run.nets)
    fields = evaluation_fields(evaluation, total)
    table = du.on_master(lambda: evaluation.save_results(total))
    run.emit("test_final", {"split": "test_final", "checkpoint": path, **fields})
    scores = list(fields)[: list(fields).index("num_videos")]
    summary = ", ".join(f"{k} {fields[k]:.4f}" for k in scores if isinstance(fields[k], float))
    of_set = f" in SETS.{evaluation.name}" if evaluation.name else ""
    logger.info(
        f"Result on {len(total.ids)} of {len(evaluation.items)} test videos{of_set}: "
        f"{summary}. Predictions are in {table}."
    )
    return sorted(total.unreadable)
