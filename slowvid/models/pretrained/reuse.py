"""Letting a backbone skip the views and frames whose results are already known.

A result is found by a hash of the very tensor that the backbone is given. So it does not matter
which file, span, window or crop the pixels came from, or what else the model reads beside them.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Protocol

import cachetools
import torch
import xxhash
from torch import Tensor, nn

#: A backbone's results by name. For a batch, each tensor has one row for each view or frame.
NamedTensors = dict[str, Tensor]

_FRAME_MEMORY_BYTES = 32 << 20
_active_reuse: ContextVar["FeatureReuse | None"] = ContextVar("active_reuse", default=None)


class ResultCache(Protocol):
    """Holds the results of single views or frames, on the CPU. It may forget any of them."""

    def get(self, key: str) -> NamedTensors | None:
        """Return the results under `key`, or None."""

    def put(self, key: str, results: NamedTensors) -> None:
        """Store the results under `key`."""


class MemoryCache:
    """A `ResultCache` that keeps the most recently used results, up to `max_bytes` of them."""

    def __init__(self, max_bytes: int) -> None:
        self._results = cachetools.LRUCache[str, NamedTensors](max_bytes, _size_in_bytes)
        self._lock = threading.Lock()  # A service may call one model from several threads.

    def get(self, key: str) -> NamedTensors | None:
        with self._lock:
            return self._results.get(key)

    def put(self, key: str, results: NamedTensors) -> None:
        # Copied, because a row of a batch would keep the whole batch in memory.
        copies = {name: tensor.clone() for name, tensor in results.items()}
        with self._lock:
            self._results[key] = copies


class FeatureReuse:
    """The known results of one backbone, whose weights must not change from now on.

    The backbone uses them only inside `with reuse.active():`, and only without gradients.

    Args:
        backbone: The backbone, in eval mode. With None, nothing is reused.
        views: Holds the results of whole views. Without it, only frames are reused.
    """

    def __init__(self, backbone: nn.Module | None, views: ResultCache | None = None) -> None:
        self.backbone = backbone
        self.views = views
        #: The latest frames of an image backbone, which overlapping windows have in common.
        self.frames = MemoryCache(_FRAME_MEMORY_BYTES)

    def in_memory_only(self) -> "FeatureReuse":
        """Return a `FeatureReuse` that shares this one's frames, and leaves the disk alone."""
        other = FeatureReuse(self.backbone)
        other.frames = self.frames
        return other

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Let the backbone reuse results in this thread, until the `with` block ends."""
        token = _active_reuse.set(self)
        try:
            yield
        finally:
            _active_reuse.reset(token)


def active_reuse(backbone: nn.Module) -> FeatureReuse | None:
    """Return the `FeatureReuse` that applies to a backbone's current call, if there is one."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled():
        return None
    reuse = _active_reuse.get()
    return reuse if reuse is not None and reuse.backbone is backbone else None


def compute_once(
    compute: Callable[[Tensor], NamedTensors], inputs: Tensor, cache: ResultCache, label: str = ""
) -> NamedTensors:
    """Return `compute(inputs)`, but compute only the distinct rows that the cache lacks.

    Args:
        compute: Gives tensors with a row for each input row, which depends on no other row.
        inputs: N views or frames, which end in 3 x H x W.
        cache: It gets the new results, unless they are not finite.
        label: Tells `compute` apart from other functions that use the same cache.
    """
    prefix = repr([label, inputs.shape[1:], inputs.dtype, _arithmetic(inputs.device)])
    keys = [_hash_row(prefix, row) for row in inputs.cpu()]
    row_of_key = {key: row for row, key in enumerate(keys)}
    known = {key: results for key in row_of_key if (results := cache.get(key)) is not None}
    missing = [key for key in row_of_key if key not in known]
    if missing:
        is_all_new = len(missing) == len(keys)
        computed = compute(inputs if is_all_new else inputs[[row_of_key[key] for key in missing]])
        computed = {name: tensor.cpu() for name, tensor in computed.items()}
        for position, key in enumerate(missing):
            known[key] = {name: tensor[position] for name, tensor in computed.items()}
            if all(tensor.isfinite().all() for tensor in known[key].values()):
                cache.put(key, known[key])
    return {
        name: torch.stack([known[key][name] for key in keys]).to(inputs.device)
        for name in known[keys[0]]
    }


def _arithmetic(device: torch.device) -> list[object]:
    """Return the settings of torch that decide how precisely a network computes right now."""
    settings: list[object] = [device.type]
    if torch.is_autocast_enabled(device.type):
        settings.append(torch.get_autocast_dtype(device.type))
    if device.type == "cuda":
        settings += [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]
    return settings


def _hash_row(prefix: str, row: Tensor) -> str:
    hasher = xxhash.xxh3_128(prefix.encode())
    # Normalised frames lie in memory with their channels last, so this usually copies nothing.
    hasher.update(row.movedim(-3, -1).contiguous().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def _size_in_bytes(results: NamedTensors) -> int:
    return sum(tensor.nbytes for tensor in results.values())
