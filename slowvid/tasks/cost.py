"""Counting a network's FLOPs, for the log."""

import copy
import warnings
from typing import Any

import torch
from torch import nn

from slowvid.models import count_flops


def describe_cost(net: nn.Module, inputs: tuple[Any, ...], device: torch.device) -> str:
    """Count the FLOPs of one forward pass, on a copy of the network on the inputs' `device`."""
    gpus = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus), warnings.catch_warnings(action="ignore"):
            flops = count_flops(copy.deepcopy(net).to(device), inputs)
    except Exception as error:  # A user's network may fail to trace, and still train.
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        return f"FLOPs unknown, as fvcore could not trace it ({reason})"
    return f"{flops / 1e9:.4g} GFLOPs"
