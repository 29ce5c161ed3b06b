"""The convolutional parts around the transformer: context before it, and fusion after it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.models import BatchNorm

COORDINATES = 8


def coordinates(like: Tensor) -> Tensor:
    """Return N x 8 x H x W: a cell's left, top, right, bottom, centre x and y, 1 / W and 1 / H."""
    height, width = like.shape[-2:]
    x = torch.linspace(-1, 1, width + 1, device=like.device)
    y = torch.linspace(-1, 1, height + 1, device=like.device)[:, None]
    left, top, right, bottom = x[:-1], y[:-1], x[1:], y[1:]
    sizes = [x.new_full((1,), 1 / width), x.new_full((1,), 1 / height)]
    channels = [left, top, right, bottom, (left + right) / 2, (top + bottom) / 2, *sizes]
    cells = torch.stack(torch.broadcast_tensors(*channels), dim=-1).to(like.dtype)
    return cells.repeat(len(like), 1, 1, 1).permute(0, 3, 1, 2)


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=False)


def conv(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


def conv_norm_relu(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, 1, padding, dilation, bias=False)
    return nn.Sequential(convolution, BatchNorm(outputs), nn.ReLU(inplace=True))


class Context(nn.Module):
    """Atrous spatial pyramid pooling, and then two convolutions that also see coordinates."""

    def __init__(self, inputs: int, width: int, dilations: Sequence[int], dropout: float) -> None:
        super().__init__()
        dilated = [conv_norm_relu(inputs, width, 3, dilation) for dilation in dilations]
        self.branches = nn.ModuleList([conv_norm_relu(inputs, width, 1), *dilated])
        self.pooled = conv_norm_relu(inputs, width, 1)
        self.merge = conv_norm_relu((len(dilations) + 2) * width, width, 1)
        self.dropout = nn.Dropout(dropout)
        self.place = nn.Sequential(
            conv(width + COORDINATES, width, 3), nn.ReLU(inplace=True), conv(width, width, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        local = [branch(x) for branch in self.branches]
        whole = self.pooled(x.mean((2, 3), keepdim=True)).expand_as(local[0])
        x = self.dropout(self.merge(torch.cat([*local, whole], dim=1)))
        return self.place(torch.cat([x, coordinates(x)], dim=1))


class _GuidedStream(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.reduce = conv(inputs, width, 1)
        self.mix = conv(2 * width + COORDINATES, width, 3)
        self.gate = conv(width, 1, 1)

    def forward(self, stage: Tensor, shared: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
        enhanced = guide * self.mix(torch.cat([self.reduce(stage), shared], dim=1))
        return enhanced, self.gate(enhanced).sigmoid()


class GuidedFusion(nn.Module):
    """One level of the decoder. The sentence picks features, and each stream gates the other."""

    def __init__(self, appearance_width: int, motion_width: int, width: int) -> None:
        super().__init__()
        self.guide = nn.Linear(width, width)
        self.appearance = _GuidedStream(appearance_width, width)
        self.motion = _GuidedStream(motion_width, width)
        self.merge = conv(2 * width, width, 3)
        self.refine = nn.Sequential(
            nn.ReLU(), conv(width, width, 3), nn.ReLU(inplace=True), conv(width, width, 3)
        )

    def forward(
        self, state: Tensor, appearance: Tensor, motion: Tensor, sentence: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new state and both streams before their gates, at the size of the streams."""
        state = resize(state, appearance.shape[-2:])
        shared = torch.cat([state, coordinates(state)], dim=1)
        guide = self.guide(sentence)[..., None, None]
        appearance, appearance_gate = self.appearance(appearance, shared, guide)
        motion, motion_gate = self.motion(motion, shared, guide)
        gated = [appearance * (1 + motion_gate), motion * (1 + appearance_gate)]
        merged = self.merge(torch.cat(gated, dim=1))
        return merged + self.refine(merged), appearance, motion


class PixelEmbedding(nn.Module):
    """Turns one stream's decoder levels into a vector for each cell of the finest."""

    def __init__(self, width: int, levels: int, outputs: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(conv(width, outputs, 1) for _ in range(levels))
        self.project = conv(levels * outputs, outputs, 1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        size = maps[-1].shape[-2:]
        parts = [resize(level(x).relu(), size) for level, x in zip(self.levels, maps, strict=True)]
        return self.project(torch.cat(parts, dim=1))
