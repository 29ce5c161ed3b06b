from pathlib import Path
from types import SimpleNamespace

import torch

from slowvid.tasks import Clock, Masked

TINY = Path(__file__).with_name("tiny_mae.yaml")
QUIET = ("TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False)
# What makes MaskFeat of it.
_MASKFEAT = """
    MASK.MAE_ON False MASK.MAE_RND_MASK False MASK.HEAD_TYPE separate MASK.DECODER_DEPTH 0
    MASK.DECODER_EMBED_DIM 512 MASK.PRED_HOG True MASK.NORM_PRED_PIXEL True
    MASK.TIME_STRIDE_LOSS True AUG.GEN_MASK_LOADER True AUG.MASK_WINDOW_SIZE [2,2,2]
    AUG.MASK_RATIO 0.4 MVIT.POOL_Q_STRIDE [[1,1,2,2]]
"""
MASKFEAT = _MASKFEAT.split()


def step_with_mask(cfg, net, frames, hidden):
    """Return the guess and the output of a training step on N x T x H x W x 3."""
    task, losses = Masked(cfg), []
    task.masks = lambda *_: hidden
    step = SimpleNamespace(clock=Clock(0, 1, 0, 1, 0, 1), backward=losses.append)
    out = task.train_step({"model": net}, {"frames": frames[:, None]}, step)
    assert losses == [out.scalars["loss"]]
    with torch.no_grad():
        return task.guess({"model": net}, frames, []), out
