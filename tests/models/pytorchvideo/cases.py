"""Narrow networks of pytorchvideo: its function and arguments, and our config for the same."""

import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from tests.models.fill import clip, fill

#: By case: `shapes`, the names and shapes of pytorchvideo's state dict, and its `output`.
RECORDED = Path(__file__).with_name("recorded.json.gz")
BOXES = torch.tensor([[0, 4.0, 9, 60, 50], [1, 30, 2, 90, 41]])


class Case(NamedTuple):
    function: str
    arguments: dict
    keys: dict
    #: Larger than the training crop, so that the head slides.
    inputs: tuple = ((2, 3, 8, 64, 96),)


_ONE, _THREE = (1, 1, 1), (3, 1, 1)
_HEAD = {"model_num_class": 5, "head_activation": nn.Softmax}
_NARROW = {**_HEAD, "stem_dim_out": 8}
_POOLED = {**_NARROW, "stage1_pool": nn.MaxPool3d, "head_pool_kernel_size": (4, 2, 2)}
_RESNET = {"MODEL.MODEL_NAME": "PTVResNet"}
CASES = {
    "slow": Case(
        "resnet.create_resnet",
        {**_NARROW, "stem_conv_kernel_size": (1, 7, 7), "head_pool_kernel_size": (8, 2, 2)},
        {**_RESNET, "MODEL.ARCH": "slow"},
    ),
    "c2d": Case(
        "resnet.create_resnet",
        {**_POOLED, "stem_conv_kernel_size": (1, 7, 7), "stage_conv_a_kernel_size": (_ONE,) * 4},
        {**_RESNET, "MODEL.ARCH": "c2d"},
    ),
    "i3d": Case(
        "resnet.create_resnet",
        {
            **_POOLED,
            "stem_conv_kernel_size": (5, 7, 7),
            "stage_conv_a_kernel_size": (_THREE, [_THREE, _ONE], [_THREE, _ONE], [_ONE, _THREE]),
        },
        {**_RESNET, "MODEL.ARCH": "i3d"},
    ),
    "slowfast": Case(
        "slowfast.create_slowfast",
        {**_HEAD, "stem_dim_outs": (8, 1), "head_pool_kernel_sizes": ((2, 2, 2), (8, 2, 2))},
        {"MODEL.MODEL_NAME": "PTVSlowFast", "SLOWFAST.ALPHA": 4, "SLOWFAST.FUSION_KERNEL_SZ": 7},
        inputs=((2, 3, 2, 64, 96), (2, 3, 8, 64, 96)),
    ),
    "csn": Case(
        "csn.create_csn",
        {**_NARROW, "stem_pool": nn.MaxPool3d, "head_pool_kernel_size": (1, 2, 2)},
        {"MODEL.MODEL_NAME": "PTVCSN"},
        inputs=((2, 3, 13, 64, 96),),
    ),
    "r2plus1d": Case(
        "r2plus1d.create_r2plus1d",
        {**_NARROW, "head_pool_kernel_size": (2, 2, 2)},
        {"MODEL.MODEL_NAME": "PTVR2plus1D"},
        inputs=((2, 3, 11, 64, 96),),
    ),
    "x3d": Case(
        "x3d.create_x3d",
        {
            **_HEAD,
            "input_clip_length": 8,
            "input_crop_size": 64,
            "depth_factor": 0.4,
            "head_dim_out": 32,
            "head_bn_lin5_on": True,
        },
        {
            "MODEL.MODEL_NAME": "PTVX3D",
            "RESNET.TRANS_FUNC": "x3d_transform",
            "X3D": {"WIDTH_FACTOR": 2, "DEPTH_FACTOR": 0.4, "BOTTLENECK_FACTOR": 2.25},
            "X3D.DIM_C5": 32,
            "X3D.BN_LIN5": True,
        },
    ),
    "mvit": Case(
        "vision_transformers.create_multiscale_vision_transformers",
        {
            "spatial_size": 64,
            "temporal_size": 8,
            "depth": 3,
            "patch_embed_dim": 16,
            "enable_patch_embed_norm": True,
            "embed_dim_mul": [[1, 2]],
            "atten_head_mul": [[1, 2]],
            "pool_q_stride_size": [[1, 1, 2, 2]],
            "pool_kv_stride_adaptive": [1, 4, 4],
            "pool_kvq_kernel": [3, 3, 3],
            "head_num_classes": 5,
            "head_activation": nn.Softmax,
        },
        {
            "MODEL.MODEL_NAME": "PTVMViT",
            "MVIT": {
                "DEPTH": 3,
                "EMBED_DIM": 16,
                "NORM_STEM": True,
                "SEP_POS_EMBED": True,
                "PATCH_PADDING": [1, 3, 3],
                "DIM_MUL": [[1, 2]],
                "HEAD_MUL": [[1, 2]],
                "POOL_Q_STRIDE": [[1, 1, 2, 2]],
                "POOL_KV_STRIDE_ADAPTIVE": [1, 4, 4],
                "POOL_KVQ_KERNEL": [3, 3, 3],
            },
        },
        inputs=((2, 3, 8, 64, 64),),
    ),
    "detection": Case(
        "resnet.create_resnet_with_roi_head",
        {"model_num_class": 5, "stem_dim_out": 8, "head_pool_kernel_size": (8, 1, 1)},
        {
            **_RESNET,
            "MODEL": {"ARCH": "slow", "HEAD_ACT": "sigmoid", "LOSS_FUNC": "bce"},
            "DETECTION": {"ENABLE": True, "ALIGNED": False},
            "RESNET.SPATIAL_STRIDES": [[1], [2], [2], [1]],
            "RESNET.SPATIAL_DILATIONS": [[1], [1], [1], [2]],
        },
    ),
}
COMMON_KEYS = {
    "MODEL.NUM_CLASSES": 5,
    "DATA.NUM_FRAMES": 8,
    "DATA.TRAIN_CROP_SIZE": 64,
}

# fill.py scales a layer by the end of its name. The first of these that matches is appended.
_ROLES = {
    r"blocks\.0\.conv\.conv_t$": "plain",  # No norm follows it.
    r"conv_c$": "c",
    r"branch1_conv$": "branch1",
    r"blocks\.0\.(multipathway_blocks\.\d\.)?conv$": "_stem.conv",
    r"conv": "a",
    r"(^blocks\.\d|head)\.proj$": "plain",  # The classifier.
}


def weights_of(shapes):
    """Return a state dict under pytorchvideo's names, with statistics that are not the initial."""

    def with_role(name):
        layer, _, kind = name.rpartition(".")
        role = next((role for pattern, role in _ROLES.items() if re.search(pattern, layer)), None)
        return f"{layer}.{role}.{kind}" if role else name

    return {name: fill(with_role(name), shape) for name, shape in shapes.items()}


def inputs_of(name):
    return clip(CASES[name].inputs), *([BOXES] if name == "detection" else [])
