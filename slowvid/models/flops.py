"""Counting a model's multiply-adds with fvcore."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def count_flops(model: nn.Module, inputs: Sequence[Any]) -> int:
    """Return the multiply-adds of one call in eval mode, which papers report as FLOPs.

    `inputs` is the list of pathways, or a tuple of all arguments such as `(pathways, boxes)`.
    Model and inputs may be on the meta device, where nothing is computed.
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


# The tracer does not look inside an operator, where torch's checks of meta shapes would trip it.
_opaque_convolution = torch.library.custom_op(
    "slowvid::opaque_convolution", _convolve, mutates_args=()
)
_opaque_convolution.register_fake(_convolve)


class _TraceableOnMeta(TorchFunctionMode):
    """Lets fvcore's tracer record a convolution of meta tensors, on which it fails otherwise."""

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
