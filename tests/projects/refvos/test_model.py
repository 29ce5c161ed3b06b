import math

import pytest
import torch
import torchvision
from slowvid.projects.refvos import weights
from slowvid.projects.refvos.modeling.layers import GuidedFusion, coordinates
from slowvid.projects.refvos.modeling.losses import alignment_losses
from slowvid.projects.refvos.modeling.model import Embeddings, _normalise, build_segmenter
from slowvid.projects.refvos.modeling.resnet import ResNetStages
from slowvid.projects.refvos.modeling.transformer import VideoLayer, VideoTransformer
from torch.nn import functional as F

from slowvid.utils.errors import UserError
from tests.projects.refvos.support import config


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_embeddings(side):
    shapes = (2, 5, side, side), (2, 5, side, side), (2, 5)
    masks = torch.rand(2, 4 * side, 4 * side) > 0.6
    return Embeddings(*(torch.randn(shape, requires_grad=True) for shape in shapes)), masks


def test_sizes_come_from_the_config_and_every_parameter_learns():
    model = build_segmenter(config("REFVOS.MODEL.TRANSFORMER.LAYERS", 2))
    frames, flows = torch.randint(256, (2, 2, 5, 48, 48, 3), dtype=torch.uint8)
    logits, embeddings = model(frames, flows, ["a cat", "word " * 50], with_embeddings=True)
    assert (logits.shape, embeddings.motion.shape) == ((2, 48, 48), (2, 8, 12, 12))
    (
        logits.square().mean() + sum(alignment_losses(embeddings, logits > 0, 99**3).values())
    ).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []
    expected = torchvision.transforms.functional.normalize(
        frames.flatten(0, 1).permute(0, 3, 1, 2) / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
    torch.testing.assert_close(_normalise(frames), expected)


def test_a_layer_matches_a_slow_statement_of_it():
    layer, x = VideoLayer(8, 2, 4, 0.0), torch.randn(1, 3, 7, 8)
    is_key = torch.tensor([True] * 6 + [False])

    def attend(step, tokens, keys):
        q, k, v = step.qkv(step.norm(tokens)).chunk(3, dim=-1)
        parts = zip(q.chunk(2, -1), k[keys].chunk(2, -1), v[keys].chunk(2, -1), strict=True)
        heads = [(a @ b.T / math.sqrt(4)).softmax(-1) @ c for a, b, c in parts]
        return tokens + step.out(torch.cat(heads, dim=-1))

    y = torch.stack([attend(layer.across_modalities, frame, is_key) for frame in x[0]])
    y[:, :2] = attend(layer.across_time, y[:, :2].reshape(6, 8), slice(None)).view(3, 2, 8)
    torch.testing.assert_close(layer(x, is_key.expand(3, -1), 2)[0], y + layer.mlp(y))


def test_padding_is_not_attended_to():
    transformer, streams = VideoTransformer(8, 2, 2, 4, 0.0), torch.randn(2, 2, 3, 8, 2, 3)
    words, is_word = torch.randn(2, 4, 8), torch.arange(4) < torch.tensor([[2], [4]])
    whole = transformer(*streams, words, is_word)
    alone = transformer(*streams[:, :1], words[:1, :2], is_word[:1, :2])
    torch.testing.assert_close(whole[:1], alone)


def test_each_stream_is_gated_by_the_other():
    fusion, inputs = GuidedFusion(3, 5, 4), []
    fusion.merge.register_forward_pre_hook(lambda _, args: inputs.extend(args))
    maps = torch.randn(1, 4, 2, 2), torch.randn(1, 3, 4, 4), torch.randn(1, 5, 4, 4)
    _, appearance, motion = fusion(*maps, torch.randn(1, 4))
    gated = [
        appearance * (1 + fusion.motion.gate(motion).sigmoid()),
        motion * (1 + fusion.appearance.gate(appearance).sigmoid()),
    ]
    torch.testing.assert_close(inputs[0], torch.cat(gated, dim=1))
    cell = coordinates(torch.empty(1, 1, 2, 4))[0, :, 1, 0]
    assert cell.tolist() == [-1, 0, -0.5, 1, -0.75, 0.5, 0.25, 0.5]


@pytest.mark.parametrize("max_pairs", [1, 100, 10**6])
def test_alignment_losses_match_the_formula_in_any_chunks(max_pairs):
    embeddings, masks = random_embeddings(3)
    a, m = (x.flatten(2) for x in embeddings[:2])
    y, w = masks[:, [2, 6, 10]][:, :, [2, 6, 10]].flatten(1), embeddings.sentence[..., None]

    def loss(u, v, target):
        logits = torch.tan(F.cosine_similarity(u, v).clamp(-0.99, 0.99) * math.pi / 2)
        return -F.logsigmoid(torch.where(target, logits, -logits)).mean()

    pairs = loss(a[..., None], m[:, :, None], y[..., None] == y[:, None])
    expected = [loss(a, w, y), loss(m, w, y), pairs]
    found = list(alignment_losses(embeddings, masks, max_pairs).values())
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(sum(losses), embeddings) for losses in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_the_matrix_of_pairs_is_never_kept():
    (embeddings, masks), kept = random_embeddings(20), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        alignment_losses(embeddings, masks, max_pairs=40_000)
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in kept}
    assert 0 < sum(storages.values()) < 4 * 2 * 400**2 / 5


def test_parallel_embeddings_stay_finite_under_autocast():
    ones = torch.ones(1, 3, 2, 2, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        losses = alignment_losses(
            Embeddings(ones, ones, ones[..., 0, 0]), torch.zeros(1, 8, 8) > 0, 99
        )
    assert losses["loss_motion_text"].item() == pytest.approx(math.tan(0.495 * math.pi), rel=1e-4)
    assert losses["loss_appearance_motion"] < 1e-6


def test_the_published_resnets_have_torchvisions_shapes_and_dilations():
    def convs(net, *fields):
        found = {k: m for k, m in net.named_modules() if isinstance(m, torch.nn.Conv2d)}
        return {k: [m.weight.shape, *(getattr(m, f) for f in fields)] for k, m in found.items()}

    with torch.device("meta"):
        theirs = torchvision.models.resnet101(replace_stride_with_dilation=[False, False, True])
        fields = ("stride", "dilation", "padding")
        assert convs(ResNetStages(101, 64, "later_blocks"), *fields) == convs(theirs, *fields)
        motion = ResNetStages(34, 64, "first_conv")
        assert convs(motion) == convs(torchvision.models.resnet34())
    dilated = [name for name, (_, rate) in convs(motion, "dilation").items() if rate != (1, 1)]
    assert dilated == ["layer4.0.conv1"]


def test_torchvisions_weights_give_torchvisions_features(tmp_path, monkeypatch):
    theirs, asked = torchvision.models.resnet18().eval(), []
    torch.save(theirs.state_dict(), path := tmp_path / "resnet18.pth")
    read = weights.read_weights
    monkeypatch.setattr(weights, "read_weights", lambda url: asked.append(url) or read(str(path)))
    ours, x = ResNetStages(18, 64, "first_conv").eval(), torch.randn(1, 3, 32, 32)
    weights.load_resnet(ours, "torchvision")
    assert asked == [torchvision.models.ResNet18_Weights.IMAGENET1K_V1.url]
    torch.testing.assert_close(ours(x)[2], torch.nn.Sequential(*list(theirs.children())[:7])(x))

    cfg = config("REFVOS.MODEL.MOTION.WEIGHTS_PATH", path)
    with pytest.raises(UserError, match=r"MOTION\.WEIGHTS_PATH: .* does not fit"):
        weights.load_encoders(build_segmenter(cfg), cfg)
