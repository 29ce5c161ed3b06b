import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from slowvid.models.precision import Precision
from tests.support import on_ranks

CPU = torch.device("cpu")


def gradients(conv, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(conv(x).sin().sum(), [x, *conv.parameters()])


def strided_pointwise_convolutions():
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(150):
        dims, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2])
        channels = groups * rng.randint(1, 9), groups * rng.choice([2, 8, 12])
        stride = [rng.randint(2, 3), *(rng.randint(1, 2) for _ in range(dims - 1))]
        kind = getattr(nn, f"Conv{dims}d")
        conv = Precision(CPU).place(kind(*channels, 1, stride, groups=groups))
        x = torch.randn(4, *(rng.choice([6, 7, 12]) for _ in range(dims)), channels[0])
        got = gradients(conv, x.movedim(-1, 1))
        # float64 never reaches oneDNN, and a slice is the definition of a stride.
        conv.double().stride, whole = (1,) * dims, x.movedim(-1, 1).double().requires_grad_()
        y = conv(whole[(..., *(slice(None, None, step) for step in stride))])
        expected = torch.autograd.grad(y.sin().sum(), [whole, *conv.parameters()])
        assert_close(got, expected, rtol=1e-3, atol=1e-3, check_dtype=False)
    return True


def test_a_strided_pointwise_convolution_of_few_channels_is_right():
    """In a process of its own, as the fault corrupts the heap on AVX2."""
    assert on_ranks(strided_pointwise_convolutions, 1) == [True]


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (F.conv3d, (2, 4, 4)),
        (F.conv3d, (4, 1, 1)),
        (F.conv2d, (2, 2)),
        (F.conv_transpose2d, (1, 2)),
    ],
)
def test_a_map_smaller_than_the_kernel_is_not_convolved_in_bfloat16(function, size):
    Precision(CPU, torch.bfloat16).place(nn.Identity())
    torch.manual_seed(0)
    half = [
        torch.randn(n, 32, *shape).bfloat16() for n, shape in ((3, size), (32, [3] * len(size)))
    ]
    direction = torch.randn_like(half[0])

    def run(dtype):
        x, weight = (tensor.detach().to(dtype).requires_grad_() for tensor in half)
        y = function(x, weight, padding=1)
        return y, *torch.autograd.grad(y, [x, weight], direction.to(dtype))

    expected = [tensor.bfloat16() for tensor in run(torch.float32)]
    assert_close(run(torch.bfloat16), expected, rtol=0, atol=0)
