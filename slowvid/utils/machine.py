"""What this machine has to offer."""

import os
from typing import TYPE_CHECKING

from slowvid.utils.errors import UserError

__all__ = ["DEVICE_HELP", "choose_device"]

if TYPE_CHECKING:
    import torch

DEVICE_HELP = "such as cpu or cuda:1 (default: a GPU if there is one)"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_device(name: str | None) -> "torch.device":
    """Return the device that a user named, or else a GPU if there is one."""
    import torch  # Here, so that a command's help need not wait for it.

    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"This machine has no device {name!r}. Try --device cpu.") from None
    return probe.device
