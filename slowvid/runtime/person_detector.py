"""Detects people in a frame, with an object detector that `transformers` implements."""

from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.models.pretrained.processors import load_processor
from slowvid.models.pretrained.source import find_source, is_published
from slowvid.models.pretrained.transformers_loading import config_of, load_network
from slowvid.runtime.runner import Item, Runner
from slowvid.utils.errors import UserError, some_of

# Boxes are saved with this many decimals. Rounding them first makes the scores match the saved
# boxes.
_DIGITS = 4


class PersonDetector:
    """Finds the boxes of people. No code from the model's repository is run.

    Args:
        name: An object detector on the Hugging Face Hub, or a folder with its files.
        cfg: The action model's config. It says how the detector runs, and a box is dropped if its
            score is below `AVA.DETECTION_SCORE_THRESH`.
        device: The device to run on.
    """

    def __init__(self, name: str, cfg: CfgNode, device: torch.device) -> None:
        self._least_score = cfg.AVA.DETECTION_SCORE_THRESH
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
        self._person = person_labels[0]
        self._network = load_network(source, "AutoModelForObjectDetection").eval()
        self._runner = Runner(self._network, cfg, device, name=f"the detector {name}")

    def __call__(self, frame: np.ndarray, source: str) -> Tensor:
        """Detect the people in an RGB uint8 frame, H x W x 3, of the video named `source`.

        Returns:
            K x 4 boxes, sorted from left to right. Each is x1, y1, x2, y2, as fractions of the
            frame's width and height.
        """
        height, width, _ = frame.shape
        inputs = self._processor(images=Image.fromarray(frame), return_tensors="pt")
        logits, raw_boxes = self._runner.run_unbatched(self._detect, Item(source, inputs))
        outputs = SimpleNamespace(logits=logits, pred_boxes=raw_boxes)
        [detections] = self._processor.post_process_object_detection(
            outputs, self._least_score, [(height, width)]
        )
        boxes = detections["boxes"][detections["labels"] == self._person].cpu().double()
        boxes = (boxes / torch.tensor([width, height] * 2)).clamp(0, 1).round(decimals=_DIGITS)
        return boxes[boxes[:, 0].argsort(stable=True)]

    def _detect(self, **inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the box of each of the detector's queries, in float32."""
        outputs = self._network(**inputs)
        return outputs.logits.float(), outputs.pred_boxes.float()
