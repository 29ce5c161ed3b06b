"""Resolving `NUM_GPUS auto` to a number of GPUs on this machine."""

import logging

import torch

from slowvid.config import CfgNode
from slowvid.config.loading import with_derived_values

logger = logging.getLogger(__name__)


def auto_takes_gpu(has_cpu_processes: bool) -> bool:
    """Tell whether `NUM_GPUS auto` uses a GPU. A config with `NUM_PROCS` > 1 stays on the CPU."""
    return not has_cpu_processes and torch.cuda.is_available()


def with_gpu_count(cfg: CfgNode) -> CfgNode:
    """Return `cfg` with a number in place of `NUM_GPUS auto`, and log the choice."""
    if cfg.NUM_GPUS != "auto":
        return cfg
    # One GPU at most, since more would split the batch and so change batch norm's statistics.
    count = int(auto_takes_gpu(has_cpu_processes=cfg.NUM_PROCS > 1))
    if count:
        logger.info(
            f"NUM_GPUS is auto: using 1 of this machine's {torch.cuda.device_count()} GPUs. "
            "Set NUM_GPUS to another number, or to 0 for the CPU."
        )
    elif cfg.NUM_PROCS == 1:
        logger.info("NUM_GPUS is auto: PyTorch finds no CUDA GPU, so this runs on the CPU.")
    return with_derived_values(cfg, {"NUM_GPUS": count}, "NUM_GPUS auto")
