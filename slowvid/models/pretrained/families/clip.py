"""CLIP (Radford et al., 2021) and SigLIP (Zhai et al., 2023), frame by frame.

The feature is the mean of the frames' image embeddings.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from slowvid.models.pretrained.backbone import BackboneInfo, cosines, with_mean
from slowvid.models.pretrained.huggingface import TransformersBackbone
from slowvid.models.pretrained.shortcuts import allow_skipping_patches, only_class_token
from slowvid.models.pretrained.source import ModelSource


class ClipBackbone(TransformersBackbone):
    """CLIP's image encoder, and its text encoder for zero-shot classification."""

    model_types = ("clip",)
    classifier_class = ""
    processor_class = "AutoImageProcessor"
    # "layrnorm" is the spelling in transformers.
    stem: ClassVar[tuple[str, ...]] = ("vision_model.embeddings", "vision_model.pre_layrnorm")
    text_encoder: ClassVar[tuple[str, ...]] = ("text_model", "text_projection")
    #: Whether an image's embedding is made from its class token alone.
    pools_class_token: ClassVar[bool] = True

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source)
        self.width = getattr(self.config, "projection_dim", self.width)
        if self.pools_class_token:
            allow_skipping_patches(self.model.vision_model.encoder.layers[-1].mlp)

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        return super().describe(source)._replace(takes_any_frames=True)

    def forward(self, clips: Tensor) -> Tensor:
        return with_mean(self.frame_by_frame(self._embed_frames, clips))

    def match(self, clips: Tensor, texts: Tensor) -> Tensor:
        return self.model.logit_scale.exp() * cosines(self.features_once(clips)[:, 0], texts)

    def _embed_frames(self, frames: Tensor) -> Tensor:
        with only_class_token():
            return self.model.get_image_features(frames).pooler_output


class Siglip(ClipBackbone):
    """SigLIP and SigLIP 2, which differ from CLIP in their tokenizing and in a logit bias."""

    model_types = ("siglip",)
    stem = ("vision_model.embeddings",)
    text_encoder = ("text_model",)
    pools_class_token = False

    def tokenize(self, tokenizer: Any, sentences: Sequence[str]) -> Any:
        # Both versions were trained on lower case, but SigLIP 2's tokenizer keeps capitals.
        lowered = [sentence.lower() for sentence in sentences]
        # The text embedding is taken from the last position, even if that position is padding.
        length = self.config.text_config.max_position_embeddings
        return tokenizer(lowered, return_tensors="pt", padding="max_length", max_length=length)

    def match(self, clips: Tensor, texts: Tensor) -> Tensor:
        return super().match(clips, texts) + self.model.logit_bias
