"""ResNets that keep their last stage at stride 16, under torchvision's parameter names."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock, Bottleneck

from slowvid.models import BatchNorm

STRIDE = 16
IMAGENET_WIDTH = 64
#: For each depth, the block type and the number of blocks in each of the four stages.
DEPTHS = {
    10: (BasicBlock, (1, 1, 1, 1)),
    18: (BasicBlock, (2, 2, 2, 2)),
    34: (BasicBlock, (3, 4, 6, 3)),
    50: (Bottleneck, (3, 4, 6, 3)),
    101: (Bottleneck, (3, 4, 23, 3)),
    152: (Bottleneck, (3, 8, 36, 3)),
}


class ResNetStages(nn.Module):
    """A ResNet without its classifier, which returns the output of every stage.

    Args:
        depth: A key of `DEPTHS`.
        width: The channels of the stem. ImageNet's ResNets have 64.
        dilate: Which 3 x 3 convolutions of the last stage are dilated by 2: those of all blocks
            after the first, or only the first convolution.
    """

    def __init__(
        self, depth: int, width: int, dilate: Literal["later_blocks", "first_conv"]
    ) -> None:
        super().__init__()
        block, blocks_per_stage = DEPTHS[depth]
        self.depth = depth
        self.widths = [block.expansion * width * 2**stage for stage in range(4)]
        self.conv1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False)
        self.bn1 = BatchNorm(width)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        widths = self.widths
        self.layer1 = _make_stage(block, width, widths[0], blocks_per_stage[0], stride=1)
        self.layer2 = _make_stage(block, widths[0], widths[1], blocks_per_stage[1], stride=2)
        self.layer3 = _make_stage(block, widths[1], widths[2], blocks_per_stage[2], stride=2)
        self.layer4 = _make_stage(block, widths[2], widths[3], blocks_per_stage[3], stride=1)

        if dilate == "later_blocks":
            dilated = _spatial_convs(self.layer4[1:])
        else:
            dilated = _spatial_convs(self.layer4)[:1]
        for conv in dilated:
            conv.dilation = conv.padding = (2, 2)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map N x 3 x H x W to the four stages' outputs, at strides 4, 8, 16 and 16."""
        x = self.maxpool(self.bn1(self.conv1(images)).relu_())
        outputs = []
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x)
            outputs.append(x)
        return outputs


class _StridedShortcut(nn.Conv2d):
    """A 1 x 1 convolution that takes its stride by slicing.

    With a stride and few channels, oneDNN's weight gradient writes out of bounds on AVX2.
    """

    def forward(self, x: Tensor) -> Tensor:
        row_stride, column_stride = self.stride
        return F.conv2d(x[:, :, ::row_stride, ::column_stride], self.weight, self.bias)


def _make_stage(
    block: type[BasicBlock | Bottleneck],
    in_channels: int,
    out_channels: int,
    num_blocks: int,
    stride: int,
) -> nn.Sequential:
    planes, shortcut = out_channels // block.expansion, None
    if stride > 1 or in_channels != out_channels:
        projection = _StridedShortcut(in_channels, out_channels, 1, stride, bias=False)
        shortcut = nn.Sequential(projection, BatchNorm(out_channels))
    later_blocks = [
        block(out_channels, planes, norm_layer=BatchNorm) for _ in range(num_blocks - 1)
    ]
    return nn.Sequential(
        block(in_channels, planes, stride, shortcut, norm_layer=BatchNorm), *later_blocks
    )


def _spatial_convs(module: nn.Module) -> list[nn.Conv2d]:
    """Return the 3 x 3 convolutions in `module`, in order."""
    return [
        layer
        for layer in module.modules()
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3)
    ]
