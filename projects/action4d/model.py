"""Action4D's network, under the parameter names of the original's checkpoints."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.models import BatchNorm

#: What an occupied cell is worth to the first layer.
OCCUPIED = 20.0


class GatedConv(nn.Module):
    """A 3 x 3 x 3 convolution whose output is scaled by a learnt gate at each voxel."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv3d(inputs, outputs, 3, padding=1)
        self.conv_mask = nn.Conv3d(inputs, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        # The first of two softmax values is the sigmoid of their difference.
        weight, bias = self.conv_mask.weight.flatten(1), self.conv_mask.bias
        assert bias is not None
        gate = F.linear(x.movedim(1, -1), weight[:1] - weight[1:], bias[:1] - bias[1:]).sigmoid()
        return (self.conv(x).movedim(1, -1) * gate).movedim(-1, 1)


class Halve(nn.Module):
    """Max pooling by 2, rounding down. A side that is down to one cell stays."""

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool3d(x, [min(side, 2) for side in x.shape[2:]])


class Action4D(nn.Module):
    """Labels every step of a sequence of occupancy volumes, from present and past frames alone.

    `channels` has a width for each block. No weight depends on the size of the grid.
    """

    #: The frames of the windows that it was trained on.
    window = 10

    def __init__(
        self,
        num_classes: int = 17,
        channels: Sequence[int] = (64, 128, 256, 256),
        hidden: int = 512,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise([1, *channels]):
            # ReLU and max pooling commute, and this order leaves ReLU an eighth of the cells.
            layers += [GatedConv(inputs, outputs), BatchNorm(outputs), Halve(), nn.ReLU()]
        width = channels[-1]
        self.features = nn.Sequential(*layers, nn.Dropout(dropout))
        self.fea_g = nn.Sequential(GatedConv(width, width), BatchNorm(width), nn.ReLU())
        self.att = nn.Bilinear(width, hidden, 1)
        self.lstm = nn.LSTMCell(width, hidden)
        self.semantic = nn.Linear(hidden, hidden)
        self.classifier_att = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(hidden + width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, num_classes),
        )

    def forward(self, volumes: Tensor) -> tuple[Tensor, Tensor]:
        """Turn N x T x X x Y x Z into N x T x classes logits and N x T x hidden unit embeddings."""
        local, overall = (
            x.unflatten(0, volumes.shape[:2]) for x in self.encode(volumes.flatten(0, 1))
        )
        logits, states = self.decode(local, overall)
        return logits, F.normalize(self.semantic(states).float(), dim=-1)

    def encode(self, volumes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the local vectors, N x places x C, and the global one, N x C, of single frames.

        `volumes` is N x X x Y x Z, of any type. Each positive cell is occupied.
        """
        x = (volumes > 0).to(self.semantic.weight.dtype) * OCCUPIED
        # With these strides every layer runs channels-last.
        maps = self.features(x.unsqueeze(-1).movedim(-1, 1))
        return maps.movedim(1, -1).flatten(1, 3), self.fea_g(maps).amax((2, 3, 4))

    def decode(self, local: Tensor, overall: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and LSTM states of windows, N x T x places x C and N x T x C."""
        state = cell = local.new_zeros(len(local), self.lstm.hidden_size)
        states = []
        for vectors in local.unbind(1):
            query = F.linear(state, self.att.weight[0])
            weights = (vectors @ query[:, :, None] + self.att.bias).softmax(1)
            state, cell = self.lstm((weights * vectors).sum(1), (state, cell))
            states.append(state)
        history = torch.stack(states, 1)
        return self.classifier_att(torch.cat([history, overall], -1)), history
