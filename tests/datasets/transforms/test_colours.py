import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter1d

from slowvid.datasets.pipeline import build_colour_augmentation
from slowvid.datasets.transforms import colours
from tests.support import make_config


def random_clips(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "amounts"),
    [
        ("brightness", [0.4, 1.0, 1.6]),
        ("contrast", [0.4, 1.0, 1.6]),
        ("saturation", [0.0, 1.0, 1.6]),
        ("hue", [-0.5, 0.0, 0.15]),
    ],
)
def test_each_change_is_torchvisions_on_a_clips_stacked_frames(name, amounts):
    from torchvision.transforms.v2 import functional

    clips = random_clips(3, 3, 2, 5, 6)
    clips[:, :, 0, 0], clips[:, 1, 0, 1] = 0.5, clips[:, 0, 0, 1]  # Grey, and tied channels.
    found = getattr(colours, name)(clips, torch.tensor(amounts))
    for clip, amount, ours in zip(clips, amounts, found, strict=True):
        theirs = getattr(functional, f"adjust_{name}")(clip.flatten(1, 2), amount)
        torch.testing.assert_close(ours.flatten(1, 2), theirs, rtol=0, atol=2e-4)


@pytest.mark.parametrize(("axis", "taps"), [(2, 0), (3, 0), (4, 5)])
def test_blur_is_a_gaussian_along_one_axis_alone(axis, taps):
    clips, sigmas = random_clips(3, 3, 4, 9, 11), [0.0, 0.7, 2.0]
    found = colours.blur(clips, torch.tensor(sigmas), axis, taps)
    assert found[0].equal(clips[0])
    for clip, sigma, ours in zip(clips[1:].numpy(), sigmas[1:], found[1:], strict=True):
        blurred, weights = (
            gaussian_filter1d(x, sigma, axis - 1, mode="constant", radius=taps // 2 or 20)
            for x in (clip, np.ones_like(clip))
        )
        np.testing.assert_allclose(ours, blurred / weights, atol=1e-5)


def augmented(*overrides):
    """1000 copies of a clip whose frames are equal, before and after."""
    frames = (255 * random_clips(4, 4, 3)).byte().expand(1000, 2, 4, 4, 3)
    torch.manual_seed(0)
    return frames, build_colour_augmentation(make_config(*overrides))(frames)


def test_frames_change_alike_and_clips_differently():
    _, clips = augmented("DATA.SSL_COLOR_JITTER", True, "DATA.SSL_MOCOV2_AUG", True)
    torch.testing.assert_close(clips[:, 0], clips[:, 1], rtol=0, atol=1e-3)
    assert len(clips.unique(dim=0)) > 800
    assert clips.min() >= 0 and clips.max() <= 255.001


JITTER = ("DATA.SSL_COLOR_JITTER", True)
V2 = (*JITTER, "DATA.SSL_MOCOV2_AUG", True)
ONLY_BLUR = ("DATA.SSL_COLOR_BRI_CON_SAT", [0, 0, 0], "DATA.SSL_COLOR_HUE", 0)


@pytest.mark.parametrize(
    ("overrides", "chance"),
    [
        ((), 0),
        (JITTER, 1),
        (("DATA.COLOR_RND_GRAYSCALE", 0.2), 0.2),
        ((*V2, "DATA.SSL_BLUR_TAPS", 1), 0.8),
        ((*V2, *ONLY_BLUR, "DATA.SSL_BLUR_SIGMA_MIN", [0, 1]), 0.5),
    ],
)
def test_chances(overrides, chance):
    before, after = augmented(*overrides)
    changed = (after.float() - before).abs().flatten(1).amax(1) > 0.1
    assert float(changed.float().mean()) == pytest.approx(chance, abs=0.04)
