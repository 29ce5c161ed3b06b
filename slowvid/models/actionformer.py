"""ActionFormer (Zhang, Wu and Li, 2022): from a video's features to a segment at each point.

Tensors are N x T x C. Positions count steps: feature i lies at i.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config.defaults.localisation import ATTENTION_HEADS
from slowvid.models.layers.common import drop_path

_PRIOR = 0.01


class Points(NamedTuple):
    """What the network says at the P points of all levels."""

    #: P each: where a point lies, and its level's stride.
    times: Tensor
    strides: Tensor
    #: N x P. Padding is False.
    valid: Tensor
    #: N x P x classes.
    logits: Tensor
    #: N x P x 2: back to the start and on to the end, in strides.
    distances: Tensor


class _Conv(nn.Conv1d):
    """It sees zeros in place of padding, as it does beyond the ends."""

    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, groups: int = 1, bias: bool = False
    ) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1, groups=groups, bias=bias)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward((x * valid[..., None]).mT).mT


class _Tower(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(_Conv(count, width) for count in (inputs, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, valid)).relu()
        return x


class _Head(nn.Module):
    def __init__(self, width: int, outputs: int, bias: float) -> None:
        super().__init__()
        self.tower, self.projection = _Tower(width, width), _Conv(width, outputs, bias=True)
        nn.init.constant_(self.projection.get_parameter("bias"), bias)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        return self.projection(self.tower(x, valid), valid).float()


def local_attention(
    queries: Tensor, keys: Tensor, values: Tensor, valid: Tensor, radius: int
) -> Tensor:
    """Attend to the steps within `radius`, in N x heads x T x C, at a cost that is linear in T.

    Each block of `radius` queries meets the keys of its own block and of the two beside it.
    """
    length = queries.shape[2]
    rest = -length % radius

    def neighbourhoods(x: Tensor) -> Tensor:
        return functional.pad(x, (0, 0, radius, rest + radius)).unfold(2, 3 * radius, radius)

    blocks = functional.pad(queries, (0, 0, 0, rest)).unflatten(2, (-1, radius))
    logits = blocks @ neighbourhoods(keys) / math.sqrt(queries.shape[3])
    places = torch.arange(-radius, 2 * radius, device=queries.device)
    offsets = (places - places[radius : 2 * radius, None]).abs()
    # Padding attends to itself, so that no row is empty.
    seen = (offsets <= radius) & neighbourhoods(valid[:, None, :, None]) | (offsets == 0)
    weights = logits.masked_fill(~seen, -math.inf).softmax(-1)
    return (weights @ neighbourhoods(values).mT).flatten(2, 3)[:, :, :length]


class _Block(nn.Module):
    def __init__(self, width: int, radius: int, stride: int, drop_rate: float) -> None:
        super().__init__()
        self.radius, self.stride = radius, stride
        self.norm = nn.LayerNorm(width)
        # Of the queries, keys and values.
        self.convs = nn.ModuleList(_Conv(width, width, stride, groups=width) for _ in range(3))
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
            x = functional.max_pool1d(x.where(valid[..., None], -math.inf).mT, 3, self.stride, 1).mT
            valid = valid[:, :: self.stride]
            x = x.where(valid[..., None], 0)
        mixed = local_attention(queries, keys, values, valid, self.radius)
        x = x + self.drop_path(self.attention_scale * self.output(mixed.transpose(1, 2).flatten(2)))
        return x + self.drop_path(self.mlp_scale * self.mlp(x)), valid


class ActionFormer(nn.Module):
    """No output depends on padding, or on steps more than `reach` away."""

    #: What standardises the features.
    centre: Tensor
    scale: Tensor
    #: How many points of a training crop are positive, on average. 0 until it has seen data.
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
        self.embedding = _Tower(inputs, width)
        strides = [1, 1] + [2] * (levels - 1)
        self.blocks = nn.ModuleList(_Block(width, window // 2, it, drop_rate) for it in strides)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(levels))
        self.head = _Head(width, classes, bias=math.log(_PRIOR / (1 - _PRIOR)))
        self.boundaries = _Head(width, 2, bias=1.0)  # Above 0, where ReLU passes a gradient.
        self.level_scales = nn.Parameter(torch.ones(levels))
        #: A multiple of the top level's stride.
        self.reach = (window + 6) * 2 ** (levels - 1)

    def forward(self, features: Tensor, valid: Tensor) -> Points:
        x = self.embedding(self.dropout((features - self.centre) * self.scale), valid)
        x, valid = self.blocks[0](x, valid)
        levels = []
        for level, (block, norm) in enumerate(zip(self.blocks[1:], self.norms, strict=True)):
            x, valid = block(x, valid)
            normed, steps = norm(x), torch.arange(x.shape[1], device=x.device)
            distances = (self.level_scales[level] * self.boundaries(normed, valid)).relu()
            strides = torch.full_like(steps, 2**level)
            levels.append((steps * strides, strides, valid, self.head(normed, valid), distances))
        parts = zip(*levels, strict=True)
        return Points(*(torch.cat(part, dim=min(part[0].ndim - 1, 1)) for part in parts))

    def in_stretches(self, features: Tensor) -> Iterator[Points]:
        """Yield the points of one video, T x C, as one pass would give them, in bounded memory."""
        span = 4 * self.reach
        for start in range(0, len(features), span):
            first = max(start - self.reach, 0)
            part = features[None, first : start + span + self.reach]
            times, strides, *rest = self(part, part.new_ones(part.shape[:2], dtype=torch.bool))
            times = times + first
            own = (times >= start) & (times < start + span)
            yield Points(times[own], strides[own], *(it[:, own] for it in rest))
