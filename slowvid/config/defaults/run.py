"""Job options: processes, logging and checkpoint periods, precision and output files."""

import re
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.origins import origin_of
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import flatten

CONFIG_DEFAULTS: dict[str, Any] = {
    # Modules or .py files to import first. They may register data sets, models and tasks, and
    # declare config options.
    "PROJECTS": [],
    # The name of the registered Task to run. If empty, the task follows from the model and data
    # options.
    "TASK_NAME": "",
    # A prefix for the file names of checkpoints, as in PySlowFast. With "ssl_eval" in it, training
    # starts from the checkpoint of a pre-training run.
    "TASK": "",
    # Additional Metric classes, each written as module.Class or file.py:Class.
    "METRICS": [],
    # Additional Hook classes, each written as module.Class or file.py:Class.
    "HOOKS": [],
    # Columns of the list, such as [camera]. Validation and the test also compute every metric for
    # each value of each column. "group" is available for all data.
    "METRICS_BY": [],
    # Named data sets. Under each name go the options in which that data set differs from the rest
    # of the config.
    "SETS": {},
    # The folder for logs, checkpoints and predictions. A config file that does not set it gets
    # output/CONFIG_NAME, even if its _BASE_ is one of slowvid's configs and sets it.
    "OUTPUT_DIR": ".",
    # The random seed for the initial weights, the order of the data and the augmentations.
    "RNG_SEED": 1,
    # The number of GPUs on each machine, with one process for each. 0 runs on the CPU. "auto" is 1
    # if the machine has a GPU and NUM_PROCS is 1, and otherwise 0.
    "NUM_GPUS": 1,
    # The number of CPU processes on each machine, when NUM_GPUS is 0.
    "NUM_PROCS": 1,
    # The number of machines (nodes) in the job.
    "NUM_SHARDS": 1,
    # The index of this machine, counted from 0.
    "SHARD_ID": 0,
    # The address of machine 0, at which all processes meet.
    "INIT_METHOD": "tcp://localhost:9999",
    # The torch.distributed backend for GPUs: "nccl" or "gloo". CPU processes always use gloo.
    "DIST_BACKEND": "nccl",
    # With "ddp", each rank holds all the weights. "fsdp" shards the weights, gradients and
    # optimizer state across all ranks, and "hsdp" across the ranks of each machine.
    "DIST_STRATEGY": "ddp",
    # How many seconds a rank waits for the others, at the start and in each collective operation.
    "DIST_TIMEOUT": 900,
    # Let DistributedDataParallel look for parameters that a step did not use.
    "FIND_UNUSED_PARAMETERS": False,
    # Use deterministic GPU kernels, and warn about an operation that has none.
    "DETERMINISTIC": False,
    # Let cuDNN time its kernels and pick the fastest. DETERMINISTIC turns this off.
    "CUDNN_BENCHMARK": True,
    # Use the channels-last memory format for convolution weights on a GPU. Sharded weights, as
    # under FSDP, keep the usual format.
    "CHANNELS_LAST": True,
    # Allow TF32 in float32 convolutions and matrix products on a GPU.
    "ALLOW_TF32": True,
    # Compile the networks with torch.compile.
    "COMPILE": False,
    # The number of steps or epochs between two log entries. 0 means never.
    "LOG_PERIOD": 10,
    # The unit of LOG_PERIOD: "step" or "epoch".
    "LOG_UNIT": "step",
    # Log the number of parameters and FLOPs at the start.
    "LOG_MODEL_INFO": True,
    # The values of k for the top-k errors. A k above the number of classes is left out.
    "TOP_K": [1, 5],
    "TRAIN": {
        # Train the model. Training comes before the test.
        "ENABLE": True,
        # To train on several data sets in turn, list [name in SETS, number of steps] pairs. The
        # list repeats until training ends.
        "WORKFLOW": [],
        # Resume from the latest checkpoint in OUTPUT_DIR.
        "AUTO_RESUME": True,
        # Accept a finished run although its PROJECTS, HOOKS or METRICS code has been edited since,
        # and score a checkpoint with edited PROJECTS code.
        "ALLOW_CHANGED_CODE": False,
        # The number of epochs or steps between two validations. 0 means never.
        "EVAL_PERIOD": 10,
        # The unit of EVAL_PERIOD and EVAL_START: "epoch" or "step".
        "EVAL_UNIT": "epoch",
        # Skip validation until this many epochs or steps (see EVAL_UNIT) are done.
        "EVAL_START": 0,
        # The number of epochs or steps between two periodic checkpoints. 0 means never.
        "CHECKPOINT_PERIOD": 10,
        # The unit of CHECKPOINT_PERIOD: "epoch" or "step".
        "CHECKPOINT_UNIT": "epoch",
        # Also save a checkpoint to resume from when this many minutes have passed since the last
        # save. 0 turns this off.
        "CHECKPOINT_MINUTES": 15.0,
        # Keep only this many periodic checkpoints. 0 keeps all.
        "KEEP_LAST": 0,
        # The validation metric that selects checkpoint_best.pyth, written as in the log: "field" or
        # "set/field". The test and the other commands then load that checkpoint.
        "BEST_METRIC": "",
        # Whether BEST_METRIC is best at its "min" or its "max". "auto" asks the metric's class, or
        # else goes by the metric's name.
        "BEST_MODE": "auto",
        # Early stopping: end training when this many validations in a row have not improved
        # BEST_METRIC. 0 turns this off.
        "PATIENCE": 0,
        # After training, choose the decision thresholds (MODEL.THRESHOLDS) on the validation split.
        # "f1" maximises F1. "precision", "recall" and "false_alarms" aim at THRESHOLD_TARGET.
        "THRESHOLD_BY": "",
        # The precision, recall or false alarm rate that THRESHOLD_BY aims at, from 0 to 1.
        "THRESHOLD_TARGET": 0.0,
        # Save the task's visualisations of a training batch under visuals/, every this many steps
        # or epochs. 0 means never.
        "VISUAL_PERIOD": 0,
        # The unit of VISUAL_PERIOD: "step" or "epoch".
        "VISUAL_UNIT": "step",
        # Train and validate with automatic mixed precision (torch.autocast).
        "MIXED_PRECISION": False,
        # The dtype of mixed precision: "bfloat16", "float16", or "auto" for bfloat16 on devices
        # that support it.
        "AMP_DTYPE": "auto",
    },
    "VAL": {
        # The names of the data sets in SETS to validate on. Each is scored and logged separately.
        "SETS": [],
        # Save the task's visualisations of this many validation videos under val_visuals/.
        "NUM_VISUALS": 0,
    },
    "TEST": {
        # Test the model, after training if TRAIN.ENABLE is set too.
        "ENABLE": True,
        # The names of the data sets in SETS to test on.
        "SETS": [],
        # The dtype of the backbone in the test, cached features, `predict` and `extract`:
        # "float32", "bfloat16" or "float16". A half dtype is used only if the device has it, and if
        # features stay within a cosine similarity of 0.999. "auto" takes the fastest such dtype,
        # and a run records it. See docs/performance.md.
        "DTYPE": "auto",
        # Run the whole test, `predict` and `extract` under autocast in TRAIN.AMP_DTYPE, without the
        # checks of DTYPE.
        "MIXED_PRECISION": False,
        # Exit with status 0 even if some test videos could not be read.
        "ALLOW_SKIPPED": False,
        # A file under OUTPUT_DIR to pickle the test's scores and labels into, as PySlowFast does.
        # If empty, no pickle is written.
        "SAVE_RESULTS_PATH": "",
    },
    "BN": {
        # Precise batch norm: recompute the batch norm statistics before saving or validating.
        "USE_PRECISE_STATS": False,
        # The number of training batches, over all ranks, that precise batch norm uses.
        "NUM_BATCHES_PRECISE": 200,
    },
    "TENSORBOARD": {
        # Write TensorBoard logs.
        "ENABLE": True,
        # The folder for those logs, under OUTPUT_DIR. If empty, it is "tensorboard".
        "LOG_DIR": "",
    },
}

# All data sets of a job share one model, optimizer and schedule, so a block in SETS may not
# override the job-wide options and sections below. It may override the _PER_SET_SECTIONS.
_PER_SET_SECTIONS = ("DATA", "DATA_LOADER", "METRICS", "METRICS_BY", "TOP_K")
_JOB_WIDE_OPTIONS = {key for key, _ in flatten(CONFIG_DEFAULTS)} - {"TEST.SAVE_RESULTS_PATH"}
_JOB_WIDE_SECTIONS = (
    *("SOLVER", "PROBE", "MODEL", "BN"),
    *("RESNET", "SLOWFAST", "NONLOCAL", "X3D", "MVIT", "MASK"),
)


def procs_per_machine(cfg: CfgNode) -> int:
    """Return the number of processes on each machine: one for each GPU, or `NUM_PROCS`."""
    return cfg.NUM_PROCS if cfg.NUM_GPUS in (0, "auto") else cfg.NUM_GPUS


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid job option."""
    yield from at_least(cfg, 1, "NUM_PROCS", "NUM_SHARDS", "DIST_TIMEOUT", "BN.NUM_BATCHES_PRECISE")
    yield from at_least(cfg, 0, "SHARD_ID", "VAL.NUM_VISUALS")
    if cfg.NUM_GPUS != "auto":
        yield from at_least(cfg, 0, "NUM_GPUS")
    yield from at_least(cfg, 0, "TRAIN.KEEP_LAST", "TRAIN.CHECKPOINT_MINUTES", "TRAIN.EVAL_START")
    for period in ("LOG", "TRAIN.EVAL", "TRAIN.CHECKPOINT", "TRAIN.VISUAL"):
        yield from at_least(cfg, 0, f"{period}_PERIOD")
        yield from one_of(cfg, f"{period}_UNIT", ("epoch", "step"))
    yield from one_of(cfg, "DIST_BACKEND", ("nccl", "gloo"))
    yield from one_of(cfg, "DIST_STRATEGY", ("ddp", "fsdp", "hsdp"))
    strategy = cfg.DIST_STRATEGY
    if strategy != "ddp" and cfg.TRAIN.ENABLE:
        for key in ("COMPILE", "FIND_UNUSED_PARAMETERS"):
            if cfg[key]:
                yield f"{key} does not work with DIST_STRATEGY {strategy}. Set it to False."
    yield from one_of(cfg, "TRAIN.BEST_MODE", ("auto", "min", "max"))
    yield from one_of(cfg, "TRAIN.AMP_DTYPE", ("auto", "bfloat16", "float16"))
    yield from one_of(cfg, "TEST.DTYPE", ("auto", "float32", "bfloat16", "float16"))
    if not (cfg.TRAIN.ENABLE or cfg.TEST.ENABLE):
        yield "There is nothing to do: TRAIN.ENABLE and TEST.ENABLE are both False."
    if not re.fullmatch(r"tcp://.+:\d+/?", cfg.INIT_METHOD):
        yield f"INIT_METHOD (--init_method) is {cfg.INIT_METHOD!r}; write it as tcp://HOST:PORT."
    if cfg.NUM_GPUS not in (0, "auto") and cfg.NUM_PROCS > 1:
        yield "NUM_PROCS counts CPU processes. Add NUM_GPUS 0, or use NUM_GPUS alone."
    if cfg.SHARD_ID >= cfg.NUM_SHARDS:
        yield f"SHARD_ID is {cfg.SHARD_ID} but NUM_SHARDS is {cfg.NUM_SHARDS}. Ids count from 0."
    if not all(type(k) is int and k > 0 for k in cfg.TOP_K):
        yield f"TOP_K is {cfg.TOP_K}; it must list whole numbers from 1."
    if cfg.TRAIN.BEST_METRIC and not cfg.TRAIN.EVAL_PERIOD:
        yield "TRAIN.BEST_METRIC needs validation, but TRAIN.EVAL_PERIOD is 0."
    if cfg.TRAIN.PATIENCE and not cfg.TRAIN.BEST_METRIC and cfg.TRAIN.ENABLE:
        yield "TRAIN.PATIENCE needs TRAIN.BEST_METRIC, such as loss."
    yield from at_least(cfg, 0, "TRAIN.PATIENCE")
    yield from _check_threshold(cfg)
    yield from _check_sets(cfg)


def _check_threshold(cfg: CfgNode) -> Iterator[str]:
    """Check the options that give or choose decision thresholds."""
    train = cfg.TRAIN
    with_target = ("precision", "recall", "false_alarms")
    yield from one_of(cfg, "TRAIN.THRESHOLD_BY", ("", "f1", *with_target))
    yield from between(cfg, 0, 1, "TRAIN.THRESHOLD_TARGET")
    if (train.THRESHOLD_BY in with_target) != bool(train.THRESHOLD_TARGET):
        yield f"TRAIN.THRESHOLD_TARGET goes with a TRAIN.THRESHOLD_BY of {', '.join(with_target)}."
    if train.THRESHOLD_BY and not train.EVAL_PERIOD:
        yield "TRAIN.THRESHOLD_BY needs validation, but TRAIN.EVAL_PERIOD is 0."
    is_given = cfg.MODEL.THRESHOLDS and origin_of(cfg, "MODEL.THRESHOLDS") != "default"
    if train.THRESHOLD_BY and is_given and train.ENABLE:
        yield "Set TRAIN.THRESHOLD_BY or MODEL.THRESHOLDS, not both."
    for entry in cfg.MODEL.THRESHOLDS:
        if not (isinstance(entry, list) and len(entry) == 2 and type(entry[1]) in (int, float)):
            yield f"MODEL.THRESHOLDS holds {entry!r}; each entry is [class name, score]."


def _check_sets(cfg: CfgNode) -> Iterator[str]:
    """Check that each data set in use is in `SETS`, and overrides only what a data set may."""
    training_sets = []
    for entry in cfg.TRAIN.WORKFLOW:
        match entry:
            case [str(name), int(steps)] if steps > 0:
                training_sets.append(name)
            case _:
                yield f"TRAIN.WORKFLOW holds {entry!r}; each entry is [set name, steps]."
    set_names_by_option = {
        "TRAIN.WORKFLOW": training_sets,
        "VAL.SETS": cfg.VAL.SETS,
        "TEST.SETS": cfg.TEST.SETS,
    }
    for key, names in set_names_by_option.items():
        for name in names:
            if name not in list(cfg.SETS):
                yield f"{key} names {name!r}, which is not in SETS ({', '.join(cfg.SETS)})."
    for name, block in cfg.SETS.items():
        for key, _ in flatten(block):
            section = key.partition(".")[0]
            is_job_wide = key in _JOB_WIDE_OPTIONS or section in _JOB_WIDE_SECTIONS
            is_training_option = section == "TRAIN" and key != "TRAIN.DATASET"
            if (is_job_wide and section not in _PER_SET_SECTIONS) or is_training_option:
                yield f"SETS.{name} sets {key}, which belongs to the whole job. Move it out."
