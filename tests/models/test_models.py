"""What every family promises."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models import get_model
from torchvision.ops import roi_align

from slowvid.models import MODEL_REGISTRY, build_model, pack_pathways, pathway_alpha
from slowvid.models.layers.common import drop_path
from slowvid.utils.errors import UserError
from tests.models.support import FAMILIES, SMALL_FAMILIES, small_config, small_model


@pytest.mark.parametrize("family", SMALL_FAMILIES)
def test_any_clip_size_gives_batch_by_classes(family):
    model, _ = small_model(family, DATA={"TRAIN_CROP_SIZE": 64})
    alpha = pathway_alpha(small_config(family))
    for size in [(8, 64, 64), (1, 16, 16), (3, 45, 45), (13, 70, 100), (16, 32, 32)]:
        pathways = pack_pathways(torch.randn(2, 3, *size), alpha)
        with torch.no_grad():
            assert model.train()(pathways).shape == (2, 5)
            assert_close(model.eval()(pathways).sum(1), torch.ones(2))


@pytest.mark.parametrize("family", SMALL_FAMILIES)
def test_scores_are_the_activated_projection_of_the_features(family):
    model, pathways = small_model(family, MODEL={"HEAD_ACT": "sigmoid"})
    features = model.eval().features(pathways)
    assert features.shape == (2, model.head.num_features)
    logits = model.head.projection(features)
    assert_close(model(pathways), logits.sigmoid())
    model.head.training = True
    assert_close(model(pathways), logits)


@pytest.mark.parametrize("family", SMALL_FAMILIES)
def test_every_parameter_gets_a_gradient_under_autocast(family):
    model, pathways = small_model(family)
    with torch.autocast("cpu"):
        loss = nn.functional.cross_entropy(model(pathways), torch.tensor([0, 1]))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    with torch.autocast("cpu"):
        assert model.eval()(pathways).dtype == torch.float32


@pytest.mark.parametrize("family", FAMILIES)
def test_builds_and_runs_on_the_meta_device_with_layers_in_order(family):
    with torch.device("meta"):
        model, pathways = small_model(family)
    assert all(tensor.is_meta for tensor in model.state_dict().values())
    assert model(pathways).shape == (2, 5)
    names = [name for name, _ in model.named_parameters()]
    assert names[-2:] == ["head.projection.weight", "head.projection.bias"]
    ids = [model.layer_id(name) for name in names]
    assert ids == sorted(ids)
    assert set(ids) == set(range(model.num_layers + 2))


@pytest.mark.parametrize("family", ["slowfast", "x3d", "mvitv2"])
def test_activation_checkpointing_saves_memory_and_changes_nothing(family):
    def run(recompute):
        keys = {"ACT_CHECKPOINT": recompute, "DROPCONNECT_RATE": 0 if family == "mvitv2" else 0.3}
        model, pathways = small_model(family, (4, 3, 8, 32, 32), MODEL=keys)
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: saved.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            loss = model(pathways).square().sum()
        loss.backward()
        return sum(saved), [p.grad for p in model.parameters()], list(model.buffers())

    (size, *plain), (smaller, *recomputed) = run(False), run(True)
    assert smaller < size / 2
    assert_close(recomputed, plain, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["slowfast", "mvitv2"])
def test_compiles_to_one_graph_and_exports(family):
    no_drop_path = {"MVIT": {"DROPPATH_RATE": 0}} if family == "mvitv2" else {}
    model, pathways = small_model(family, MODEL={"DROPOUT_RATE": 0}, **no_drop_path)
    close = {"rtol": 1e-3, "atol": 1e-4}
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(compiled(pathways), model(pathways), **close)
    exported = torch.export.export(model.eval(), (pathways,)).module()
    assert_close(exported(pathways), model(pathways), **close)


def test_a_larger_crop_averages_the_probabilities_of_each_window():
    model, pathways = small_model("slow", (1, 3, 8, 64, 96), MODEL={"FC_INIT_STD": 1.0})
    (maps,) = model.eval().feature_maps(pathways)
    cells = maps.mean(2).flatten(2).mT
    assert cells.shape[1] == 6
    assert_close(model(pathways), model.head.projection(cells).softmax(2).mean(1))


def test_short_cycles_pool_globally():
    cfg = small_config("slow", MODEL={"FC_INIT_STD": 1.0})
    cfg.setdefault("MULTIGRID", type(cfg)()).SHORT_CYCLE = True
    model, pathways = build_model(cfg).eval(), [torch.randn(1, 3, 8, 64, 96)]
    pooled = model.feature_maps(pathways)[0].mean((2, 3, 4))
    assert_close(model(pathways), model.head.projection(pooled).softmax(1))


@pytest.mark.parametrize("family", ["slowfast", "mvit"])
def test_roi_head_scores_each_box(family):
    keys = {"ENABLE": True, "SPATIAL_SCALE_FACTOR": 32, "ROI_XFORM_RESOLUTION": 3}
    head = {"LOSS_FUNC": "bce", "HEAD_ACT": "sigmoid"}
    model, pathways = small_model(family, (2, 3, 8, 64, 64), DETECTION=keys, MODEL=head)
    boxes = torch.tensor([[1, 5, 8, 40, 60], [0, 20, 2, 63, 30], [1, 0, 0, 64, 64.0]])
    maps = model.eval().feature_maps(pathways)
    crops = [roi_align(x.mean(2), boxes, 3, 1 / 32, aligned=True).amax((2, 3)) for x in maps]
    assert_close(model.features(pathways, boxes), torch.cat(crops, dim=1))
    assert model(pathways, boxes[:0]).shape == (0, 5)
    # A rank whose clips have no boxes must still give DDP a gradient for everything.
    model.train()(pathways, boxes[:0]).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    with pytest.raises(ValueError, match="boxes"):
        model(pathways)


@pytest.mark.parametrize(("family", "name"), [("r3d", "r3d_18"), ("r2plus1d", "r2plus1d_18")])
def test_torchvisions_networks_give_torchvisions_logits(family, name):
    model, pathways = small_model(family, (2, 3, 4, 32, 32), MODEL={"DROPOUT_RATE": 0})
    with torch.device("meta"):
        theirs = get_model(name, num_classes=5)
    state = {k.replace("head.projection", "fc"): v.clone() for k, v in model.state_dict().items()}
    theirs.load_state_dict(state, assign=True)
    with torch.no_grad():
        assert_close(model(pathways), theirs(pathways[0]), rtol=1e-3, atol=1e-4)


def test_resnet_initialisation():
    keys = {"ZERO_INIT_FINAL_BN": True, "WIDTH_PER_GROUP": 32}
    state = small_model("i3d", RESNET=keys, MODEL={"FC_INIT_STD": 0.03})[0].state_dict()
    for name, tensor in state.items():
        if tensor.dim() == 5:
            fan_out = tensor.numel() / tensor.shape[1]
            assert tensor.std() == pytest.approx(math.sqrt(2 / fan_out), rel=0.1), name
        elif name.endswith("bn.weight"):
            assert (tensor == (0 if "c_bn" in name or "nonlocal" in name else 1)).all(), name
        elif name.endswith("bias"):
            assert not tensor.any(), name
    assert state["head.projection.weight"].std() == pytest.approx(0.03, rel=0.1)
    model, _ = small_model("slow", RESNET={"ZERO_INIT_FINAL_CONV": True})
    zeros = [name for name, p in model.named_parameters() if p.dim() > 1 and not p.any()]
    assert len(zeros) == 8
    assert all(name.endswith("branch2.b.weight") for name in zeros)


def test_transformer_initialisation_and_exemptions_from_decay():
    model, _ = small_model("mvitv2", MVIT={"HEAD_INIT_SCALE": 0.1, "USE_ABS_POS": True})
    for name, parameter in model.state_dict().items():
        expected = 0.002 if name.startswith("head") else 0.02
        if name.endswith("bias") and not name.startswith("patch_embed"):
            assert_close(parameter, torch.full_like(parameter, expected))
        elif parameter.dim() > 1 and parameter.numel() > 100:
            assert parameter.std() == pytest.approx(expected, rel=0.25), name
    tables = {f"blocks.{block}.attn.rel_pos_{axis}" for block in range(3) for axis in "thw"}
    assert model.no_weight_decay() == {"cls_token", "pos_embed", *tables}
    assert not small_model("mvitv2", MVIT={"ZERO_DECAY_POS_CLS": False})[0].no_weight_decay()


def test_sinusoids_are_fixed_and_pyslowfasts():
    keys = {"SEP_POS_EMBED": False, "USE_FIXED_SINCOS_POS": True}
    table = small_model("mvit", MVIT=keys, DATA={"TRAIN_CROP_SIZE": 64})[0].pos_embed
    recorded = torch.tensor([0.1411, -0.9900, 0.6503, 0.0323, 0.7673, 0.6503, 0.0323, 0.7673])
    assert not table.requires_grad
    assert not table[0, 0].any()
    assert_close(table[0, -1, ::2], recorded, rtol=0, atol=1e-4)
    assert table[0, 2, 4] == pytest.approx(math.sin(1))  # Columns come before rows.


def test_drop_path_zeroes_whole_samples_and_keeps_the_mean():
    torch.manual_seed(0)
    layer, x = drop_path(0.25), torch.ones(4000, 3)
    y = layer(x)
    assert (y == y[:, :1]).all()
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert y.mean() == pytest.approx(1, abs=0.04)
    assert layer.eval()(x) is x


def test_a_detached_classifier_trains_alone():
    model, pathways = small_model("slowfast", MODEL={"DETACH_FINAL_FC": True})
    model(pathways).sum().backward()
    trained = [name for name, p in model.named_parameters() if p.grad is not None]
    assert trained == ["head.projection.weight", "head.projection.bias"]


def test_slow_frames_are_evenly_spaced_from_first_to_last():
    for frames in range(1, 65):
        clips = torch.arange(frames).view(1, 1, -1, 1, 1).expand(2, 3, -1, 2, 2)
        for alpha in (1, 2, 4, 8):
            slow, fast = pack_pathways(clips, alpha)
            expected = torch.linspace(0, frames - 1, max(frames // alpha, 1)).long()
            assert torch.equal(slow, clips[:, :, expected]), (frames, alpha)
            assert fast is clips
            assert slow.is_contiguous(memory_format=torch.channels_last_3d)
    assert pack_pathways(clips, None)[0] is clips


def test_a_bare_tensor_is_refused_with_the_advice():
    model, pathways = small_model("slowfast")
    with pytest.raises(ValueError, match="pack_pathways"):
        model(pathways[1])


def test_a_registered_model_is_built_by_name(monkeypatch):
    monkeypatch.setattr(MODEL_REGISTRY, "_obj_map", copy.copy(MODEL_REGISTRY._obj_map))

    @MODEL_REGISTRY.register()
    def my_net(cfg):
        return nn.Linear(2, cfg.MODEL.NUM_CLASSES)

    assert build_model(small_config("slow", MODEL={"MODEL_NAME": "MyNet"})).out_features == 5


@pytest.mark.parametrize(
    ("family", "keys", "message"),
    [
        ("slow", {"MODEL.NUM_CLASSES": 0}, "NUM_CLASSES is 0"),
        ("slow", {"MODEL.MODEL_NAME": "SlowFist"}, "Did you mean SlowFast"),
        ("slow", {"MODEL.MODEL_NAME": "SlowFast"}, "MODEL.ARCH is 'slow'"),
        ("slow", {"RESNET.DEPTH": 35}, "RESNET.DEPTH is 35"),
        ("slow", {"RESNET.SPATIAL_STRIDES": [1, 2, 2, 2]}, "SPATIAL_STRIDES .* four stages"),
        ("slow", {"NONLOCAL.LOCATION": [[[]], [[1, 3]], [[]], [[]]]}, "blocks 0 to 1"),
        ("slowfast", {"SLOWFAST.BETA_INV": 16}, "no channels"),
        ("slowfast", {"RESNET.SPATIAL_STRIDES": [[1, 2], [2], [2], [2]]}, "must be equal"),
        (
            "slow",
            {"BN.NORM_TYPE": "sync_batchnorm", "BN.NUM_SYNC_DEVICES": 4, "NUM_GPUS": 1},
            "NUM_SYNC_DEVICES is 4, which does not divide NUM_GPUS 1",
        ),
        ("x3d", {"DETECTION.ENABLE": True}, "no RoI head"),
        ("mvit", {"MVIT.DEPTH": 1}, "POOL_Q_STRIDE holds"),
        ("mvit", {"MVIT.DIM_MUL": [1, 2]}, "DIM_MUL holds 1"),
        ("mvit", {"MVIT.PATCH_KERNEL": [7, 7]}, "three whole numbers"),
        ("mvit", {"MVIT.NUM_HEADS": 3}, "3 heads"),
        ("mvit", {"MVIT.MODE": "conv_unshared"}, "POOL_FIRST"),
        ("mvit", {"MVIT.USE_FIXED_SINCOS_POS": True}, "SEP_POS_EMBED False"),
    ],
)
def test_a_mistake_names_its_key(family, keys, message):
    with pytest.raises(UserError, match=message):
        build_model(small_config(family, **keys))


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_the_gpu_agrees_with_the_cpu(family):
    model, pathways = small_model(family, MODEL={"FC_INIT_STD": 0.1})
    expected = model.eval()(pathways)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        output = model.cuda()([x.cuda() for x in pathways])
    assert_close(output.cpu(), expected, rtol=1e-3, atol=1e-4)
