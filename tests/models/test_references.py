"""Outputs and counts recorded from PySlowFast at commit 287ec00.

A file in references/ names one of our recipes, or none, and overrides. It holds a fingerprint of
the state dict's names and shapes, and the output for the weights and inputs of fill.py.
"""

import json

import pytest
import torch
import yaml

from slowvid.config import load_config
from slowvid.config.loading import with_derived_values
from slowvid.config.schema import flatten
from slowvid.models import build_model, count_flops, pack_pathways, pathway_alpha
from tests.models.fill import clip, fill
from tests.models.reference_cases import RECIPES, REFERENCES
from tests.models.support import layout_digest
from tests.support import make_config

QUICK = ("C2D", "I3D", "SLOW", "X3D_XS", "small")
GFLOPS = [name for name, case in REFERENCES.items() if "gflops" in case]


def build_on_meta(case):
    cfg = load_config(RECIPES / case["recipe"]) if "recipe" in case else make_config()
    # The head alone is under test, not the detection task's rules for its loss. As in
    # PySlowFast's files, some of the values have no effect, so they cannot be overrides.
    cfg = with_derived_values(
        cfg, {**case["overrides"], "DETECTION.ENABLE": False}, "the reference"
    )
    cfg.DETECTION.ENABLE = case["overrides"].get("DETECTION.ENABLE", False)
    with torch.device("meta"):
        return build_model(cfg)


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n.startswith(QUICK) else pytest.mark.slow) for n in REFERENCES],
)
def test_output_is_pyslowfasts(name):
    case = REFERENCES[name]
    model = build_on_meta(case).eval()
    layout = [(key, value.shape) for key, value in model.state_dict().items()]
    assert count_parameters(model) == case["param_count"]
    assert layout_digest(layout) == case["layout"]

    model.load_state_dict({key: fill(key, shape) for key, shape in layout}, assign=True)
    boxes = [torch.tensor(case["boxes"])] if "boxes" in case else []
    with torch.no_grad():
        output = model(clip(case["input_shapes"]), *boxes)
    torch.testing.assert_close(output, torch.tensor(case["output"]), **case["tolerance"])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n.startswith("C2D") else pytest.mark.slow) for n in GFLOPS]
)
def test_flops_are_pyslowfasts(name):
    case = REFERENCES[name]
    model = build_on_meta(case)
    inputs = [torch.empty(shape, device="meta") for shape in case["input_shapes"]]
    if "boxes" in case:
        inputs = (inputs, torch.empty(1, 5, device="meta"))
    assert count_flops(model, inputs) / 1e9 == pytest.approx(case["gflops"], abs=0.01)
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("SLOW_4x16_R50", 32_454_096),
        ("X3D_S", 3_794_322),
        ("X3D_L", 6_153_432),
        ("CSN_32x2_R101", 22_213_776),
        ("R2PLUS1D_16x4_R50", 28_107_600),
    ],
)
def test_recipes_without_a_recorded_output_have_the_right_size(name, count):
    cfg = load_config(RECIPES / f"{name}.yaml")
    with torch.device("meta"):
        model = build_model(cfg)
        clips = torch.empty(2, 3, cfg.DATA.NUM_FRAMES, 224, 224)
    assert count_parameters(model) == count
    assert model(pack_pathways(clips, pathway_alpha(cfg))).shape == (2, 400)


@pytest.mark.slow
def test_model_keys_of_pyslowfasts_configs_give_its_parameter_counts(shared):
    known = dict(flatten(make_config()))
    sections = ("MODEL", "RESNET", "SLOWFAST", "NONLOCAL", "X3D", "MVIT", "DETECTION", "BN")
    others = ("DATA.NUM_FRAMES", "DATA.TRAIN_CROP_SIZE", "DATA.INPUT_CHANNEL_NUM", "NUM_GPUS")
    counts, expected = {}, {}
    for path, facts in json.loads((shared / "pyslowfast/configs.json").read_text()).items():
        ours = facts["model_name"] in ("ResNet", "ResNet_nopool", "SlowFast", "X3D", "MViT")
        if not ours or facts["dataset"] == "imagenet" or "REV_" in path:
            continue
        settings = dict(flatten(yaml.safe_load((shared / "pyslowfast" / path).read_text())))
        if "nopool" in facts["model_name"]:
            settings |= {"MODEL.MODEL_NAME": "ResNet", "MODEL.ARCH": "slow_c2d"}
        settings = {
            key: value
            for key, value in settings.items()
            if key in others or (key in known and key.partition(".")[0] in sections)
        }
        settings.pop("MODEL.LOSS_FUNC", None)
        settings["DATA.TRAIN_JITTER_SCALES"] = [512, 512]
        counts[path] = count_parameters(build_on_meta({"overrides": settings}))
        expected[path] = facts["param_count"]
    assert len(counts) == 68
    assert counts == expected
