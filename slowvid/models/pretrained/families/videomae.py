"""VideoMAE (Tong et al., 2022). Its feature is the mean of the encoder's tokens."""

from torch import Tensor

from slowvid.models.pretrained.backbone import BackboneInfo, by_step, with_mean
from slowvid.models.pretrained.huggingface import TransformersBackbone
from slowvid.models.pretrained.source import ModelSource
from slowvid.models.pretrained.transformers_loading import config_of, load_network


class VideoMae(TransformersBackbone):
    """VideoMAE's encoder. A time step is one tubelet of frames."""

    model_types = ("videomae",)

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source, with_classifier)
        # transformers keeps the fixed position embeddings on the host and copies them in every
        # forward pass, which waits for the GPU. As buffers, they move with the network.
        for module in self.network.modules():
            if isinstance(vars(module).get("position_embeddings"), Tensor):
                table = vars(module).pop("position_embeddings")
                module.register_buffer("position_embeddings", table, persistent=False)

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        # With mean pooling, the encoder's last layer norm is moved into the classifier.
        config = config_of(source)
        has_final_norm = cls.has_classifier(config) and config.use_mean_pooling
        return super().describe(source)._replace(has_final_norm=has_final_norm)

    def keep_final_norm(self) -> None:
        self.network.final_norm = load_network(self.source, self.classifier_class).fc_norm

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.model(clips).last_hidden_state
        features = with_mean(by_step(tokens, clips.shape[1] // self.config.tubelet_size))
        final_norm = getattr(self.network, "final_norm", None)
        return features if final_norm is None else final_norm(features)
