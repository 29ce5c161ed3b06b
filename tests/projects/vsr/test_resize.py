import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from slowvid.projects.vsr.resize import blur_and_decimate, matlab_bicubic

from tests.projects.vsr.support import noise


def cubic(x):
    x = abs(x)
    return (
        1.5 * x**3 - 2.5 * x**2 + 1 if x <= 1 else (x <= 2) * (-0.5 * x**3 + 2.5 * x**2 - 4 * x + 2)
    )


def plain_bicubic(line, scale):
    padded, result = np.pad(line, 20, "symmetric"), []
    for j in range(math.ceil(scale * len(line))):
        center = (j + 0.5) / scale - 0.5
        weights = [cubic(min(scale, 1) * (center - i)) for i in range(-20, len(line) + 20)]
        result.append(np.dot(weights, padded) / sum(weights))
    return result


@pytest.mark.parametrize("scale", [0.25, 4])
@pytest.mark.parametrize("size", [(16, 12), (9, 14), (1, 3)])
def test_bicubic_follows_the_formula_and_rounds_once(scale, size):
    picture = noise(1, *size)[0, 0]
    expected = picture.double().numpy()
    for axis in (0, 1):
        expected = np.apply_along_axis(plain_bicubic, axis, expected, scale)
    np.testing.assert_allclose(matlab_bicubic(picture.double(), scale), expected, atol=1e-9)
    rounded = matlab_bicubic(picture, scale)
    assert rounded.dtype == torch.uint8
    assert np.abs(rounded.numpy() - expected.clip(0, 255)).max() <= 0.5 + 1e-9


@pytest.mark.parametrize(("scale", "border"), [(0.25, 2), (4, 8)])
def test_bicubic_agrees_with_pillow_away_from_the_border(scale, border):
    picture = noise(1)[0, 0].float()
    size = (int(48 * scale), int(32 * scale))
    expected = np.array(Image.fromarray(picture.numpy()).resize(size, Image.Resampling.BICUBIC))
    inside = (slice(border, -border),) * 2
    np.testing.assert_allclose(matlab_bicubic(picture, scale)[inside], expected[inside], atol=1e-3)


def test_blur_and_decimate_agrees_with_scipy():
    picture = noise(1)[0, 0].double()
    taps = np.exp(-((np.arange(12) - 5.5) ** 2) / (2 * 1.6**2))
    kernel = np.outer(taps, taps) / taps.sum() ** 2
    # scipy anchors 12 taps at 6.
    expected = ndimage.correlate(picture.numpy(), kernel, mode="nearest", origin=-1)[1::4, 1::4]
    np.testing.assert_allclose(blur_and_decimate(picture), expected, atol=1e-9)
