"""How networks run on their device: dtype, memory format, compilation and choice of kernels."""

import contextlib
import logging
import os
from dataclasses import dataclass

import torch
from torch import nn

from slowvid.config import CfgNode
from slowvid.models.backbone_autocast import backbone_autocast, mark_backbones
from slowvid.models.onednn import avoid_faulty_kernels
from slowvid.models.packed_linear import pack_linear_layers
from slowvid.utils import distributed as du

logger = logging.getLogger(__name__)

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class Precision:
    """The settings with which a network runs.

    Args:
        device: The device of the network and its inputs.
        dtype: The dtype of autocast. float32 turns autocast off. Parameters keep their dtype.
        channels_last: Whether convolution weights use the channels-last memory format.
        compiled: Whether the network is compiled with `torch.compile`.
        backbone_only: Whether autocast covers only the backbone of each `VideoModel`.
    """

    device: torch.device
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    compiled: bool = False
    backbone_only: bool = False

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        """Return the context manager in which to run the forward pass."""
        if self.dtype == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        if self.backbone_only:
            return backbone_autocast(self.device, self.dtype)
        # The cast cache is off, because it would reuse a cast that was made without gradients in a
        # pass that needs gradients.
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)

    def place(self, net: nn.Module) -> nn.Module:
        """Apply the device, memory format and compilation in place, keeping parameter names."""
        self.avoid_faulty_kernels()
        net.to(self.device)
        if self.backbone_only and self.dtype != torch.float32:
            mark_backbones(net)
        if self.channels_last:
            for parameter in net.parameters():
                if parameter.dim() in _CHANNELS_LAST:
                    memory_format = _CHANNELS_LAST[parameter.dim()]
                    parameter.data = parameter.data.to(memory_format=memory_format)
        if self.compiled:
            net.compile()
        return net

    def pack_weights(self, net: nn.Module, only_frozen: bool = False) -> None:
        """On a CPU, let the linear layers, or only the frozen ones, use packed weights."""
        if self.device.type == "cpu":
            pack_linear_layers(net, self.dtype, only_frozen)

    def avoid_faulty_kernels(self) -> None:
        """On a CPU, install the workarounds that convolutions in this dtype need."""
        if self.device.type == "cpu":
            avoid_faulty_kernels(self.dtype)


def configure_device(cfg: CfgNode, device: torch.device) -> Precision:
    """Set torch's global backend flags, and return the precision of training and validation."""
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK and not cfg.DETERMINISTIC
        _allow_tf32(cfg.ALLOW_TF32)
    if cfg.DETERMINISTIC:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    dtype = amp_dtype(cfg, "TRAIN", device)
    return Precision(device, dtype, on_gpu and cfg.CHANNELS_LAST, cfg.COMPILE)


def configure_for_inference(
    cfg: CfgNode, device: torch.device, dtype: torch.dtype | None = None
) -> Precision:
    """Set torch's TF32 switches as the run's test had them, and return the test's precision.

    `dtype` takes the place of what `TEST.MIXED_PRECISION` gives on this device. Without that
    option, a half dtype comes from `TEST.DTYPE`, and applies only to the backbone.
    """
    on_gpu = device.type == "cuda"
    if on_gpu:
        _allow_tf32(cfg.ALLOW_TF32)
    if dtype is None:
        dtype = local_amp_dtype(cfg, "TEST", device)
    channels_last = on_gpu and cfg.CHANNELS_LAST
    return Precision(device, dtype, channels_last, cfg.COMPILE, not cfg.TEST.MIXED_PRECISION)


def _allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = allowed
    torch.backends.cuda.matmul.allow_tf32 = allowed


def amp_dtype(cfg: CfgNode, section: str, device: torch.device) -> torch.dtype:
    """Return the autocast dtype of `section`, "TRAIN" or "TEST". Every rank must call this.

    All ranks must use the same dtype, because only float16 scales its gradients, and DDP would
    average scaled gradients with unscaled gradients.
    """
    local_dtype = local_amp_dtype(cfg, section, device)
    dtypes = set(du.all_gather_unaligned(local_dtype))
    if len(dtypes) == 1:
        return local_dtype
    agreed = torch.float32 if torch.float32 in dtypes else torch.float16
    logger.info(f"Not all ranks have bfloat16, so {section}.MIXED_PRECISION takes {agreed}.")
    return agreed


def local_amp_dtype(cfg: CfgNode, section: str, device: torch.device) -> torch.dtype:
    """Return the autocast dtype that suits this process's device, without asking other ranks."""
    if not cfg[section].MIXED_PRECISION:
        return torch.float32
    if cfg.TRAIN.AMP_DTYPE != "auto":
        return getattr(torch, cfg.TRAIN.AMP_DTYPE)
    if has_bfloat16(device):
        return torch.bfloat16
    if device.type == "cuda":
        return torch.float16
    logger.warning(f"{section}.MIXED_PRECISION is off: this CPU has no native bfloat16.")
    return torch.float32


def native_half_dtypes(device: torch.device) -> list[torch.dtype]:
    """Return the half dtypes that are faster than float32 on a device, the preferred first."""
    if device.type not in ("cpu", "cuda"):
        return []
    dtypes = [torch.bfloat16] if has_bfloat16(device) else []
    # Tensor cores came with compute capability 7.
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7:
        dtypes.append(torch.float16)
    return dtypes


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device computes in bfloat16 natively, and not by emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _cpu_has_bfloat16()


def _cpu_has_bfloat16() -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    # oneDNN also says yes where it emulates bfloat16 on x86, which is slower than float32.
    capabilities = torch.cpu.get_capabilities()
    if not (capabilities.get("avx2") or capabilities.get("avx512_f")):
        return True
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
