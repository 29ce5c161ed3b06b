"""V-JEPA 2 (Assran et al., 2025). Its feature is the mean of the encoder's tokens."""

from torch import Tensor

from slowvid.models.pretrained.backbone import BackboneInfo, by_step, with_mean
from slowvid.models.pretrained.huggingface import TransformersBackbone
from slowvid.models.pretrained.source import ModelSource


class VJepa2(TransformersBackbone):
    """V-JEPA 2's encoder. It accepts any frame count and frame size."""

    model_types = ("vjepa2",)
    has_fixed_size = False
    stem = ("encoder.embeddings",)

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source, with_classifier)
        del self.model.predictor  # Only pre-training needs the predictor.

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        info = super().describe(source)
        model_input = info.input._replace(num_frames=source.config.get("frames_per_clip"))
        return info._replace(input=model_input, takes_any_frames=True, takes_any_size=True)

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.model.encoder(clips).last_hidden_state
        return with_mean(by_step(tokens, max(clips.shape[1] // self.config.tubelet_size, 1)))
