"""Finding people in a picture, with an object detector that `transformers` implements."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slowvid.models.pretrained.library import config_of, load_network
from slowvid.models.pretrained.processors import load_processor
from slowvid.models.pretrained.source import find_source, is_published
from slowvid.utils.errors import UserError, some_of

# Boxes are written to this many digits, and are scored as they are written.
_DIGITS = 4


class PersonDetector:
    """`name` is a model on the Hub, or a folder with one. No code of that model's own is run."""

    def __init__(self, name: str, least_score: float, device: torch.device) -> None:
        self.least_score, self.device = least_score, device
        if not is_published(name):
            raise UserError(f"The detector {name} is no model on the Hub, nor a folder with one.")
        try:
            import transformers
        except ImportError:
            raise UserError("To find people, install slowvid's `pretrained` extra.") from None
        source = find_source(name)
        detectors = transformers.models.auto.modeling_auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES
        if source.model_type not in detectors:
            raise UserError(f"{name} is not an object detector that transformers implements.")
        config = config_of(source)
        people = [label for label, it in config.id2label.items() if it.lower() == "person"]
        if not people:
            raise UserError(f"{name} has no class `person`: {some_of(config.id2label.values())}.")
        self._processor = load_processor(source, "AutoImageProcessor")
        network = load_network(source, "AutoModelForObjectDetection")
        self._network, self._person = network.eval().to(device), people[0]

    @torch.no_grad()
    def __call__(self, frame: np.ndarray) -> Tensor:
        """Take H x W x 3, and return K x 4 corners as shares of the frame, from left to right."""
        height, width, _ = frame.shape
        inputs = self._processor(images=Image.fromarray(frame), return_tensors="pt")
        [found] = self._processor.post_process_object_detection(
            self._network(**inputs.to(self.device)), self.least_score, [(height, width)]
        )
        boxes = found["boxes"][found["labels"] == self._person].cpu().double()
        boxes = (boxes / torch.tensor([width, height] * 2)).clamp(0, 1).round(decimals=_DIGITS)
        return boxes[boxes[:, 0].argsort(stable=True)]
