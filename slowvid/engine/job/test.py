"""Testing one set of weights, which must fit the model whole."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.seen_data import SeenData
from slowvid.checkpoint.store import CheckpointStore
from slowvid.checkpoint.weights import Weights, load_trained_weights
from slowvid.config import CfgNode
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.origins import CONFIG_FILE, origin_of
from slowvid.config.watching import with_read_tracking
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.engine.job import output
from slowvid.engine.job.claims import claim_fields, claims_note
from slowvid.engine.job.earlier_results import EarlierTests, SetToTest
from slowvid.engine.job.overlap import listed_for_training, refuse_overlap, seen_by_weights
from slowvid.engine.job.result_identity import options_hash, weights_hash
from slowvid.engine.log_records import evaluation_fields, interval_note, result_summary
from slowvid.engine.loops import eval_epoch
from slowvid.runs.files import holds_checkpoints, predictions_path
from slowvid.tasks import Nets, build_task
from slowvid.tasks.shaping import shaping_keys
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import absolute, pathmgr

logger = logging.getLogger(__name__)


class Tested(NamedTuple):
    weights: Weights
    #: The step, samples seen and epoch at which slowvid saved them.
    place: tuple[int, int, int] | None


def weights_to_test(cfg: CfgNode) -> Tested:
    """A collective."""

    if is_used_as_published(cfg):
        du.on_master(lambda: _refuse_folder_of_another_run(cfg, cfg.MODEL.BACKBONE, run_folder=""))
        return Tested(Weights.of(cfg.MODEL.BACKBONE, {}), None)

    def read() -> Tested:
        store, section = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK), cfg.TEST
        is_last_asked = not cfg.TRAIN.BEST_METRIC and origin_of(cfg, "TRAIN.BEST_METRIC") == "typed"
        found = None if section.CHECKPOINT_FILE_PATH else store.to_score(best=not is_last_asked)
        is_the_runs = found is not None
        if found is None:
            section = cfg.TEST if cfg.TEST.CHECKPOINT_FILE_PATH else cfg.TRAIN
            if not section.CHECKPOINT_FILE_PATH:
                raise UserError(
                    f"There are no weights to test: {store.folder} has no checkpoint. "
                    "Set TEST.CHECKPOINT_FILE_PATH, or train first."
                )
            found = section.CHECKPOINT_FILE_PATH, read_checkpoint(section.CHECKPOINT_FILE_PATH)
        weights, saved = Weights.of(*found, section.CHECKPOINT_CLEAR_NAME_PATTERN), found[1]
        if is_the_runs and not cfg.TRAIN.ENABLE:
            _refuse_two_candidates(cfg, weights)
        if not is_the_runs and not cfg.TRAIN.ENABLE:
            _refuse_folder_of_another_run(cfg, weights.facts.title, weights.facts.run)
        if is_the_runs and cfg.TRAIN.BEST_METRIC and not weights.facts.best_by:
            logger.warning("The run has kept no best weights, so its newest are tested.")
        if not saved.keys() >= {"format_version", "step", "samples_seen", "epoch"}:
            return Tested(weights, None)
        return Tested(weights, (saved["step"], saved["samples_seen"], saved["epoch"] + 1))

    return du.on_master(read)


def test(cfg: CfgNode, run: Run, test_sets: Sequence[Evaluation], tested: Tested) -> None:
    facts = tested.weights.facts
    seen = seen_by_weights(facts)
    refuse_overlap(test_sets, seen, f"{facts.title} was trained on")
    if not (
        seen.videos.size or is_used_as_published(cfg) or all(t.allows_overlap for t in test_sets)
    ):
        refuse_overlap(test_sets, listed_for_training(cfg), "the training list holds too")
    run.nets = load_tested(cfg, run, tested, test_sets)
    if tested.place:
        run.step, run.samples_seen, run.epoch = tested.place
    results = _make_room(cfg, run, test_sets, tested)
    logger.info(f"Testing {facts.title}.")
    skipped: list[str] = []
    for evaluation in test_sets:
        skipped += _test_set(cfg, run, evaluation, without_secrets(facts.path), results, seen)
    if skipped and not cfg.TEST.ALLOW_SKIPPED:
        raise UserError(
            f"The results are written, but lack {len(skipped)} unreadable test videos: "
            f"{some_of(skipped)}. Repair or unlist them, or set TEST.ALLOW_SKIPPED True."
        )


def load_tested(cfg: CfgNode, run: Run, tested: Tested, sets: Sequence[Evaluation]) -> Nets:
    """Return the main network on its device, once the sets are ready for it. A collective."""
    task = build_task(with_read_tracking(cfg))
    nets = task.build_nets()
    tested.weights.facts.require_same(cfg, shaping_keys(task, nets))
    name = next(iter(nets))
    load_trained_weights(nets[name], tested.weights, cfg.MODEL.CLASS_NAMES)
    for evaluation in sets:
        evaluation.dataset.fill_cache(evaluation.precision.device, run.stop)
    return {name: sets[0].precision.place(nets[name])}


def _refuse_two_candidates(cfg: CfgNode, own: Weights) -> None:
    named = without_secrets(cfg.TRAIN.CHECKPOINT_FILE_PATH)
    started_from = str(own.facts.values.get("TRAIN.CHECKPOINT_FILE_PATH", named))
    if named and os.path.basename(named) != os.path.basename(started_from):
        raise UserError(
            f"OUTPUT_DIR holds {own.facts.path}, of a run that did not start from {named}. Name "
            "the weights to test with TEST.CHECKPOINT_FILE_PATH."
        )


def _refuse_folder_of_another_run(cfg: CfgNode, model: str, run_folder: str) -> None:
    """The results would pass for those of the run in the folder, beside its training curves."""
    folder = cfg.OUTPUT_DIR
    if run_folder and os.path.realpath(run_folder) == os.path.realpath(absolute(folder)):
        return
    if holds_checkpoints(folder) and pathmgr.isfile(os.path.join(folder, CONFIG_FILE)):
        raise UserError(
            f"OUTPUT_DIR {folder} holds a training run, and {model} is not one of its "
            "checkpoints. Choose another OUTPUT_DIR for this test."
        )


def _make_room(
    cfg: CfgNode, run: Run, test_sets: Sequence[Evaluation], tested: Tested
) -> EarlierTests:
    """Move the results of any different test aside. A collective."""
    digests = [evaluation.content_hash() for evaluation in test_sets]

    def make_room() -> EarlierTests:
        sets = {
            evaluation.name: SetToTest(digest, len(evaluation.items), options_hash(cfg, evaluation))
            for evaluation, digest in zip(test_sets, digests, strict=True)
        }
        results = EarlierTests(cfg.OUTPUT_DIR)
        results.make_room(weights_hash(cfg, tested.weights.tensors), run.step, sets)
        output.save_test_config(cfg)
        return results

    return du.on_master(make_room)


def _test_set(
    cfg: CfgNode, run: Run, evaluation: Evaluation, path: str, results: EarlierTests, seen: SeenData
) -> list[str]:
    """Return the names of the videos that were skipped."""
    with evaluation.loader:
        total = eval_epoch(run, evaluation, run.nets)
    fields = evaluation_fields(evaluation, total) | claim_fields(evaluation, total, seen)

    def save_results() -> None:
        with results.writing(evaluation.name) as folder:
            evaluation.save_results(total, folder)

    du.on_master(save_results)
    table, classes = predictions_path(cfg.OUTPUT_DIR, evaluation.name), cfg.MODEL.CLASS_NAMES
    sources = {"checkpoint": path, "videos_digest": evaluation.content_hash()}
    kinds = {"predicts": evaluation.task.predicts, "target_kind": evaluation.task.target_kind}
    run.emit("test_final", {"split": "test_final", **sources, **kinds, **fields})
    of_set = f" in SETS.{evaluation.name}" if evaluation.name else ""
    logger.info(
        f"Result on {len(total.ids)} of {len(evaluation.items)} test videos{of_set}: "
        f"{result_summary(fields, classes)}.{interval_note(fields)}{claims_note(fields)} "
        f"Predictions are in {table}."
    )
    return sorted(total.unreadable)
