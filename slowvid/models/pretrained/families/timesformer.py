"""TimeSformer (Bertasius et al., 2021). Its feature is the class token."""

from torch import Tensor

from slowvid.models.pretrained.backbone import with_pooled
from slowvid.models.pretrained.huggingface import TransformersBackbone


class TimeSformer(TransformersBackbone):
    """The TimeSformer of `transformers`."""

    model_types = ("timesformer",)
    has_fixed_size = False

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.model(clips.contiguous()).last_hidden_state
        # After the class token, the tokens are ordered by patch, and within a patch by frame.
        frame_features = tokens[:, 1:].unflatten(1, (-1, clips.shape[1])).mean(1)
        return with_pooled(tokens[:, 0], frame_features)
