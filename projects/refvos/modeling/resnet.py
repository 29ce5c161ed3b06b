"""ResNets that keep their last stage at stride 16, under torchvision's parameter names."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock, Bottleneck

from slowvid.models import BatchNorm

STRIDE = 16
IMAGENET_WIDTH = 64
DEPTHS = {
    10: (BasicBlock, (1, 1, 1, 1)),
    18: (BasicBlock, (2, 2, 2, 2)),
    34: (BasicBlock, (3, 4, 6, 3)),
    50: (Bottleneck, (3, 4, 6, 3)),
    101: (Bottleneck, (3, 4, 23, 3)),
    152: (Bottleneck, (3, 8, 36, 3)),
}


class ResNetStages(nn.Module):
    """`dilate` says which 3 x 3 convolutions of the last stage are dilated by 2."""

    def __init__(
        self, depth: int, width: int, dilate: Literal["later_blocks", "first_conv"]
    ) -> None:
        super().__init__()
        block, counts = DEPTHS[depth]
        self.depth = depth
        self.widths = [block.expansion * width * 2**stage for stage in range(4)]
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = BatchNorm(width)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs = [width, *self.widths[:-1]]
        stages = map(_stage, [block] * 4, inputs, self.widths, counts, (1, 2, 2, 1))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages

        if dilate == "later_blocks":
            dilated = _spatial_convs(self.layer4[1:])
        else:
            dilated = _spatial_convs(self.layer4)[:1]
        for conv in dilated:
            conv.dilation = conv.padding = (2, 2)

    def forward(self, pictures: Tensor) -> list[Tensor]:
        """Map N x 3 x H x W to the four stages' outputs, at strides 4, 8, 16 and 16."""
        x = self.maxpool(self.bn1(self.conv1(pictures)).relu_())
        return [x := stage(x) for stage in (self.layer1, self.layer2, self.layer3, self.layer4)]


class _Projection(nn.Conv2d):
    """A 1 x 1 convolution that takes its stride by slicing.

    With a stride and few channels, oneDNN's weight gradient writes out of bounds on AVX2.
    """

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.stride
        return F.conv2d(x[:, :, ::rows, ::columns], self.weight, self.bias)


def _stage(
    block: type[BasicBlock | Bottleneck], inputs: int, outputs: int, count: int, stride: int
) -> nn.Sequential:
    inner, shortcut = outputs // block.expansion, None
    if stride > 1 or inputs != outputs:
        projection = _Projection(inputs, outputs, 1, stride, bias=False)
        shortcut = nn.Sequential(projection, BatchNorm(outputs))
    later = [block(outputs, inner, norm_layer=BatchNorm) for _ in range(count - 1)]
    return nn.Sequential(block(inputs, inner, stride, shortcut, norm_layer=BatchNorm), *later)


def _spatial_convs(module: nn.Module) -> list[nn.Conv2d]:
    return [m for m in module.modules() if isinstance(m, nn.Conv2d) and m.kernel_size == (3, 3)]
