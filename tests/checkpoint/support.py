"""Files as other programs write them."""

import io
import pickle
import re
import struct

import torch

from slowvid.checkpoint.weights import initial_weights, load_initial_weights
from tests.support import make_config


class _Python2Pickler(pickle._Pickler):
    """Python 2 has one type for texts and bytes."""

    def save_text(self, value):
        data = value.encode("latin1") if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

    dispatch = pickle._Pickler.dispatch | {str: save_text, bytes: save_text}


def python2_pickle(content):
    file = io.BytesIO()
    _Python2Pickler(file, protocol=2).dump(content)
    return file.getvalue().replace(b"cnumpy._core.", b"cnumpy.core.")


def blob_name(name):
    """The documented layout, from the parameter's side."""
    *module, kind = name.split(".")
    text = ".".join(module)
    is_norm = module[-1].endswith("bn")
    suffix = {"weight": "s" if is_norm else "w", "bias": "b", "running_mean": "rm"}.get(kind, "riv")
    stage, block = name[1], (re.findall(r"_(?:res|nonlocal)(\d+)", text) or ["0"])[0]
    last = module[-1].removesuffix("bn").rstrip("_")
    if module[0] == "head":
        layer = "pred" if last == "projection" else last
    elif "fuse" in text:
        layer = "t_pool1_subsample" if stage == "1" else f"t_res{stage}_1_branch2c_bn_subsample"
    elif "stem" in text:
        layer = {"conv": "conv1", "conv_xy": "conv1_xy", "": "res_conv1"}[last]
    elif "nonlocal" in text:
        layer = f"nonlocal_conv{stage}_{block}{last.removeprefix('conv')}"
    elif ".se." in text:
        layer = f"res{stage}_{block}_branch2b_bn_{last}"
    else:
        layer = f"res{stage}_{block}_{last if last == 'branch1' else f'branch2{last}'}"
    return f"{'t_' * ('pathway1' in text)}{layer}{'_bn' * is_norm}_{suffix}"


def write_caffe2(path, model):
    blobs = {"lr": torch.ones(1).numpy(), "model_iter": 7}
    for name, value in model.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            while value.dim() > 2 and value.shape[-1] == 1:
                value = value[..., 0]
            blobs[blob_name(name)] = blobs[f"{blob_name(name)}_momentum"] = value.numpy().copy()
    path.write_bytes(python2_pickle({"blobs": blobs}))
    return str(path)


def scramble(model):
    """Give every tensor values of its own, so that a swap of two shows."""
    with torch.no_grad():
        for name, value in model.state_dict().items():
            if value.dim() == 1:
                is_scale = name.endswith(("weight", "running_var"))
                value.uniform_(*((0.6, 1.2) if is_scale else (-0.2, 0.2)))
    return model


def save(path, content):
    torch.save(content, path)
    return str(path)


def start_from(path, model, *overrides):
    cfg = make_config("TRAIN.CHECKPOINT_FILE_PATH", str(path), *overrides)
    if start := initial_weights(cfg):
        load_initial_weights(model, start, cfg)
    return model


def assert_same(ours, theirs, but=()):
    ours, theirs = (
        {k: v for k, v in state.items() if not k.startswith(but) and "num_batches" not in k}
        for state in (ours, theirs)
    )
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []
