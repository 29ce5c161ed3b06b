"""ActionFormer (Zhang, Wu and Li, 2022): a transformer that localises events in time.

The network reads a video's sequence of features and builds a pyramid of levels, each half as long
as the level below. At every point of every level it predicts class logits, and the distances to the
event's start and end.

Tensors are N x T x C. `valid` is an N x T boolean mask that is False for padding. Time is counted
in feature steps: feature i lies at time i.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config.defaults.localisation import ATTENTION_HEADS
from slowvid.models.layers.common import drop_path

# The probability that the classifier gives each class at first, as is usual with the focal loss.
_PRIOR_PROBABILITY = 0.01


class Points(NamedTuple):
    """The network's predictions at the P points of all pyramid levels."""

    #: Both have the shape P: each point's time, and the stride of its level.
    times: Tensor
    strides: Tensor
    #: N x P. Padding is False.
    valid: Tensor
    #: N x P x classes.
    logits: Tensor
    #: N x P x 2: the distances back to the event's start and on to its end, in strides.
    distances: Tensor


class _MaskedConv(nn.Conv1d):
    """A convolution over time that treats padded steps as zeros, like the steps beyond the ends."""

    def __init__(
        self, dim_in: int, dim_out: int, stride: int = 1, groups: int = 1, bias: bool = False
    ) -> None:
        super().__init__(dim_in, dim_out, 3, stride, padding=1, groups=groups, bias=bias)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward((x * valid[..., None]).mT).mT


class _ConvTower(nn.Module):
    """Two layers of convolution, layer norm and ReLU."""

    def __init__(self, dim_in: int, width: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(_MaskedConv(channels, width) for channels in (dim_in, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, valid)).relu()
        return x


class _Head(nn.Module):
    """Predicts `dim_out` values at each step. The last layer's bias starts at `bias`."""

    def __init__(self, width: int, dim_out: int, bias: float) -> None:
        super().__init__()
        self.tower, self.projection = (
            _ConvTower(width, width),
            _MaskedConv(width, dim_out, bias=True),
        )
        nn.init.constant_(self.projection.get_parameter("bias"), bias)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        return self.projection(self.tower(x, valid), valid).float()


def local_attention(
    queries: Tensor, keys: Tensor, values: Tensor, valid: Tensor, radius: int
) -> Tensor:
    """Attend only to the steps within `radius`, at a cost that is linear in T.

    The queries are cut into blocks of `radius` steps. Each block is compared with the keys of the
    same block and of its two neighbours.

    Args:
        queries: N x heads x T x C.
        keys: N x heads x T x C.
        values: N x heads x T x C.
        valid: N x T, False for padding.
        radius: The largest distance between a query and a key that it attends to.

    Returns:
        N x heads x T x C.
    """
    length = queries.shape[2]
    end_padding = -length % radius

    def neighbourhoods(x: Tensor) -> Tensor:
        return functional.pad(x, (0, 0, radius, end_padding + radius)).unfold(2, 3 * radius, radius)

    blocks = functional.pad(queries, (0, 0, 0, end_padding)).unflatten(2, (-1, radius))
    logits = blocks @ neighbourhoods(keys) / math.sqrt(queries.shape[3])
    key_positions = torch.arange(-radius, 2 * radius, device=queries.device)
    query_positions = key_positions[radius : 2 * radius, None]
    offsets = (key_positions - query_positions).abs()
    is_valid_key = neighbourhoods(valid[:, None, :, None])
    # A padded step attends to itself, so that no row of the softmax is empty.
    is_attended = ((offsets <= radius) & is_valid_key) | (offsets == 0)
    weights = logits.masked_fill(~is_attended, -math.inf).softmax(-1)
    return (weights @ neighbourhoods(values).mT).flatten(2, 3)[:, :, :length]


class _Block(nn.Module):
    """A transformer block with local attention. With a stride of 2, it halves the sequence."""

    def __init__(self, width: int, radius: int, stride: int, drop_rate: float) -> None:
        super().__init__()
        self.radius, self.stride = radius, stride
        self.norm = nn.LayerNorm(width)
        # One depthwise convolution and one linear layer each for the queries, keys and values.
        self.convs = nn.ModuleList(
            _MaskedConv(width, width, stride, groups=width) for _ in range(3)
        )
        self.linears = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width)) for _ in range(3)
        )
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.attention_scale = nn.Parameter(torch.full((width,), 1e-4))
        self.mlp_scale = nn.Parameter(torch.full((width,), 1e-4))
        self.drop_path = drop_path(drop_rate)

    def forward(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.norm(x)
        queries, keys, values = (
            linear(conv(normed, valid)).unflatten(2, (ATTENTION_HEADS, -1)).transpose(1, 2)
            for conv, linear in zip(self.convs, self.linears, strict=True)
        )
        if self.stride > 1:
            # The shortcut is max-pooled, and padding must never be the maximum.
            x = x.where(valid[..., None], -math.inf)
            x = functional.max_pool1d(x.mT, kernel_size=3, stride=self.stride, padding=1).mT
            valid = valid[:, :: self.stride]
            x = x.where(valid[..., None], 0)
        attended = local_attention(queries, keys, values, valid, self.radius)
        attended = self.output(attended.transpose(1, 2).flatten(2))
        x = x + self.drop_path(self.attention_scale * attended)
        return x + self.drop_path(self.mlp_scale * self.mlp(x)), valid


class ActionFormer(nn.Module):
    """The localisation network. No output depends on padding, or on steps beyond `reach`.

    Args:
        inputs: The size of a feature vector.
        classes: The number of event classes.
        width: The number of channels inside the network.
        levels: The number of pyramid levels.
        window: The width of the attention window, in steps of a level.
        dropout: The dropout probability of the input features.
        drop_rate: The stochastic depth probability of each block.
    """

    #: The input is standardised as `(features - centre) * scale`.
    centre: Tensor
    scale: Tensor
    #: The mean number of positive points in a training crop. It is 0 until the task has measured
    #: it.
    usual_positives: Tensor

    def __init__(
        self,
        inputs: int,
        classes: int,
        width: int,
        levels: int,
        window: int,
        dropout: float = 0.0,
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.register_buffer("usual_positives", torch.zeros(()))
        self.dropout = nn.Dropout(dropout)
        self.embedding = _ConvTower(inputs, width)
        strides = [1, 1] + [2] * (levels - 1)
        self.blocks = nn.ModuleList(
            _Block(width, window // 2, stride, drop_rate) for stride in strides
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(levels))
        prior_logit = math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))
        self.head = _Head(width, classes, bias=prior_logit)
        # The distances start above 0, where their ReLU passes a gradient.
        self.boundaries = _Head(width, 2, bias=1.0)
        self.level_scales = nn.Parameter(torch.ones(levels))
        #: The receptive field's radius in steps, as a multiple of the top level's stride.
        self.reach = (window + 6) * 2 ** (levels - 1)

    def forward(self, features: Tensor, valid: Tensor) -> Points:
        """Predict at the points of all levels, from N x T x `inputs` features."""
        x = self.embedding(self.dropout((features - self.centre) * self.scale), valid)
        x, valid = self.blocks[0](x, valid)
        levels = []
        for level, (block, norm) in enumerate(zip(self.blocks[1:], self.norms, strict=True)):
            x, valid = block(x, valid)
            normed, steps = norm(x), torch.arange(x.shape[1], device=x.device)
            distances = (self.level_scales[level] * self.boundaries(normed, valid)).relu()
            strides = torch.full_like(steps, 2**level)
            logits = self.head(normed, valid)
            levels.append(Points(steps * strides, strides, valid, logits, distances))
        return Points(
            times=torch.cat([points.times for points in levels]),
            strides=torch.cat([points.strides for points in levels]),
            valid=torch.cat([points.valid for points in levels], dim=1),
            logits=torch.cat([points.logits for points in levels], dim=1),
            distances=torch.cat([points.distances for points in levels], dim=1),
        )

    def forward_in_chunks(self, features: Tensor) -> Iterator[Points]:
        """Run over one video's T x C features in overlapping chunks, to bound the memory.

        Together, the yielded points are the same as those of a single `forward` call.
        """
        chunk_length = 4 * self.reach
        for start in range(0, len(features), chunk_length):
            end = start + chunk_length
            context_start = max(start - self.reach, 0)
            chunk = features[None, context_start : end + self.reach]
            points = self(chunk, chunk.new_ones(chunk.shape[:2], dtype=torch.bool))
            times = points.times + context_start
            keep = (times >= start) & (times < end)
            yield Points(
                times=times[keep],
                strides=points.strides[keep],
                valid=points.valid[:, keep],
                logits=points.logits[:, keep],
                distances=points.distances[:, keep],
            )
