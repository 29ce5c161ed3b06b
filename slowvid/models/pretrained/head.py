"""The head that is trained on a backbone's features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slowvid.models.heads import Classifier, Head, refuse_boxes

_QUERIES = 4


class FeatureHead(Head):
    """Classifies a backbone's features. Its input is a list with `Backbone.forward`'s result.

    A linear head reads only the clip's feature. An attentive head also reads a few weighted means
    of the time steps' features, with weights that depend on each step's content and on its time.

    Args:
        width: The size D of a feature vector.
        classifier: The settings of the linear classifier.
        attentive: Whether to add the weighted means.
    """

    #: Features are standardised as `(feature - centre) * scale`. Both are 2 x D: row 0 is for the
    #: clip's feature, and row 1 for the features of the time steps.
    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, classifier: Classifier, attentive: bool) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(2, width))
        self.register_buffer("scale", torch.ones(2, width))
        self.queries = nn.Linear(width, _QUERIES, bias=False) if attentive else None
        if attentive:  # Some queries start on early steps, and some on late ones.
            self.lateness = nn.Parameter(torch.linspace(-3, 3, _QUERIES))
        num_vectors = 1 + _QUERIES if attentive else 1
        self.add_classifier(width * num_vectors, classifier)

    def standardise_by(self, samples: Tensor) -> None:
        """Fit `centre` and `scale` to results of `Backbone.forward`, N x (1 + K) x D."""
        for row, features in enumerate((samples[:, 0], samples[:, 1:].flatten(0, 1))):
            std, self.centre[row] = torch.std_mean(features, dim=0, correction=0)
            # Limit the scale, or a channel that is almost constant in `samples` would explode on
            # other videos.
            self.scale[row] = 1 / std.clamp_min(0.1 * std.mean() + 1e-6)

    def pool(self, maps: Sequence[Tensor], boxes: Tensor | None) -> Tensor:
        refuse_boxes(boxes)
        pooled = (maps[0][:, :1] - self.centre[0]) * self.scale[0]
        if self.queries is None:
            return pooled
        steps = (maps[0][:, 1:] - self.centre[1]) * self.scale[1]
        times = torch.linspace(-1, 1, steps.shape[1], device=steps.device)
        weights = (self.queries(steps) + times[:, None] * self.lateness).softmax(1)
        return torch.cat([pooled, weights.transpose(1, 2) @ steps], dim=1).flatten(1)[:, None]
