"""The outline of a job: what each of its processes does, from start-up to the final test."""

import contextlib
import errno
import gc
import logging
import os
import socket
from collections.abc import Iterator, Sequence

import torch

from slowvid.checkpoint.code_record import CodeRecord
from slowvid.checkpoint.comparison import check_same_on_all_ranks
from slowvid.config import CfgNode
from slowvid.config.stored_tables import with_tables_of_stored_run
from slowvid.datasets.catalog.extra_lists import with_corrections_as_extra_list
from slowvid.engine.cluster.gpus import with_gpu_count
from slowvid.engine.cluster.process_group import joined_process_group
from slowvid.engine.debugging.runs import marked_as_debugging, only_trains, with_debugging_options
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks import attached_hooks
from slowvid.engine.hooks.base import Run
from slowvid.engine.job import output, thresholds
from slowvid.engine.job.channel_order import for_dataset_of
from slowvid.engine.job.clip_length import with_clip_length
from slowvid.engine.job.remote_checkpoints import check_first_node_has_newest_checkpoint
from slowvid.engine.job.same_videos import require_same_videos
from slowvid.engine.job.saved_splits import uses_splits_of_run, with_splits_of_run
from slowvid.engine.job.sets import (
    build_evaluations,
    build_evaluations_if_any,
    build_sets,
    precision_for_test,
)
from slowvid.engine.job.start import StartingPoint
from slowvid.engine.job.test import test
from slowvid.engine.job.tested_weights import find_weights_to_test
from slowvid.engine.job.train import train
from slowvid.models.precision import Precision, configure_device
from slowvid.models.pretrained.shared_revision import with_shared_revision
from slowvid.models.spec import with_model_input
from slowvid.runs.files import LOG_FILE, SPLITS_FOLDER
from slowvid.runtime.dtypes import with_recorded_dtype
from slowvid.tasks.base import gives_features, task_class
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.logging import FILE_ONLY, each_message_once, logging_to_console, logging_to_file
from slowvid.utils.provisional import new_files_removed_on_error
from slowvid.utils.signals import Stopped, StopRequest
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)


def run_job(cfg: CfgNode, notices: Sequence[logging.LogRecord] = ()) -> dict[str, Record]:
    """Train and test in this process, either alone or as the rank that torchrun's variables name.

    Args:
        cfg: The job's config, from `load_config`.
        notices: Log records from before the log file was open. They are logged first.

    Returns:
        The final log records, under "val" and "test", or under "NAME val" and "NAME test" for a
        named set. The validation is that of the best checkpoint if the run keeps one, and
        otherwise the last.

    Raises:
        UserError: The config, the data or the output folder has a problem that the user can fix.
        Stopped: A signal asked the job to stop.
    """
    is_master = os.environ.get("RANK", "0") == "0"
    run = Run(hooks=(), stop=StopRequest())
    with contextlib.ExitStack() as stack:
        # Join the other ranks.
        stack.enter_context(logging_to_console(logging.INFO if is_master else logging.ERROR))
        cfg = with_gpu_count(cfg)
        device = stack.enter_context(joined_process_group(cfg, run.stop))

        # Lock the output folder, and start its log file.
        cfg = with_debugging_options(cfg)  # A debugging run gets a new folder.
        du.on_master(lambda: stack.enter_context(output.lock_output_dir(cfg.OUTPUT_DIR)))
        cfg = with_tables_of_stored_run(cfg, cfg.OUTPUT_DIR)
        if is_master:
            stack.enter_context(logging_to_file(os.path.join(cfg.OUTPUT_DIR, LOG_FILE)))
        stack.enter_context(_errors_logged(cfg.OUTPUT_DIR))
        stack.enter_context(marked_as_debugging(cfg))
        # `results/logged_warnings.py` takes this line as the start of a job.
        logger.info(
            f"World size {du.get_world_size()}, on {device.type}; torch {torch.__version__}. "
            f"Shard 0 is {socket.gethostname()}.",
            extra={FILE_ONLY: True},
        )
        for notice in notices:
            logger.handle(notice)
        # A job that fails before its first step leaves no saved split behind.
        splits = os.path.join(cfg.OUTPUT_DIR, SPLITS_FOLDER)
        stack.enter_context(new_files_removed_on_error([splits], unless=lambda: run.step > 0))

        # Compare the ranks' configs first, because the config decides which collectives follow.
        check_same_on_all_ranks(cfg)
        precision = configure_device(cfg, device)
        if cfg.TRAIN.ENABLE:
            _train_and_test(cfg, precision, run)
        else:
            _test_only(cfg, precision, run)
        return du.on_master(lambda: output.final_records(cfg))


def _train_and_test(cfg: CfgNode, precision: Precision, run: Run) -> None:
    # Find the checkpoint to resume or to fine-tune, and complete the config from it.
    check_first_node_has_newest_checkpoint(cfg)
    start = StartingPoint(cfg)
    cfg = with_corrections_as_extra_list(start.complete_config(cfg))
    cfg = with_recorded_dtype(cfg, precision.device, gives_features(task_class(cfg)))
    check_same_on_all_ranks(cfg)  # Nodes may have found different revisions of a backbone.

    # Build every data set now, so that a mistake in the test set costs no training.
    validation_sets: list[Evaluation] = []
    test_sets: list[Evaluation] = []
    with start.building_datasets():
        with each_message_once():  # The sets are built again if they have long spans to cut.
            cfg, training_sets = build_sets(cfg, "train")
            if not start.is_resumed:
                cfg, training_sets = with_clip_length(cfg, training_sets)
        if start.metadata:
            cfg = start.metadata.with_positive_class(cfg)
        thresholds.check_before_training(cfg, start.metadata, start.is_resumed)
        if cfg.TRAIN.EVAL_PERIOD and not only_trains(cfg):
            cfg, validation_sets = build_evaluations_if_any(
                cfg, "val", precision, start.keeps_shared_groups
            )
        if cfg.TEST.ENABLE:
            cfg, test_sets = build_evaluations_if_any(
                cfg, "test", precision, start.keeps_shared_groups
            )
    du.on_master(lambda: require_same_videos(cfg, training_sets, validation_sets + test_sets))

    with attached_hooks(cfg, run):
        train(cfg, run, precision, start, training_sets, validation_sets, test_sets)
        last_step = run.step
        run.nets = {}
        gc.collect()  # Frees the trainer's GPU memory for the test.

        # Store the decision thresholds in the checkpoint that tests and `predict` will load.
        if cfg.TRAIN.THRESHOLD_BY:
            test_precision = precision_for_test(cfg, precision)
            thresholds.store_after_training(cfg, run.stop, validation_sets[0], test_precision)
        elif start.is_resumed:
            du.on_master(lambda: thresholds.store_without_rule(cfg))

        if test_sets:
            _test_after_training(cfg, precision, run, test_sets, start.keeps_shared_groups)
    du.on_master(lambda: CodeRecord(cfg, last_step).mark_finished())


def _test_after_training(
    cfg: CfgNode,
    precision: Precision,
    run: Run,
    test_sets: Sequence[Evaluation],
    keep_shared_groups: bool,
) -> None:
    """Test the checkpoint as it was saved, and not the weights that are still in memory."""
    tested = find_weights_to_test(cfg)
    metadata = tested.weights.metadata
    # A named checkpoint may be another run's, and chosen thresholds are not in the config yet. In
    # both cases the config changes, so the test sets are built again.
    if cfg.TEST.CHECKPOINT_FILE_PATH or metadata.values.get("MODEL.THRESHOLDS"):
        cfg = for_dataset_of(metadata, cfg, "test").for_scoring(metadata.with_backbone(cfg))
        if cfg.TEST.CHECKPOINT_FILE_PATH:
            test_precision = precision_for_test(cfg, precision)
            cfg, tested = thresholds.for_test(cfg, tested, test_precision, run.stop)
        cfg, test_sets = build_evaluations(cfg, "test", precision, keep_shared_groups)
    test(cfg, run, test_sets, tested)


def _test_only(cfg: CfgNode, precision: Precision, run: Run) -> None:
    # Find the checkpoint, and complete the config from it and from the model's input size.
    tested = find_weights_to_test(cfg)
    metadata = tested.weights.metadata
    cfg = with_shared_revision(metadata.with_backbone(cfg))
    cfg = for_dataset_of(metadata, cfg, "test").for_scoring(with_model_input(cfg))
    check_same_on_all_ranks(cfg)

    # Take the checkpoint's splits and decision thresholds, and build the test sets.
    cfg = with_splits_of_run(metadata, cfg)
    cfg, tested = thresholds.for_test(cfg, tested, precision_for_test(cfg, precision), run.stop)
    cfg, test_sets = build_evaluations(
        cfg, "test", precision, keep_shared_groups=uses_splits_of_run(metadata, cfg)
    )

    tested_step = tested.progress.step if tested.progress else 0
    du.on_master(lambda: CodeRecord(cfg, tested_step).warn_of_edits())
    with attached_hooks(cfg, run):
        test(cfg, run, test_sets, tested)


@contextlib.contextmanager
def _errors_logged(output_dir: str) -> Iterator[None]:
    """Write any error that ends the job to the log file. The caller prints it to the console."""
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
