"""ResNets that factorise a 3x3x3 convolution: CSN by channel, R(2+1)D into time and space.

Both follow pytorchvideo. Unlike the networks in `resnet.py`, their stages also stride in time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from slowvid.config import CfgNode
from slowvid.config.defaults.models import STAGE_DEPTHS
from slowvid.models import options
from slowvid.models.backbones.resnet import ResNet, Stem, head_windows
from slowvid.models.heads import make_head
from slowvid.models.layers.blocks import BlockShape
from slowvid.models.layers.stages import StagePlan
from slowvid.models.spec import ModelSpec, register_model


@register_model("CSN", ModelSpec())
def build_csn(cfg: CfgNode) -> ResNet:
    return _build(
        cfg, "channel_separated", stem_frames=3, stem_pools=True, temporal_strides=(1, 2, 2, 2)
    )


@register_model("R2Plus1D", ModelSpec())
def build_r2plus1d(cfg: CfgNode) -> ResNet:
    return _build(
        cfg, "time_then_space", stem_frames=1, stem_pools=False, temporal_strides=(1, 1, 2, 2)
    )


def _build(
    cfg: CfgNode,
    transform: str,
    stem_frames: int,
    stem_pools: bool,
    temporal_strides: Sequence[int],
) -> ResNet:
    resnet = cfg.RESNET
    dim, stages = resnet.WIDTH_PER_GROUP, []
    stem = Stem(cfg.DATA.INPUT_CHANNEL_NUM[0], dim, stem_frames, stem_pools)
    for stage, depth in enumerate(STAGE_DEPTHS[resnet.DEPTH]):
        width = resnet.WIDTH_PER_GROUP * 2**stage
        # The first stage makes up for a stem that does not pool.
        extra_stride = 2 if stage == 0 and not stem_pools else 1
        shape = BlockShape(
            dim_in=dim,
            dim_inner=width,
            dim_out=width * resnet.EXPANSION,
            stride=options.of_pathway(resnet.SPATIAL_STRIDES, stage, 0) * extra_stride,
            temporal_stride=temporal_strides[stage],
            dilation=options.of_pathway(resnet.SPATIAL_DILATIONS, stage, 0),
        )
        nonlocals = options.nonlocal_plan(cfg, stage, 0)
        drop_rate = options.drop_connect_rate(cfg, stage)
        stages.append([StagePlan(shape, [3] * depth, drop_rate=drop_rate, **nonlocals)])
        dim = shape.dim_out
    windows = head_windows(cfg, [math.prod(temporal_strides)])
    head = make_head(dim, options.classifier(cfg), options.roi_pooling(cfg), windows)
    return ResNet([stem], stages, replace(options.block_style(cfg), transform=transform), head)
