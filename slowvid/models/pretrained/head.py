"""The head that is trained on a backbone's features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slowvid.models.heads import Classifier, Head, refuse_boxes

_QUERIES = 4


class FeatureHead(Head):
    """It takes `Backbone.forward`'s result, as the one entry of a list.

    A linear head reads the clip's feature. An attentive one also reads a few weighted means of the
    steps in time, whose weights depend on what each step shows and on when it is.
    """

    #: 2 x D: what standardises the clip's feature, and what the steps'.
    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, classifier: Classifier, attentive: bool) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(2, width))
        self.register_buffer("scale", torch.ones(2, width))
        self.queries = nn.Linear(width, _QUERIES, bias=False) if attentive else None
        if attentive:  # Some queries start on early steps, and some on late ones.
            self.lateness = nn.Parameter(torch.linspace(-3, 3, _QUERIES))
        self.add_classifier(width * (1 + attentive * _QUERIES), classifier)

    def standardise_by(self, samples: Tensor) -> None:
        """`samples` are results of `Backbone.forward`."""
        for row, part in enumerate((samples[:, 0], samples[:, 1:].flatten(0, 1))):
            deviation, self.centre[row] = torch.std_mean(part, dim=0, correction=0)
            # A feature that hardly varies here must not be blown up where it does.
            self.scale[row] = 1 / deviation.clamp_min(0.1 * deviation.mean() + 1e-6)

    def pool(self, maps: Sequence[Tensor], boxes: Tensor | None) -> Tensor:
        refuse_boxes(boxes)
        pooled = (maps[0][:, :1] - self.centre[0]) * self.scale[0]
        if self.queries is None:
            return pooled
        steps = (maps[0][:, 1:] - self.centre[1]) * self.scale[1]
        times = torch.linspace(-1, 1, steps.shape[1], device=steps.device)
        weights = (self.queries(steps) + times[:, None] * self.lateness).softmax(1)
        return torch.cat([pooled, weights.transpose(1, 2) @ steps], dim=1).flatten(1)[:, None]
