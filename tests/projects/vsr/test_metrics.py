import numpy as np
import pytest
import torch
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from slowvid.projects.vsr import PSNR, SSIM
from slowvid.projects.vsr.metrics import MAX_PSNR, psnr, to_uint8

from slowvid.tasks import Output
from tests.projects.vsr.support import noise


def scikit_scores(a, b, color, border):
    a, b = (
        x.permute(1, 2, 0).numpy()[border:, border:][: -border or None, : -border or None]
        for x in (a, b)
    )
    if color == "y":
        a, b = (rgb2ycbcr(x)[..., :1] for x in (a, b))
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return {
        "psnr": peak_signal_noise_ratio(a, b, data_range=255),
        "ssim": structural_similarity(a, b, data_range=255, channel_axis=2, **window),
    }


@pytest.mark.parametrize("metric", [PSNR, SSIM])
@pytest.mark.parametrize("color", ["rgb", "y"])
@pytest.mark.parametrize("border", [0, 4])
def test_scores_agree_with_scikit_image_and_weigh_clips_equally(metric, color, border):
    truths = [noise(3, 24, 31), noise(1, 19, 40, seed=1)]
    outputs = [
        truth // 2 + noise(*truth[:, 0].shape, seed=2) // (2 + 3 * number)
        for number, truth in enumerate(truths)
    ]
    expected = [
        np.mean(
            [scikit_scores(a, b, color, border)[metric.name] for a, b in zip(*pair, strict=True)]
        )
        for pair in zip(outputs, truths, strict=True)
    ]
    scorer = metric(color, border)
    table = scorer.rows(Output(values={"output": outputs}), {"high": truths})
    assert scorer.columns(table)[metric.name] == pytest.approx(expected, abs=1e-9)
    assert scorer.compute(table) == {metric.name: pytest.approx(np.mean(expected), abs=1e-9)}


def test_a_perfect_frame_leaves_the_mean_finite():
    clip = noise(2)
    assert psnr(clip[0], clip[0]).isinf()
    assert PSNR().rows(Output(values={"output": [clip]}), {"high": [clip]})["psnr"] == MAX_PSNR


def test_outputs_are_clamped_and_rounded():
    assert to_uint8(torch.tensor([-9, 0.4, 0.6, 254.6, 300]) / 255).tolist() == [0, 0, 1, 255, 255]
