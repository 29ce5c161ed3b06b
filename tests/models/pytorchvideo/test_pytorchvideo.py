"""Weights under pytorchvideo's names give the outputs that record.py took from release 0.1.5."""

import gzip
import json
import re

import pytest
import torch

from slowvid.checkpoint import load_strict
from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.weights import Weights, load_initial_weights
from slowvid.config import config_for_set, dump_config, load_config
from slowvid.config.fingerprint import config_values
from slowvid.models import build_model
from slowvid.utils.errors import UserError
from tests.models.pytorchvideo.cases import CASES, COMMON_KEYS, RECORDED, inputs_of, weights_of
from tests.models.support import flat
from tests.support import make_config


@pytest.fixture(scope="module")
def recorded():
    return json.loads(gzip.decompress(RECORDED.read_bytes()))


def config_of(name, *overrides):
    width = {} if name in ("x3d", "mvit") else {"RESNET.WIDTH_PER_GROUP": 8}
    return make_config(*flat({**COMMON_KEYS, **width, **CASES[name].keys}), *overrides)


def assert_gives(model, name, recorded):
    with torch.no_grad():
        output = model.eval()(*inputs_of(name))
    torch.testing.assert_close(output, torch.tensor(recorded[name]["output"]), rtol=2e-5, atol=0)


@pytest.mark.parametrize("name", CASES)
def test_output_is_pytorchvideos(name, recorded, tmp_path):
    path = str(tmp_path / "hub.pyth")
    torch.save({"model_state": weights_of(recorded[name]["shapes"])}, path)
    weights = Weights.of(path, read_checkpoint(path))
    model = build_model(weights.metadata.for_scoring(config_of(name)))
    load_strict(model, weights.tensors, path)
    assert_gives(model, name, recorded)


@pytest.mark.parametrize("separate", [False, True])
def test_mvit_in_pyslowfasts_wrapper_with_the_second_names_of_later_versions(separate, recorded):
    weights = weights_of(recorded["mvit"]["shapes"])
    for name in list(weights):
        second = re.sub(r"\.(pool|norm)_([qkv])\.", r"._attention_pool_\2.\1.", name)
        weights[second] = weights[name]
    assert "MVIT.POOL_NORM_EPS" not in Weights.of("a.pyth", weights).metadata.values
    keys = {"SEPARATE_QKV": separate, "POOL_NORM_EPS": 1e-5}
    model = build_model(config_of("mvit", "MVIT", keys))
    load_strict(model, {f"model.{name}": value for name, value in weights.items()}, "a.pyth")
    assert_gives(model, "mvit", recorded)


def test_our_x3d_config_drops_the_norm_that_the_weights_lack(recorded):
    cfg = config_of("x3d", "MODEL.MODEL_NAME", "X3D", "TRAIN.CHECKPOINT_FILE_PATH", "hub.pyth")
    start = Weights.of("hub.pyth", weights_of(recorded["x3d"]["shapes"]))
    assert cfg.X3D.NORM_ALL_SHORTCUTS
    assert not start.metadata.for_scoring(cfg).X3D.NORM_ALL_SHORTCUTS
    training = start.metadata.for_training(cfg)
    model = build_model(training)
    load_initial_weights(model, start, training)
    assert_gives(model, "x3d", recorded)
    # A norm with neutral statistics would pass the above, but not be neutral in training.
    assert not any("s2.pathway0_res0.branch1_bn" in name for name in model.state_dict())
    assert (
        CheckpointMetadata("own.pyth", config_values(training)).for_resuming(cfg).X3D
        == training.X3D
    )


def test_the_wrappers_names_become_ours(tmp_path):
    sets = {"other": {"TEST": {"DATASET": "Ptvssv2"}}}
    cfg = config_of("csn", "TRAIN.DATASET", "ptvkinetics", "SETS", sets)
    assert (cfg.MODEL.MODEL_NAME, cfg.TRAIN.DATASET) == ("CSN", "kinetics")
    assert config_for_set(cfg, "other").TEST.DATASET == "ssv2"
    assert cfg.RESNET.ZERO_INIT_FINAL_BN
    assert not config_of("csn", "RESNET.ZERO_INIT_FINAL_BN", False).RESNET.ZERO_INIT_FINAL_BN
    (tmp_path / "saved.yaml").write_text(dump_config(cfg))
    assert load_config(tmp_path / "saved.yaml") == cfg


@pytest.mark.parametrize("name", ["csn", "r2plus1d"])
def test_keys_of_other_resnets_blocks_are_refused(name):
    with pytest.raises(UserError, match=r"RESNET\.NUM_GROUPS has no effect"):
        config_of(name, "RESNET.NUM_GROUPS", 2)
