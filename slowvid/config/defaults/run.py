"""Keys of the job: processes, periods, precision and what is written."""

import re
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.origins import origin_of
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import flatten

CONFIG_DEFAULTS: dict[str, Any] = {
    # Modules or .py files that register datasets, models and tasks, and add keys.
    "PROJECTS": [],
    # The registered Task to run. Empty, it follows from the model and data keys.
    "TASK_NAME": "",
    # PySlowFast's prefix for checkpoint names.
    "TASK": "",
    # Further Metric and Hook classes, each as module.Class or file.py:Class.
    "METRICS": [],
    "HOOKS": [],
    # Named data sets. Each holds the keys in which it differs from the rest of the config.
    "SETS": {},
    # Where logs, checkpoints and predictions go. A config file that does not set it gets
    # output/CONFIG_NAME, also when its _BASE_ is a shipped config.
    "OUTPUT_DIR": ".",
    # Of the initial weights, the order of the data and its augmentation.
    "RNG_SEED": 1,
    # Processes per machine: one per GPU, or NUM_PROCS on the CPU when NUM_GPUS is 0.
    # NUM_GPUS "auto" is 1 if the machine has a GPU and NUM_PROCS is 1, and otherwise 0.
    "NUM_GPUS": 1,
    "NUM_PROCS": 1,
    # Machines, this machine's index, and where shard 0 listens.
    "NUM_SHARDS": 1,
    "SHARD_ID": 0,
    "INIT_METHOD": "tcp://localhost:9999",
    # The backend between GPUs. CPU processes always use gloo.
    "DIST_BACKEND": "nccl",
    # "ddp": each rank holds all weights. "fsdp" divides weights, gradients and optimizer state
    # among all ranks, and "hsdp" among those of each machine.
    "DIST_STRATEGY": "ddp",
    # Seconds to wait for other ranks: to join, and in any collective.
    "DIST_TIMEOUT": 900,
    # Let DDP look for parameters that a step did not use.
    "FIND_UNUSED_PARAMETERS": False,
    # Use deterministic GPU kernels, and warn where there is none.
    "DETERMINISTIC": False,
    # Let cuDNN time its kernels. DETERMINISTIC turns this off.
    "CUDNN_BENCHMARK": True,
    # Keep convolution weights channels-last on a GPU. Only whole weights, as under DDP, can be.
    "CHANNELS_LAST": True,
    # Allow TF32 in float32 convolutions and matrix products on a GPU.
    "ALLOW_TF32": True,
    # Run the networks through torch.compile.
    "COMPILE": False,
    # Periods count "epoch" or "step", as their _UNIT says. A period of 0 is never.
    "LOG_PERIOD": 10,
    "LOG_UNIT": "step",
    # Log parameter and FLOP counts at the start.
    "LOG_MODEL_INFO": True,
    # The k of each top-k error. Those above the class count are left out.
    "TOP_K": [1, 5],
    "TRAIN": {
        # Train, before any test.
        "ENABLE": True,
        # A repeating list of [name in SETS, steps], to train on several sets.
        "WORKFLOW": [],
        # Go on from the newest checkpoint in OUTPUT_DIR.
        "AUTO_RESUME": True,
        # Accept a finished run although its PROJECTS, HOOKS or METRICS code has been edited since.
        "ALLOW_CHANGED_CODE": False,
        # How often to validate.
        "EVAL_PERIOD": 10,
        "EVAL_UNIT": "epoch",
        # No validation before this many EVAL_UNITs are done.
        "EVAL_START": 0,
        # How often to save.
        "CHECKPOINT_PERIOD": 10,
        "CHECKPOINT_UNIT": "epoch",
        # Also save a checkpoint to resume from after this many minutes without one. 0 is never.
        "CHECKPOINT_MINUTES": 15.0,
        # Keep only this many periodic checkpoints. 0 keeps all.
        "KEEP_LAST": 0,
        # Keep checkpoint_best.pyth by this validation field ("field" or "set/field").
        # The test and the other commands then take it.
        "BEST_METRIC": "",
        # "min", "max", or "auto": as the field's metric, or else its name, says.
        "BEST_MODE": "auto",
        # End training once this many validations in a row have not improved it. 0 never does.
        "PATIENCE": 0,
        # After training, choose MODEL.THRESHOLDS on validation: for the best "f1", or to reach
        # THRESHOLD_TARGET (0 to 1) in "precision", "recall" or "false_alarms".
        "THRESHOLD_BY": "",
        "THRESHOLD_TARGET": 0.0,
        # Write the task's training pictures under visuals/.
        "VISUAL_PERIOD": 0,
        "VISUAL_UNIT": "step",
        # Train and validate under autocast.
        "MIXED_PRECISION": False,
        # "bfloat16", "float16", or "auto": bfloat16 where the device has it.
        "AMP_DTYPE": "auto",
    },
    "VAL": {
        # Names in SETS to validate on, each with its own records.
        "SETS": [],
        # Write the task's pictures of this many videos under val_visuals/.
        "NUM_VISUALS": 0,
    },
    "TEST": {
        # Test, after any training.
        "ENABLE": True,
        # Names in SETS to test on.
        "SETS": [],
        # Test, predict and extract under autocast. Scores then move with the batch size.
        "MIXED_PRECISION": False,
        # Exit with 0 even if some videos could not be read.
        "ALLOW_SKIPPED": False,
        # PySlowFast's pickle of scores and labels, under OUTPUT_DIR.
        "SAVE_RESULTS_PATH": "",
    },
    "BN": {
        # Recompute batch norm statistics over all ranks before saving or validating.
        "USE_PRECISE_STATS": False,
        "NUM_BATCHES_PRECISE": 200,
    },
    # LOG_DIR is under OUTPUT_DIR, and defaults to "tensorboard".
    "TENSORBOARD": {"ENABLE": True, "LOG_DIR": ""},
}

_SET_SECTIONS = ("DATA", "DATA_LOADER", "METRICS", "TOP_K")
_SPLIT_KEYS_OF_THE_JOB = {key for key, _ in flatten(CONFIG_DEFAULTS)} - {"TEST.SAVE_RESULTS_PATH"}
_SECTIONS_OF_THE_JOB = (
    *("SOLVER", "PROBE", "MODEL", "BN"),
    *("RESNET", "SLOWFAST", "NONLOCAL", "X3D", "MVIT", "MASK"),
)


def procs_per_machine(cfg: CfgNode) -> int:
    return cfg.NUM_PROCS if cfg.NUM_GPUS in (0, "auto") else cfg.NUM_GPUS


def check_config(cfg: CfgNode) -> Iterator[str]:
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
    for key in ("COMPILE", "FIND_UNUSED_PARAMETERS") if cfg.DIST_STRATEGY != "ddp" else ():
        if cfg[key] and cfg.TRAIN.ENABLE:
            yield f"{key} does not work with DIST_STRATEGY {cfg.DIST_STRATEGY}. Set it to False."
    yield from one_of(cfg, "TRAIN.BEST_MODE", ("auto", "min", "max"))
    yield from one_of(cfg, "TRAIN.AMP_DTYPE", ("auto", "bfloat16", "float16"))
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
    keys, with_target = cfg.TRAIN, ("precision", "recall", "false_alarms")
    yield from one_of(cfg, "TRAIN.THRESHOLD_BY", ("", "f1", *with_target))
    yield from between(cfg, 0, 1, "TRAIN.THRESHOLD_TARGET")
    if (keys.THRESHOLD_BY in with_target) != bool(keys.THRESHOLD_TARGET):
        yield f"TRAIN.THRESHOLD_TARGET goes with a TRAIN.THRESHOLD_BY of {', '.join(with_target)}."
    if keys.THRESHOLD_BY and not keys.EVAL_PERIOD:
        yield "TRAIN.THRESHOLD_BY needs validation, but TRAIN.EVAL_PERIOD is 0."
    is_given = cfg.MODEL.THRESHOLDS and origin_of(cfg, "MODEL.THRESHOLDS") != "default"
    if keys.THRESHOLD_BY and is_given and keys.ENABLE:
        yield "Set TRAIN.THRESHOLD_BY or MODEL.THRESHOLDS, not both."
    for entry in cfg.MODEL.THRESHOLDS:
        if not (isinstance(entry, list) and len(entry) == 2 and type(entry[1]) in (int, float)):
            yield f"MODEL.THRESHOLDS holds {entry!r}; each entry is [class name, score]."


def _check_sets(cfg: CfgNode) -> Iterator[str]:
    training_sets = []
    for entry in cfg.TRAIN.WORKFLOW:
        match entry:
            case [str(name), int(steps)] if steps > 0:
                training_sets.append(name)
            case _:
                yield f"TRAIN.WORKFLOW holds {entry!r}; each entry is [set name, steps]."
    users = {"TRAIN.WORKFLOW": training_sets, "VAL.SETS": cfg.VAL.SETS, "TEST.SETS": cfg.TEST.SETS}
    for key, names in users.items():
        for name in names:
            if name not in list(cfg.SETS):
                yield f"{key} names {name!r}, which is not in SETS ({', '.join(cfg.SETS)})."
    for name, block in cfg.SETS.items():
        for key, _ in flatten(block):
            section = key.partition(".")[0]
            of_the_job = key in _SPLIT_KEYS_OF_THE_JOB or section in _SECTIONS_OF_THE_JOB
            of_the_loader = section == "TRAIN" and key != "TRAIN.DATASET"
            if (of_the_job and section not in _SET_SECTIONS) or of_the_loader:
                yield f"SETS.{name} sets {key}, which belongs to the whole job. Move it out."
