"""VideoMAE (Tong et al., 2022). Its feature is the mean of the encoder's tokens."""

from torch import Tensor

from slowvid.models.pretrained.backbone import by_step, with_mean
from slowvid.models.pretrained.huggingface import TransformersBackbone


class VideoMae(TransformersBackbone):
    model_types = ("videomae",)

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.model(clips).last_hidden_state
        return with_mean(by_step(tokens, clips.shape[1] // self.config.tubelet_size))
