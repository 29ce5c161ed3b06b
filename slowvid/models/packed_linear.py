"""Faster linear layers on the CPU, for weights that do not change between calls.

In each call, `nn.Linear` casts its weight under autocast, and the matrix library then reorders
("packs") it for its kernel. `PackedLinear` does both once, and multiplies with oneDNN.

The packed weights are kept outside the modules. So state dicts, copies, pickles and exports hold
only the float32 parameters, as if the layers were plain `nn.Linear`.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# For a smaller weight, the extra work in Python costs more than packing saves.
_MIN_WEIGHT_ELEMENTS = 256 * 256
# oneDNN chooses the layout for inputs with about this many rows. Any other number works too.
_TYPICAL_ROWS = 512


def pack_linear_layers(net: nn.Module, dtype: torch.dtype, only_frozen: bool) -> None:
    """Turn the large linear layers of a network on the CPU into `PackedLinear`, in place.

    Args:
        net: Any network.
        dtype: The dtype of autocast. Nothing changes if this CPU would gain nothing in it.
        only_frozen: Whether to leave the layers whose parameters require gradients as they are.
    """
    if dtype != torch.bfloat16 and not onednn_is_faster(torch.float32):
        return
    for module in net.modules():
        # A subclass may compute something else in its `forward`.
        is_large = type(module) is nn.Linear and module.weight.numel() >= _MIN_WEIGHT_ELEMENTS
        if is_large and not (only_frozen and _is_trained(module)):
            module.__class__ = PackedLinear


def onednn_is_faster(dtype: torch.dtype) -> bool:
    """Return whether oneDNN with packed weights should replace torch's default on this CPU."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    # torch multiplies float32 with MKL, which leaves AVX-512 unused on AMD's processors. With AVX2
    # alone, MKL is near the processor's limit, and oneDNN is slower.
    return dtype == torch.float32 and bool(torch.cpu.get_capabilities().get("avx512_f"))


class PackedLinear(nn.Linear):
    """An `nn.Linear` that packs its weight in its first call, and again if the weight changes.

    Gradients flow to its input. Where its parameters need gradients, on a GPU, and while it is
    compiled or exported, it is a plain `nn.Linear`.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self._can_use_packed_weight(input):
            return super().forward(input)
        is_autocast = torch.is_autocast_enabled("cpu")
        dtype = torch.get_autocast_dtype("cpu") if is_autocast else input.dtype
        uses_onednn = onednn_is_faster(dtype)
        if not (uses_onednn or is_autocast):
            return super().forward(input)
        weight = _prepared_weight(self, dtype, pack=uses_onednn)
        bias = None if self.bias is None else self.bias.to(dtype)
        if uses_onednn:
            return _PackedProduct.apply(input.to(dtype), weight, bias, self.weight)
        return functional.linear(input, weight, bias)

    def _can_use_packed_weight(self, input: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return False
        # Subclasses of tensors, such as FSDP's shards, have no plain memory to pack.
        are_plain_tensors = type(input) is Tensor and type(self.weight) is nn.Parameter
        return (
            are_plain_tensors
            and input.is_cpu
            and input.numel() > 0
            and self.weight.dtype == torch.float32
            and not self.weight.is_inference()
            and not (torch.is_grad_enabled() and _is_trained(self))
        )


def _is_trained(layer: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in layer.parameters(recurse=False))


class _PreparedWeight(NamedTuple):
    """A weight that is cast and perhaps packed, with what shows whether it is still current."""

    tensor: Tensor
    #: The dtype, whether it is packed, and the address and version counter of the parameter.
    made_from: tuple[torch.dtype, bool, int, int]
    #: A copy of the parameter's diagonal. An update through `.data`, as of a momentum encoder or
    #: by merging a LoRA adapter, leaves the version counter as it was.
    diagonal: Tensor


_prepared_weights: weakref.WeakKeyDictionary[nn.Linear, _PreparedWeight] = (
    weakref.WeakKeyDictionary()
)


def _prepared_weight(layer: nn.Linear, dtype: torch.dtype, pack: bool) -> Tensor:
    weight = layer.weight.detach()
    made_from = (dtype, pack, weight.data_ptr(), layer.weight._version)
    known = _prepared_weights.get(layer)
    if known and known.made_from == made_from and known.diagonal.equal(weight.diagonal()):
        return known.tensor
    with torch.inference_mode(False):  # A later call may need gradients for its input.
        tensor = _pack(weight.to(dtype)) if pack else weight.to(dtype)
        _prepared_weights[layer] = _PreparedWeight(tensor, made_from, weight.diagonal().clone())
    return tensor


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)


def _multiply(rows: Tensor, packed_weight: Tensor, bias: Tensor | None) -> Tensor:
    # The last three arguments name an activation to fuse with the product.
    return torch.ops.mkldnn._linear_pointwise(rows, packed_weight, bias, "none", [], "")


class _PackedProduct(torch.autograd.Function):
    """oneDNN's operator has no gradient, which the layers before a frozen layer may need."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, packed_weight: Tensor, bias: Tensor | None, weight: Tensor
    ) -> Tensor:
        ctx.weight = weight
        return _multiply(rows, packed_weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # The transposed weight is packed anew, because keeping it would take as much memory again.
        transposed = ctx.weight.to(gradient.dtype).t()
        input_gradient = _PackedProduct.apply(gradient, _pack(transposed), None, transposed)
        return input_gradient, None, None, None
