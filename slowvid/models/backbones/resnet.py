"""3-D ResNets: C2D, I3D and Slow with one pathway, SlowFast with two."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.config.defaults.models import STAGE_DEPTHS
from slowvid.models import options
from slowvid.models.base import VideoModel, check_pathways
from slowvid.models.conv import Conv3d, SpatialMaxPool
from slowvid.models.heads import Head, Window, make_head
from slowvid.models.layers.blocks import BlockShape, conv
from slowvid.models.layers.common import downsample
from slowvid.models.layers.norm import BatchNorm
from slowvid.models.layers.stages import (
    BlockStyle,
    Stage,
    StagePlan,
    init_residual_network,
    residual_stage,
)
from slowvid.models.spec import InputSpec, ModelSpec, register_model

# The temporal kernel sizes of the stem and of the four stages. Within a stage, the blocks cycle
# through the listed sizes.
_FLAT = ([1], [1], [1], [1], [1])
_INFLATED = ([5], [3], [3, 1], [3, 1], [1, 3])
_SLOW = ([1], [1], [1], [3], [3])
_FAST = ([5], [3], [3], [3], [3])
_TEMPORAL_KERNELS = {
    "2d": [_FLAT],
    "c2d": [_FLAT],
    "slow_c2d": [_FLAT],
    "i3d": [_INFLATED],
    "slow_i3d": [_INFLATED],
    "slow": [_SLOW],
    "slowfast": [_SLOW, _FAST],
}
# These architectures halve the number of frames after the first residual stage.
_TEMPORAL_POOL = {"c2d": 2, "i3d": 2}


class Stem(nn.Sequential):
    """The first layers of a pathway: a T x 7 x 7 convolution, batch norm, max pooling and ReLU."""

    def __init__(self, dim_in: int, dim_out: int, temporal_kernel: int, pools: bool = True) -> None:
        super().__init__()
        self.conv = conv(dim_in, dim_out, temporal_kernel, 7, stride=2)
        self.bn = BatchNorm(dim_out)
        # Pooling and ReLU commute, and in this order ReLU sees a quarter of the values.
        self.pool = SpatialMaxPool() if pools else nn.Identity()
        self.relu = nn.ReLU()


class Lateral(nn.Module):
    """SlowFast's lateral connection, from the fast pathway to the slow pathway.

    A convolution with a temporal stride of `alpha` brings the fast features to the slow frame rate,
    and the result is concatenated to the slow pathway's channels.
    """

    def __init__(self, dim_fast: int, ratio: int, kernel: int, alpha: int) -> None:
        super().__init__()
        self.conv_f2s = Conv3d(
            dim_fast,
            dim_fast * ratio,
            (kernel, 1, 1),
            stride=(alpha, 1, 1),
            padding=(kernel // 2, 0, 0),
            bias=False,
        )
        self.bn = BatchNorm(dim_fast * ratio)

    def forward(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        slow, fast = pathways
        lateral = self.conv_f2s(fast)
        if lateral.shape[2] > slow.shape[2]:  # Alpha does not divide the number of frames.
            lateral = lateral[:, :, : slow.shape[2]]
        return [torch.cat([slow, self.bn(lateral).relu()], dim=1), fast]


class ResNet(VideoModel):
    """A 3-D ResNet with one or two pathways. Attribute names match PySlowFast's checkpoints.

    `s1` holds the stems, `s2` to `s5` are the stages, and `s1_fuse` to `s4_fuse` are SlowFast's
    lateral connections.

    Args:
        stems: The stem of each pathway.
        stages: For each stage, a plan for each pathway.
        style: The settings that all blocks share.
        head: The classification head.
        laterals: For SlowFast, the lateral connection before each stage.
        temporal_pool: The factor by which the frames are max-pooled after `s2`.
    """

    def __init__(
        self,
        stems: Sequence[nn.Module],
        stages: Sequence[Sequence[StagePlan]],
        style: BlockStyle,
        head: Head,
        laterals: Sequence[Lateral] = (),
        temporal_pool: int = 1,
    ) -> None:
        super().__init__()
        self.temporal_pool, self.num_layers = temporal_pool, len(stages)
        self.s1 = Stage([{"stem": stem} for stem in stems], style.recompute)
        for index, plans in enumerate(stages):
            if laterals:
                self.add_module(f"s{index + 1}_fuse", laterals[index])
            self.add_module(f"s{index + 2}", residual_stage(plans, style))
        self.head = head
        init_residual_network(self, style)

    def feature_maps(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        check_pathways(pathways, len(self.s1.chains))
        # The stems, lateral connections and stages were added in the order in which they run.
        for name, module in self.named_children():
            if name.startswith("s"):
                pathways = module(pathways)
            if name == "s2":
                pathways = [downsample(x, (self.temporal_pool, 1, 1)) for x in pathways]
        return list(pathways)

    def layer_id(self, parameter_name: str) -> int:
        in_stage = re.match(r"s([1-5])[._]", parameter_name)
        return int(in_stage[1]) - 1 if in_stage else self.num_layers + 1


@register_model("ResNet", ModelSpec())
@register_model("SlowFast", lambda cfg: ModelSpec(InputSpec(alpha=cfg.SLOWFAST.ALPHA)))
def build_resnet(cfg: CfgNode) -> ResNet:
    """Build the network that `MODEL.ARCH` names, with one pathway or two."""
    kernels = _TEMPORAL_KERNELS[cfg.MODEL.ARCH]
    has_two_pathways = len(kernels) == 2
    if has_two_pathways and cfg.RESNET.STRIDE_1X1:
        options.warn_ignored("RESNET.STRIDE_1X1", "SlowFast")
    slowfast, channels = cfg.SLOWFAST, cfg.DATA.INPUT_CHANNEL_NUM
    ratio = slowfast.FUSION_CONV_CHANNEL_RATIO
    # The fast pathway has BETA_INV times fewer channels.
    width_divisors = [1, slowfast.BETA_INV] if has_two_pathways else [1]
    dims = [cfg.RESNET.WIDTH_PER_GROUP // divisor for divisor in width_divisors]
    stems = [
        Stem(channels[min(pathway, len(channels) - 1)], dim, kernels[pathway][0][0])
        for pathway, dim in enumerate(dims)
    ]
    stages, laterals = [], []
    for stage in range(4):
        if has_two_pathways:
            laterals.append(Lateral(dims[1], ratio, slowfast.FUSION_KERNEL_SZ, slowfast.ALPHA))
            dims[0] += dims[1] * ratio
        plans = [
            _stage_plan(cfg, stage, pathway, dims[pathway], divisor)
            for pathway, divisor in enumerate(width_divisors)
        ]
        stages.append(plans)
        dims = [plan.shape.dim_out for plan in plans]
    pool = _TEMPORAL_POOL.get(cfg.MODEL.ARCH, 1)
    windows = head_windows(cfg, [slowfast.ALPHA, 1] if has_two_pathways else [pool])
    head = make_head(sum(dims), options.classifier(cfg), options.roi_pooling(cfg), windows)
    return ResNet(stems, stages, options.block_style(cfg), head, laterals, pool)


def _stage_plan(
    cfg: CfgNode, stage: int, pathway: int, dim_in: int, width_divisor: int
) -> StagePlan:
    resnet, arch = cfg.RESNET, cfg.MODEL.ARCH
    width = resnet.WIDTH_PER_GROUP * 2**stage
    shape = BlockShape(
        dim_in=dim_in,
        dim_inner=width * resnet.NUM_GROUPS // width_divisor,
        dim_out=width * resnet.EXPANSION // width_divisor,
        stride=options.of_pathway(resnet.SPATIAL_STRIDES, stage, pathway),
        dilation=options.of_pathway(resnet.SPATIAL_DILATIONS, stage, pathway),
        groups=resnet.NUM_GROUPS,
        stride_1x1=resnet.STRIDE_1X1 and arch != "slowfast",
    )
    cycle = _TEMPORAL_KERNELS[arch][pathway][stage + 1]
    temporal_blocks = options.of_pathway(resnet.NUM_BLOCK_TEMP_KERNEL, stage, pathway)
    kernels = [
        cycle[block % len(cycle)] if block < temporal_blocks else 1
        for block in range(STAGE_DEPTHS[resnet.DEPTH][stage])
    ]
    return StagePlan(
        shape,
        kernels,
        drop_rate=options.drop_connect_rate(cfg, stage),
        **options.nonlocal_plan(cfg, stage, pathway),
    )


def head_windows(cfg: CfgNode, temporal_strides: Sequence[int]) -> list[Window] | None:
    """Return the size of each pathway's last map on a training crop, or None to pool globally."""
    if cfg.MULTIGRID.SHORT_CYCLE:
        return None
    side = max(cfg.DATA.TRAIN_CROP_SIZE // 32, 1)
    return [(max(cfg.DATA.NUM_FRAMES // stride, 1), side, side) for stride in temporal_strides]
