"""Work that a `transformers` network does without need when it runs without gradients."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional

_QUICK_GELU_FACTOR = 1.702
_reads_only_class_token = ContextVar("reads_only_class_token", default=False)


class InPlaceQuickGelu(nn.Module):
    """CLIP's activation, x * sigmoid(1.702 x). Without gradients it overwrites its input.

    Its input is the largest tensor of a block. On a CPU, allocating three more of that size takes
    longer than the arithmetic.
    """

    def forward(self, hidden: Tensor) -> Tensor:
        if not _is_eager_inference():
            return hidden * torch.sigmoid(_QUICK_GELU_FACTOR * hidden)
        scaled = hidden.mul_(_QUICK_GELU_FACTOR)
        return functional.silu(scaled, inplace=True).div_(_QUICK_GELU_FACTOR)


def use_in_place_activations(network: nn.Module) -> None:
    """Replace the QuickGELU of each MLP, whose input nothing else reads."""
    from transformers.activations import QuickGELUActivation

    for module in list(network.modules()):
        if isinstance(getattr(module, "activation_fn", None), QuickGELUActivation):
            module.activation_fn = InPlaceQuickGelu()


def allow_skipping_patches(last_mlp: nn.Module) -> None:
    """Let the MLP of a vision transformer's last block follow `only_class_token`."""
    last_mlp.register_forward_pre_hook(_drop_patches)


@contextlib.contextmanager
def only_class_token() -> Iterator[None]:
    """Promise that only the class token of the last block's output is read.

    Without gradients, that block's MLP then skips the patch tokens, whose values become wrong.
    """
    if not _is_eager_inference():
        yield
        return
    token = _reads_only_class_token.set(True)
    try:
        yield
    finally:
        _reads_only_class_token.reset(token)


def _drop_patches(_: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor] | None:
    if not (_is_eager_inference() and _reads_only_class_token.get()):
        return None
    # The block's residual connection broadcasts the N x 1 x D result over all tokens.
    return (inputs[0][:, :1],)


def _is_eager_inference() -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not (is_traced or torch.is_grad_enabled())
