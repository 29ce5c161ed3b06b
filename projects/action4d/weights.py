"""Loading a trained Action4D network from a checkpoint, without a config."""

import itertools

from slowvid.checkpoint import load_strict, read_checkpoint, saved_options_in, weights_in
from slowvid.utils.errors import UserError

from .model import Action4D

_LAYERS_IN_A_BLOCK = 4


def load_model(path: str) -> Action4D:
    """Load a trained network. Its size is read from the shapes of its weights.

    Args:
        path: A checkpoint written by slowvid or by the original Action4D code.

    Returns:
        The network, on the CPU and in eval mode.
    """
    checkpoint = read_checkpoint(path)
    weights = weights_in(checkpoint)
    channels: list[int] = []
    for layer_index in itertools.count(step=_LAYERS_IN_A_BLOCK):
        conv_weight = weights.get(f"features.{layer_index}.conv.weight")
        if conv_weight is None:
            break
        channels.append(len(conv_weight))
    classifier = weights.get("classifier_att.3.weight")
    if not channels or classifier is None or classifier.dim() != 2:
        raise UserError(f"{path} holds no Action4D network. Give a checkpoint of this project.")
    num_classes, hidden = classifier.shape
    model = Action4D(num_classes, channels, hidden)
    load_strict(model, weights, path)
    model.saved_options = saved_options_in(checkpoint, path)
    model.window = int(model.saved_options.get("DATA.NUM_FRAMES", model.window))
    return model.eval()
