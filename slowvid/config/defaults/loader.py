"""Keys of the data loaders: shared under DATA_LOADER, and overridden per split."""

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
        # Per rank.
        "NUM_WORKERS": 8,
        # Batches that each worker prepares ahead.
        "PREFETCH_FACTOR": 2,
        # Page-lock batches, for a faster copy to a GPU.
        "PIN_MEMORY": True,
        # Apply the AUG keys to batches on the device, not in workers. None is True with a GPU.
        "AUGMENT_ON_DEVICE": optional(bool),
        # Draw a new order for each epoch.
        "SHUFFLE": True,
        # When false, training fills an epoch's last batch from the start of that epoch.
        "DROP_LAST": True,
        # Seconds to wait for a worker's batch before naming the file that it hangs on.
        "TIMEOUT": 300,
        # Training stops once more than this share of its videos has proved unreadable.
        "MAX_UNREADABLE": 0.05,
    },
    # Batch sizes count clips per machine. MAX_SAMPLES caps an epoch or an evaluation; 0 does not.
    # None stands for the value in DATA_LOADER.
    "TRAIN": {"DATASET": "kinetics", "BATCH_SIZE": 64, "MAX_SAMPLES": 0, **_TRAIN_OVERRIDES},
    # None stands for the value in DATA_LOADER, or else in TRAIN.
    "VAL": {
        "DATASET": optional(str),
        "BATCH_SIZE": optional(int),
        "MAX_SAMPLES": 0,
        **_EVAL_OVERRIDES,
    },
    # As in VAL.
    "TEST": {
        "DATASET": optional(str),
        "BATCH_SIZE": optional(int, 8),
        "MAX_SAMPLES": 0,
        **_EVAL_OVERRIDES,
    },
}


def split_option(cfg: CfgNode, split: str, key: str) -> Any:
    """Return a split's own value for a loader key, or else the shared one."""
    own = cfg[split.upper()][key]
    shared = cfg.DATA_LOADER if key in cfg.DATA_LOADER else cfg.TRAIN
    return shared[key] if own is None else own


def check_config(cfg: CfgNode) -> Iterator[str]:
    for section in ("DATA_LOADER", "TRAIN", "VAL", "TEST"):
        yield from at_least(cfg, 0, f"{section}.NUM_WORKERS")
        yield from at_least(cfg, 1, f"{section}.PREFETCH_FACTOR")
    for split in ("TRAIN", "VAL", "TEST"):
        yield from at_least(cfg, 1, f"{split}.BATCH_SIZE")
        yield from at_least(cfg, 0, f"{split}.MAX_SAMPLES")
    yield from at_least(cfg, 0, "DATA_LOADER.TIMEOUT")
    yield from between(cfg, 0, 1, "DATA_LOADER.MAX_UNREADABLE")
    procs, parts = procs_per_machine(cfg), cfg.SOLVER.ACCUM_STEPS
    if cfg.TRAIN.ENABLE and procs * parts > 0 and cfg.TRAIN.BATCH_SIZE % (procs * parts):
        key = "NUM_PROCS" if cfg.NUM_GPUS in (0, "auto") else "NUM_GPUS"
        accumulation = f" times SOLVER.ACCUM_STEPS ({parts})" if parts > 1 else ""
        yield (
            f"TRAIN.BATCH_SIZE ({cfg.TRAIN.BATCH_SIZE}) is per machine, and must divide by "
            f"{key} ({procs}){accumulation}."
        )
