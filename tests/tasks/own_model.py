"""A model as a user would write it: of torch's layers alone."""

import torch
from torch import nn

from slowvid.models import MODEL_REGISTRY

CONFIG_DEFAULTS = {"OWN": {"GIVES": "softmax"}}

_ENDINGS = {
    "softmax": lambda logits: logits.softmax(1),
    "sigmoid": torch.sigmoid,
    "logits": lambda logits: logits,
}


@MODEL_REGISTRY.register()
class OwnModel(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.gives = cfg.OWN.GIVES
        self.body = nn.Sequential(nn.Conv3d(3, 4, 1), nn.BatchNorm3d(4))
        self.classifier = nn.Linear(4, cfg.MODEL.NUM_CLASSES)

    def forward(self, pathways, boxes=None):
        features = self.body(pathways[-1]).mean((2, 3, 4))
        logits = self.classifier(features if boxes is None else features[boxes[:, 0].long()])
        return logits if self.training else _ENDINGS[self.gives](logits - 3)
