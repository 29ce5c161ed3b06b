"""ViViT (Arnab et al., 2021). Its feature is the class token."""

from typing import Any, ClassVar

from torch import Tensor

from slowvid.models.pretrained.backbone import by_step, with_pooled
from slowvid.models.pretrained.huggingface import TransformersBackbone


class Vivit(TransformersBackbone):
    model_types = ("vivit",)
    model_options: ClassVar[dict[str, Any]] = {"add_pooling_layer": False}
    pixel_offset = 1

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.model(clips).last_hidden_state
        steps = clips.shape[1] // self.config.tubelet_size[0]
        return with_pooled(tokens[:, 0], by_step(tokens[:, 1:], steps))
