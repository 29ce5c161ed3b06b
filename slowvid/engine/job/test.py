"""The final test: evaluating one set of weights on each test set, and saving the results."""

import logging
from collections.abc import Sequence

from slowvid.checkpoint.seen_data import SeenData
from slowvid.config import CfgNode
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.engine.job import output
from slowvid.engine.job.claims import claim_fields, claims_note
from slowvid.engine.job.lookalikes import lookalikes_of
from slowvid.engine.job.overlap import check_no_overlap, listed_for_training, seen_by_checkpoint
from slowvid.engine.job.overview import show_test_overview
from slowvid.engine.job.result_files import ResultFiles, SetToTest
from slowvid.engine.job.result_identity import options_hash, weights_hash
from slowvid.engine.job.tested_weights import WeightsToTest, build_net_to_test
from slowvid.engine.log_records import (
    breakdown_summary,
    evaluation_fields,
    interval_note,
    result_summary,
)
from slowvid.engine.loops import eval_epoch
from slowvid.engine.result_table import show_result
from slowvid.runs.files import predictions_path
from slowvid.tasks.feature_reuse import reuse_for_model
from slowvid.utils import distributed as du
from slowvid.utils.console import show
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)


def test(cfg: CfgNode, run: Run, test_sets: Sequence[Evaluation], tested: WeightsToTest) -> None:
    """Write a `test_final` record and a prediction table for each set. Call this on every rank."""
    metadata = tested.weights.metadata
    seen = seen_by_checkpoint(metadata)
    check_no_overlap(test_sets, seen, f"{metadata.title} was trained on")
    allows_overlap = all(evaluation.allows_overlap for evaluation in test_sets)
    if not (seen.videos.size or is_used_as_published(cfg) or allows_overlap):
        # The checkpoint does not know its training videos, so the config's list stands in.
        check_no_overlap(test_sets, listed_for_training(cfg), "the training list holds too")

    run.nets = build_net_to_test(cfg, run, tested, test_sets)
    if tested.progress:
        run.step, run.samples_seen, run.epoch = tested.progress
    results = _prepare_output_dir(cfg, run, test_sets, tested)

    if not cfg.TRAIN.ENABLE:
        show_test_overview(cfg, run.nets, test_sets)
    if du.is_master():
        show()
    logger.info(f"Testing {metadata.title}.")
    checkpoint_path = without_secrets(metadata.path)
    lookalikes = du.on_master(lambda: lookalikes_of(metadata))
    skipped: list[str] = []
    for evaluation in test_sets:
        skipped += _test_one_set(cfg, run, evaluation, checkpoint_path, results, seen, lookalikes)
    if skipped and not cfg.TEST.ALLOW_SKIPPED:
        raise UserError(
            f"The results are written, but lack {len(skipped)} unreadable test videos: "
            f"{some_of(skipped)}. Repair or unlist them, or set TEST.ALLOW_SKIPPED True."
        )


def _prepare_output_dir(
    cfg: CfgNode, run: Run, test_sets: Sequence[Evaluation], tested: WeightsToTest
) -> ResultFiles:
    """Move the results of any different test aside, and save this test's config."""
    # All ranks take part in hashing the videos, so this cannot be left to the master.
    videos_hashes = [evaluation.content_hash() for evaluation in test_sets]

    def prepare_on_master() -> ResultFiles:
        sets = {}
        for evaluation, videos_hash in zip(test_sets, videos_hashes, strict=True):
            sets[evaluation.name] = SetToTest(
                videos_hash, len(evaluation.items), options_hash(cfg, evaluation)
            )
        results = ResultFiles(cfg.OUTPUT_DIR)
        results.make_room(weights_hash(cfg, tested.weights.tensors), run.step, sets)
        output.save_test_config(cfg)
        return results

    return du.on_master(prepare_on_master)


def _test_one_set(
    cfg: CfgNode,
    run: Run,
    evaluation: Evaluation,
    checkpoint_path: str,
    results: ResultFiles,
    seen: SeenData,
    lookalikes: Record,
) -> list[str]:
    """Evaluate a set, save and log its results, and return the names of unreadable videos."""
    reuse = reuse_for_model(cfg, evaluation.task, next(iter(run.nets.values())))
    with evaluation.loader, reuse.active():
        total = eval_epoch(run, evaluation, run.nets)
    fields = (
        evaluation_fields(evaluation, total) | claim_fields(evaluation, total, seen) | lookalikes
    )

    def save_results() -> None:
        with results.writing(evaluation.name) as folder:
            evaluation.save_results(total, folder)

    du.on_master(save_results)
    sources = {"checkpoint": checkpoint_path, "videos_digest": evaluation.content_hash()}
    # The report reads these two fields to know what the prediction table holds.
    task_kind = {"predicts": evaluation.task.predicts, "target_kind": evaluation.task.target_kind}
    run.emit("test_final", {"split": "test_final", **sources, **task_kind, **fields})
    in_set = f" in SETS.{evaluation.name}" if evaluation.name else ""
    summary = result_summary(fields, cfg.MODEL.CLASS_NAMES)
    title = f"Result on {len(total.ids)} of {len(evaluation.items)} test videos{in_set}"
    predictions = f"Predictions are in {predictions_path(cfg.OUTPUT_DIR, evaluation.name)}."
    logger.info(
        f"{title}: {summary}.{interval_note(fields)}{claims_note(fields)} {predictions}"
        f"{breakdown_summary(fields, cfg.MODEL.CLASS_NAMES)}",
        extra={FILE_ONLY: True},
    )
    if du.is_master():
        show_result(cfg, title, fields)
        show(predictions)
    return sorted(total.unreadable)
