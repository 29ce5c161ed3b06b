"""Converting the blobs (named arrays) of a Caffe2 checkpoint to PySlowFast's parameter names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

# A blob's name is a layer's name and one of these suffixes, with "t_" in front in the fast pathway.
# A batch norm has the name of the layer before it.
_KINDS = {
    "bn_s": "weight",
    "bn_b": "bias",
    "bn_rm": "running_mean",
    "bn_riv": "running_var",  # Despite its name, it is not inverted.
    "w": "weight",
    "b": "bias",
}
_BLOB = re.compile(rf"(?P<fast>t_)?(?P<layer>.+?)_(?P<kind>{'|'.join(_KINDS)})")
_SOLVER_STATE = re.compile(r"momentum|(^|_)lr($|_)|model_iter")

# Each row of `_LAYERS` has a Caffe2 layer's pattern, the PyTorch name of that layer, and the
# PyTorch name of its batch norm. {p} is the pathway's index.
_BLOCK = r"s\1.pathway{p}_res\2"
_NONLOCAL = r"s\1.pathway{p}_nonlocal\2"
_LAYERS = (
    (r"(?:res_)?conv1", "s1.pathway{p}_stem.conv", "s1.pathway{p}_stem.bn"),
    (r"(?:res_)?conv1_xy", "s1.pathway{p}_stem.conv_xy", None),
    (r"res(\d)_(\d+)_branch1", rf"{_BLOCK}.branch1", rf"{_BLOCK}.branch1_bn"),
    (r"res(\d)_(\d+)_branch2([abc])", rf"{_BLOCK}.branch2.\3", rf"{_BLOCK}.branch2.\3_bn"),
    (r"res(\d)_(\d+)_branch2b_bn_(fc[12])", rf"{_BLOCK}.branch2.se.\3", None),
    (r"pool1_subsample", "s1_fuse.conv_f2s", "s1_fuse.bn"),
    (r"res(\d)_\d+_branch2c_bn_subsample", r"s\1_fuse.conv_f2s", r"s\1_fuse.bn"),
    (r"nonlocal_conv(\d)_(\d+)_(theta|phi|g|out)", rf"{_NONLOCAL}.conv_\3", None),
    (r"nonlocal_conv(\d)_(\d+)", None, rf"{_NONLOCAL}.bn"),
    (r"(conv_5|lin_5)", r"head.\1", r"head.\1_bn"),
    (r"pred", "head.projection", None),
)


def weights_of_blobs(blobs: Mapping[Any, Any]) -> dict[str, Tensor]:
    """Return a state dict, without the optimizer's blobs.

    An unknown blob keeps its Caffe2 name, so that it can be reported as unused.
    """
    weights = {}
    for blob, value in blobs.items():
        blob = blob.decode("latin1") if isinstance(blob, bytes) else str(blob)
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if is_numeric and not _SOLVER_STATE.search(blob):
            native = value.astype(value.dtype.newbyteorder("="))
            weights[parameter_name(blob) or blob] = torch.from_numpy(native)
    return weights


def parameter_name(blob: str) -> str | None:
    """Return the PyTorch name of a blob, or None if the blob is unknown."""
    parts = _BLOB.fullmatch(blob)
    if not parts:
        return None
    pathway = 1 if parts["fast"] else 0
    for pattern, layer_template, norm_template in _LAYERS:
        template = norm_template if parts["kind"].startswith("bn_") else layer_template
        match = re.fullmatch(pattern, parts["layer"])
        if template and match:
            module = match.expand(template).format(p=pathway)
            return f"{module}.{_KINDS[parts['kind']]}"
    return None
