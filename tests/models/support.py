"""Small configs of each family, and helpers that the model tests share."""

import hashlib

import torch

from slowvid.models import build_model, pack_pathways, pathway_alpha
from tests.support import make_config

_RESNET = {"RESNET.DEPTH": 18, "RESNET.WIDTH_PER_GROUP": 8, "MODEL.MODEL_NAME": "ResNet"}
_NONLOCAL = {
    "NONLOCAL.LOCATION": [[[]], [[1]], [[0]], [[]]],
    "NONLOCAL.GROUP": [[1], [2], [1], [1]],
}
_MVIT = {
    "MODEL.MODEL_NAME": "MViT",
    "MVIT.DEPTH": 3,
    "MVIT.EMBED_DIM": 16,
    "MVIT.PATCH_PADDING": [1, 3, 3],
    "MVIT.DIM_MUL": [[1, 2]],
    "MVIT.HEAD_MUL": [[1, 2]],
    "MVIT.POOL_Q_STRIDE": [[1, 1, 2, 2]],
    "MVIT.POOL_KV_STRIDE_ADAPTIVE": [1, 4, 4],
    "MVIT.POOL_KVQ_KERNEL": [3, 3, 3],
}
FAMILIES = {
    "slowfast": {
        **_RESNET,
        "MODEL.MODEL_NAME": "SlowFast",
        "SLOWFAST.ALPHA": 4,
        "SLOWFAST.BETA_INV": 4,
    },
    "slow": {**_RESNET, "MODEL.ARCH": "slow", "RESNET.TRANS_FUNC": "basic_transform"},
    "c2d": {**_RESNET, **_NONLOCAL, "MODEL.ARCH": "c2d"},
    "i3d": {**_RESNET, **_NONLOCAL, "MODEL.ARCH": "i3d", "NONLOCAL.INSTANTIATION": "softmax"},
    "x3d": {
        "MODEL.MODEL_NAME": "X3D",
        "RESNET.TRANS_FUNC": "x3d_transform",
        "X3D.DEPTH_FACTOR": 0.4,
        "X3D.DIM_C5": 32,
    },
    "csn": {**_RESNET, "MODEL.MODEL_NAME": "CSN"},
    "2plus1d": {**_RESNET, "MODEL.MODEL_NAME": "R2Plus1D"},
    "mvit": {**_MVIT, "MVIT.SEP_POS_EMBED": True},
    "mvitv2": {
        **_MVIT,
        "MVIT.USE_ABS_POS": False,
        "MVIT.REL_POS_SPATIAL": True,
        "MVIT.REL_POS_TEMPORAL": True,
        "MVIT.RESIDUAL_POOLING": True,
        "MVIT.DIM_MUL_IN_ATT": True,
    },
    "r3d": {"MODEL.MODEL_NAME": "r3d_18"},
    "r2plus1d": {"MODEL.MODEL_NAME": "r2plus1d_18"},
}
SMALL_FAMILIES = [name for name in FAMILIES if not name.startswith("r")]


def flat(settings):
    return [word for pair in settings.items() for word in pair]


def small_config(family, **sections):
    """`sections` hold further keys: small_config("x3d", MODEL={"HEAD_ACT": "none"})."""
    common = {"MODEL.NUM_CLASSES": 5, "DATA.NUM_FRAMES": 8, "DATA.TRAIN_CROP_SIZE": 32}
    return make_config(*flat({**common, **FAMILIES[family], **sections}))


def small_model(family, shape=(2, 3, 8, 32, 32), **sections):
    """Return a seeded model, and pathways for it."""
    torch.manual_seed(0)
    cfg = small_config(family, **sections)
    return build_model(cfg), pack_pathways(torch.randn(shape), pathway_alpha(cfg))


def layout_digest(names_and_shapes):
    """Return a fingerprint of a state dict's names and shapes, in their order."""
    lines = [f"{name} {list(shape)}" for name, shape in names_and_shapes]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
