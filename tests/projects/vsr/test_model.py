import pytest
import torch
from slowvid.projects.vsr import BasicVSR, load_model
from slowvid.projects.vsr.modeling import model as model_module
from slowvid.projects.vsr.modeling.discriminator import SpectralConv, UNetDiscriminator
from slowvid.projects.vsr.modeling.flow import SPyNet, warp
from slowvid.projects.vsr.weights import load_spynet
from torch.nn import functional as F

from slowvid.checkpoint import load_strict, read_weights
from slowvid.utils.errors import UserError
from tests.projects.vsr.support import as_mmediting, small_model


def published_shapes():
    convs = {
        "fusion": (64, 128, 1, 1),
        "upsample1.upsample_conv": (256, 64, 3, 3),
        "upsample2.upsample_conv": (256, 64, 3, 3),
        "conv_hr": (64, 64, 3, 3),
        "conv_last": (3, 64, 3, 3),
    }
    widths = [8, 32, 64, 32, 16, 2]
    for level in range(6):
        for layer in range(5):
            name = f"spynet.basic_module.{level}.basic_module.{layer}.conv"
            convs[name] = (widths[layer + 1], widths[layer], 7, 7)
    for branch in ("backward_resblocks", "forward_resblocks"):
        convs[f"{branch}.main.0"] = (64, 67, 3, 3)
        for block in range(30):
            for conv in ("conv1", "conv2"):
                convs[f"{branch}.main.2.{block}.{conv}"] = (64, 64, 3, 3)
    return {
        **{f"{name}.weight": shape for name, shape in convs.items()},
        **{f"{name}.bias": shape[:1] for name, shape in convs.items()},
        **dict.fromkeys(["spynet.mean", "spynet.std"], (1, 3, 1, 1)),
    }


def plain_warp(x, flow, border):
    """Bilinear sampling, one corner at a time."""
    _, _, height, width = x.shape
    xs, ys = flow[0, 0] + torch.arange(width), flow[0, 1] + torch.arange(height)[:, None]
    result = 0
    for column in (xs.floor(), xs.floor() + 1):
        for row in (ys.floor(), ys.floor() + 1):
            share = (1 - (xs - column).abs()) * (1 - (ys - row).abs())
            if not border:
                share = share * ((column >= 0) & (column < width) & (row >= 0) & (row < height))
            result += (
                share * x[..., row.clamp(0, height - 1).long(), column.clamp(0, width - 1).long()]
            )
    return result


class PlainBasicVSR:
    """The method, frame by frame, on the weights of `small_model`."""

    def __init__(self, weights):
        self.weights = weights

    def conv(self, name, x):
        return F.conv2d(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], 1, "same")

    def flow(self, frame, other):
        height, width = frame.shape[-2:]
        size = (-(-height // 4) * 4, -(-width // 4) * 4)
        pair = [F.interpolate(x, size, mode="bilinear") for x in (frame, other)]
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        flow = torch.zeros(1, 2, size[0] // 4, size[1] // 4)
        for level in range(3):
            a, b = (F.avg_pool2d((x - mean) / std, 4 >> level) for x in pair)
            flow = 2 * F.interpolate(flow, a.shape[-2:], mode="bilinear", align_corners=True)
            x = torch.cat([a, plain_warp(b, flow, border=True), flow], 1)
            for layer in range(3):
                name = f"spynet.basic_module.{level}.basic_module.{layer}.conv"
                x = self.conv(name, x.relu() if layer else x)
            flow = flow + x
        ratio = torch.tensor([width / size[1], height / size[0]])[:, None, None]
        return F.interpolate(flow, (height, width), mode="bilinear") * ratio

    def branch(self, name, frames):
        states = []
        for t, frame in enumerate(frames):
            state = torch.zeros(1, 6, *frame.shape[-2:])
            if t:
                state = plain_warp(states[-1], self.flow(frame, frames[t - 1]), border=False)
            x = F.leaky_relu(self.conv(f"{name}.main.0", torch.cat([frame, state], 1)), 0.1)
            for block in (f"{name}.main.2.0", f"{name}.main.2.1"):
                x = x + self.conv(f"{block}.conv2", self.conv(f"{block}.conv1", x).relu())
            states.append(x)
        return states

    def __call__(self, clip):
        frames = list(clip[:, None])
        backward = self.branch("backward_resblocks", frames[::-1])[::-1]
        forward = self.branch("forward_resblocks", frames)
        outputs = []
        for frame, b, f in zip(frames, backward, forward, strict=True):
            x = F.leaky_relu(self.conv("fusion", torch.cat([b, f], 1)), 0.1)
            for name in ("upsample1", "upsample2"):
                x = F.leaky_relu(F.pixel_shuffle(self.conv(f"{name}.upsample_conv", x), 2), 0.1)
            x = self.conv("conv_last", F.leaky_relu(self.conv("conv_hr", x), 0.1))
            outputs.append(x + F.interpolate(frame, scale_factor=4, mode="bilinear"))
        return torch.cat(outputs)


def test_the_full_model_has_the_published_tensors():
    model = BasicVSR()
    assert {name: t.shape for name, t in model.state_dict().items()} == published_shapes()
    assert len(model.state_dict()) == 316
    assert sum(p.numel() for p in model.parameters()) == 6_291_311
    assert sum(p.numel() for p in model.spynet.parameters()) == 1_440_300
    with torch.no_grad():
        assert model(torch.rand(1, 2, 3, 5, 9)).shape == (1, 2, 3, 20, 36)


@pytest.mark.parametrize("length", [1, 2, 4])
@pytest.mark.parametrize("with_gradient", [True, False])
def test_the_output_is_the_methods(length, with_gradient, monkeypatch):
    monkeypatch.setattr(model_module, "_PIXELS_AT_ONCE", 600)
    model, clips = small_model(), torch.rand(2, length, 3, 10, 13)
    with torch.set_grad_enabled(with_gradient):
        output, flows = model(clips, with_flows=True)
    plain = PlainBasicVSR(model.state_dict())
    torch.testing.assert_close(output, torch.stack([plain(c) for c in clips]), atol=1e-4, rtol=0)
    assert length == 1 or flows.from_next.abs().mean() > 0.3


def test_flow_is_in_pixels_and_horizontal_first():
    picture = torch.rand(1, 3, 6, 8)
    flow = torch.tensor([2.0, 1.0]).view(1, 2, 1, 1).expand(1, 2, 6, 8)
    torch.testing.assert_close(warp(picture, flow), F.pad(picture[..., 1:, 2:], (0, 2, 0, 1)))


def test_half_precision_does_not_round_positions():
    picture = torch.rand(1, 1, 2, 600).bfloat16()
    still = torch.zeros(1, 2, 2, 600).bfloat16()
    torch.testing.assert_close(warp(picture, still), picture.float(), atol=1e-3, rtol=0)


def test_mmeditings_file_loads_at_full_size(tmp_path):
    weights = {name: torch.rand(shape) for name, shape in published_shapes().items()}
    torch.save(as_mmediting(weights), tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    path, model = str(tmp_path / "a.pth"), BasicVSR()
    load_strict(model, read_weights(path), path)
    torch.testing.assert_close(dict(model.state_dict()), weights)
    torch.testing.assert_close(dict(load_model(path).state_dict()), weights)


def test_a_gan_file_of_mmediting_gives_its_averaged_generator(tmp_path):
    averaged = small_model(1).state_dict()
    content = as_mmediting(small_model(0).state_dict())
    content["state_dict"] |= {f"generator_ema.{name}": t for name, t in averaged.items()}
    content["state_dict"]["discriminator.conv_0.weight"] = torch.zeros(1)
    torch.save(content, tmp_path / "a.pth")
    torch.testing.assert_close(load_model(str(tmp_path / "a.pth")).state_dict(), averaged)


def test_a_partial_or_foreign_file_is_refused(tmp_path):
    weights, path = small_model().state_dict(), str(tmp_path / "a.pth")
    del weights["fusion.bias"]
    torch.save(as_mmediting(weights), path)
    with pytest.raises(UserError, match=r"lacks: fusion\.bias"):
        load_model(path)
    torch.save({"head.weight": torch.zeros(1)}, path)
    with pytest.raises(UserError, match="holds no BasicVSR"):
        load_model(path)


@pytest.mark.parametrize("alone", [True, False])
def test_spynet_loads_from_its_own_file_or_a_whole_model(tmp_path, alone):
    source, spynet = small_model(), SPyNet(3, (8, 4), 3)
    content = dict(source.spynet.named_parameters()) if alone else as_mmediting(source.state_dict())
    torch.save(content, tmp_path / "a.pth")
    load_spynet(spynet, str(tmp_path / "a.pth"))
    torch.testing.assert_close(spynet.state_dict(), source.spynet.state_dict())


def test_the_discriminator_has_the_published_layers():
    with torch.device("meta"):
        shapes = [tuple(p.shape) for p in UNetDiscriminator().parameters()]
    down = [(128, 64, 4, 4), (256, 128, 4, 4), (512, 256, 4, 4)]
    up = [(256, 512, 3, 3), (128, 256, 3, 3), (64, 128, 3, 3)]
    finish = [(64, 64, 3, 3)] * 2
    assert shapes == [(64, 3, 3, 3), (64,), *down, *up, *finish, (1, 64, 3, 3), (1,)]
    assert UNetDiscriminator(2)(torch.rand(2, 3, 20, 28)).shape == (2, 1, 20, 28)


def test_spectral_norm_agrees_with_torchs_and_moves_only_when_told():
    torch.manual_seed(0)
    ours, x = SpectralConv(3, 5, 3), torch.rand(2, 3, 6, 6)
    with torch.no_grad():
        ours.weight_orig.normal_()
    theirs = torch.nn.utils.spectral_norm(torch.nn.Conv2d(3, 5, 3, padding=1, bias=False))
    theirs.load_state_dict(ours.state_dict() | {"weight": ours.weight_orig}, strict=False)
    ours.refine()
    expected = theirs(x)
    for _ in range(2):
        torch.testing.assert_close(ours(x), expected)
    gradients = [
        torch.autograd.grad(y.sum(), m.weight_orig)
        for y, m in [(ours(x), ours), (expected, theirs)]
    ]
    torch.testing.assert_close(*gradients)
    for _ in range(200):
        ours.refine()
    assert torch.linalg.matrix_norm(ours.weight.flatten(1), 2).item() == pytest.approx(1, abs=1e-3)
