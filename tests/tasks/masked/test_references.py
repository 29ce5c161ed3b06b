"""Against outputs recorded from PySlowFast at commit 287ec00, and against `transformers`.

A file in references/ has a row of `output` and of `target` for each token that its `mask` hides.
"""

import json
from pathlib import Path

import pytest
import torch

from slowvid.checkpoint.loading import load_fitting, load_strict
from slowvid.checkpoint.shapes import Adaptation
from slowvid.config import load_config
from slowvid.config.schema import flatten
from slowvid.models import build_model
from slowvid.models.masked.mvit import upsample_mask
from tests.models.fill import clip, fill
from tests.models.support import flat
from tests.support import ROOT
from tests.tasks.masked.support import step_with_mask

RECIPES = ROOT / "configs/masked"
# Frames then pass through normalisation as they are.
AS_GIVEN = {"DATA.MEAN": [0.0] * 3, "DATA.STD": [1 / 255] * 3}


def on_meta(path, *overrides):
    with torch.device("meta"):
        return build_model(load_config(path, overrides))


@pytest.mark.parametrize("name", ["MAE", "MaskFeat"])
def test_prediction_target_and_loss_are_pyslowfasts(name):
    case = json.loads((Path(__file__).with_name("references") / f"{name}.json").read_text())
    cfg = load_config(RECIPES / case["recipe"], flat(case["overrides"] | AS_GIVEN))
    net = build_model(cfg)
    assert sum(it.numel() for it in net.parameters()) == case["param_count"]
    load_strict(net, {key: fill(key, shape) for key, shape in case["state_dict"]}, name)

    [clips] = clip(case["input_shapes"])
    hidden = upsample_mask(torch.tensor(case["mask"], dtype=torch.bool), net.target.grid)
    guess, out = step_with_mask(cfg, net, clips.movedim(1, -1), hidden)
    rows = hidden.flatten(1)
    found = {"output": guess.prediction[rows], "target": guess.truth[rows], **out.scalars}
    for key, value in found.items():
        torch.testing.assert_close(value, torch.tensor(case[key]), **case["tolerance"])
    out.scalars["loss"].backward()  # DDP is told that a step uses every parameter.
    assert [key for key, it in net.named_parameters() if it.grad is None] == []


def _under_our_names(theirs):
    state, blocks = theirs.state_dict(), {}
    ours = {
        "pos_embed": theirs.videomae.embeddings.position_embeddings,
        "decoder_pos_embed": theirs.position_embeddings,
        "mask_token": state["mask_token"],
        "decoder_embed.weight": state["encoder_to_decoder.weight"],
        "decoder_embed.bias": torch.zeros(theirs.config.decoder_hidden_size),
    }
    layers = {
        "patch_embed.proj": "videomae.embeddings.patch_embeddings.projection",
        "norm": "videomae.layernorm",
        "pred_head.transforms.0.2": "decoder.norm",
        "pred_head.projections.0": "decoder.head",
    }
    for n in range(2):
        blocks[f"blocks.{n}"] = f"videomae.encoder.layer.{n}"
        blocks[f"pred_head.transforms.0.{n}"] = f"decoder.decoder_layers.{n}"
    inner = {
        "norm1": "layernorm_before",
        "attn.proj": "attention.output.dense",
        "norm2": "layernorm_after",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }
    for block, source in blocks.items():
        layers |= {f"{block}.{a}": f"{source}.{b}" for a, b in inner.items()}
        names = [f"{source}.attention.attention.{it}" for it in ("query", "key", "value")]
        zeros = torch.zeros_like(state[f"{names[0]}.bias"])
        for kind in ("weight", "bias"):
            parts = [state.get(f"{it}.{kind}", zeros) for it in names]
            ours[f"{block}.attn.qkv.{kind}"] = torch.cat(parts)
    kinds = ("weight", "bias")
    return ours | {f"{a}.{it}": state[f"{b}.{it}"] for a, b in layers.items() for it in kinds}


@pytest.mark.slow
@pytest.mark.parametrize("standardised", [True, False])
def test_our_videomae_is_that_of_transformers(standardised):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.VideoMAEConfig(
        image_size=16,
        patch_size=4,
        num_frames=6,
        initializer_range=0.1,
        hidden_size=32,
        intermediate_size=128,
        num_attention_heads=2,
        decoder_hidden_size=128,
        decoder_intermediate_size=512,
        num_hidden_layers=2,
        decoder_num_hidden_layers=2,
        layer_norm_eps=1e-6,
        decoder_num_attention_heads=2,
        use_mean_pooling=False,
        norm_pix_loss=standardised,
    )
    theirs = transformers.VideoMAEForPreTraining(config).eval()
    theirs.decoder.norm.eps = 1e-6
    for parameter in theirs.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    keys = {
        "DATA": {"NUM_FRAMES": 6, "TRAIN_CROP_SIZE": 16, "TEST_CROP_SIZE": 16},
        "MVIT": {"DEPTH": 2, "EMBED_DIM": 32, "NUM_HEADS": 2, "CLS_EMBED_ON": False},
        "MASK": {"PRETRAIN_DEPTH": [1], "DECODER_DEPTH": 2, "DECODER_EMBED_DIM": 128},
        "MVIT.PATCH_KERNEL": [2, 4, 4],
        "MVIT.PATCH_STRIDE": [2, 4, 4],
        "MVIT.SEP_POS_EMBED": False,
        "MASK.NORM_PRED_PIXEL": standardised,
        "DATA.MEAN": mean,
        "DATA.STD": std,
    }
    cfg = load_config(RECIPES / "videomae_vit_b.yaml", flat(keys))
    net = build_model(cfg)
    net.load_state_dict(_under_our_names(theirs))

    frames = torch.randint(256, (2, 6, 16, 16, 3), dtype=torch.uint8)
    hidden = (torch.rand(2, 1, 16).argsort() < 12).expand(-1, 3, -1).unflatten(2, (4, 4))
    guess, out = step_with_mask(cfg, net, frames, hidden)
    pixels = ((frames / 255 - torch.tensor(mean)) / torch.tensor(std)).movedim(-1, 2)
    expected = theirs(pixels, hidden.flatten(1))
    torch.testing.assert_close(guess.prediction[hidden.flatten(1)], expected.logits.flatten(0, 1))
    torch.testing.assert_close(out.scalars["loss"], expected.loss)


@pytest.mark.parametrize(
    ("recipe", "count", "finetuning"),
    [
        ("mae_vit_b", 100_596_736, "../Kinetics/VIT_B_16x4_FT"),
        ("maskfeat_mvitv2_s", 36_253_356, "maskfeat_mvitv2_s_finetune"),
    ],
)
def test_our_recipes_have_pyslowfasts_size_and_can_be_fine_tuned(recipe, count, finetuning):
    pretrained = on_meta(RECIPES / f"{recipe}.yaml")
    assert sum(it.numel() for it in pretrained.parameters()) == count
    _assert_hands_over(pretrained, on_meta(RECIPES / f"{finetuning}.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["VIT_B", "VIT_L", "VIT_H", "MVITv2_S", "MVITv2_L"])
def test_pyslowfasts_configs_build_and_feed_its_fine_tuning(name, shared):
    folder = shared / "pyslowfast/configs/masked_ssl"
    [path] = folder.glob(f"k400_{name}_16x4_*_PT.yaml")
    facts = json.loads((shared / "pyslowfast/configs.json").read_text())
    net = on_meta(path)
    count = sum(it.numel() for it in net.parameters())
    assert count == facts[f"configs/masked_ssl/{path.name}"]["param_count"]
    _assert_hands_over(net, on_meta(folder / f"k400_{name}_16x4_FT.yaml", "TRAIN.BATCH_SIZE", 8))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("mae_vit_b", "VIT_B_16x4_MAE"), ("maskfeat_mvitv2_s", "*S_16x4_MaskFeat")]
)
def test_our_recipes_train_as_pyslowfasts(ours, theirs, shared):
    [path] = (shared / "pyslowfast/configs/masked_ssl").glob(f"k400_{theirs}_PT.yaml")
    found, expected = (dict(flatten(load_config(it))) for it in (RECIPES / f"{ours}.yaml", path))
    starts = ("SOLVER", "MASK", "MVIT", "DATA.", "AUG.MASK", "AUG.GEN", "TRAIN.BATCH")
    differing = {key for key in found if key.startswith(starts) and found[key] != expected[key]}
    assert differing <= {"DATA.INPUT_CHANNEL_NUM", "MVIT.SEP_POS_EMBED"}


def _assert_hands_over(pretrained, classifier):
    transfer = load_fitting(classifier, pretrained.state_dict(), Adaptation())
    new = ["head.projection.weight", "head.projection.bias"]
    new = new if hasattr(pretrained, "decoder_embed") else ["norm.weight", "norm.bias", *new]
    assert (transfer.missing, transfer.misfits) == (new, {})
    assert all(it.startswith(("mask_token", "decoder_", "pred_head")) for it in transfer.unused)
