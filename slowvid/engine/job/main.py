"""What one process of a job does, from joining the others to the final test."""

import contextlib
import dataclasses
import errno
import functools
import gc
import logging
import os
import socket
from collections.abc import Iterator, Sequence

import torch

from slowvid.checkpoint.comparison import check_same_on_all_ranks
from slowvid.config import CfgNode, config_for_set
from slowvid.engine.cluster.gpus import with_gpu_count
from slowvid.engine.cluster.process_group import joined_process_group
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks import build_hooks
from slowvid.engine.hooks.base import Run
from slowvid.engine.job import output, thresholds
from slowvid.engine.job.code_record import CodeRecord
from slowvid.engine.job.overlap import is_data_of_run, with_split_of
from slowvid.engine.job.remote_checkpoints import check_shard_0_is_furthest
from slowvid.engine.job.sets import build_sets, check_same_lists
from slowvid.engine.job.start import Start
from slowvid.engine.job.test import test, weights_to_test
from slowvid.engine.job.train import train
from slowvid.models.precision import Precision, amp_dtype, configure_device
from slowvid.models.pretrained.ranks import with_shared_revision
from slowvid.models.spec import with_model_input
from slowvid.runs.files import LOG_FILE, SPLITS_FOLDER
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.logging import FILE_ONLY, logging_to_console, logging_to_file
from slowvid.utils.provisional import new_files_removed_on_error
from slowvid.utils.signals import Stopped, StopRequest
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)


def run_job(cfg: CfgNode, notices: Sequence[logging.LogRecord] = ()) -> dict[str, Record]:
    """Train and test in this process: alone, or as the rank that torchrun's variables name.

    Return the records of the run's weights, under "val" and "test", or "NAME val" for a named set.
    `notices` are lines from before logging began. Raises `UserError` or `Stopped`.
    """
    is_master = os.environ.get("RANK", "0") == "0"
    stop = StopRequest()
    with contextlib.ExitStack() as stack:
        stack.enter_context(logging_to_console(logging.INFO if is_master else logging.ERROR))
        cfg = with_gpu_count(cfg)
        device = stack.enter_context(joined_process_group(cfg, stop))
        du.on_master(lambda: stack.enter_context(output.claim(cfg.OUTPUT_DIR)))
        if is_master:
            stack.enter_context(logging_to_file(os.path.join(cfg.OUTPUT_DIR, LOG_FILE)))
        stack.enter_context(_ending_explained(cfg.OUTPUT_DIR))
        for notice in notices:
            logger.handle(notice)
        logger.info(
            f"World size {du.get_world_size()}, on {device.type}; torch {torch.__version__}. "
            f"Shard 0 is {socket.gethostname()}."
        )
        run, splits = Run((), stop), os.path.join(cfg.OUTPUT_DIR, SPLITS_FOLDER)
        stack.enter_context(new_files_removed_on_error([splits], unless=lambda: run.step > 0))
        check_same_on_all_ranks(cfg)  # First, since the config decides which collectives follow.
        precision = configure_device(cfg, device)
        work = _train_and_test if cfg.TRAIN.ENABLE else _test_alone
        work(cfg, precision, run)
        return du.on_master(lambda: output.final_records(cfg))


@contextlib.contextmanager
def _ending_explained(output_dir: str) -> Iterator[None]:
    """Put the reason for an early end into the log file. The caller prints it."""
    try:
        yield
    except Exception as error:
        is_a_bug = not isinstance(error, UserError | Stopped)
        logger.error(str(error), exc_info=is_a_bug, extra={FILE_ONLY: True})
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(
                f"The disk of {error.filename or output_dir} is full. Earlier checkpoints are "
                "whole. Make room and start the same command again."
            ) from None
        raise


def _train_and_test(cfg: CfgNode, precision: Precision, run: Run) -> None:
    check_shard_0_is_furthest(cfg)
    start = Start(cfg)
    cfg = start.configure(cfg)
    check_same_on_all_ranks(cfg)  # Machines may have found other revisions of a backbone.
    evaluations = functools.partial(
        _evaluations, precision=precision, keep_shared_groups=start.keeps_shared_groups
    )
    is_resumed = bool(start.resumed)
    with start.choosing_videos():
        cfg, training_sets = build_sets(cfg, "train")
        cfg = start.facts.with_positive_class(cfg) if start.facts else cfg
        thresholds.check_before_training(cfg, start.facts, is_resumed)
        cfg, validation_sets = evaluations(cfg, "val") if cfg.TRAIN.EVAL_PERIOD else (cfg, [])
        cfg, test_sets = evaluations(cfg, "test") if cfg.TEST.ENABLE else (cfg, [])
    with _with_hooks(cfg, run):
        train(cfg, run, precision, start, training_sets, validation_sets, test_sets)
        last_step, run.nets = run.step, {}
        gc.collect()  # Frees the trainer's GPU memory for the test.
        if cfg.TRAIN.THRESHOLD_BY:
            test_precision = _for_testing(cfg, precision)
            thresholds.store_after_training(cfg, run.stop, validation_sets[0], test_precision)
        elif is_resumed:
            du.on_master(lambda: thresholds.store_without_rule(cfg))
        if cfg.TEST.ENABLE:
            tested = weights_to_test(cfg)
            facts = tested.weights.facts
            # They may be any run's, or hold more than the config.
            if cfg.TEST.CHECKPOINT_FILE_PATH or facts.values.get("MODEL.THRESHOLDS"):
                cfg = facts.for_scoring(facts.with_backbone(cfg))
                if cfg.TEST.CHECKPOINT_FILE_PATH:
                    test_precision = _for_testing(cfg, precision)
                    cfg, tested = thresholds.for_test(cfg, tested, test_precision, run.stop)
                cfg, test_sets = evaluations(cfg, "test")
            test(cfg, run, test_sets, tested)
    du.on_master(lambda: CodeRecord(cfg, last_step).mark_finished())


def _test_alone(cfg: CfgNode, precision: Precision, run: Run) -> None:
    tested = weights_to_test(cfg)
    facts = tested.weights.facts
    cfg = facts.for_scoring(with_model_input(with_shared_revision(facts.with_backbone(cfg))))
    check_same_on_all_ranks(cfg)
    cfg = with_split_of(facts, cfg)
    cfg, tested = thresholds.for_test(cfg, tested, _for_testing(cfg, precision), run.stop)
    cfg, test_sets = _evaluations(
        cfg, "test", precision, keep_shared_groups=is_data_of_run(facts, cfg)
    )
    tested_step = tested.place[0] if tested.place else 0
    du.on_master(lambda: CodeRecord(cfg, tested_step).warn_of_edits())
    with _with_hooks(cfg, run):
        test(cfg, run, test_sets, tested)


@contextlib.contextmanager
def _with_hooks(cfg: CfgNode, run: Run) -> Iterator[None]:
    run.hooks = build_hooks(cfg)
    with contextlib.ExitStack() as stack:
        for hook in run.hooks:
            stack.callback(hook.close)
        yield


def _for_testing(cfg: CfgNode, precision: Precision) -> Precision:
    return dataclasses.replace(precision, dtype=amp_dtype(cfg, "TEST", precision.device))


def _evaluations(
    cfg: CfgNode, split: str, precision: Precision, keep_shared_groups: bool = False
) -> tuple[CfgNode, list[Evaluation]]:
    precision = _for_testing(cfg, precision) if split == "test" else precision
    cfg, datasets = build_sets(cfg, split, keep_shared_groups)
    check_same_lists(split, datasets)
    return cfg, [
        Evaluation(config_for_set(cfg, name), split, name, dataset, precision)
        for name, dataset in datasets.items()
    ]
