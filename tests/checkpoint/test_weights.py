"""Starting a run from weights."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from slowvid.checkpoint import load_strict, read_checkpoint, read_weights
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import load_config
from slowvid.models import build_model
from slowvid.utils.errors import UserError
from tests.checkpoint.support import assert_same, save, scramble, start_from, write_caffe2
from tests.models.support import flat, layout_digest, small_config
from tests.support import ROOT, make_config, records, run_here

TINY = ROOT / "tests/engine/tiny.yaml"


def small(family, **sections):
    return scramble(build_model(small_config(family, **sections)))


@pytest.mark.parametrize("classes", [10, 3])
def test_a_head_of_another_size_is_renewed_and_nothing_else(classes, tmp_path, caplog):
    source, model = small("x3d"), small("x3d", MODEL={"NUM_CLASSES": classes})
    fresh = {name: value.clone() for name, value in model.head.projection.state_dict().items()}
    start_from(save(tmp_path / "file", {"model_state": source.state_dict()}), model)
    assert_same(model.state_dict(), source.state_dict(), but="head.projection")
    assert_same(model.head.projection.state_dict(), fresh)
    assert "Loaded 100.0%" in caplog.text and "New classifier: head.projection." in caplog.text
    assert "WARNING" not in caplog.text


def test_a_bias_is_not_loaded_without_its_weight(tmp_path, caplog):
    source, model = (nn.Sequential(nn.Linear(9, 9), nn.Linear(size, 2)) for size in (4, 900))
    start_from(save(tmp_path / "file", source.state_dict()), model)
    assert torch.equal(model[0].bias, source[0].bias)
    assert not torch.equal(model[1].bias, source[1].bias)
    assert "New classifier: 1." in caplog.text


def test_a_file_that_barely_matches_is_an_error(tmp_path):
    state = small("slow").state_dict()
    files = {
        "net.": {f"net.{name}": value for name, value in state.items()},
        "early": {name: value for name, value in state.items() if name < "s5"},
        "wider": small("slow", RESNET={"WIDTH_PER_GROUP": 16}).state_dict(),
        "empty": {"weights": state},
    }
    for name, content in files.items():
        with pytest.raises(UserError, match=f"{name} barely matches"):
            start_from(save(tmp_path / name, content), small("slow"))
    cleared = ("TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN", '("net.",)')
    assert_same(start_from(tmp_path / "net.", small("slow"), *cleared).state_dict(), state)


def test_modules_own_hooks_come_first(tmp_path):
    def rename(_, weights, prefix, *unused):
        for name in [name for name in weights if name.startswith(f"{prefix}old_")]:
            weights[name.replace("old_", "", 1)] = weights.pop(name)

    def network(classes):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, classes))
        for module in model.modules():
            module.register_load_state_dict_pre_hook(rename)
        return model

    state = network(2).state_dict()
    path = save(tmp_path / "file", {f"old_{k.replace('.', '.old_')}": v for k, v in state.items()})
    assert_same(start_from(path, network(3)).state_dict(), state, but="1.")
    load_strict(model := network(2), read_weights(path), path)
    assert_same(model.state_dict(), state)


def test_kernels_of_one_frame_inflate_on_request_and_2d_ones_always(tmp_path):
    state, name = small("c2d").state_dict(), "s1.pathway0_stem.conv.weight"
    expected = state[name].repeat(1, 1, 5, 1, 1) / 5
    images = {key: value.squeeze(2) if value.dim() == 5 else value for key, value in state.items()}
    assert torch.equal(
        start_from(save(tmp_path / "2d", images), small("i3d")).get_parameter(name), expected
    )
    path = save(tmp_path / "3d", state)
    with pytest.raises(UserError, match=rf"Of another shape.*: {name} \[8, 3, 1, 7, 7\] for"):
        start_from(path, small("i3d"))
    model = start_from(path, small("i3d"), "TRAIN.CHECKPOINT_INFLATE", True)
    assert torch.equal(model.get_parameter(name), expected)


def test_position_tables_are_resized(tmp_path):
    tables = {"USE_ABS_POS": True, "SEP_POS_EMBED": True}
    source = small("mvitv2", MVIT=tables)
    model = small("mvitv2", MVIT=tables, DATA={"NUM_FRAMES": 16, "TRAIN_CROP_SIZE": 48})
    start_from(save(tmp_path / "file", source.state_dict()), model)

    def stretched(table, length):
        """Linear interpolation between the centres of cells."""
        places = ((torch.arange(length) + 0.5) * len(table) / length - 0.5).clamp(0, len(table) - 1)
        return table[places.long()].lerp(table[places.ceil().long()], places.frac()[:, None])

    for name in ("blocks.0.attn.rel_pos_h", "blocks.2.attn.rel_pos_t", "pos_embed_temporal"):
        ours, theirs = (net.get_parameter(name).flatten(0, -2) for net in (model, source))
        assert len(ours) > len(theirs)
        torch.testing.assert_close(ours, stretched(theirs, len(ours)))
    channel = F.interpolate(source.pos_embed_spatial[..., 3].view(1, 1, 8, 8), 12, mode="bicubic")
    torch.testing.assert_close(model.pos_embed_spatial[0, :, 3], channel.flatten())
    with pytest.raises(UserError, match="does not fit"):
        load_strict(model, source.state_dict(), "file")


def test_an_image_mvit_is_repeated_in_time_without_dividing(tmp_path):
    keys = {"PATCH_KERNEL": [1, 7, 7], "PATCH_PADDING": [0, 3, 3], "POOL_KVQ_KERNEL": [1, 3, 3]}
    image, switch = small("mvitv2", MVIT=keys), ("TRAIN.CHECKPOINT_IN_INIT", True)
    state, patches = image.state_dict(), "patch_embed.proj.weight"
    path = save(tmp_path / "image", {**state, patches: state[patches].squeeze(2)})
    video = start_from(path, small("mvitv2"), *switch)
    for name in (patches, "blocks.1.attn.pool_q.weight"):
        assert torch.equal(video.get_parameter(name), state[name].repeat(1, 1, 3, 1, 1))
    partial = ("TRAIN.CHECKPOINT_ALLOW_PARTIAL", True)  # Its pooling kernels are not summed.
    path = save(tmp_path / "video", video.state_dict())
    back = start_from(path, small("mvitv2", MVIT=keys), *switch, *partial)
    torch.testing.assert_close(back.get_parameter(patches), 3 * state[patches])


@pytest.mark.parametrize("method", ["MoCo_Slow", "BYOL_Slow", "SimCLR_Slow", "SwAV_Slow_"])
def test_a_contrastive_checkpoint_gives_a_classifier_its_whole_backbone(method, shared, tmp_path):
    reference = json.loads((shared / f"pyslowfast/models/{method}R50_8x8.json").read_text())
    # Each tensor is one number of its own, seen in the full shape.
    state = {
        name: torch.tensor(float(number)).expand(shape)
        for number, (name, shape) in enumerate(reference["state_dict"])
    }
    path = save(tmp_path / "file", {"epoch": 199, "model_state": state})
    cfg = make_config("MODEL.MODEL_NAME", "ResNet", "MODEL.ARCH", "slow", "MODEL.NUM_CLASSES", 4)
    with torch.device("meta"):
        model = build_model(cfg)
    patterns = ["backbone."] if method == "MoCo_Slow" else []
    start_from(path, model.to_empty(device="cpu"), "TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN", patterns)
    backbone = {k.removeprefix("backbone."): v for k, v in state.items() if k[:9] == "backbone."}
    assert_same(model.state_dict(), backbone, but="head.")


def test_ssl_eval_starts_from_the_newest_ssl_checkpoint_or_the_named_one(tmp_path):
    def start(path, *more):
        keys = ("OUTPUT_DIR", str(tmp_path), "TASK", "ssl_eval_k400", *more)
        return start_from(path, nn.Conv1d(1, 1, 1, bias=False), *keys).weight.item()

    with pytest.raises(UserError, match="has none of TASK ssl"):
        start("")
    for epoch in (9, 10):
        content = {"model_state": {"backbone.weight": torch.full((1, 1, 1), epoch)}}
        store = CheckpointStore(str(tmp_path), "ssl")
        store.save("epoch", store.path("epoch", epoch), content)
    named = save(tmp_path / "named", {"weight": torch.ones(1, 1, 1)})
    assert (start(""), start(named)) == (10, 1)
    assert start("", "OUTPUT_DIR", tmp_path / "own", "TRAIN.PRETRAINING_DIR", tmp_path) == 10


def test_a_job_fine_tunes_a_frozen_backbone_and_tests_a_caffe2_file(tmp_path):
    source = scramble(build_model(load_config(TINY, ["MODEL.NUM_CLASSES", 7])))
    path = save(tmp_path / "zoo.pyth", {"epoch": 195, "model_state": source.state_dict()})
    frozen = ("SOLVER.FREEZE", [["head", 0], ["*", -1]], "MODEL.FROZEN_BN", True)
    short = ("SOLVER.MAX_EPOCH", 1, "TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False)
    run_here(TINY, tmp_path, "TRAIN.CHECKPOINT_FILE_PATH", path, *frozen, *short)
    tuned = read_checkpoint(str(tmp_path / "checkpoints/checkpoint_epoch_00001.pyth"))
    assert (tuned["epoch"], tuned["step"]) == (0, 6)
    assert_same(tuned["model_state"], source.state_dict(), but="head.")
    assert tuned["model_state"]["head.projection.bias"].abs().min() > 0

    model = build_model(load_config(TINY, ["MODEL.NUM_CLASSES", 2]))
    model.load_state_dict(tuned["model_state"])
    testing = (*short, "TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH")
    same_videos = ("DATA.PATH_TO_DATA_DIR", tmp_path)
    testing, out = (*same_videos, *testing), tmp_path / "test"
    run_here(TINY, out, *testing, write_caffe2(tmp_path / "tuned.pkl", model))
    [first], [second] = records(tmp_path, "test_final"), records(out, "test_final")
    assert second["checkpoint"].endswith("tuned.pkl") and second["loss"] == first["loss"]
    with pytest.raises(UserError, match=r"head\.projection\.weight"):
        run_here(TINY, out, *testing, path)


@pytest.mark.slow
def test_a_saved_model_state_has_pyslowfasts_names_and_shapes(tmp_path):
    settings = {
        "NUM_GPUS": 0,
        "TRAIN": {"DATASET": "moving_digits", "BATCH_SIZE": 4, "EVAL_PERIOD": 0},
        "TEST.ENABLE": False,
        "MODEL.NUM_CLASSES": 4,
        "MOVING_DIGITS": {"NUM_TRAIN": 4, "NUM_VAL": 1, "NUM_TEST": 1},
        "DATA": {"TRAIN_CROP_SIZE": 32, "TRAIN_JITTER_SCALES": [32, 32]},
        "DATA_LOADER.NUM_WORKERS": 0,
        "SOLVER": {"MAX_EPOCH": 1, "WARMUP_EPOCHS": 0, "EMA_DECAY": 0.9},
        "BN": {"NORM_TYPE": "sub_batchnorm", "NUM_SPLITS": 2, "USE_PRECISE_STATS": False},
        "LOG_MODEL_INFO": False,
    }
    run_here(ROOT / "configs/Kinetics/X3D_XS.yaml", tmp_path, *flat(settings))
    saved = torch.load(tmp_path / "checkpoints/checkpoint_epoch_00001.pyth", weights_only=True)
    shapes = {name: list(value.shape) for name, value in saved["model_state"].items()}
    for name in ("head.projection.weight", "head.projection.bias"):
        shapes[name][0] *= 100  # The record is of 400 classes.
    recorded = json.loads((ROOT / "tests/models/references/X3D_XS.json").read_text())
    assert (saved["epoch"], layout_digest(shapes.items())) == (0, recorded["layout"])
