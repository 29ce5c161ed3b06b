"""torchvision's R3D-18 and R(2+1)D-18.

Parameter names are torchvision's, except that its classifier `fc` is `head.projection` here.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.models import options
from slowvid.models.base import VideoModel, check_pathways
from slowvid.models.conv import Conv3d
from slowvid.models.heads import Head, make_head
from slowvid.models.layers import recompute
from slowvid.models.layers.common import init_convolutions
from slowvid.models.layers.norm import BatchNorm
from slowvid.models.spec import ModelSpec, register_model

_PARTS = ("stem", "layer1", "layer2", "layer3", "layer4")


class TorchvisionResNet(VideoModel):
    """The stem and stages of a torchvision video ResNet, with a slowvid head."""

    num_layers = len(_PARTS) - 1

    def __init__(self, backbone: nn.Module, head: Head, recompute: bool = False) -> None:
        super().__init__()
        self.recompute = recompute
        for name in _PARTS:
            self.add_module(name, _with_slowvid_layers(backbone.get_submodule(name)))
        self.head = head
        init_convolutions(self)

    def feature_maps(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        check_pathways(pathways, 1)
        x = pathways[0]
        for name in _PARTS:
            x = recompute.call(getattr(self, name), x, recompute=self.recompute)
        return [x]

    def layer_id(self, parameter_name: str) -> int:
        part = parameter_name.partition(".")[0]
        return _PARTS.index(part) if part in _PARTS else self.num_layers + 1


@register_model("R3D_18", ModelSpec())
def build_r3d_18(cfg: CfgNode) -> TorchvisionResNet:
    return _build(cfg, "r3d_18")


@register_model("R2Plus1D_18", ModelSpec())
def build_r2plus1d_18(cfg: CfgNode) -> TorchvisionResNet:
    return _build(cfg, "r2plus1d_18")


def _build(cfg: CfgNode, name: str) -> TorchvisionResNet:
    """Build the network that `torchvision.models.get_model(name)` returns, with random weights."""
    from torchvision.models import get_model

    backbone = get_model(name)
    # `_with_slowvid_layers` rebuilds the convolution from this attribute.
    backbone.stem[0].in_channels = cfg.DATA.INPUT_CHANNEL_NUM[0]
    head = make_head(backbone.fc.in_features, options.classifier(cfg), options.roi_pooling(cfg))
    return TorchvisionResNet(backbone, head, cfg.MODEL.ACT_CHECKPOINT)


def _with_slowvid_layers(module: nn.Module) -> nn.Module:
    """Replace each convolution and batch norm by a new slowvid layer with the same settings."""
    if isinstance(module, nn.BatchNorm3d):
        return BatchNorm(module.num_features, module.eps, module.momentum)
    if isinstance(module, nn.Conv3d):
        settings = ("in_channels", "out_channels", "kernel_size", "stride", "padding")
        return Conv3d(**{name: getattr(module, name) for name in settings}, bias=False)
    for name, child in list(module.named_children()):
        module.add_module(name, _with_slowvid_layers(child))
    return module
