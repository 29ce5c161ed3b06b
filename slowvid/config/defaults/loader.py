"""Data loader options: shared under DATA_LOADER, and overridden for each split."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.rules import at_least, between
from slowvid.config.schema import optional

_TRAIN_OVERRIDES = {
    "NUM_WORKERS": optional(int),
    "PREFETCH_FACTOR": optional(int),
    "PIN_MEMORY": optional(bool),
    "SHUFFLE": optional(bool),
    "DROP_LAST": optional(bool),
}
_EVAL_OVERRIDES = {
    **_TRAIN_OVERRIDES,
    "SHUFFLE": optional(bool, False),
    "DROP_LAST": optional(bool, False),
}

CONFIG_DEFAULTS: dict[str, Any] = {
    "DATA_LOADER": {
        # The number of data loader worker processes for each rank. 0 loads data in the main
        # process.
        "NUM_WORKERS": 8,
        # The number of batches that each worker prepares in advance.
        "PREFETCH_FACTOR": 2,
        # Put batches in pinned (page-locked) memory, for a faster copy to the GPU.
        "PIN_MEMORY": True,
        # Apply the AUG augmentations to whole batches on the training device, not in the workers.
        # None means True on a GPU.
        "AUGMENT_ON_DEVICE": optional(bool),
        # Shuffle the samples again for each epoch.
        "SHUFFLE": True,
        # Drop the incomplete last batch of an epoch. If False, training fills that batch with
        # samples from the start of the epoch.
        "DROP_LAST": True,
        # How many seconds to wait for a worker's batch before stopping with an error that names the
        # file being read.
        "TIMEOUT": 300,
        # Training stops with an error once more than this fraction of its videos has proved
        # unreadable.
        "MAX_UNREADABLE": 0.05,
    },
    # The training split's loader. DATASET is a registered data set's name. BATCH_SIZE counts the
    # clips of all processes on one machine. MAX_SAMPLES limits the samples in an epoch, and 0 means
    # no limit. SAMPLER chooses the videos of each epoch: "class_balanced", or a sampler that you
    # registered. If it is empty, each video comes once. An option that is None takes its value from
    # DATA_LOADER.
    "TRAIN": {
        "DATASET": "kinetics",
        "BATCH_SIZE": 64,
        "MAX_SAMPLES": 0,
        "SAMPLER": "",
        **_TRAIN_OVERRIDES,
    },
    # The validation split's loader, with the same options as in TRAIN. An option that is None takes
    # its value from DATA_LOADER, or else from TRAIN.
    "VAL": {
        "DATASET": optional(str),
        "BATCH_SIZE": optional(int),
        "MAX_SAMPLES": 0,
        **_EVAL_OVERRIDES,
    },
    # The test split's loader, with the same options and fallbacks as in VAL.
    "TEST": {
        "DATASET": optional(str),
        "BATCH_SIZE": optional(int, 8),
        "MAX_SAMPLES": 0,
        **_EVAL_OVERRIDES,
    },
}


def split_option(cfg: CfgNode, split: str, key: str) -> Any:
    """Return a loader option of "train", "val" or "test", or the shared value if it is None."""
    split_value = cfg[split.upper()][key]
    shared = cfg.DATA_LOADER if key in cfg.DATA_LOADER else cfg.TRAIN
    return shared[key] if split_value is None else split_value


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid loader option."""
    for section in ("DATA_LOADER", "TRAIN", "VAL", "TEST"):
        yield from at_least(cfg, 0, f"{section}.NUM_WORKERS")
        yield from at_least(cfg, 1, f"{section}.PREFETCH_FACTOR")
    for split in ("TRAIN", "VAL", "TEST"):
        yield from at_least(cfg, 1, f"{split}.BATCH_SIZE")
        yield from at_least(cfg, 0, f"{split}.MAX_SAMPLES")
    yield from at_least(cfg, 0, "DATA_LOADER.TIMEOUT")
    yield from between(cfg, 0, 1, "DATA_LOADER.MAX_UNREADABLE")
    procs, micro_batches = procs_per_machine(cfg), cfg.SOLVER.ACCUM_STEPS
    if (
        cfg.TRAIN.ENABLE
        and procs * micro_batches > 0
        and cfg.TRAIN.BATCH_SIZE % (procs * micro_batches)
    ):
        key = "NUM_PROCS" if cfg.NUM_GPUS in (0, "auto") else "NUM_GPUS"
        accumulation = f" times SOLVER.ACCUM_STEPS ({micro_batches})" if micro_batches > 1 else ""
        yield (
            f"TRAIN.BATCH_SIZE ({cfg.TRAIN.BATCH_SIZE}) is per machine, and must divide by "
            f"{key} ({procs}){accumulation}."
        )
