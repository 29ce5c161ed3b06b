"""VideoMoCo's generator: a network that scores a clip's frames, to choose the frames to drop."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.models import BatchNorm

_LSTM_UNITS = 64
# How often `block` and the downsampling by `shrink` are each applied, with shared weights.
_REPEATS = 3


class AtrousPyramid(nn.Module):
    """Atrous spatial pyramid pooling, without any activation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pooled = nn.Conv2d(channels, channels, 1)
        self.branches = nn.ModuleList([nn.Conv2d(channels, channels, 1)])
        for dilation in (6, 12, 18):
            self.branches.append(
                nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
            )
        self.join = nn.Conv2d(5 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pooled(x.mean((2, 3), keepdim=True)).expand(x.shape)
        return self.join(torch.cat([pooled, *(branch(x) for branch in self.branches)], 1))


class FrameScorer(nn.Module):
    """Scores each frame of a clip, with 2-D convolutions on the stacked frames and then an LSTM.

    Args:
        frames: The number of frames in a clip.
        crop: The side of a training crop, which sets the LSTM's input size. Clips of another size
            work too, since their feature maps are pooled to fit.
    """

    def __init__(self, frames: int, crop: int) -> None:
        super().__init__()
        channels = 3 * frames
        # The side of the last feature map. Each pass through `block` makes the side one pixel
        # shorter, and each pooling after `shrink` halves it.
        self.side = max((crop - _REPEATS) // 2**_REPEATS, 1)
        self.block = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, dilation=2, bias=False),
            BatchNorm(channels, eps=1e-3),
            nn.ReLU(),
            nn.MaxPool2d(2, stride=1, padding=1),
        )
        self.pyramid = AtrousPyramid(channels)
        self.reduce = _conv_norm_relu(channels, frames)
        self.shrink = _conv_norm_relu(frames, frames)
        self.lstm = nn.LSTM(self.side**2, _LSTM_UNITS, batch_first=True, bidirectional=True)
        self.score = nn.Linear(2 * _LSTM_UNITS, frames)

    def forward(self, clips: Tensor) -> Tensor:
        """Map clips, N x 3 x T x H x W, to a logit for each frame, N x T."""
        x = clips.flatten(1, 2)
        for _ in range(_REPEATS):
            x = self.block(x)
        x = self.reduce(self.pyramid(x))
        for _ in range(_REPEATS):
            x = F.avg_pool2d(self.shrink(self.shrink(x)), min(2, *x.shape[2:]))
        if x.shape[2:] != (self.side, self.side):
            x = F.adaptive_avg_pool2d(x, self.side)
        # In half precision the scores would tie.
        with torch.autocast(x.device.type, enabled=False):
            steps, _ = self.lstm(x.flatten(2).to(self.score.weight.dtype))
            return self.score(steps[:, -1])


def _conv_norm_relu(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1), BatchNorm(out_channels), nn.ReLU()
    )
