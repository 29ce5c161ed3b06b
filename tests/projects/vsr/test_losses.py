import pytest
import torch
from slowvid.projects.vsr.modeling.losses import adversarial_loss, alignment_loss, charbonnier
from slowvid.projects.vsr.modeling.model import Flows
from slowvid.projects.vsr.weights import load_perceptual_loss
from torch.nn import functional as F
from torchvision.transforms.functional import normalize

from slowvid.utils.errors import UserError
from tests.projects.vsr.support import narrow_vgg


def test_charbonnier_is_a_smooth_l1():
    output = torch.tensor([0.0, 3.0, -4.0], dtype=torch.float64, requires_grad=True)
    loss = charbonnier(output, torch.zeros(3))
    loss.backward()
    assert loss.item() == pytest.approx((1e-6 + 3 + 4) / 3, abs=1e-11)
    assert output.grad.tolist() == pytest.approx([0, 1 / 3, -1 / 3])


@pytest.mark.parametrize("real", [True, False])
def test_the_adversarial_loss_is_cross_entropy(real):
    logits = torch.linspace(-30, 20, 50)
    expected = F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, real))
    torch.testing.assert_close(adversarial_loss(logits, real), expected)


def test_the_true_motion_has_no_alignment_loss():
    picture = F.pad(torch.rand(3, 4, 4), (4, 4, 0, 0))
    clip = torch.stack([picture.roll(t, -1) for t in range(3)])[None]
    right = torch.tensor([1.0, 0.0]).view(2, 1, 1).expand(2, 1, 2, 4, 12)
    assert alignment_loss(clip, Flows(right, -right)) < 1e-6
    assert alignment_loss(clip, Flows(-right, right)) > 0.1


def test_the_perceptual_loss_uses_torchvisions_layers_and_saves_nothing(tmp_path):
    vgg = narrow_vgg()
    torch.save(vgg.state_dict() | {"classifier.0.bias": torch.zeros(1)}, tmp_path / "vgg.pth")
    loss = load_perceptual_loss(str(tmp_path / "vgg.pth"))
    frames = torch.rand(2, 2, 3, 32, 20)
    a, b = normalize(frames, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = sum(
        weight * F.l1_loss(vgg.features[: last + 1](a), vgg.features[: last + 1](b))
        for last, weight in zip((2, 7, 16, 25, 34), (0.1, 0.1, 1, 1, 1), strict=True)
    )
    torch.testing.assert_close(loss(*frames), expected)
    assert not loss.state_dict() and not list(loss.parameters())


def test_another_network_is_not_taken_for_vgg19(tmp_path):
    weights = narrow_vgg().state_dict()
    del weights["features.16.weight"]
    torch.save(weights, tmp_path / "vgg.pth")
    with pytest.raises(UserError, match=r"vgg\.pth has no fitting features\.16"):
        load_perceptual_loss(str(tmp_path / "vgg.pth"))
