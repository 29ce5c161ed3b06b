"""Putting a training run together from its config."""

import logging
import math
from collections.abc import Mapping, Sequence

from slowvid.checkpoint.comparison import check_changes_have_effect
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.watching import with_read_tracking
from slowvid.datasets import Dataset
from slowvid.engine.best import BestScores
from slowvid.engine.checkpointer import Checkpointer, StepEnd
from slowvid.engine.cluster.environment import how_to_resume
from slowvid.engine.evaluation import Evaluation, build_metrics
from slowvid.engine.hooks.base import Run
from slowvid.engine.job import output
from slowvid.engine.job.code_record import CodeRecord
from slowvid.engine.job.earlier_results import set_earlier_run_aside
from slowvid.engine.job.overlap import seen_by_run
from slowvid.engine.job.provenance import Provenance
from slowvid.engine.job.resuming import drop_outdated_best, resume
from slowvid.engine.job.start import Start
from slowvid.engine.log_records import TrainLog
from slowvid.engine.loops import eval_epoch
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.engine.trainer import Trainer, TrainPeriods
from slowvid.meters.meter import Meter
from slowvid.models.precision import Precision
from slowvid.tasks import build_task
from slowvid.tasks.shaping import shaping_keys
from slowvid.utils import distributed as du
from slowvid.utils.clock import Period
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
    provenance = _provenance(cfg, start, training_sets, validation_sets, test_sets)
    task = build_task(with_read_tracking(cfg))
    seed_all(cfg.RNG_SEED, "weights")
    run.nets = task.build_nets()
    provenance.own_keys = shaping_keys(task, run.nets)
    train_loader = TrainLoader(cfg, task, provenance.sets, precision.device)
    if cfg.LOG_MODEL_INFO and du.is_master():
        logger.info(task.describe(run.nets))
    if not start.resumed:
        start.load_weights(cfg, task, run.nets)
    for dataset in (*training_sets.values(), *(it.dataset for it in validation_sets)):
        dataset.fill_cache(precision.device, run.stop)
    task.use_validation_sets([evaluation.dataset for evaluation in validation_sets])
    if not start.resumed:
        task.before_first_step(run.nets, training_sets)
    engine = TrainEngine(task, run.nets, cfg, precision)
    trainer = _build_trainer(cfg, run, train_loader, engine, validation_sets, provenance)
    saved_step = start.resumed[1].get("step", 0) if start.resumed else 0
    code = du.on_master(lambda: CodeRecord(cfg, saved_step))
    step, end = 0, StepEnd()
    if start.resumed:
        step, end = resume(cfg, trainer, provenance, code, *start.resumed)
        logger.info(f"Resuming from {start.resumed[0]}, after step {step}.")
    before = start.facts.values if start.resumed and start.facts else {}
    _check_best_metric(trainer, has_worked=before.get("TRAIN.BEST_METRIC") == cfg.TRAIN.BEST_METRIC)
    is_resumed = bool(start.resumed)
    if is_resumed:
        start.resumed = None  # Frees its memory.
        drop_outdated_best(cfg, trainer, step)
    else:
        du.on_master(lambda: set_earlier_run_aside(cfg, trainer.checkpointer.store))
        start.extended_splits.save()
    _log_plan(cfg, train_loader)

    def record_job() -> None:
        output.save_config(cfg)
        code.add_job(has_steps_left=step < train_loader.plan.num_steps)

    trainer.train(step, end, lambda: du.on_master(record_job))
    had_ended_early = run.step == step < train_loader.plan.num_steps
    if is_resumed and start.facts and had_ended_early:
        check_changes_have_effect(start.facts.path, before, cfg, is_finished=True)
        du.on_master(code.require_unchanged)
        du.on_master(lambda: code.add_job(has_steps_left=False))


def _build_trainer(
    cfg: CfgNode,
    run: Run,
    train_loader: TrainLoader,
    engine: TrainEngine,
    validation_sets: Sequence[Evaluation],
    provenance: Provenance,
) -> Trainer:
    keys = cfg.TRAIN
    test_metrics = engine.task.metrics("test") if cfg.TEST.ENABLE else []
    meter = Meter(build_metrics(engine.task, cfg, "train"), later_metrics=test_metrics)
    log_period = Period(cfg.LOG_PERIOD, cfg.LOG_UNIT)
    log = TrainLog(run, meter, log_period, train_loader.num_items, cfg.DATA_LOADER.MAX_UNREADABLE)
    best = BestScores(keys.BEST_METRIC, keys.BEST_MODE, validation_sets, keys.PATIENCE)
    store = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK, keys.KEEP_LAST)
    notes = {"data": train_loader.description, **provenance.state_dict()}
    checkpointer = Checkpointer(store, run, engine, meter, [best], provenance.facts(), notes)
    periods = TrainPeriods(
        validation=Period(keys.EVAL_PERIOD, keys.EVAL_UNIT, keys.EVAL_START),
        checkpoint=Period(keys.CHECKPOINT_PERIOD, keys.CHECKPOINT_UNIT),
        resume_seconds=60 * keys.CHECKPOINT_MINUTES or math.inf,
        precise_bn_batches=cfg.BN.NUM_BATCHES_PRECISE if cfg.BN.USE_PRECISE_STATS else 0,
    )
    advice = how_to_resume(cfg)
    return Trainer(
        run, train_loader, engine, log, validation_sets, best, checkpointer, periods, advice
    )


def _check_best_metric(trainer: Trainer, has_worked: bool) -> None:
    """Validate once, unrecorded, so that a metric that cannot work costs no training."""
    if (judge := trainer.best.deciding_set) and not has_worked:
        with judge.loader, trainer.engine.for_evaluation() as nets:
            total = eval_epoch(Run((), trainer.run.stop), judge, nets)
        trainer.best.check_field(du.on_master(lambda: judge.meter.epoch_fields(total)))
    trainer.best.check_direction()


def _provenance(
    cfg: CfgNode,
    start: Start,
    sets: Mapping[str, Dataset],
    validation_sets: Sequence[Evaluation],
    test_sets: Sequence[Evaluation],
) -> Provenance:
    """Find out what the weights will have been trained on, and keep it out of the evaluations."""
    provenance = Provenance(cfg, sets)
    if start.resumed and start.facts:
        path, content = start.resumed
        provenance.resume(path, content.get("resume", {}), start.facts.values)
    provenance.seen = seen_by_run(
        cfg, provenance.seen, start.facts, bool(start.resumed), validation_sets, test_sets
    )
    return provenance


def _log_plan(cfg: CfgNode, train_loader: TrainLoader) -> None:
    plan, ranks = train_loader.plan, du.get_world_size()
    scale = cfg.NUM_SHARDS if cfg.SOLVER.BASE_LR_SCALE_NUM_SHARDS else 1
    parts = f" in {cfg.SOLVER.ACCUM_STEPS} parts" if cfg.SOLVER.ACCUM_STEPS > 1 else ""
    logger.info(
        f"Global batch {plan.batch_size}, per-rank batch {plan.batch_size // ranks}"
        f"{parts}, effective base rate {scale * cfg.SOLVER.BASE_LR:g}. Loader length "
        f"{plan.clock(0).steps_in_epoch}, from {train_loader.num_items} videos; "
        f"{plan.num_steps} steps in {plan.num_epochs} epochs."
    )
