import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from slowvid.models.conv import Conv3d, SpatialMaxPool, plain_kernels
from tests.models.support import SMALL_FAMILIES, small_model

KERNELS = [(1, 1, 1), (1, 3, 3), (3, 1, 1), (5, 1, 1), (3, 3, 3), (5, 7, 7), (1, 2, 3), (4, 4, 6)]


def output_and_gradients(function, x, parameters=()):
    y = function(x)
    return y, torch.autograd.grad(y.sin().sum(), [x, *parameters])


def random_case(rng):
    kernel, channels = rng.choice(KERNELS), rng.choice([1, 3, 4, 6])
    groups = rng.choice([1, 1, channels])
    dilation = rng.choice([(1, 1, 1)] * 4 + [(1, 2, 2), (2, 1, 1)])
    conv = Conv3d(
        channels,
        groups * rng.choice([1, 2, 3, 8]),
        kernel,
        stride=rng.choice([(1, 1, 1), (1, 1, 1), (1, 2, 2), (4, 1, 1), (2, 1, 3)]),
        padding=rng.choice([[k // 2 for k in kernel]] * 3 + [0, 1]),
        dilation=dilation,
        groups=groups,
        bias=rng.random() < 0.5,
    )
    reaches = [
        (k - 1) * d + 1 - 2 * p for k, d, p in zip(kernel, dilation, conv.padding, strict=True)
    ]
    sizes = [max(reach, rng.choice([1, 3, 4, 8])) for reach in reaches]
    return conv.double(), torch.randn(rng.choice([1, 2, 16]), channels, *sizes).double()


def test_random_convolutions_are_torchs():
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(400):
        conv, x = random_case(rng)
        if rng.random() < 0.5:
            x = x.contiguous(memory_format=torch.channels_last_3d)
        arguments = x.requires_grad_(), list(conv.parameters())
        expected = output_and_gradients(super(Conv3d, conv).forward, *arguments)
        assert_close(output_and_gradients(conv, *arguments), expected, msg=f"{conv} {x.shape}")


@pytest.mark.parametrize(
    "options", [{"padding": "same"}, {"padding": 1, "padding_mode": "reflect"}]
)
def test_unusual_padding_is_left_to_torch(options):
    conv, x = Conv3d(2, 2, (1, 3, 3), **options), torch.randn(1, 2, 4, 4, 4)
    assert_close(conv(x), nn.Conv3d.forward(conv, x))


@pytest.mark.parametrize(
    "shape", [(2, 2, 4, 8, 8), (1, 8, 3, 5, 7), (1, 1, 1, 1, 1), (2, 16, 3, 5, 8), (1, 20, 1, 1, 1)]
)
def test_max_pooling_is_torchs(shape):
    x = torch.randn(shape, requires_grad=True)
    expected = output_and_gradients(lambda x: F.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1)), x)
    assert_close(output_and_gradients(SpatialMaxPool(), x), expected)


def training_step(family, dtype):
    model, pathways = small_model(family, (3, 3, 8, 32, 32), MODEL={"DROPOUT_RATE": 0})
    logits = model.to(dtype)([x.to(dtype) for x in pathways])
    return logits, torch.autograd.grad(logits.square().sum(), list(model.parameters()))


@pytest.mark.parametrize("family", ["slowfast", "x3d", "mvitv2"])
def test_a_training_step_is_that_of_plain_kernels(family):
    with plain_kernels():
        expected = training_step(family, torch.float64)
    assert_close(training_step(family, torch.float64), expected)


@pytest.mark.parametrize("family", SMALL_FAMILIES)
def test_a_training_step_repeats_bit_for_bit(family):
    first, second = (training_step(family, torch.float32) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("size", [(2, 4, 4), (1, 8, 8), (4, 1, 1), (4, 2, 2), (4, 4, 4)])
def test_bfloat16_gradients_on_maps_smaller_than_the_kernel(size):
    torch.manual_seed(0)
    conv, x = Conv3d(32, 32, 3, padding=1), torch.randn(3, 32, *size, requires_grad=True)
    direction = torch.randn_like(x)
    expected = torch.autograd.grad(conv(x), [x, conv.weight], direction)
    with torch.autocast("cpu", torch.bfloat16):
        y = conv(x)
    assert y.dtype == torch.bfloat16
    for got, right in zip(
        torch.autograd.grad(y.float(), [x, conv.weight], direction), expected, strict=True
    ):
        assert (got - right).abs().max() < 0.03 * right.abs().max()
