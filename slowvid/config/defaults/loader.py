"""Data loader options: shared under DATA_LOADER, and overridden for each split."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.rules import at_least, between
from slowvid.config.schema import optional

_TRAIN_OVERRIDES = {
    # Overrides DATA_LOADER.NUM_WORKERS for this split, unless it is None.
    "NUM_WORKERS": optional(int),
    # Overrides DATA_LOADER.PREFETCH_FACTOR for this split, unless it is None.
    "PREFETCH_FACTOR": optional(int),
    # Overrides DATA_LOADER.PIN_MEMORY for this split, unless it is None.
    "PIN_MEMORY": optional(bool),
    # Overrides DATA_LOADER.SHUFFLE for this split, unless it is None.
    "SHUFFLE": optional(bool),
    # Overrides DATA_LOADER.DROP_LAST for this split, unless it is None.
    "DROP_LAST": optional(bool),
}
_EVAL_OVERRIDES = {
    **_TRAIN_OVERRIDES,
    # Overrides DATA_LOADER.SHUFFLE for this split, unless it is None.
    "SHUFFLE": optional(bool, False),
    # Overrides DATA_LOADER.DROP_LAST for this split, unless it is None.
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
    "TRAIN": {
        # The name of the registered data set to train on.
        "DATASET": "kinetics",
        # The number of training clips in a batch, summed over all processes of one machine.
        "BATCH_SIZE": 64,
        # The largest number of training samples in an epoch. 0 means no limit.
        "MAX_SAMPLES": 0,
        # The sampler that chooses each epoch's videos: "class_balanced", or one that you
        # registered. If empty, each video is used once.
        "SAMPLER": "",
        **_TRAIN_OVERRIDES,
    },
    "VAL": {
        # The name of the data set to validate on. None means TRAIN.DATASET.
        "DATASET": optional(str),
        # The validation batch size on one machine. None means TRAIN.BATCH_SIZE.
        "BATCH_SIZE": optional(int),
        # The largest number of samples to validate on. 0 means no limit.
        "MAX_SAMPLES": 0,
        **_EVAL_OVERRIDES,
    },
    "TEST": {
        # The name of the data set to test on. None means TRAIN.DATASET.
        "DATASET": optional(str),
        # The test batch size on one machine. None means TRAIN.BATCH_SIZE.
        "BATCH_SIZE": optional(int, 8),
        # The largest number of samples to test on. 0 means no limit.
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
