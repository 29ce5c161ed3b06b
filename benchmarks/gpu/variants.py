"""The variants of the benchmark: slowvid as it is, two baselines, and the candidates."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from unittest import mock

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.gpu import candidates
from benchmarks.gpu.synced_norm import synced_by_torch
from slowvid.models.conv import plain_kernels

OURS, PLAIN, PEER = "ours", "plain", "peer"
_CONVOLUTIONAL = ("slowfast", "x3d")
_TRAINED = (*_CONVOLUTIONAL, "mvit", "vit-lora")
_ALL = (*_TRAINED, "frozen")
_SYNCED = "BN.NORM_TYPE sync_batchnorm BN.GLOBAL_SYNC True"


@dataclass(frozen=True)
class Variant:
    """One way to run a workload.

    Attributes:
        workloads: The workloads for which it is timed.
        options: Config overrides.
        changes: Functions that change the network in place.
        contexts: Functions that return a context manager, inside which everything runs.
        ranks: The number of processes that train together.
        compiles: Whether it uses `torch.compile`, and so takes minutes to start.
    """

    workloads: tuple[str, ...]
    options: str = ""
    changes: tuple[Callable[[nn.Module], None], ...] = ()
    contexts: tuple[Callable[[], contextlib.AbstractContextManager], ...] = ()
    ranks: int = 1
    compiles: bool = False

    def __add__(self, other: "Variant") -> "Variant":
        return Variant(
            tuple(name for name in self.workloads if name in other.workloads),
            f"{self.options} {other.options}",
            self.changes + other.changes,
            self.contexts + other.contexts,
            max(self.ranks, other.ranks),
            self.compiles or other.compiles,
        )

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for context in self.contexts:
                stack.enter_context(context())
            yield


def _compiling_with_cuda_graphs() -> contextlib.AbstractContextManager:
    with_graphs = functools.partial(torch.compile, mode="reduce-overhead")
    return mock.patch.object(torch, "compile", with_graphs)


def _cudnn_attention_first() -> contextlib.AbstractContextManager:
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel([SDPBackend.CUDNN_ATTENTION, *others], set_priority=True)


def _without_tf32_matmuls(_: nn.Module) -> None:
    """By default, torch allows TF32 in convolutions but not in matrix products."""
    torch.backends.cuda.matmul.allow_tf32 = False


#: The candidates are in the order of their expected gain.
VARIANTS = {
    OURS: Variant(_ALL),
    PLAIN: Variant(
        _ALL,
        "TRAIN.MIXED_PRECISION False CHANNELS_LAST False CUDNN_BENCHMARK False "
        "DATA_LOADER.AUGMENT_ON_DEVICE False COMPILE False",
        changes=(candidates.contiguous_inputs, _without_tf32_matmuls),
        contexts=(plain_kernels,),
    ),
    PEER: Variant(_ALL, compiles=True),
    # 1. Depthwise convolutions.
    "depthwise-native": Variant(("x3d", "mvit"), changes=(candidates.native_depthwise,)),
    "depthwise-2d": Variant(("x3d", "mvit"), changes=(candidates.depthwise_in_2d,)),
    "padded-widths": Variant(("x3d",), changes=(candidates.padded_widths,)),
    "contiguous": Variant(("x3d",), "CHANNELS_LAST False", (candidates.contiguous_inputs,)),
    # 2. Fewer launches, and fused kernels.
    "captured": Variant(_TRAINED, changes=(candidates.captured,)),
    "compiled-graphs": Variant(
        _ALL, "COMPILE True", contexts=(_compiling_with_cuda_graphs,), compiles=True
    ),
    "compiled": Variant(_ALL, "COMPILE True", compiles=True),
    # 3. The stem of SlowFast's fast pathway.
    "stem-tiles": Variant(("slowfast",), changes=(candidates.stem_in_tiles,)),
    "stem-space-to-depth": Variant(("slowfast",), changes=(candidates.stem_space_to_depth,)),
    # 4. cuDNN's batch norm, which torch does not use for bfloat16.
    "float16": Variant(_CONVOLUTIONAL, "TRAIN.MIXED_PRECISION True TRAIN.AMP_DTYPE float16"),
    # 5. 2-D kernels.
    "pooling-2d": Variant(("slowfast", "mvit"), changes=(candidates.pooling_in_2d,)),
    "convolutions-2d": Variant(_CONVOLUTIONAL, changes=(candidates.convolutions_in_2d,)),
    # 6. Attention.
    "cudnn-attention": Variant(("mvit", "vit-lora", "frozen"), contexts=(_cudnn_attention_first,)),
    # 7. Synced batch norm. These two are to be compared with each other.
    "synced-ours": Variant(("slowfast",), _SYNCED, ranks=2),
    "synced-torch": Variant(("slowfast",), _SYNCED, (synced_by_torch,), ranks=2),
}


def variant_named(name: str) -> Variant:
    """Return a variant, or a combination of candidates such as "captured+float16"."""
    parts = name.split("+")
    if unknown := [part for part in parts if part not in VARIANTS]:
        raise ValueError(f"There is no variant {unknown[0]!r}. There are: {', '.join(VARIANTS)}.")
    if len(parts) > 1 and {PLAIN, PEER} & set(parts):
        raise ValueError(f"{name}: a baseline cannot be combined with a candidate.")
    return functools.reduce(Variant.__add__, (VARIANTS[part] for part in parts))
