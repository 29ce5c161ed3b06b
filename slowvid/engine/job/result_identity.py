"""What decides a test's predictions: the weights, the videos, the config options and the code."""

import hashlib
from collections.abc import Mapping

import torch

from slowvid.checkpoint.comparison import options_of_predictions
from slowvid.config import CfgNode, config_for_set
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.job.user_code import code_hashes


def weights_hash(cfg: CfgNode, tensors: Mapping[str, torch.Tensor]) -> str:
    """The backbone counts too, because a checkpoint leaves out its frozen weights."""
    digest = hashlib.sha256(cfg.MODEL.BACKBONE_REVISION.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def options_hash(cfg: CfgNode, evaluation: Evaluation) -> str:
    options = options_of_predictions(config_for_set(cfg, evaluation.name))
    parts = sorted(options.items()), code_hashes(cfg, ["PROJECTS"]), evaluation.precision.dtype
    return hashlib.sha256(repr(parts).encode()).hexdigest()
