"""How networks run on their device: layout, number format and kernel choice."""

import logging
import os
from dataclasses import dataclass

import torch
from torch import nn

from slowvid.config import CfgNode
from slowvid.models.onednn import avoid_faulty_kernels
from slowvid.utils import distributed as du

logger = logging.getLogger(__name__)

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class Precision:
    device: torch.device
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    compiled: bool = False

    def autocast(self) -> torch.autocast:
        # No cache: it would serve a cast made without gradient to a pass that needs one.
        if self.dtype == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)

    def place(self, net: nn.Module) -> nn.Module:
        """Move a network to the device, keeping its parameter names."""
        if self.device.type == "cpu":
            avoid_faulty_kernels(self.dtype)
        net.to(self.device)
        for parameter in net.parameters() if self.channels_last else []:
            if parameter.dim() in _CHANNELS_LAST:
                parameter.data = parameter.data.to(memory_format=_CHANNELS_LAST[parameter.dim()])
        if self.compiled:
            net.compile()
        return net


def configure_device(cfg: CfgNode, device: torch.device) -> Precision:
    """Set torch's global switches from the config, and return how to train and validate."""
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

    `dtype` takes the place of what `TEST.MIXED_PRECISION` gives on this device.
    """
    on_gpu = device.type == "cuda"
    if on_gpu:
        _allow_tf32(cfg.ALLOW_TF32)
    if dtype is None:
        dtype = own_number_format(cfg, "TEST", device)
    return Precision(device, dtype, on_gpu and cfg.CHANNELS_LAST, cfg.COMPILE)


def _allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = allowed
    torch.backends.cuda.matmul.allow_tf32 = allowed


def amp_dtype(cfg: CfgNode, section: str, device: torch.device) -> torch.dtype:
    """Return what the `MIXED_PRECISION` of "TRAIN" or "TEST" computes in. A collective.

    All ranks take one format: only float16 scales its gradients, and DDP averages them as they are.
    """
    own = own_number_format(cfg, section, device)
    formats = set(du.all_gather_unaligned(own))
    if len(formats) == 1:
        return own
    agreed = torch.float32 if torch.float32 in formats else torch.float16
    logger.info(f"Not all ranks have bfloat16, so {section}.MIXED_PRECISION takes {agreed}.")
    return agreed


def own_number_format(cfg: CfgNode, section: str, device: torch.device) -> torch.dtype:
    """As `amp_dtype`, for a process that works alone."""
    if not cfg[section].MIXED_PRECISION:
        return torch.float32
    if cfg.TRAIN.AMP_DTYPE != "auto":
        return getattr(torch, cfg.TRAIN.AMP_DTYPE)
    if has_bfloat16(device):
        return torch.bfloat16
    if device.type == "cuda":
        return torch.float16
    logger.warning(f"{section}.MIXED_PRECISION is off: this CPU has no bfloat16 of its own.")
    return torch.float32


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _cpu_has_bfloat16()


def _cpu_has_bfloat16() -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    # oneDNN also says yes where it emulates bfloat16 with AVX-512, which is slower than float32.
    has = torch.cpu.get_capabilities()
    return not has.get("avx512_f") or any(has.get(name) for name in ("avx512_bf16", "amx_bf16"))
