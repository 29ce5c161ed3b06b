"""Running only a model's backbone under autocast.

The backbone does nearly all the work. The head and the task's code stay in float32, so that scores
keep all their digits, and a head gives the same scores on cached features as on a video.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.models.base import VideoModel
from slowvid.utils.tensors import map_tensors


class _ThreadState(threading.local):
    def __init__(self) -> None:
        #: The device type and the dtype of the innermost `backbone_autocast`, if one is open.
        self.autocast: tuple[str, torch.dtype] | None = None


_state = _ThreadState()


def mark_backbones(net: nn.Module) -> None:
    """Let the `VideoModel`s in `net` follow `backbone_autocast`. Outside it, nothing changes."""
    for module in net.modules():
        if isinstance(module, VideoModel):
            # A model that is used as published has no head of ours, and may skip `feature_maps`.
            names = ["feature_maps"] if hasattr(module, "head") else ["feature_maps", "forward"]
            for name in names:
                if name not in vars(module):
                    setattr(module, name, functools.partial(_call, getattr(module, name)))


@contextlib.contextmanager
def backbone_autocast(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """In this block, marked backbones compute in `dtype`, and return their results in float32."""
    outer, _state.autocast = _state.autocast, (device.type, dtype)
    try:
        yield
    finally:
        _state.autocast = outer


def _call(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if _state.autocast is None:
        return method(*args, **kwargs)
    device_type, dtype = _state.autocast
    with torch.autocast(device_type, dtype, cache_enabled=False):
        return map_tensors(_to_float32, method(*args, **kwargs))


def _to_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
