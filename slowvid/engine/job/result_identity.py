"""Hashes of what decides a test's predictions. They tell a repeated test from a different test."""

import hashlib
from collections.abc import Mapping

import torch

from slowvid.checkpoint.comparison import options_of_predictions
from slowvid.checkpoint.user_code import code_hashes
from slowvid.config import CfgNode, config_for_set
from slowvid.engine.evaluation import Evaluation


def weights_hash(cfg: CfgNode, state_dict: Mapping[str, torch.Tensor]) -> str:
    """Return a hash of a checkpoint's tensors and of the backbone's revision.

    The revision counts because a checkpoint leaves out the frozen weights of a published backbone.
    """
    hasher = hashlib.sha256(cfg.MODEL.BACKBONE_REVISION.encode())
    for name, tensor in sorted(state_dict.items()):
        raw_bytes = tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8)
        hasher.update(name.encode())
        hasher.update(raw_bytes.numpy().data)
    return hasher.hexdigest()


def options_hash(cfg: CfgNode, evaluation: Evaluation) -> str:
    """Return a hash of the config options, the user's code and the dtype of one set's test."""
    options = options_of_predictions(config_for_set(cfg, evaluation.name))
    parts = sorted(options.items()), code_hashes(cfg, ["PROJECTS"]), evaluation.precision.dtype
    return hashlib.sha256(repr(parts).encode()).hexdigest()
