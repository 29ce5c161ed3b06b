"""VideoPrism (Zhao et al., 2024): the video encoder alone, and LvT, which has a text encoder."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from slowvid.models.pretrained.backbone import by_step, cosines, with_mean, with_pooled
from slowvid.models.pretrained.huggingface import TransformersBackbone
from slowvid.models.pretrained.source import ModelSource
from slowvid.models.spec import InputSpec

# The published files contain no temperature, and at 1 all classes would score nearly alike.
_TEMPERATURE = 0.01


class VideoPrism(TransformersBackbone):
    """The video encoder. A clip's feature is the mean of the encoder's tokens."""

    model_types = ("videoprism_vision_model",)
    stem: ClassVar[tuple[str, ...]] = ("spatial_embeddings",)

    @classmethod
    def describe_input(cls, source: ModelSource, config: Any) -> InputSpec:
        # `VideoPrismProcessor` overrules the saved processor in its size and normalisation.
        size = config.image_size if isinstance(config.image_size, int) else config.image_size[0]
        saved = super().describe_input(source, config)
        return saved._replace(size=size, short_side=size, mean=[0.0] * 3, std=[1.0] * 3)

    def forward(self, clips: Tensor) -> Tensor:
        return with_mean(by_step(self.model(clips).last_hidden_state, clips.shape[1]))


class VideoPrismLvT(VideoPrism):
    """The video-text model. A clip's feature is its pooled video embedding."""

    model_types = ("videoprism",)
    classifier_class = ""
    stem = ("video_model.vision_model.spatial_embeddings",)
    text_encoder = ("text_model",)

    def tokenize(self, tokenizer: Any, sentences: Sequence[str]) -> Any:
        return tokenizer(list(sentences), return_tensors="pt", padding="max_length", max_length=64)

    def forward(self, clips: Tensor) -> Tensor:
        out = self.model.get_video_features(clips)
        pooled = out.pooler_output.flatten(1)
        return with_pooled(pooled, by_step(out.last_hidden_state, clips.shape[1]))

    def match(self, clips: Tensor, texts: Tensor) -> Tensor:
        return cosines(self.features_once(clips)[:, 0], texts) / _TEMPERATURE
