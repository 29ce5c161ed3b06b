import shutil

import pytest
import torch

from slowvid.checkpoint.files import write_checkpoint
from slowvid.cli import main
from slowvid.config import dump_config
from slowvid.models import build_model
from tests.models.fill import fill
from tests.models.support import small_config

QUIET = ("TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False, "SOLVER.MAX_EPOCH", 1)
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")


def slowvid(*words):
    main([str(word) for word in words])


def scores_in(rows):
    return torch.tensor([[float(v) for k, v in r.items() if k.startswith("score_")] for r in rows])


def filled(cfg):
    with torch.device("meta"):
        model = build_model(cfg).eval()
    weights = {name: fill(name, value.shape) for name, value in model.state_dict().items()}
    model.load_state_dict(weights, assign=True)
    return model


def small_checkpoint(path, family="slowfast", class_names=tuple("abcde"), **sections):
    """Write fill.py's weights, whose scores depend much on the clip, and return the model."""
    views = {"DATA.TEST_CROP_SIZE": 32, "DATA.TRAIN_JITTER_SCALES": [32, 32]}
    views |= {"DATA.SAMPLING_RATE": 1, "TEST.NUM_ENSEMBLE_VIEWS": 3}
    cfg = small_config(family, **views | sections)
    cfg.MODEL.CLASS_NAMES = list(class_names)
    model = filled(cfg)
    content = {"model_state": model.state_dict(), "class_names": list(class_names)}
    write_checkpoint(str(path), {**content, "cfg": dump_config(cfg)})
    return model


def stacked(windows):
    return torch.stack([window.values for window in windows])
