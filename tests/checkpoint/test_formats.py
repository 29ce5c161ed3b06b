import argparse
import functools
import gzip
import io
import os
import pickle
import sys
import tarfile

import numpy as np
import pytest
import safetensors.torch
import torch

from slowvid.checkpoint import load_strict, read_checkpoint, read_weights
from slowvid.checkpoint.caffe2 import parameter_name
from slowvid.checkpoint.files import DamagedCheckpoint
from slowvid.utils.errors import UserError
from tests.checkpoint.support import assert_same, python2_pickle, save, scramble, write_caffe2
from tests.models.support import small_model

WEIGHTS = {"head.projection.weight": torch.arange(600.0).view(2, 300)}


def torch_bytes(content, **options):
    file = io.BytesIO()
    torch.save(content, file, **options)
    return file.getvalue()


def tar_bytes():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    return file.getvalue()


BLOBS = {"pred_w": WEIGHTS["head.projection.weight"].numpy()}
SCRIPT = {"state_dict": WEIGHTS, "args": argparse.Namespace(lr=0.1), "best": np.float64(0.9)}
RICH = {**SCRIPT, "seen": {"a", "b"}, "note": b"\xff", "names": ["é" * 300, "torch"] * 200}
FILES = {
    "pyth": torch_bytes({"epoch": 7, "cfg": "A: 1", "model_state": WEIGHTS}),
    "bare": torch_bytes(WEIGHTS),
    "legacy": torch_bytes({"model": WEIGHTS}, _use_new_zipfile_serialization=False),
    "wrapped": torch_bytes({f"module._orig_mod.{name}": it for name, it in WEIGHTS.items()}),
    "script": torch_bytes(SCRIPT),
    **{f"protocol_{n}": torch_bytes(RICH, pickle_protocol=n) for n in (3, 4, 5)},
    "legacy_protocol_4": torch_bytes(RICH, pickle_protocol=4, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save(WEIGHTS),
    "caffe2": python2_pickle({"blobs": BLOBS}),
    "caffe2_as_text": pickle.dumps({"blobs": BLOBS}, protocol=0),
    "caffe2_saved_again": pickle.dumps(BLOBS, protocol=5),
}


@pytest.mark.parametrize("kind", FILES)
def test_content_decides_the_format_and_a_cut_file_is_damaged(kind, tmp_path):
    for name in ("weights.pkl", "weights.pyth"):
        (tmp_path / name).write_bytes(FILES[kind])
        assert_same(read_weights(str(tmp_path / name)), WEIGHTS)
    for length in (0, 12, len(FILES[kind]) // 2, -30):
        (tmp_path / "cut").write_bytes(FILES[kind][:length])
        with pytest.raises(DamagedCheckpoint, match="cut is damaged"):
            read_checkpoint(str(tmp_path / "cut"))


def test_protocol_4_gives_what_torchs_own_full_reader_does(tmp_path):
    model, _ = small_model("slow")
    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    content = {"model": model.state_dict(), "optimizer": optimizer.state_dict()["state"]}
    torch.save({**content, **RICH}, tmp_path / "file", pickle_protocol=4)
    ours = read_checkpoint(str(tmp_path / "file"))
    theirs = torch.load(tmp_path / "file", weights_only=False)
    for key in (*content, "state_dict"):
        torch.testing.assert_close(ours.pop(key), theirs.pop(key), rtol=0, atol=0)
    assert {**ours, "seen": set(ours["seen"])} == theirs


@pytest.mark.parametrize(
    "dump",
    [
        pickle.dumps,
        *(
            functools.partial(torch_bytes, pickle_protocol=n, _use_new_zipfile_serialization=zipped)
            for n in (2, 4)
            for zipped in (False, True)
        ),
    ],
)
def test_code_in_a_file_is_not_run(dump, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "file").write_bytes(dump({"blobs": BLOBS, "extra": MakesFolder()}))
    with pytest.raises(UserError, match="could run code") as caught:
        read_checkpoint(str(tmp_path / "file"))
    assert not isinstance(caught.value, DamagedCheckpoint)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (gzip.compress(FILES["bare"]), "gzip"),
        (tar_bytes(), "tar archive"),
        (torch_bytes([1]), "holds a list"),
        (torch_bytes({"format_version": 99}), "newer slowvid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_called_what_they_are(data, message, tmp_path):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(UserError, match=message):
        read_checkpoint(str(tmp_path / "file"))


def test_safetensors_without_the_extra_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(FILES["safetensors"])
    monkeypatch.setitem(sys.modules, "safetensors.torch", None)
    with pytest.raises(UserError, match=r"hub extra, or: pip install safetensors"):
        read_checkpoint(str(tmp_path / "file"))


def test_blob_names_are_those_of_pyslowfasts_converter():
    recorded = {
        "conv1_w": "s1.pathway0_stem.conv.weight",
        "res_conv1_w": "s1.pathway0_stem.conv.weight",
        "res_conv1_bn_riv": "s1.pathway0_stem.bn.running_var",
        "t_conv1_w": "s1.pathway1_stem.conv.weight",
        "t_res_conv1_bn_s": "s1.pathway1_stem.bn.weight",
        "res2_0_branch1_w": "s2.pathway0_res0.branch1.weight",
        "t_res3_0_branch1_bn_rm": "s3.pathway1_res0.branch1_bn.running_mean",
        "res4_5_branch2a_w": "s4.pathway0_res5.branch2.a.weight",
        "t_res3_1_branch2b_w": "s3.pathway1_res1.branch2.b.weight",
        "res4_5_branch2c_bn_riv": "s4.pathway0_res5.branch2.c_bn.running_var",
        "t_pool1_subsample_w": "s1_fuse.conv_f2s.weight",
        "t_pool1_subsample_bn_s": "s1_fuse.bn.weight",
        "t_res4_5_branch2c_bn_subsample_w": "s4_fuse.conv_f2s.weight",
        "t_res2_2_branch2c_bn_subsample_bn_rm": "s2_fuse.bn.running_mean",
        "nonlocal_conv3_1_theta_w": "s3.pathway0_nonlocal1.conv_theta.weight",
        "nonlocal_conv4_5_bn_s": "s4.pathway0_nonlocal5.bn.weight",
        "conv1_xy_w": "s1.pathway0_stem.conv_xy.weight",
        "res2_0_branch2b_bn_fc1_w": "s2.pathway0_res0.branch2.se.fc1.weight",
        "conv_5_w": "head.conv_5.weight",
        "conv_5_bn_s": "head.conv_5_bn.weight",
        "lin_5_w": "head.lin_5.weight",
        "pred_w": "head.projection.weight",
        "pred_b": "head.projection.bias",
    }
    assert {blob: parameter_name(blob) for blob in recorded} == recorded


@pytest.mark.parametrize("family", ["slowfast", "i3d", "x3d"])
def test_a_caffe2_file_loads_whole(family, tmp_path):
    source, _ = small_model(family)
    for parameter in scramble(source).parameters():
        parameter.data += 0.01
    path = write_caffe2(tmp_path / "model.pkl", source)
    model, _ = small_model(family)
    load_strict(model, read_weights(path), path)
    assert_same(model.state_dict(), source.state_dict())


def test_strict_loading_names_what_does_not_fit(tmp_path):
    model, _ = small_model("slow")
    state = model.state_dict()
    cases = {
        "head.projection.bias": {**state, "head.projection.bias": torch.zeros(1)},
        "It lacks: head.projection.bias": dict(list(state.items())[:-1]),
        "no place for: extra": {**state, "extra": torch.zeros(1)},
    }
    for message, weights in cases.items():
        path = save(tmp_path / "file", weights)
        with pytest.raises(UserError, match=message):
            load_strict(model, read_weights(path), path)
