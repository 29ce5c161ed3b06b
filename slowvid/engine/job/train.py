"""Building the networks, the loader and the `Trainer` from the config, and then training."""

import logging
import math
from collections.abc import Mapping, Sequence

from slowvid.checkpoint.code_record import CodeRecord
from slowvid.checkpoint.comparison import check_changes_have_effect
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.defaults.debugging import debugging_mode
from slowvid.config.watching import with_read_tracking
from slowvid.datasets import Dataset
from slowvid.engine.best import BestScores
from slowvid.engine.checkpointer import Checkpointer, StepEnd
from slowvid.engine.cluster.environment import how_to_resume
from slowvid.engine.debugging import debugging_tools
from slowvid.engine.evaluation import Evaluation, build_metrics
from slowvid.engine.hooks.base import Run
from slowvid.engine.job import output
from slowvid.engine.job.earlier_run import set_earlier_run_aside
from slowvid.engine.job.lookalikes import check_lookalikes
from slowvid.engine.job.overlap import seen_by_run
from slowvid.engine.job.overview import show_training_overview
from slowvid.engine.job.provenance import Provenance
from slowvid.engine.job.resuming import drop_outdated_best, resume
from slowvid.engine.job.start import StartingPoint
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
from slowvid.utils.console import show
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.seeding import seed_all

logger = logging.getLogger(__name__)


def train(
    cfg: CfgNode,
    run: Run,
    precision: Precision,
    start: StartingPoint,
    training_sets: Mapping[str, Dataset],
    validation_sets: Sequence[Evaluation],
    test_sets: Sequence[Evaluation],
) -> None:
    """Train from `start` to the run's last step. Call this on every rank.

    The test sets are not evaluated here. They are only checked for overlap with the training data.
    """
    provenance = _build_provenance(cfg, start, training_sets, validation_sets, test_sets)

    # Build the networks and the loader, and load any pretrained weights.
    task = build_task(with_read_tracking(cfg))
    seed_all(cfg.RNG_SEED, "weights")
    run.nets = task.build_nets()
    provenance.model_options = shaping_keys(task, run.nets)
    train_loader = TrainLoader(cfg, task, provenance.training_sets, precision.device)
    model_info = ""
    if cfg.LOG_MODEL_INFO and du.is_master():
        model_info = task.describe(run.nets)
        logger.info(model_info, extra={FILE_ONLY: True})
    evaluations = [*validation_sets, *test_sets]
    show_training_overview(
        cfg, run.nets, precision, training_sets, evaluations, train_loader, model_info
    )
    if not start.is_resumed:
        start.load_pretrained_weights(cfg, task, run.nets)

    # Let the data sets and the task prepare, such as by caching a frozen backbone's features.
    validation_datasets = [evaluation.dataset for evaluation in validation_sets]
    for dataset in (*training_sets.values(), *validation_datasets):
        dataset.fill_cache(precision.device, run.stop)
    task.use_training_sets(training_sets)
    task.use_validation_sets(validation_datasets)
    if not start.is_resumed:
        task.before_first_step(run.nets, training_sets)

    # Build the trainer, and restore its state if the run is resumed.
    engine = TrainEngine(task, run.nets, cfg, precision)
    trainer = _build_trainer(cfg, run, train_loader, engine, validation_sets, provenance)
    saved_step = start.resumed_checkpoint[1].get("step", 0) if start.resumed_checkpoint else 0
    code_record = du.on_master(lambda: CodeRecord(cfg, saved_step))
    first_step, step_end = 0, StepEnd()
    if start.resumed_checkpoint:
        path, checkpoint = start.resumed_checkpoint
        first_step, step_end = resume(cfg, trainer, provenance, code_record, path, checkpoint)
        logger.info(f"Resuming from {path}, after step {first_step}.")
        del checkpoint  # With the next line, this frees the checkpoint's tensors.
        start.resumed_checkpoint = None
    saved_options = start.metadata.values if start.is_resumed and start.metadata else {}
    has_same_best_metric = saved_options.get("TRAIN.BEST_METRIC") == cfg.TRAIN.BEST_METRIC
    _check_best_metric(trainer, has_worked_before=has_same_best_metric)

    # Earlier files are moved only now that the checks above have passed.
    if start.is_resumed:
        drop_outdated_best(cfg, trainer, first_step)
    else:
        du.on_master(lambda: set_earlier_run_aside(cfg, trainer.checkpointer.store))
        start.extended_splits.save()
    _log_plan(cfg, train_loader)

    has_steps_left = first_step < train_loader.plan.num_steps

    def save_config_and_code_record() -> None:
        output.save_config(cfg)
        code_record.add_job(has_steps_left)

    with debugging_tools(cfg, trainer):
        trainer.train(first_step, step_end, lambda: du.on_master(save_config_and_code_record))

    # A run that had stopped early takes no further step, so it is checked like a finished run.
    had_stopped_early = has_steps_left and run.step == first_step
    if start.is_resumed and start.metadata and had_stopped_early:
        check_changes_have_effect(start.metadata.path, saved_options, cfg, is_finished=True)
        du.on_master(code_record.require_unchanged)
        du.on_master(lambda: code_record.add_job(has_steps_left=False))
    if du.is_master() and (summary := task.training_summary()):
        show(summary)
    check_lookalikes(task, run, will_test=bool(test_sets))


def _build_provenance(
    cfg: CfgNode,
    start: StartingPoint,
    training_sets: Mapping[str, Dataset],
    validation_sets: Sequence[Evaluation],
    test_sets: Sequence[Evaluation],
) -> Provenance:
    """Find all data that the weights will have been trained on, and check it for leakage."""
    provenance = Provenance(cfg, training_sets)
    if start.resumed_checkpoint and start.metadata:
        path, checkpoint = start.resumed_checkpoint
        provenance.resume(path, checkpoint.get("resume", {}), start.metadata.values)
    provenance.seen = seen_by_run(
        cfg, provenance.seen, start.metadata, start.is_resumed, validation_sets, test_sets
    )
    return provenance


def _build_trainer(
    cfg: CfgNode,
    run: Run,
    train_loader: TrainLoader,
    engine: TrainEngine,
    validation_sets: Sequence[Evaluation],
    provenance: Provenance,
) -> Trainer:
    options = cfg.TRAIN
    test_metrics = engine.task.metrics("test") if cfg.TEST.ENABLE else []
    metrics = build_metrics(engine.task, cfg, "train")
    meter = Meter(metrics, later_metrics=test_metrics, split="train")
    log_period = Period(cfg.LOG_PERIOD, cfg.LOG_UNIT)
    log = TrainLog(run, meter, log_period, train_loader.num_items, cfg.DATA_LOADER.MAX_UNREADABLE)
    best = BestScores(options.BEST_METRIC, options.BEST_MODE, validation_sets, options.PATIENCE)
    store = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK, options.KEEP_LAST)
    resume_entries = {"data": train_loader.description, **provenance.state_dict()}
    checkpointer = Checkpointer(
        store, run, engine, meter, [best], provenance.checkpoint_metadata(), resume_entries
    )
    periods = TrainPeriods(
        validation=Period(options.EVAL_PERIOD, options.EVAL_UNIT, options.EVAL_START),
        checkpoint=Period(options.CHECKPOINT_PERIOD, options.CHECKPOINT_UNIT),
        resume_seconds=60 * options.CHECKPOINT_MINUTES if options.CHECKPOINT_MINUTES else math.inf,
        precise_bn_batches=cfg.BN.NUM_BATCHES_PRECISE if cfg.BN.USE_PRECISE_STATS else 0,
    )
    advice = "A debugging run always starts anew." if debugging_mode(cfg) else how_to_resume(cfg)
    return Trainer(
        run, train_loader, engine, log, validation_sets, best, checkpointer, periods, advice
    )


def _check_best_metric(trainer: Trainer, has_worked_before: bool) -> None:
    """Validate once without logging, so that a wrong `TRAIN.BEST_METRIC` fails before training."""
    validation = trainer.best.deciding_set
    if validation and not has_worked_before:
        run_without_hooks = Run(hooks=(), stop=trainer.run.stop)
        with validation.loader, trainer.engine.for_evaluation() as nets:
            total = eval_epoch(run_without_hooks, validation, nets)
        trainer.best.check_field(du.on_master(lambda: validation.meter.epoch_fields(total)))
    trainer.best.check_direction()


def _log_plan(cfg: CfgNode, train_loader: TrainLoader) -> None:
    plan = train_loader.plan
    per_rank_batch = f"{plan.batch_size // du.get_world_size()}"
    if cfg.SOLVER.ACCUM_STEPS > 1:
        per_rank_batch += f" in {cfg.SOLVER.ACCUM_STEPS} micro-batches"
    lr_scale = cfg.NUM_SHARDS if cfg.SOLVER.BASE_LR_SCALE_NUM_SHARDS else 1
    logger.info(
        f"Global batch {plan.batch_size}, per-rank batch {per_rank_batch}, effective base learning "
        f"rate {lr_scale * cfg.SOLVER.BASE_LR:g}. Loader length {plan.clock(0).steps_in_epoch}, "
        f"from {train_loader.num_items} videos; {plan.num_steps} steps in {plan.num_epochs} "
        "epochs.",
        extra={FILE_ONLY: True},
    )
