"""Reading the weights files of BasicVSR, SPyNet and VGG19."""

import itertools
from collections.abc import Mapping

from torch import Tensor

from slowvid.checkpoint import load_strict, read_weights
from slowvid.utils.errors import UserError

from .modeling.flow import SPyNet
from .modeling.losses import VGG_CONVS, PerceptualLoss
from .modeling.model import BasicVSR, generator_weights


def load_model(path: str) -> BasicVSR:
    """Return the BasicVSR in a checkpoint of slowvid or MMEditing, in eval mode.

    Its size is read from the shapes of its weights, so no config is involved.
    """
    weights = generator_weights(read_weights(path))
    level = "spynet.basic_module.0.basic_module.{}.conv.weight"
    levels = _numbered(weights, "spynet.basic_module.{}.basic_module.0.conv.weight")
    blocks = _numbered(weights, "forward_resblocks.main.2.{}.conv1.weight")
    if not (levels and blocks and "conv_hr.weight" in weights):
        raise UserError(f"{path} holds no BasicVSR. Give a checkpoint of this project.")
    widths = [len(weight) for weight in _numbered(weights, level)[:-1]]
    spynet = SPyNet(len(levels), widths, levels[0].shape[-1])
    model = BasicVSR(len(blocks[0]), len(blocks), len(weights["conv_hr.weight"]), spynet)
    load_strict(model, weights, path)
    return model.eval()


def load_spynet(spynet: SPyNet, path: str) -> None:
    """Load a file of SPyNet alone, or the SPyNet of a whole BasicVSR."""
    weights = generator_weights(read_weights(path))
    inside = {k.removeprefix("spynet."): v for k, v in weights.items() if k.startswith("spynet.")}
    # The published file lacks the two constants.
    load_strict(spynet, {"mean": spynet.mean, "std": spynet.std, **(inside or weights)}, path)


def load_perceptual_loss(path: str) -> PerceptualLoss:
    weights = read_weights(path)
    inputs = 3
    for index in VGG_CONVS:
        weight, bias = (weights.get(f"features.{index}.{kind}") for kind in ("weight", "bias"))
        if weight is None or bias is None or weight.shape[1:] != (inputs, 3, 3):
            raise UserError(
                f"VSR.GAN.VGG_FILE_PATH: {path} has no fitting features.{index}. It must hold "
                "torchvision's VGG19, without batch norm."
            )
        inputs = len(weight)
    return PerceptualLoss(weights)


def _numbered(weights: Mapping[str, Tensor], pattern: str) -> list[Tensor]:
    names = itertools.takewhile(weights.__contains__, map(pattern.format, itertools.count()))
    return [weights[name] for name in names]
