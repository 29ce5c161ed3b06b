"""Choosing the dtype of inference: half precision where it is faster and keeps the features.

`TEST.DTYPE` and the device give the dtypes to try. A dtype is used if the network's features of
one made-up clip stay close to those in float32. The clip is always the same, so the test, the
feature cache and `predict` make the same choice.
"""

import contextlib
import dataclasses
import hashlib
import logging
import os
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config import CfgNode
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.loading import with_derived_values
from slowvid.datasets import ClipPipeline
from slowvid.models.backbone_autocast import mark_backbones
from slowvid.models.precision import Precision, configure_for_inference, native_half_dtypes
from slowvid.models.pretrained.backbone import Backbone
from slowvid.models.pretrained.build import build_backbone, source_of
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.utils import distributed as du
from slowvid.utils.files import atomic_write
from slowvid.utils.stores.disk_cache import cache_home

logger = logging.getLogger(__name__)

#: The least cosine similarity between features in half precision and in float32.
MIN_COSINE = 0.999
#: With `TEST.DTYPE auto`, smaller crops stay in float32. Their networks take little time anyway.
MIN_CROP_SIZE = 112

#: Turns uint8 clips, N x T x H x W x 3, into a network's features, N x D.
FeatureFunction = Callable[[Tensor], Tensor]


def choose_dtype(
    cfg: CfgNode, device: torch.device, net: nn.Module, features: FeatureFunction | None
) -> torch.dtype:
    """Return the fastest dtype that keeps a network's features, as `TEST.DTYPE` allows.

    With `TEST.MIXED_PRECISION`, it is the dtype that this option gives, without any check.

    Args:
        cfg: The config.
        device: Where the network runs. It may be moved there.
        net: The network, in eval mode.
        features: Calls the network. A pretrained backbone needs no such function, and any other
            network runs in float32 without it.
    """
    if isinstance(net, BackboneModel) and net.is_frozen:
        net = net.backbone
    if isinstance(net, Backbone):
        return backbone_dtype(cfg, device, net)
    precision = configure_for_inference(cfg, device)
    if cfg.TEST.MIXED_PRECISION or features is None:
        return precision.dtype
    dtypes = _dtypes_to_try(cfg, device)
    if not dtypes:
        return torch.float32
    mark_backbones(net.to(device))
    return _first_accurate(dtypes, features, cfg, precision)


def backbone_dtype(
    cfg: CfgNode, device: torch.device, backbone: Backbone | None = None
) -> torch.dtype:
    """Return `choose_dtype`'s result for `MODEL.BACKBONE` with its published weights.

    The result is kept in the user's cache folder, so that only the first command loads and runs
    the backbone for it. `backbone` is that backbone, if it is already loaded.
    """
    precision = configure_for_inference(cfg, device)
    if cfg.TEST.MIXED_PRECISION or not cfg.MODEL.BACKBONE:
        return precision.dtype
    dtypes = _dtypes_to_try(cfg, device)
    if not dtypes:
        return torch.float32
    path = _path_of_choice(cfg, device, dtypes)
    with contextlib.suppress(OSError, KeyError), open(path) as file:
        return {dtype_name(dtype): dtype for dtype in (*dtypes, torch.float32)}[file.read()]

    loaded = (build_backbone(cfg) if backbone is None else backbone).to(device)
    normalize = ClipPipeline.from_config(cfg).normalize

    def features(clips: Tensor) -> Tensor:
        return loaded(normalize(clips).transpose(1, 2))[:, 0]

    whole_network = dataclasses.replace(precision, backbone_only=False)
    dtype = _first_accurate(dtypes, features, cfg, whole_network)
    with contextlib.suppress(OSError):  # Without a cache folder, each command checks again.
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with atomic_write(path, "w") as new_file:
            new_file.write(dtype_name(dtype))
    return dtype


def with_recorded_dtype(cfg: CfgNode, device: torch.device, gives_features: bool) -> CfgNode:
    """Replace `TEST.DTYPE auto` by a dtype, for a run's checkpoints. Call this on every rank.

    Weights that are yet to be trained cannot be checked, so each later use checks them.

    Args:
        cfg: The config of a training job.
        device: This rank's device.
        gives_features: Whether the task computes features, without which nothing can be checked.
    """
    if cfg.TEST.DTYPE != "auto" or cfg.TEST.MIXED_PRECISION:
        return cfg
    if cfg.MODEL.TUNING == "frozen" or is_used_as_published(cfg):
        dtype = backbone_dtype(cfg, device)
    else:
        dtypes = _dtypes_to_try(cfg, device) if gives_features else []
        dtype = dtypes[0] if dtypes else torch.float32
    name = dtype_name(agreed_dtype(dtype))
    return with_derived_values(cfg, {"TEST.DTYPE": name}, "this machine")


def agreed_dtype(local_dtype: torch.dtype) -> torch.dtype:
    """Return the dtype that all ranks have chosen, or else float32. Call this on every rank."""
    return local_dtype if len(set(du.all_gather_unaligned(local_dtype))) == 1 else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    """Return a dtype's name as `TEST.DTYPE` has it, such as "bfloat16"."""
    return str(dtype).removeprefix("torch.")


def example_clip(num_frames: int, size: int) -> Tensor:
    """Return uint8 1 x T x H x W x 3 of changing noise, with the broad shapes of a real picture."""
    generator = torch.Generator().manual_seed(0)
    clip = torch.zeros(1, 3, num_frames, size, size)
    for cells in (3, 9, 27, 81):
        noise = torch.randn(1, 3, 3, cells, cells, generator=generator)
        clip += functional.interpolate(noise, clip.shape[2:], mode="trilinear") * 100 / cells**0.5
    return (clip + 120).clamp(0, 255).byte().movedim(1, -1).contiguous()


def _dtypes_to_try(cfg: CfgNode, device: torch.device) -> list[torch.dtype]:
    """Return the half dtypes that both `TEST.DTYPE` and the device allow, the preferred first."""
    wanted, native = cfg.TEST.DTYPE, native_half_dtypes(device)
    if wanted == "auto":
        return native if cfg.DATA.TEST_CROP_SIZE >= MIN_CROP_SIZE else []
    dtypes = [dtype for dtype in native if dtype_name(dtype) == wanted]
    if not dtypes and wanted != "float32":
        logger.warning(
            f"TEST.DTYPE is {wanted}, which the device {device} does not have. The model runs in "
            "float32, so its scores may differ slightly."
        )
    return dtypes


@torch.no_grad()
def _first_accurate(
    dtypes: list[torch.dtype], features: FeatureFunction, cfg: CfgNode, precision: Precision
) -> torch.dtype:
    """Return the first of `dtypes` that keeps the features of the example clip, or else float32."""
    clip = example_clip(cfg.DATA.NUM_FRAMES, cfg.DATA.TEST_CROP_SIZE).to(precision.device)
    for dtype in dtypes:
        half = dataclasses.replace(precision, dtype=dtype)
        half.avoid_faulty_kernels()
        try:
            expected = features(clip).float()
            with half.autocast():
                found = features(clip).float()
        except Exception as error:  # A model may need more than frames, or lack a half kernel.
            cause = str(error).partition("\n")[0]
            logger.info(f"{dtype_name(dtype)} is not used, as it could not be checked: {cause}")
            continue
        cosine = float(functional.cosine_similarity(expected.flatten(), found.flatten(), dim=0))
        if cosine >= MIN_COSINE:
            return dtype
        logger.info(
            f"{dtype_name(dtype)} is not used: it changes the features too much (their cosine "
            f"similarity with float32 is {cosine:.4f}, and {MIN_COSINE} is required)."
        )
    return torch.float32


def _path_of_choice(cfg: CfgNode, device: torch.device, dtypes: list[torch.dtype]) -> str:
    """Return the file for a backbone's dtype. Its name covers all that the check depends on."""
    hardware = torch.cpu.get_capabilities().get("cpu_name")
    if device.type == "cuda":
        hardware = str(torch.cuda.get_device_capability(device))
    weights = source_of(cfg)._replace(name="", path="", projects=())
    clip = (cfg.DATA.NUM_FRAMES, cfg.DATA.TEST_CROP_SIZE, cfg.DATA.MEAN, cfg.DATA.STD)
    settings = repr([weights, clip, dtypes, hardware, torch.__version__, MIN_COSINE])
    return os.path.join(cache_home(), "dtypes", hashlib.sha256(settings.encode()).hexdigest()[:32])
