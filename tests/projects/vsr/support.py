"""Small models, files and configs for this folder's tests."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from slowvid.projects.vsr.modeling.flow import SPyNet
from slowvid.projects.vsr.modeling.losses import VGG_CONVS
from slowvid.projects.vsr.modeling.model import BasicVSR

from slowvid.config import load_config
from tests.support import ROOT

TINY = Path(__file__).with_name("tiny.yaml")
TINY_GAN = Path(__file__).with_name("tiny_gan.yaml")
CONFIGS = ROOT / "projects/vsr/configs"
QUIET = ("TENSORBOARD.ENABLE", False, "TRAIN.VISUAL_PERIOD", 0, "VAL.NUM_VISUALS", 0)
TRAIN_ONLY = (*QUIET, "TEST.ENABLE", False, "TRAIN.EVAL_PERIOD", 0, "TRAIN.BEST_METRIC", "")


def tiny_config(*overrides):
    return load_config(TINY, overrides)


def small_model(seed=0):
    """Unlike a new model, it has flows of a pixel or so and leans on its neighbours."""
    torch.manual_seed(seed)
    model = BasicVSR(6, 2, 4, SPyNet(3, (8, 4), 3)).eval()
    with torch.no_grad():
        for level in model.spynet.basic_module:
            level.basic_module[-1].conv.weight.mul_(20)
        for branch in (model.forward_resblocks, model.backward_resblocks):
            branch.main[0].weight[:, 3:].mul_(2)
    return model


def as_mmediting(weights):
    state = {f"generator.{name}": tensor for name, tensor in weights.items()}
    return {"meta": {"iter": 300000}, "state_dict": {"step_counter": torch.ones(1), **state}}


def narrow_vgg():
    """torchvision's VGG19 features, with few channels."""
    from torchvision.models.vgg import cfgs, make_layers

    torch.manual_seed(0)
    features = make_layers([entry if entry == "M" else entry // 16 for entry in cfgs["E"]])
    for index in VGG_CONVS:
        torch.nn.init.kaiming_normal_(features[index].weight)
    return torch.nn.ModuleDict({"features": features})


def noise(count, height=32, width=48, seed=0):
    """uint8 T x 3 x H x W."""
    pixels = np.random.default_rng(seed).integers(0, 256, (count, 3, height, width), np.uint8)
    return torch.from_numpy(pixels)


def write_frames(folder, frames, pattern="{:08}.png", first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        Image.fromarray(frame.permute(1, 2, 0).numpy()).save(folder / pattern.format(number))
    return frames


def last_checkpoint(output_dir):
    files = [p for p in (output_dir / "checkpoints").glob("*.pyth") if "best" not in p.name]
    return max(files, key=lambda path: torch.load(path)["step"])
