"""Classification heads, which pool a backbone's feature maps and apply a linear classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slowvid.models.layers.common import global_average

#: The T x H x W size of an average pooling window.
Window = tuple[int, int, int]


@dataclass(frozen=True)
class Classifier:
    """The settings that all heads share."""

    num_classes: int
    dropout_rate: float = 0.0
    # "softmax", "sigmoid" or "none". The activation is applied only in eval mode.
    activation: str = "softmax"
    init_std: float = 0.01
    # Whether to stop gradients from reaching the backbone, as for a linear probe.
    detach: bool = False


@dataclass(frozen=True)
class RoIPooling:
    """Settings of RoIAlign: the side of its output, and the input pixels per feature map cell."""

    resolution: int = 7
    stride: int = 16
    aligned: bool = True


class Head(nn.Module):
    """Base class of heads. A subclass implements `pool`, and calls `add_classifier` when built.

    `projection` is the classifier. It may be replaced by any module that takes rows of
    `num_features` values, such as an MLP.
    """

    projection: nn.Module
    #: Appends the features of the extra inputs to the pooled features, if the model has any.
    fusion: nn.Module | None

    def add_classifier(self, num_features: int, classifier: Classifier) -> None:
        """Add the dropout and the classifier. Call this last, so that they end the state dict."""
        self.num_features = num_features
        self.fusion = None
        self.activation = classifier.activation
        self.detach = classifier.detach
        self.dropout = nn.Dropout(classifier.dropout_rate)
        self.projection = linear = nn.Linear(num_features, classifier.num_classes)
        nn.init.normal_(linear.weight, std=classifier.init_std)
        nn.init.zeros_(linear.bias)

    @torch.no_grad()
    def add_fusion(self, fusion: nn.Module, width: int) -> None:
        """Put `fusion` before the linear classifier, which is widened to its `width` features."""
        narrow = cast(nn.Linear, self.projection)
        del self.projection  # It is added again below, so that it still ends the state dict.
        self.fusion = fusion
        self.projection = wide = nn.Linear(width, narrow.out_features)
        nn.init.normal_(wide.weight).mul_(narrow.weight.std(correction=0))
        wide.bias = narrow.bias

    def pool(self, maps: Sequence[Tensor], boxes: Tensor | None) -> Tensor:
        """Pool the feature maps, N x C x T x H x W for each pathway.

        Returns:
            N (or K boxes) x positions x `num_features`. There are several positions only when a
            pooling window slides over a larger map.
        """
        raise NotImplementedError

    def forward(
        self,
        maps: Sequence[Tensor],
        boxes: Tensor | None = None,
        inputs: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        """Return N (or K boxes) x classes, averaged over the positions of `pool`."""
        pooled = self.pool(maps, boxes)
        if self.detach:
            pooled = pooled.detach()
        if self.fusion is not None:
            pooled = self.fusion(pooled, inputs)
        elif inputs:
            raise ValueError("This head reads no extra inputs. The model's `forward` must do so.")
        scores = self.projection(self.dropout(pooled).flatten(0, 1))
        if not self.training:
            scores = self._activate(scores)
        return scores.unflatten(0, pooled.shape[:2]).mean(1)

    def _activate(self, logits: Tensor) -> Tensor:
        # Half-precision probabilities would tie, which spoils ranking metrics.
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.activation == "softmax":
            return logits.softmax(1)
        if self.activation == "sigmoid":
            return logits.sigmoid()
        return logits


class AverageHead(Head):
    """A head with average pooling.

    In eval mode, a window the size of a training crop's feature map slides over any larger map, and
    the scores of all positions are averaged. `windows` has that size for each pathway, or is None
    to pool globally.
    """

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
    """The action detection head: a mean over time, RoIAlign, then a maximum over space."""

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
        time_averaged = torch.cat([x.movedim(1, -1).mean(1).movedim(-1, 1) for x in maps], dim=1)
        # RoIAlign needs one dtype for both inputs, and half precision would move the boxes.
        time_averaged = time_averaged.to(torch.promote_types(time_averaged.dtype, torch.float32))
        crops = self.align(time_averaged, boxes.to(time_averaged.dtype))
        return crops.flatten(2).max(2).values[:, None]


def make_head(
    num_features: int,
    classifier: Classifier,
    roi: RoIPooling | None,
    windows: Sequence[Window] | None = None,
) -> Head:
    """Return an `RoIHead` if `roi` is given, and otherwise an `AverageHead`."""
    if roi:
        return RoIHead(num_features, classifier, roi)
    return AverageHead(num_features, classifier, windows)


def refuse_boxes(boxes: Tensor | None) -> None:
    if boxes is not None:
        raise ValueError("This model has no RoI head. Build it with DETECTION.ENABLE True.")


def average_windows(maps: Sequence[Tensor], windows: Sequence[Window] | None) -> Tensor:
    """Average each pathway's map over a sliding window, or globally, and join their channels.

    Returns:
        N x C x T' x H' x W', where T' x H' x W' are the positions of the window.
    """
    if windows is None:
        return torch.cat([global_average(x) for x in maps], dim=1)
    # All pathways must have the same positions, so the least room along an axis sets its steps.
    steps = []
    for axis in range(3):
        room = [x.shape[2 + axis] - size[axis] for x, size in zip(maps, windows, strict=True)]
        steps.append(max(0, min(room)))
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
