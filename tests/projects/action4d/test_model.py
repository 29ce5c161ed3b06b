import pytest
import torch
from slowvid.projects.action4d import Action4D, OnlineRecognizer, load_model
from slowvid.projects.action4d.losses import temporal_margin_loss
from torch.nn import functional as F

from slowvid.config import load_config
from slowvid.models import build_model
from slowvid.utils.errors import UserError
from tests.projects.action4d.support import RECIPE, small_model, volumes


def by_the_formulas(weights, window, blocks):
    """One window in eval mode, from the named weights alone."""

    def layer(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def block(x, conv, norm):
        gate = F.conv3d(x, *layer(f"{conv}.conv_mask")).softmax(1)[:, :1]
        x = F.conv3d(x, *layer(f"{conv}.conv"), padding=1) * gate
        statistics = weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"]
        return F.batch_norm(x, *statistics, *layer(norm)).relu()

    x = 20.0 * window[:, None]
    for index in range(0, 4 * blocks, 4):
        x = F.max_pool3d(block(x, f"features.{index}", f"features.{index + 1}"), 2)
    overall = F.max_pool3d(block(x, "fea_g.0", "fea_g.1"), x.shape[2:]).flatten(1)
    h = c = torch.zeros(len(weights["semantic.bias"]))
    logits, embeddings = [], []
    for local, g in zip(x.flatten(2).transpose(1, 2), overall, strict=True):
        alpha = F.bilinear(local, h.expand(len(local), -1), *layer("att"))[:, 0].softmax(0)
        gates = weights["lstm.weight_ih"] @ (alpha @ local) + weights["lstm.weight_hh"] @ h
        i, f, new, o = (gates + weights["lstm.bias_ih"] + weights["lstm.bias_hh"]).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * new.tanh()
        h = o.sigmoid() * c.tanh()
        hidden = F.linear(torch.cat([h, g]), *layer("classifier_att.1")).relu()
        logits.append(F.linear(hidden, *layer("classifier_att.3")))
        z = F.linear(h, *layer("semantic"))
        embeddings.append(z / z.norm())
    return torch.stack(logits), torch.stack(embeddings)


def test_the_full_model_has_the_published_size_and_names():
    with torch.device("meta"):
        model = build_model(load_config(RECIPE))
        local, overall = model.encode(torch.empty(2, 61, 61, 85))
    assert sum(parameter.numel() for parameter in model.parameters()) == 7_024_030
    assert (local.shape, overall.shape) == ((2, 45, 256), (2, 256))
    convs = [f"features.{index}" for index in (0, 4, 8, 12)] + ["fea_g.0"]
    assert {name.rpartition(".")[0] for name in model.state_dict()} == {
        *(f"{conv}.{child}" for conv in convs for child in ("conv", "conv_mask")),
        *(f"features.{index}" for index in (1, 5, 9, 13)),
        *("fea_g.1", "att", "lstm", "semantic", "classifier_att.1", "classifier_att.3"),
    }


def test_outputs_and_gradients_follow_the_formulas():
    model, windows = small_model(), torch.rand(2, 5, 9, 13, 8) < 0.2
    weights = model.state_dict(keep_vars=True)
    apart = [by_the_formulas(weights, window, blocks=2) for window in windows]
    expected = tuple(map(torch.stack, zip(*apart, strict=True)))
    actual = model(windows)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(logits.square().mean() + z[..., 0].mean(), model.parameters())
        for logits, z in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_step_sees_no_later_frame_and_any_positive_cell_is_occupied():
    model, window = small_model(), torch.from_numpy(volumes(6))[None]
    whole = model(window)[0]
    torch.testing.assert_close(model(window[:, :4])[0], whole[:, :4], atol=1e-4, rtol=1e-4)
    assert torch.equal(model(window * 0.3 - 0.1)[0], whole)


@pytest.mark.parametrize("grid", [(1, 1, 1), (3, 20, 2), (17, 9, 33)])
def test_any_grid_size_runs(grid):
    logits, embeddings = Action4D(5, (2, 2, 2, 3), 4)(torch.rand(1, 3, *grid) < 0.5)
    assert (logits.shape, embeddings.shape) == ((1, 3, 5), (1, 3, 4))
    assert logits.isfinite().all()


def test_margin_loss():
    torch.manual_seed(0)
    z = F.normalize(torch.randn(3, 6, 4), dim=-1)
    terms = [max(0, 0.5 + w[t] @ w[5] - w[4] @ w[5]) for w in z for t in range(4)]
    assert temporal_margin_loss(z) == pytest.approx(float(sum(terms)) / len(terms), rel=1e-5)
    assert temporal_margin_loss(z[:, :1].expand(-1, 3, -1)) == pytest.approx(0.5)
    with pytest.raises(ValueError, match="3 steps"):
        temporal_margin_loss(z[:, :2])


@pytest.mark.parametrize("prefix", ["", "module."])
def test_the_originals_checkpoints_load(tmp_path, prefix):
    model, path = small_model((2, 3, 4, 4)), tmp_path / "action-net-1.pkl"
    state = {prefix + name: tensor for name, tensor in model.state_dict().items()}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    window = torch.from_numpy(volumes(3))[None]
    assert torch.equal(load_model(str(path))(window)[0], model(window)[0])
    torch.save({"weight": torch.ones(1)}, path)
    with pytest.raises(UserError, match="holds no Action4D"):
        load_model(str(path))


@pytest.mark.parametrize("at_once", [1, 3, 30])
def test_online_scores_equal_those_of_each_window_and_each_frame_is_encoded_once(at_once):
    model, frames = small_model(), torch.from_numpy(volumes(23))
    apart = torch.cat([model(frames[None, n : n + 10])[0].softmax(-1).mean(1) for n in range(14)])
    encoded = []
    model.features.register_forward_hook(lambda _, inputs, out: encoded.append(len(out)))
    recognizer = OnlineRecognizer(model)
    online = torch.cat([recognizer.push(chunk) for chunk in frames.split(at_once)])
    torch.testing.assert_close(online, apart, atol=1e-5, rtol=1e-4)
    assert sum(encoded) == len(frames)
    recognizer.reset()
    assert recognizer.push(frames[:9]).shape == (0, 17)
    torch.testing.assert_close(recognizer.push(frames[9:10]), apart[:1], atol=1e-5, rtol=1e-4)


def test_online_recognition_refuses_training_mode_and_a_volume_without_a_frame_axis():
    with pytest.raises(ValueError, match=r"push volume\[None\]"):
        OnlineRecognizer(small_model().eval()).push(torch.from_numpy(volumes(1))[0])
    with pytest.raises(ValueError, match="eval mode"):
        OnlineRecognizer(small_model().train()).push(torch.from_numpy(volumes(2)))
