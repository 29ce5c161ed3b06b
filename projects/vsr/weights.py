"""Loading the checkpoints of BasicVSR, SPyNet and VGG19."""

from collections.abc import Mapping

from torch import Tensor

from slowvid.checkpoint import (
    load_strict,
    read_checkpoint,
    read_weights,
    saved_options_in,
    weights_in,
)
from slowvid.utils.errors import UserError

from .modeling.flow import SPyNet
from .modeling.losses import VGG_CONVS, PerceptualLoss
from .modeling.model import BasicVSR, generator_weights


def load_model(path: str) -> BasicVSR:
    """Load a trained BasicVSR. Its size is read from the shapes of its weights.

    Args:
        path: A checkpoint written by slowvid or by MMEditing.

    Returns:
        The network, on the CPU and in eval mode.
    """
    checkpoint = read_checkpoint(path)
    weights = generator_weights(weights_in(checkpoint))
    # The first convolution's weight in each level of SPyNet, and in each residual block.
    levels = _numbered_weights(weights, "spynet.basic_module.{}.basic_module.0.conv.weight")
    blocks = _numbered_weights(weights, "forward_resblocks.main.2.{}.conv1.weight")
    if not (levels and blocks and "conv_hr.weight" in weights):
        raise UserError(f"{path} holds no BasicVSR. Give a checkpoint of this project.")
    level_convs = _numbered_weights(weights, "spynet.basic_module.0.basic_module.{}.conv.weight")
    spynet = SPyNet(
        levels=len(levels),
        channels=[len(weight) for weight in level_convs[:-1]],
        kernel=levels[0].shape[-1],
    )
    model = BasicVSR(
        channels=len(blocks[0]),
        blocks=len(blocks),
        high_channels=len(weights["conv_hr.weight"]),
        spynet=spynet,
    )
    load_strict(model, weights, path)
    model.saved_options = saved_options_in(checkpoint, path)
    return model.eval()


def load_spynet(spynet: SPyNet, path: str) -> None:
    """Load SPyNet's weights from a checkpoint of SPyNet alone, or of a whole BasicVSR."""
    weights = generator_weights(read_weights(path))
    if any(name.startswith("spynet.") for name in weights):
        weights = {
            name.removeprefix("spynet."): weight
            for name, weight in weights.items()
            if name.startswith("spynet.")
        }
    # The published checkpoint lacks the two normalisation buffers.
    load_strict(spynet, {"mean": spynet.mean, "std": spynet.std, **weights}, path)


def load_perceptual_loss(path: str) -> PerceptualLoss:
    """Build the perceptual loss from a checkpoint of torchvision's VGG19."""
    weights = read_weights(path)
    in_channels = 3
    for index in VGG_CONVS:
        weight = weights.get(f"features.{index}.weight")
        bias = weights.get(f"features.{index}.bias")
        if weight is None or bias is None or weight.shape[1:] != (in_channels, 3, 3):
            raise UserError(
                f"VSR.GAN.VGG_FILE_PATH: {path} has no fitting features.{index}. It must hold "
                "torchvision's VGG19, without batch norm."
            )
        in_channels = len(weight)
    return PerceptualLoss(weights)


def _numbered_weights(weights: Mapping[str, Tensor], pattern: str) -> list[Tensor]:
    """Return the weights named `pattern` with 0, 1, 2 and so on, until one is missing."""
    found: list[Tensor] = []
    while pattern.format(len(found)) in weights:
        found.append(weights[pattern.format(len(found))])
    return found
