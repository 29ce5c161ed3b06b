"""Putting a training run together from its config."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from slowvid.config import CfgNode
from slowvid.config.watching import watched
from slowvid.datasets import Dataset
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.feed import Feed
from slowvid.engine.hooks.base import Run
from slowvid.engine.job import output
from slowvid.engine.job.overlap import refuse_overlap, trained_on
from slowvid.engine.job.provenance import Provenance
from slowvid.engine.job.start import Start
from slowvid.engine.step.stepper import Stepper
from slowvid.engine.trainer import Trainer
from slowvid.models.precision import Precision
from slowvid.tasks import build_task
from slowvid.tasks.shaping import shaping_keys
from slowvid.utils import distributed as du
from slowvid.utils.seeding import seed_all

logger = logging.getLogger(__name__)


def train(
    cfg: CfgNode,
    run: Run,
    precision: Precision,
    start: Start,
    training_sets: Mapping[str, Dataset],
    validation_sets: Sequence[Evaluation],
    test_sets: Sequence[Evaluation],
) -> None:
    provenance = _provenance(cfg, start, training_sets, [*validation_sets, *test_sets])
    task = build_task(watched(cfg))
    seed_all(cfg.RNG_SEED, "weights")
    run.nets = task.build_nets()
    provenance.own_keys = shaping_keys(task, run.nets)
    feed = Feed(cfg, task, provenance.sets, precision.device)
    if cfg.LOG_MODEL_INFO and du.is_master():
        logger.info(task.describe(run.nets))
    if not start.resumed:
        start.load_weights(cfg, task, run.nets)
        task.before_first_step(run.nets, training_sets)
    stepper = Stepper(task, run.nets, cfg, precision)
    trainer = Trainer(cfg, run, stepper, feed, validation_sets, provenance)
    if start.resumed:
        trainer.resume(*start.resumed)
    before = start.facts.values if start.resumed and start.facts else {}
    trainer.check_best_metric(before.get("TRAIN.BEST_METRIC") == cfg.TRAIN.BEST_METRIC)
    if start.resumed:
        start.resumed = None  # Frees its memory.
        trainer.state.drop_outdated_best()
    else:
        du.on_master(lambda: output.set_earlier_run_aside(cfg, trainer.state.store))
    du.on_master(lambda: output.save_config(cfg))
    _log_plan(cfg, trainer)
    trainer.train()


def _provenance(
    cfg: CfgNode, start: Start, sets: Mapping[str, Dataset], held_out: Sequence[Evaluation]
) -> Provenance:
    """Find out what the weights will have been trained on, and keep it out of the evaluations."""
    provenance = Provenance(cfg, sets)
    if start.resumed and start.facts:
        path, content = start.resumed
        provenance.resume(path, content.get("resume", {}), start.facts.values)
    refuse_overlap(held_out, provenance.trained_on, "the training list holds too")
    if start.facts:
        inherited = trained_on(start.facts)
        refuse_overlap(held_out, inherited, f"{start.facts.title} was trained on")
        provenance.trained_on = np.union1d(provenance.trained_on, inherited)
    return provenance


def _log_plan(cfg: CfgNode, trainer: Trainer) -> None:
    timeline, ranks = trainer.timeline, du.get_world_size()
    scale = cfg.NUM_SHARDS if cfg.SOLVER.BASE_LR_SCALE_NUM_SHARDS else 1
    parts = f" in {cfg.SOLVER.ACCUM_STEPS} parts" if cfg.SOLVER.ACCUM_STEPS > 1 else ""
    logger.info(
        f"Global batch {timeline.batch_size}, per-rank batch {timeline.batch_size // ranks}"
        f"{parts}, effective base rate {scale * cfg.SOLVER.BASE_LR:g}. Loader length "
        f"{timeline.clock(0).steps_in_epoch}, from {trainer.feed.num_items} videos; "
        f"{timeline.num_steps} steps in {timeline.num_epochs} epochs."
    )
