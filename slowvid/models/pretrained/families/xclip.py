"""X-CLIP (Ni et al., 2022): CLIP with attention across frames, trained on labelled videos."""

from typing import Any

from torch import Tensor

from slowvid.models.pretrained.backbone import cosines, with_mean
from slowvid.models.pretrained.huggingface import TransformersBackbone
from slowvid.models.pretrained.reuse import NamedTensors
from slowvid.models.pretrained.shortcuts import allow_skipping_patches, only_class_token
from slowvid.models.pretrained.source import ModelSource


class XClip(TransformersBackbone):
    """A clip's feature is the mean of the frame embeddings, after attention across the frames."""

    model_types = ("xclip",)
    classifier_class = ""
    processor_class = "VideoMAEImageProcessor"
    stem = ("vision_model.embeddings", "vision_model.pre_layernorm")
    text_encoder = ("text_model", "text_projection")

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source)
        self.width = self.config.projection_dim
        allow_skipping_patches(self.model.vision_model.encoder.layers[-1].mlp)

    def forward(self, clips: Tensor) -> Tensor:
        with only_class_token():
            return with_mean(self._encode(clips)[0])

    def encode(self, clips: Tensor) -> NamedTensors:
        """Add "patches", N x patches x D and averaged over the frames, which `match` needs."""
        steps, frames = self._encode(clips)
        patches = self.model.prompts_visual_layernorm(frames.last_hidden_state[:, 1:])
        patches = patches @ self.model.prompts_visual_projection
        mean_patches = patches.unflatten(0, clips.shape[:2]).mean(1)
        return {"features": with_mean(steps), "patches": mean_patches}

    def match(self, clips: Tensor, texts: Tensor) -> Tensor:
        """Return N x sentences logits. X-CLIP first adapts each text to the clip's patches."""
        encoded = self.encode_once(clips)
        texts = texts.expand(clips.shape[0], -1, -1)
        texts = texts + self.model.prompts_generator(texts, encoded["patches"])
        return self.model.logit_scale.exp() * cosines(encoded["features"][:, 0], texts)

    def _encode(self, clips: Tensor) -> tuple[Tensor, Any]:
        """Return the N x T x D frame embeddings, and the vision model's output for all frames."""
        frames = self.model.vision_model(clips.flatten(0, 1))
        projected = self.model.visual_projection(frames.pooler_output)
        return self.model.mit(projected.unflatten(0, clips.shape[:2])).last_hidden_state, frames
