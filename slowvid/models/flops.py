"""Counting a model's multiply-adds with fvcore."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def count_flops(model: nn.Module, inputs: Sequence[Any]) -> int:
    """Count the multiply-adds of one forward pass in eval mode, which papers report as FLOPs.

    The model and the inputs may be on the meta device, where nothing is computed.

    Args:
        model: Any module. Its training mode is restored afterwards.
        inputs: The list of pathways, each N x C x T x H x W. For a model with more arguments, a
            tuple of all the arguments, such as `(pathways, boxes)`.

    Returns:
        The count for the whole batch.
    """
    from fvcore.nn import FlopCountAnalysis

    modes = [(module, module.training) for module in model.modules()]
    analysis = FlopCountAnalysis(model, inputs if isinstance(inputs, tuple) else (inputs,))
    analysis.set_op_handle("aten::scaled_dot_product_attention", _attention_flops)
    analysis.set_op_handle("slowvid::opaque_convolution", _convolution_flops)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    try:
        model.eval()
        with torch.no_grad(), _TraceableOnMeta():
            return int(analysis.total())
    finally:
        for module, training in modes:
            module.training = training


def _attention_flops(inputs: list[Any], outputs: list[Any]) -> int:
    query, key, value = (tensor.type().sizes() for tensor in inputs[:3])
    return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _convolution_flops(inputs: list[Any], outputs: list[Any]) -> int:
    batch, _, *positions = outputs[0].type().sizes()
    return batch * math.prod(positions) * math.prod(inputs[1].type().sizes())


def _convolve(
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    return torch.convolution(x, weight, None, stride, padding, dilation, False, [0], groups)


# Tracing trips over torch's shape checks of meta tensors, but does not look inside a custom op.
_opaque_convolution = torch.library.custom_op(
    "slowvid::opaque_convolution", _convolve, mutates_args=()
)
_opaque_convolution.register_fake(_convolve)


class _TraceableOnMeta(TorchFunctionMode):
    """Routes convolutions of meta tensors to the custom op, so that fvcore can trace them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.conv1d, torch.conv2d, torch.conv3d):
            match args:
                case (
                    Tensor(is_meta=True) as x,
                    weight,
                    _,
                    stride,
                    tuple(padding),
                    dilation,
                    groups,
                ):
                    return _opaque_convolution(x, weight, stride, padding, dilation, groups)
        return func(*args, **(kwargs or {}))
