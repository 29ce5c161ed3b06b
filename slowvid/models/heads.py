"""Heads: pooling of feature maps, then a linear classifier."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slowvid.models.layers.common import global_average

Window = tuple[int, int, int]


@dataclass(frozen=True)
class Classifier:
    """The settings that all heads share."""

    num_classes: int
    dropout_rate: float = 0.0
    # "softmax", "sigmoid" or "none". It applies in eval mode alone.
    activation: str = "softmax"
    init_std: float = 0.01
    # Keep gradients from the backbone, for a linear probe.
    detach: bool = False


@dataclass(frozen=True)
class RoIPooling:
    """RoIAlign to a square of `resolution`, on maps with one cell to `stride` input pixels."""

    resolution: int = 7
    stride: int = 16
    aligned: bool = True


class Head(nn.Module):
    """A subclass pools. `projection` may be replaced by any module that maps rows to rows."""

    projection: nn.Module

    def add_classifier(self, num_features: int, classifier: Classifier) -> None:
        """Call this last in `__init__`, so that the classifier ends the state dict."""
        self.num_features = num_features
        self.activation = classifier.activation
        self.detach = classifier.detach
        self.dropout = nn.Dropout(classifier.dropout_rate)
        self.projection = linear = nn.Linear(num_features, classifier.num_classes)
        nn.init.normal_(linear.weight, std=classifier.init_std)
        nn.init.zeros_(linear.bias)

    def pool(self, maps: Sequence[Tensor], boxes: Tensor | None) -> Tensor:
        """Return rows x positions x `num_features`."""
        raise NotImplementedError

    def forward(self, maps: Sequence[Tensor], boxes: Tensor | None = None) -> Tensor:
        pooled = self.dropout(self.pool(maps, boxes))
        rows = pooled.flatten(0, 1)
        scores = self.projection(rows.detach() if self.detach else rows)
        if not self.training:
            scores = self._activate(scores)
        return scores.unflatten(0, pooled.shape[:2]).mean(1)

    def _activate(self, logits: Tensor) -> Tensor:
        # Half-precision probabilities would tie, which spoils ranking metrics.
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.activation == "softmax":
            return logits.softmax(1)
        return logits.sigmoid() if self.activation == "sigmoid" else logits


class AverageHead(Head):
    """Average pooling. In eval mode, a window for each pathway slides over a larger map."""

    def __init__(
        self, num_features: int, classifier: Classifier, windows: Sequence[Window] | None = None
    ) -> None:
        super().__init__()
        self.windows = windows
        self.add_classifier(num_features, classifier)

    def pool(self, maps: Sequence[Tensor], boxes: Tensor | None) -> Tensor:
        refuse_boxes(boxes)
        return as_rows(average_windows(maps, None if self.training else self.windows))


class RoIHead(Head):
    """For each box: the mean over time, RoIAlign, then the maximum over space."""

    def __init__(self, num_features: int, classifier: Classifier, pooling: RoIPooling) -> None:
        from torchvision.ops import RoIAlign

        super().__init__()
        self.align = RoIAlign(
            pooling.resolution, 1 / pooling.stride, sampling_ratio=0, aligned=pooling.aligned
        )
        self.add_classifier(num_features, classifier)

    def pool(self, maps: Sequence[Tensor], boxes: Tensor | None) -> Tensor:
        if boxes is None:
            raise ValueError("With DETECTION.ENABLE, call the model as model(pathways, boxes).")
        stills = torch.cat([x.movedim(1, -1).mean(1).movedim(-1, 1) for x in maps], dim=1)
        # RoIAlign wants one type, and half precision would move the boxes.
        stills = stills.to(torch.promote_types(stills.dtype, torch.float32))
        crops = self.align(stills, boxes.to(stills.dtype))
        return crops.flatten(2).max(2).values[:, None]


def make_head(
    num_features: int,
    classifier: Classifier,
    roi: RoIPooling | None,
    windows: Sequence[Window] | None = None,
) -> Head:
    if roi:
        return RoIHead(num_features, classifier, roi)
    return AverageHead(num_features, classifier, windows)


def refuse_boxes(boxes: Tensor | None) -> None:
    if boxes is not None:
        raise ValueError("This model has no RoI head. Build it with DETECTION.ENABLE True.")


def average_windows(maps: Sequence[Tensor], windows: Sequence[Window] | None) -> Tensor:
    """Average each pathway over its sliding window, or whole, and join them: N x C x t x h x w."""
    if windows is None:
        return torch.cat([global_average(x) for x in maps], dim=1)
    # The pathways take the same steps: as many as the one with the least room has.
    steps = [
        max(0, min(x.shape[2 + axis] - w[axis] for x, w in zip(maps, windows, strict=True)))
        for axis in range(3)
    ]
    if max(steps) == 0:
        return average_windows(maps, None)
    pooled = []
    for x in maps:
        window = [size - step for size, step in zip(x.shape[2:], steps, strict=True)]
        pooled.append(F.avg_pool3d(x, window, stride=1))
    return torch.cat(pooled, dim=1)


def as_rows(x: Tensor) -> Tensor:
    """Turn N x C x T x H x W into N x THW x C."""
    return x.flatten(2).transpose(1, 2)
