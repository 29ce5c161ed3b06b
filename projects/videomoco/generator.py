"""The network that scores a clip's frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.models import BatchNorm

_LSTM_UNITS = 64
_ROUNDS = 3


class Pyramid(nn.Module):
    """Atrous spatial pyramid pooling, without any activation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pooled = nn.Conv2d(channels, channels, 1)
        dilated = (nn.Conv2d(channels, channels, 3, padding=d, dilation=d) for d in (6, 12, 18))
        self.branches = nn.ModuleList([nn.Conv2d(channels, channels, 1), *dilated])
        self.join = nn.Conv2d(5 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        overall = self.pooled(x.mean((2, 3), keepdim=True)).expand(x.shape)
        return self.join(torch.cat([overall, *(branch(x) for branch in self.branches)], 1))


class FrameScorer(nn.Module):
    """For clips of `frames` frames. The LSTM's size follows from `crop`, but any picture fits."""

    def __init__(self, frames: int, crop: int) -> None:
        super().__init__()
        channels = 3 * frames
        # A round of `block` takes a pixel off each side's length, and one of `shrink` halves it.
        self.side = max((crop - _ROUNDS) // 2**_ROUNDS, 1)
        self.block = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, dilation=2, bias=False),
            BatchNorm(channels, eps=1e-3),
            nn.ReLU(),
            nn.MaxPool2d(2, stride=1, padding=1),
        )
        self.pyramid = Pyramid(channels)
        self.reduce = _convolution(channels, frames)
        self.shrink = _convolution(frames, frames)
        self.lstm = nn.LSTM(self.side**2, _LSTM_UNITS, batch_first=True, bidirectional=True)
        self.score = nn.Linear(2 * _LSTM_UNITS, frames)

    def forward(self, clips: Tensor) -> Tensor:
        """Turn N x 3 x T x H x W into N x T scores, as logits."""
        x = clips.flatten(1, 2)
        for _ in range(_ROUNDS):
            x = self.block(x)
        x = self.reduce(self.pyramid(x))
        for _ in range(_ROUNDS):
            x = F.avg_pool2d(self.shrink(self.shrink(x)), min(2, *x.shape[2:]))
        if x.shape[2:] != (self.side, self.side):
            x = F.adaptive_avg_pool2d(x, self.side)
        # In half precision the scores would tie.
        with torch.autocast(x.device.type, enabled=False):
            steps, _ = self.lstm(x.flatten(2).to(self.score.weight.dtype))
            return self.score(steps[:, -1])


def _convolution(channels_in: int, channels_out: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels_in, channels_out, 3, padding=1), BatchNorm(channels_out), nn.ReLU()
    )
