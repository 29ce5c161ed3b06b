"""Ways to compute a network that may be faster on a GPU. None of them changes its results.

Each public function changes a network in place, before its optimizer is built. A candidate moves
into slowvid once a GPU has shown that it gains 5% or more.
"""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slowvid.models.conv import Conv3d, SpatialMaxPool, _as_clips, _as_images, channels_last
from slowvid.models.layers.blocks import X3DBranch
from slowvid.utils.tensors import BufferSnapshot, map_tensors

# Tensor cores work on blocks of 8 half-precision channels.
_CHANNEL_MULTIPLE = 8
_TILE_CHANNELS = 64


class NotApplicable(Exception):
    """The network has no layer that a candidate would change."""


def contiguous_inputs(net: nn.Module) -> None:
    """Give the network contiguous clips. Channels-last clips alone would choose other kernels."""
    net.register_forward_pre_hook(lambda _, inputs: map_tensors(Tensor.contiguous, inputs))


def native_depthwise(net: nn.Module) -> None:
    """Run depthwise 3-D convolutions in torch's own kernel, and not in cuDNN's."""

    def forward(conv: Conv3d, x: Tensor) -> Tensor:
        # torch takes cuDNN if the input or the weight has channels-last strides. With one input
        # channel such a weight also counts as contiguous, so `contiguous()` would keep them.
        weight = conv.weight.clone(memory_format=torch.contiguous_format)
        return channels_last(conv._conv_forward(x.contiguous(), weight, conv.bias))

    _replace_forward(net, _is_depthwise, forward)


def depthwise_in_2d(net: nn.Module) -> None:
    """Run a depthwise 3-D convolution as a sum of 2-D ones, one for each frame of its kernel."""

    def forward(conv: Conv3d, x: Tensor) -> Tensor:
        if conv.kernel_size[1:] == (1, 1):
            return conv._over_time(x)
        middle = conv.kernel_size[0] // 2
        y = conv._over_space(x, conv.weight[:, :, middle], conv.bias)
        for kernel_frame in range(conv.kernel_size[0]):
            if shift := middle - kernel_frame:
                term = conv._over_space(x, conv.weight[:, :, kernel_frame], None)
                y = y + F.pad(term, (0, 0, 0, 0, shift, -shift))
        return y

    def keeps_frames(layer: nn.Module) -> bool:
        if not _is_depthwise(layer):
            return False
        return layer.stride[0] == 1 and layer.kernel_size[0] == 2 * layer.padding[0] + 1

    _replace_forward(net, keeps_frames, forward)


def padded_widths(net: nn.Module) -> None:
    """Widen X3D's bottlenecks of 54 and 108 channels to multiples of 8.

    The new channels have zero weights on both sides, so they get zero gradients and stay zero.
    """

    def is_unaligned(layer: nn.Module) -> bool:
        return isinstance(layer, X3DBranch) and layer.b.groups % _CHANNEL_MULTIPLE != 0

    for branch in layers_of(net, is_unaligned):
        width = branch.b.groups
        branch.b.groups = width + -width % _CHANNEL_MULTIPLE
        for tensor in (*branch.parameters(), *branch.buffers()):
            extra = [branch.b.groups - width if size == width else 0 for size in tensor.shape]
            padding = [amount for count in reversed(extra) for amount in (0, count)]
            tensor.data = F.pad(tensor.data, padding)


def stem_in_tiles(net: nn.Module) -> None:
    """Let the fast pathway's stem compute neighbouring outputs together, as 64 channels."""

    def is_narrow_stem(layer: nn.Module) -> bool:
        return _is_stem(layer) and layer.out_channels < _TILE_CHANNELS

    _replace_forward(net, is_narrow_stem, lambda conv, x: conv._in_tiles(x, _TILE_CHANNELS))


def stem_space_to_depth(net: nn.Module) -> None:
    """Turn each stem's 7 x 7 convolution of stride 2 into a 4 x 4 one over 2 x 2 pixel blocks."""

    def fold(tensor: Tensor) -> Tensor:
        """Turn N x 3 x T x H x W into N x 16 x T x H/2 x W/2, where 4 channels are zeros."""
        blocks = tensor.unflatten(4, (-1, 2)).unflatten(3, (-1, 2))
        folded = blocks.permute(0, 2, 3, 5, 4, 6, 1).flatten(4)
        return F.pad(folded, (0, -folded.shape[4] % _CHANNEL_MULTIPLE)).movedim(-1, 1)

    def forward(conv: Conv3d, x: Tensor) -> Tensor:
        # A row and a column of zeros make the kernel 8 x 8, so it starts 4 pixels before a block.
        weight = fold(F.pad(conv.weight, (1, 0, 1, 0)))
        height, width = x.shape[3:]
        blocks = fold(F.pad(x, (4, 2 + width % 2, 4, 2 + height % 2)))
        return F.conv3d(blocks, weight, conv.bias, padding=(conv.padding[0], 0, 0))

    _replace_forward(net, _is_stem, forward)


def pooling_in_2d(net: nn.Module) -> None:
    """Pool frames with `max_pool2d`, whose backward pass Inductor can fuse."""

    def pools_each_frame(layer: nn.Module) -> bool:
        if isinstance(layer, nn.MaxPool3d):
            return (layer.kernel_size, layer.stride) == ((1, 3, 3), (1, 2, 2))
        return isinstance(layer, SpatialMaxPool)

    def forward(_: nn.Module, x: Tensor) -> Tensor:
        return _as_clips(F.max_pool2d(_as_images(x), 3, 2, 1), len(x))

    _replace_forward(net, pools_each_frame, forward)


def convolutions_in_2d(net: nn.Module) -> None:
    """Run convolutions with a 1 x k x k kernel as 2-D convolutions of the frames."""

    def skips_time(layer: nn.Module) -> bool:
        if not isinstance(layer, Conv3d):
            return False
        return (layer.kernel_size[0], layer.stride[0], layer.padding[0]) == (1, 1, 0)

    def forward(conv: Conv3d, x: Tensor) -> Tensor:
        return conv._over_space(x, conv.weight[:, :, 0], conv.bias)

    _replace_forward(net, skips_time, forward)


class _Passes(nn.Module):
    """A network's original forward pass, in the autocast state in which this module was built."""

    def __init__(self, net: nn.Module, device_type: str) -> None:
        super().__init__()
        self.net = net
        self.autocast = functools.partial(
            torch.autocast,
            device_type,
            torch.get_autocast_dtype(device_type),
            enabled=torch.is_autocast_enabled(device_type),
            cache_enabled=False,
        )

    def forward(self, *pathways: Tensor) -> Tensor:
        with self.autocast():
            return type(self.net).forward(self.net, list(pathways))


def captured(net: nn.Module) -> None:
    """Record the eager forward and backward passes as CUDA graphs, in the first training step.

    The step's seed and its copy of the buffers are made outside the graphs, as they are without
    them. A CPU has no graphs, so there the same passes run uncaptured.
    """
    passes = None

    def forward(pathways: list[Tensor]) -> Tensor:
        nonlocal passes
        if passes is None:
            passes = _Passes(net, pathways[0].device.type)
            if pathways[0].is_cuda:
                passes = _as_cuda_graphs(passes, pathways)
        return passes(*pathways)

    net.forward = forward


def _as_cuda_graphs(passes: _Passes, pathways: list[Tensor]) -> nn.Module:
    # Capturing first runs the passes a few times, which must change neither batch norm's statistics
    # nor the random numbers of this step. The backward pass must be recorded without autocast.
    buffers = BufferSnapshot([passes])
    static_inputs = tuple(pathway.clone() for pathway in pathways)
    with torch.random.fork_rng([pathways[0].device]), torch.autocast("cuda", enabled=False):
        graphed = torch.cuda.make_graphed_callables(passes, static_inputs, allow_unused_input=True)
    buffers.restore()
    return graphed


def layers_of(net: nn.Module, matches: Callable[[nn.Module], bool]) -> list[nn.Module]:
    """Return the matching layers, of which there must be some."""
    layers = list(filter(matches, net.modules()))
    if not layers:
        raise NotApplicable("the network has no such layer")
    return layers


def _replace_forward(
    net: nn.Module, matches: Callable[[nn.Module], bool], forward: Callable[..., Tensor]
) -> None:
    """Give the matching layers another `forward`, in a subclass that `torch.compile` can trace."""

    @functools.cache
    def subclass_of(cls: type) -> type:
        return type(cls.__name__, (cls,), {"forward": forward})

    for layer in layers_of(net, matches):
        layer.__class__ = subclass_of(type(layer))


def _is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, Conv3d) and layer.groups == layer.in_channels > 1


def _is_stem(layer: nn.Module) -> bool:
    if not isinstance(layer, Conv3d):
        return False
    return layer.kernel_size[1:] == (7, 7) and layer.stride == (1, 2, 2)
