"""Turning extra inputs, such as audio, into features that a head reads beside the backbone's."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from slowvid.utils.errors import UserError

# A channel that hardly varies in the training videos must not explode on other videos.
_LARGEST_STANDARD_SCORE = 10


class Standardise(nn.Module):
    """Gives each channel, which is the last axis, a mean of 0 and a standard deviation of 1."""

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    @property
    def is_fitted(self) -> bool:
        return bool(self.centre.any() or (self.scale != 1).any())

    def fit(self, samples: Tensor) -> None:
        """Measure the channels of N x ... x channels."""
        std, mean = torch.std_mean(samples.flatten(0, -2).double(), dim=0, correction=0)
        is_constant = std <= 1e-6 * mean.abs()
        self.centre.copy_(mean)
        self.scale.copy_(1 / std.masked_fill(is_constant, 1))

    def forward(self, values: Tensor) -> Tensor:
        scores = (values - self.centre) * self.scale
        return scores.clamp(-_LARGEST_STANDARD_SCORE, _LARGEST_STANDARD_SCORE)


class SequenceEncoder(nn.Module):
    """Convolutions over time, which map N x steps x ... to N x `width`."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(channels, width, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(width, width, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv1d(width, width, 5, stride=2, padding=2),
            nn.ReLU(),
        )

    def forward(self, values: Tensor) -> Tensor:
        features = self.layers(values.flatten(2).transpose(1, 2))
        # The mean suits a lasting sound, and the maximum a short one.
        return (features.mean(2) + features.amax(2)) / 2


def default_encoder(shape: Sequence[int], width: int) -> nn.Module:
    """Return a module that maps N x `shape` to N x `width`, for a vector or a sequence."""
    if len(shape) == 1:
        return nn.Sequential(nn.Linear(shape[0], width), nn.ReLU())
    return SequenceEncoder(math.prod(shape[1:]), width)


def default_summary(values: Tensor) -> Tensor:
    """Return N x K vectors unchanged, or five statistics of each channel of N x steps x ..."""
    if values.dim() == 2:
        return values
    values = values.flatten(2)
    steps = values.shape[1]
    thirds = [
        values[:, third * steps // 3 : math.ceil((third + 1) * steps / 3)].mean(1)
        for third in range(3)
    ]
    change = values.diff(dim=1).abs().sum(1) / max(steps - 1, 1)
    return torch.cat([*thirds, values.std(1, correction=0), change], dim=1)


class InputBlock(nn.Module):
    """The features of one extra input: summarised, standardised and encoded, in this order.

    A trained model has an encoder and no summary. A head on a frozen backbone has only a summary.

    Args:
        name: The input's field in a batch.
        shape: The input's shape for one clip.
        mark: The field that is 0 for a clip that lacks the input, or "" if none may lack it.
        summarise: Maps N x `shape` to N x K without weights. It may return None for the default.
        encoder: Maps N x `shape` to N x `width`.
        width: The encoder's number of features.
        total_variance: If it is given, the standardised features are scaled so that their variances
            add up to it. Otherwise a few features would count for little beside a backbone's many.

    Attributes:
        width: The number of features, which include the mark.
    """

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        mark: str,
        summarise: Callable[[Tensor], Tensor | None] | None = None,
        encoder: nn.Module | None = None,
        width: int = 0,
        total_variance: float | None = None,
    ) -> None:
        super().__init__()
        self.name, self.mark, self.summarise = name, mark, summarise
        channels = self._summary(torch.zeros(2, *shape)).shape[-1]
        self.standardise = Standardise(channels)
        self.gain = 1.0 if total_variance is None else math.sqrt(total_variance / channels)
        self.encoder = nn.Identity() if encoder is None else encoder
        self.width = (channels if encoder is None else width) + bool(mark)

    def fit(self, inputs: Mapping[str, Tensor]) -> None:
        """Fit the standardisation to samples of the inputs, unless loaded weights have one."""
        values = inputs[self.name]
        if self.mark:
            values = values[inputs[self.mark] > 0]
        if len(values) and not self.standardise.is_fitted:
            self.standardise.fit(self._summary(values))

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return N x `width`. For a clip without the input, all but the mark are 0."""
        features = self.encoder(self.gain * self.standardise(self._summary(inputs[self.name])))
        if not self.mark:
            return features
        is_present = inputs[self.mark][:, None].to(features.dtype)
        return torch.cat([features * is_present, 1 - is_present], dim=1)

    def _summary(self, values: Tensor) -> Tensor:
        if self.summarise is None:
            return values
        summary = self.summarise(values)
        return default_summary(values) if summary is None else summary


class Fusion(nn.Module):
    """Appends the features of the extra inputs to a backbone's pooled features.

    Args:
        blocks: One for each input.
        backbone_width: The size D of the pooled features.
        joint_width: The size of a hidden layer over all features, whose output is appended too. It
            lets a class depend on a combination of inputs. With 0 the head stays linear.
        uses_frames: If False, the backbone's features are replaced by zeros.

    Attributes:
        width: The size of the result's last axis.
    """

    def __init__(
        self, blocks: Sequence[InputBlock], backbone_width: int, joint_width: int, uses_frames: bool
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleDict({f"of_{block.name}": block for block in blocks})
        self.names = [block.name for block in blocks]
        self.uses_frames = uses_frames
        concatenated_width = backbone_width + sum(block.width for block in blocks)
        self.joint = nn.Linear(concatenated_width, joint_width) if joint_width else None
        self.width = concatenated_width + joint_width

    def forward(self, pooled: Tensor, inputs: Mapping[str, Tensor] | None) -> Tensor:
        """Turn N x positions x D, and each input's N rows, into N x positions x `width`."""
        if not inputs:
            raise UserError(
                f"This model needs {' and '.join(self.names)} (INPUTS.EXTRA), but was called with "
                "frames alone. A task passes them on as `net(pathways, inputs=inputs)`."
            )
        extra = torch.cat([block(inputs).to(pooled.dtype) for block in self.blocks.values()], dim=1)
        extra = extra[:, None].expand(-1, pooled.shape[1], -1)
        # Multiplying keeps the backbone in the graph, as DDP expects.
        features = torch.cat([pooled if self.uses_frames else pooled * 0, extra], dim=2)
        if self.joint is None:
            return features
        return torch.cat([features, self.joint(features).relu().to(features.dtype)], dim=2)
