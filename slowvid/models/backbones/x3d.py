"""X3D: a small network of depthwise convolutions, scaled in width, depth and bottleneck size."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.models import options
from slowvid.models.backbones.resnet import ResNet
from slowvid.models.heads import Classifier, Head, Window, as_rows, average_windows, refuse_boxes
from slowvid.models.layers.blocks import BlockShape, conv
from slowvid.models.layers.common import round_width
from slowvid.models.layers.norm import BatchNorm
from slowvid.models.layers.stages import StagePlan
from slowvid.models.spec import ModelSpec, register_model

# Blocks in each stage, before X3D.DEPTH_FACTOR.
_DEPTHS = (1, 2, 5, 3)


class X3DStem(nn.Sequential):
    """A spatial 1x3x3 convolution, then a depthwise temporal 5x1x1 convolution."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        self.conv_xy = conv(dim_in, dim_out, side=3, stride=2)
        self.conv = conv(dim_out, dim_out, time=5, groups=dim_out)
        self.bn = BatchNorm(dim_out)
        self.relu = nn.ReLU(inplace=True)


class X3DHead(Head):
    """X3D's head: a widening 1x1x1 convolution before average pooling, and another after it."""

    def __init__(
        self,
        shape: BlockShape,
        num_features: int,
        classifier: Classifier,
        window: Window,
        final_norm: bool = False,
    ) -> None:
        super().__init__()
        self.window = window
        self.conv_5 = conv(shape.dim_out, shape.dim_inner)
        self.conv_5_bn = BatchNorm(shape.dim_inner)
        self.lin_5 = conv(shape.dim_inner, num_features)
        self.lin_5_bn = BatchNorm(num_features) if final_norm else nn.Identity()
        self.add_classifier(num_features, classifier)

    def pool(self, maps: Sequence[Tensor], boxes: Tensor | None) -> Tensor:
        refuse_boxes(boxes)
        x = self.conv_5_bn(self.conv_5(maps[0])).relu()
        x = average_windows([x], None if self.training else [self.window])
        return as_rows(self.lin_5_bn(self.lin_5(x)).relu())


@register_model("X3D", ModelSpec())
def build_x3d(cfg: CfgNode) -> ResNet:
    x3d = cfg.X3D
    dim = round_width(x3d.DIM_C1 * x3d.WIDTH_FACTOR)
    stem = X3DStem(cfg.DATA.INPUT_CHANNEL_NUM[0], dim)
    base_width, plans = x3d.DIM_C1, []
    for stage, depth in enumerate(_DEPTHS):
        if stage > 0 or x3d.SCALE_RES2:
            base_width = round_width(base_width * 2, divisor=8)
        dim_out = round_width(base_width * x3d.WIDTH_FACTOR)
        dim_inner = max(int(dim_out * x3d.BOTTLENECK_FACTOR), 1)
        shape = BlockShape(
            dim_in=dim,
            dim_inner=dim_inner,
            dim_out=dim_out,
            stride=2,
            dilation=options.of_pathway(cfg.RESNET.SPATIAL_DILATIONS, stage, 0),
            groups=dim_inner if x3d.CHANNELWISE_3x3x3 else cfg.RESNET.NUM_GROUPS,
            stride_1x1=cfg.RESNET.STRIDE_1X1,
            norm_all_shortcuts=x3d.NORM_ALL_SHORTCUTS,
        )
        kernels = [3] * math.ceil(depth * x3d.DEPTH_FACTOR)
        # As in PySlowFast, the first row of the NONLOCAL tables serves every stage.
        nonlocals = options.nonlocal_plan(cfg, 0, 0)
        drop_rate = options.drop_connect_rate(cfg, stage)
        plans.append([StagePlan(shape, kernels, drop_rate=drop_rate, **nonlocals)])
        dim = dim_out
    side = math.ceil(cfg.DATA.TRAIN_CROP_SIZE / 32)
    window = (cfg.DATA.NUM_FRAMES, side, side)
    head = X3DHead(shape, x3d.DIM_C5, options.classifier(cfg), window, x3d.BN_LIN5)
    return ResNet([stem], plans, options.block_style(cfg), head)
