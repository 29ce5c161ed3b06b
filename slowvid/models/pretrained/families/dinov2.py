"""DINOv2 (Oquab et al., 2023), frame by frame. Its feature is the mean of the class tokens."""

from torch import Tensor

from slowvid.models.pretrained.backbone import BackboneInfo, with_mean
from slowvid.models.pretrained.huggingface import TransformersBackbone
from slowvid.models.pretrained.shortcuts import allow_skipping_patches, only_class_token
from slowvid.models.pretrained.source import ModelSource


class Dinov2(TransformersBackbone):
    """DINOv2, with or without registers. It accepts any frame count and frame size."""

    model_types = ("dinov2", "dinov2_with_registers")
    classifier_class = "AutoModelForImageClassification"
    processor_class = "AutoImageProcessor"
    has_fixed_size = False

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source, with_classifier)
        allow_skipping_patches(self.model.encoder.layer[-1].mlp)

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        return super().describe(source)._replace(takes_any_frames=True, takes_any_size=True)

    def forward(self, clips: Tensor) -> Tensor:
        return with_mean(self.frame_by_frame(self._embed_frames, clips))

    def classify(self, clips: Tensor) -> Tensor:
        return self.frame_by_frame(super().classify, clips).mean(1)

    def _embed_frames(self, frames: Tensor) -> Tensor:
        with only_class_token():
            return self.model(frames).pooler_output
