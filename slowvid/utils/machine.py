"""Finding this machine's CPU cores and devices."""

import os
from typing import TYPE_CHECKING

from slowvid.utils.errors import UserError

__all__ = ["DEVICE_HELP", "choose_device"]

if TYPE_CHECKING:
    import torch

#: The help text of a command's `--device` option, which `choose_device` reads.
DEVICE_HELP = "such as cpu or cuda:1 (default: a GPU if there is one)"


def usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def choose_device(name: str | None) -> "torch.device":
    """Return the device that a user named, after checking that it works.

    Args:
        name: A torch device such as "cpu" or "cuda:1". None chooses a GPU if there is one.

    Returns:
        The device, with its index if it is a GPU.

    Raises:
        UserError: If this machine has no such device.
    """
    import torch  # Imported here, so that a command's --help need not wait for torch.

    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"This machine has no device {name!r}. Try --device cpu.") from None
    return probe.device
