"""Each variant of the GPU benchmark gives the outputs, gradients and statistics of plain torch."""

import dataclasses
import functools

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from benchmarks.gpu import candidates, peers
from benchmarks.gpu.ours import Training
from benchmarks.gpu.processes import compiling_with, device_of_rank
from benchmarks.gpu.speed import Row, build
from benchmarks.gpu.variants import OURS, PEER, PLAIN, VARIANTS, Variant, variant_named
from slowvid.checkpoint.layouts import rename_to_match
from slowvid.config import with_keys
from slowvid.engine import Hook
from slowvid.models import build_model, pack_pathways, pathway_alpha
from slowvid.models.conv import Conv3d, channels_last
from slowvid.utils import distributed as du
from slowvid.utils.tensors import map_tensors
from tests.support import on_ranks

EXACT = [
    (workload, name)
    for name, variant in VARIANTS.items()
    for workload in variant.workloads
    if name not in (PLAIN, PEER, "float16") and variant.ranks == 1 and workload != "frozen"
]
UNCOMPILED = [(workload, name) for workload, name in EXACT if not VARIANTS[name].compiles]


def randomise(net):
    """Many weights start at zero, which would hide the gradients of whole branches."""
    generator = torch.Generator().manual_seed(0)
    for parameter in net.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)


def in_float64(net):
    """In float32, rounding can flip a ReLU, so only a loose tolerance would hold."""
    net.double().register_forward_pre_hook(lambda _, x: map_tensors(torch.Tensor.double, x))


class LastScores(Hook):
    def after_step(self, run, clock, batch, out):
        self.scores = out.values["scores"]


@functools.cache
def after_two_steps(setup, workload, name, float64=True):
    """Return the second step's scores and gradients, and the buffers, by name."""
    changes = (randomise, in_float64) if float64 else (randomise,)
    variant = Variant((workload,), "TRAIN.MIXED_PRECISION False", changes) + variant_named(name)
    cfg = setup.config(
        workload, 4, *variant.options.split(), "DATA_LOADER.AUGMENT_ON_DEVICE", "False"
    )
    cfg = with_keys(cfg, {"NUM_SHARDS": du.get_world_size()})
    torch.compiler.reset()
    with variant.active(), compiling_with("aot_eager"):
        training = Training(cfg, variant, device_of_rank(setup.on_gpu))
        training.run.hooks = [recorder := LastScores(cfg)]
        training.engine.scaler._init_scale = 256.0  # So that no float16 step overflows.
        batches = training.batches()
        for _ in range(2):
            training.step(next(batches))
    [net] = training.engine.nets.values()
    gradients = {name: p.grad for name, p in net.named_parameters() if p.grad is not None}
    # In MViT's last block, only the class token's query has a gradient.
    assert sum(bool(gradient.any()) for gradient in gradients.values()) > 0.9 * len(gradients)
    return {"scores": recorder.scores}, gradients, dict(net.named_buffers())


def assert_same(results, expected_results):
    for part, (tensors, expected) in enumerate(zip(results, expected_results, strict=True)):
        assert tensors.keys() == expected.keys()
        for name, tensor in tensors.items():
            # A candidate may have added channels, whose gradients must be zero.
            original = tensor[tuple(map(slice, expected[name].shape))]
            is_gradient = part == 1
            assert not is_gradient or tensor.count_nonzero() == original.count_nonzero(), name
            assert_close(original, expected[name], rtol=1e-4, atol=1e-6, msg=name)


@pytest.mark.parametrize(
    ("workload", "name"),
    [
        ("slowfast", "stem-space-to-depth+pooling-2d+captured"),
        *(pytest.param(*case, marks=pytest.mark.long) for case in EXACT),
    ],
)
def test_a_variant_trains_as_plain_torch_does(toy, workload, name):
    assert_same(after_two_steps(toy, workload, name), after_two_steps(toy, workload, PLAIN))


@pytest.mark.gpu
@pytest.mark.parametrize(("workload", "name"), UNCOMPILED)
def test_a_variant_trains_as_plain_torch_does_on_a_gpu(toy, workload, name):
    # Dropout draws other masks in another memory format, and inside a CUDA graph.
    overrides = ("MODEL.DROPOUT_RATE", "0.0", *["MVIT.DROPPATH_RATE", "0.0"] * (workload == "mvit"))
    setup = dataclasses.replace(toy, on_gpu=True, overrides=overrides)
    assert_same(after_two_steps(setup, workload, name), after_two_steps(setup, workload, PLAIN))


@pytest.mark.long
@pytest.mark.parametrize("workload", VARIANTS["float16"].workloads)
def test_float16_trains_as_float32_does_up_to_its_rounding(toy, workload):
    in_half, in_full = (after_two_steps(toy, workload, name, False) for name in ("float16", PLAIN))
    for tensors, expected in zip(in_half, in_full, strict=True):
        flat, flat_expected = (
            torch.cat([tensor.flatten().double() for tensor in group.values()])
            for group in (tensors, expected)
        )
        assert 0 < (flat - flat_expected).norm() < 0.15 * flat_expected.norm()


def with_both_synced_norms(setup):
    return [after_two_steps(setup, "slowfast", name) for name in ("synced-torch", "synced-ours")]


@pytest.mark.long
def test_torchs_synced_norm_trains_as_ours_does(toy):
    first_rank, second_rank = on_ranks(with_both_synced_norms, 2, toy)
    assert_same(*first_rank)
    assert_same(*second_rank)
    # The ranks had different clips, and yet they have the same statistics.
    (scores, _, buffers), (other_scores, _, other_buffers) = first_rank[0], second_rank[0]
    assert not torch.equal(scores["scores"], other_scores["scores"])
    assert_close(buffers, other_buffers)


@pytest.mark.long
@pytest.mark.parametrize("name", [OURS, PEER, "compiled", "compiled-graphs", "cudnn-attention"])
def test_frozen_features_equal_those_of_the_plain_loop(toy, name):
    toy = dataclasses.replace(toy, overrides=("TEST.DTYPE", "float32"))
    clips = torch.randint(256, (2, 4, 32, 32, 3), generator=torch.Generator().manual_seed(0)).byte()
    plain = build(toy, Row("frozen", 2, PLAIN))
    pixels = plain.processor([list(clip) for clip in clips.numpy()], return_tensors="pt")
    expected = plain.features(pixels.pixel_values)
    with variant_named(name).active(), compiling_with("aot_eager"):
        if name == PEER:
            features = build(toy, Row("frozen", 2, PEER)).compiled_outputs(clips.movedim(-1, 2))
        else:
            features = build(toy, Row("frozen", 2, name)).features(clips)
    assert_close(features, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("workload", ["slowfast", "x3d"])
def test_pytorchvideos_network_is_the_same_function_as_ours(toy, workload):
    pytest.importorskip("pytorchvideo")
    # pytorchvideo's X3D has one batch norm layer fewer than PySlowFast's.
    cfg = toy.config(workload, 2, *["X3D.NORM_ALL_SHORTCUTS", "False"] * (workload == "x3d"))
    peer, ours = peers.MODELS[workload](cfg), build_model(cfg)
    randomise(peer)
    ours.load_state_dict(rename_to_match(peer.state_dict(), ours.state_dict().keys()))
    pathways = pack_pathways(torch.randn(4, 3, 8, 32, 32).double(), pathway_alpha(cfg))
    results = []
    for net, inputs in ((ours, pathways), (peer, pathways if len(pathways) > 1 else pathways[0])):
        for layer in net.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0.0
        logits = net.double()(inputs.copy() if isinstance(inputs, list) else inputs)
        logits.square().sum().backward()
        results.append((logits, {name: weight.grad for name, weight in net.named_parameters()}))
    (logits, gradients), (peer_logits, peer_gradients) = results
    assert_close(peer_logits, logits)
    assert_close(dict(rename_to_match(peer_gradients, gradients.keys())), gradients)


@pytest.mark.long
@pytest.mark.parametrize("workload", ["mvit", "vit-lora"])
def test_a_peers_transformer_trains_as_many_parameters_as_ours(toy, workload):
    cfg = dataclasses.replace(toy, toy=workload != "mvit").config(workload, 2)
    peer, ours = (
        sum(weight.numel() for weight in net.parameters() if weight.requires_grad)
        for net in (peers.MODELS[workload](cfg), build_model(cfg))
    )
    assert peer == ours


def test_the_native_depthwise_kernel_gets_no_channels_last_strides(monkeypatch):
    conv = Conv3d(4, 4, 3, padding=1, groups=4).to(memory_format=torch.channels_last_3d)
    candidates.native_depthwise(conv)
    strides, conv3d = [], F.conv3d

    def recording(x, weight, *options):
        strides.extend([x.stride(), weight.stride()])
        return conv3d(x, weight, *options)

    monkeypatch.setattr(F, "conv3d", recording)
    conv(channels_last(torch.ones(1, 4, 2, 2, 2)))
    assert strides == [(32, 8, 4, 2, 1), (27, 27, 9, 3, 1)]


def test_a_candidate_that_would_change_nothing_says_so():
    with pytest.raises(candidates.NotApplicable):
        candidates.stem_in_tiles(Conv3d(3, 8, 3))
