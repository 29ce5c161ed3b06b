"""A model that sees every pixel, and so can learn backgrounds by heart in a second."""

from torch import nn

from slowvid.models import MODEL_REGISTRY, VideoModel, build_head


@MODEL_REGISTRY.register()
class Pixels(VideoModel):
    def __init__(self, cfg):
        super().__init__()
        self.layer = nn.Conv3d(3, 64, (1, 16, 16))
        self.head = build_head(cfg, 64)

    def feature_maps(self, pathways):
        return [self.layer(pathways[0]).relu()]
