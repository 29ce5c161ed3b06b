"""Detects people in a frame, with an object detector that `transformers` implements."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slowvid.models.pretrained.processors import load_processor
from slowvid.models.pretrained.source import find_source, is_published
from slowvid.models.pretrained.transformers_loading import config_of, load_network
from slowvid.utils.errors import UserError, some_of

# Boxes are saved with this many decimals. Rounding them first makes the scores match the saved
# boxes.
_DIGITS = 4


class PersonDetector:
    """Finds the boxes of people. No code from the model's repository is run.

    Args:
        name: An object detector on the Hugging Face Hub, or a folder with its files.
        least_score: The detection score below which a box is dropped.
        device: The device to run on.
    """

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
        person_labels = [
            label for label, class_name in config.id2label.items() if class_name.lower() == "person"
        ]
        if not person_labels:
            raise UserError(f"{name} has no class `person`: {some_of(config.id2label.values())}.")
        self._processor = load_processor(source, "AutoImageProcessor")
        network = load_network(source, "AutoModelForObjectDetection")
        self._network, self._person = network.eval().to(device), person_labels[0]

    @torch.no_grad()
    def __call__(self, frame: np.ndarray) -> Tensor:
        """Detect the people in an RGB uint8 frame, H x W x 3.

        Returns:
            K x 4 boxes, sorted from left to right. Each is x1, y1, x2, y2, as fractions of the
            frame's width and height.
        """
        height, width, _ = frame.shape
        inputs = self._processor(images=Image.fromarray(frame), return_tensors="pt")
        [detections] = self._processor.post_process_object_detection(
            self._network(**inputs.to(self.device)), self.least_score, [(height, width)]
        )
        boxes = detections["boxes"][detections["labels"] == self._person].cpu().double()
        boxes = (boxes / torch.tensor([width, height] * 2)).clamp(0, 1).round(decimals=_DIGITS)
        return boxes[boxes[:, 0].argsort(stable=True)]
