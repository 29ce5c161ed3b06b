"""Reading a trained network without a config."""

from slowvid.checkpoint import load_strict, read_checkpoint, weights_in
from slowvid.config import values_in
from slowvid.utils.errors import UserError

from .model import Action4D

_LAYERS_IN_A_BLOCK = 4


def load_model(path: str) -> Action4D:
    """Return the network in a checkpoint of slowvid or of the original, in eval mode.

    Its size is read from the shapes of its weights.
    """
    content = read_checkpoint(path)
    weights = weights_in(content)
    channels: list[int] = []
    while (name := f"features.{_LAYERS_IN_A_BLOCK * len(channels)}.conv.weight") in weights:
        channels.append(len(weights[name]))
    classifier = weights.get("classifier_att.3.weight")
    if not channels or classifier is None or classifier.dim() != 2:
        raise UserError(f"{path} holds no Action4D network. Give a checkpoint of this project.")
    model = Action4D(len(classifier), channels, classifier.shape[1])
    load_strict(model, weights, path)
    saved = values_in(content["cfg"], path) if "format_version" in content else {}
    model.window = int(saved.get("DATA.NUM_FRAMES", model.window))
    return model.eval()
