"""The convolutional layers around the transformer: ASPP before it, and the decoder after it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.models import BatchNorm

COORDINATE_CHANNELS = 8


def coordinates(like: Tensor) -> Tensor:
    """Return coordinate channels, N x 8 x H x W, for a feature map `like`, N x C x H x W.

    They are each cell's left, top, right and bottom edge and its centre's x and y, all from -1
    to 1, and then 1 / W and 1 / H.
    """
    height, width = like.shape[-2:]
    x = torch.linspace(-1, 1, width + 1, device=like.device)
    y = torch.linspace(-1, 1, height + 1, device=like.device)[:, None]
    left, top, right, bottom = x[:-1], y[:-1], x[1:], y[1:]
    sizes = [x.new_full((1,), 1 / width), x.new_full((1,), 1 / height)]
    channels = [left, top, right, bottom, (left + right) / 2, (top + bottom) / 2, *sizes]
    cells = torch.stack(torch.broadcast_tensors(*channels), dim=-1).to(like.dtype)
    return cells.repeat(len(like), 1, 1, 1).permute(0, 3, 1, 2)


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize N x C x H x W bilinearly to `size`, a height and a width."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=False)


def conv(in_channels: int, out_channels: int, kernel: int) -> nn.Conv2d:
    """Return a convolution that keeps the height and width."""
    return nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2)


def conv_norm_relu(
    in_channels: int, out_channels: int, kernel: int, dilation: int = 1
) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel, padding=padding, dilation=dilation, bias=False
    )
    return nn.Sequential(convolution, BatchNorm(out_channels), nn.ReLU(inplace=True))


class AsppContext(nn.Module):
    """Atrous spatial pyramid pooling, and then two convolutions that also see coordinates."""

    def __init__(
        self, in_channels: int, width: int, dilations: Sequence[int], dropout: float
    ) -> None:
        super().__init__()
        dilated = [conv_norm_relu(in_channels, width, 3, dilation) for dilation in dilations]
        self.branches = nn.ModuleList([conv_norm_relu(in_channels, width, 1), *dilated])
        self.pooled = conv_norm_relu(in_channels, width, 1)
        self.merge = conv_norm_relu((len(dilations) + 2) * width, width, 1)
        self.dropout = nn.Dropout(dropout)
        self.place = nn.Sequential(
            conv(width + COORDINATE_CHANNELS, width, 3),
            nn.ReLU(inplace=True),
            conv(width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map N x in_channels x H x W to N x width x H x W."""
        local = [branch(x) for branch in self.branches]
        image_level = self.pooled(x.mean((2, 3), keepdim=True)).expand_as(local[0])
        x = self.dropout(self.merge(torch.cat([*local, image_level], dim=1)))
        return self.place(torch.cat([x, coordinates(x)], dim=1))


class _GuidedStream(nn.Module):
    """The appearance or the motion half of a `GuidedFusion`."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = conv(in_channels, width, 1)
        self.mix = conv(2 * width + COORDINATE_CHANNELS, width, 3)
        self.gate = conv(width, 1, 1)

    def forward(self, stage: Tensor, shared: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features weighted by the sentence, and a spatial gate, N x 1 x H x W."""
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
        """Fuse one ResNet stage of both streams into the decoder's state.

        Args:
            state: The coarser level's output, N x width x h x w.
            appearance: The appearance ResNet's features, N x appearance_width x H x W.
            motion: The motion ResNet's features, N x motion_width x H x W.
            sentence: The sentence's vector, N x width.

        Returns:
            The new state, and the appearance and motion features before gating. Each of the three
            is N x width x H x W.
        """
        state = resize(state, appearance.shape[-2:])
        shared = torch.cat([state, coordinates(state)], dim=1)
        guide = self.guide(sentence)[..., None, None]
        appearance, appearance_gate = self.appearance(appearance, shared, guide)
        motion, motion_gate = self.motion(motion, shared, guide)
        gated = [appearance * (1 + motion_gate), motion * (1 + appearance_gate)]
        merged = self.merge(torch.cat(gated, dim=1))
        return merged + self.refine(merged), appearance, motion


class PixelEmbedding(nn.Module):
    """Merges one stream's decoder levels into an embedding for each cell of the finest level."""

    def __init__(self, width: int, levels: int, out_channels: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(conv(width, out_channels, 1) for _ in range(levels))
        self.project = conv(levels * out_channels, out_channels, 1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Map a list of N x width x h x w, coarse to fine, to N x out_channels x H x W."""
        size = maps[-1].shape[-2:]
        parts = [resize(level(x).relu(), size) for level, x in zip(self.levels, maps, strict=True)]
        return self.project(torch.cat(parts, dim=1))
