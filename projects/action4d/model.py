"""The Action4D network: gated 3-D convolutions on each frame, and an attention LSTM over time.

Its parameters have the names that they have in the original code's checkpoints.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.models import BatchNorm

#: The input value of an occupied cell. An empty cell is 0.
OCCUPIED = 20.0


class GatedConv(nn.Module):
    """A 3 x 3 x 3 convolution whose output is scaled by a learnt gate at each voxel."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv3d(in_channels, out_channels, 3, padding=1)
        self.conv_mask = nn.Conv3d(in_channels, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map N x in_channels x X x Y x Z to N x out_channels x X x Y x Z."""
        # The gate is the first channel of a softmax over the two outputs of `conv_mask`. That
        # equals the sigmoid of their difference, which needs only one output.
        weight, bias = self.conv_mask.weight.flatten(1), self.conv_mask.bias
        assert bias is not None
        gate = F.linear(x.movedim(1, -1), weight[:1] - weight[1:], bias[:1] - bias[1:]).sigmoid()
        return (self.conv(x).movedim(1, -1) * gate).movedim(-1, 1)


class MaxPoolByTwo(nn.Module):
    """3-D max pooling by 2, rounding down. An axis that has only one cell left is not pooled."""

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool3d(x, [min(side, 2) for side in x.shape[2:]])


class Action4D(nn.Module):
    """Labels every step of a sequence of occupancy volumes, from present and past frames alone.

    No weight depends on the size of the grid.

    Args:
        num_classes: The number of actions.
        channels: The output width of each convolutional block. Each block halves the grid.
        hidden: The width of the LSTM and of the embeddings.
        dropout: The dropout probability after the convolutions and before the classifier.
    """

    #: The number of frames in a training window. `load_model` sets it from the checkpoint.
    window = 10
    #: The config options of the checkpoint that `load_model` read, for `Runner.as_saved`.
    saved_options: Mapping[str, Any] = {}
    #: What `Runner` compiles for online recognition.
    inference_methods = ("encode", "decode")

    def __init__(
        self,
        num_classes: int = 17,
        channels: Sequence[int] = (64, 128, 256, 256),
        hidden: int = 512,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in itertools.pairwise([1, *channels]):
            # ReLU and max pooling commute, and after pooling ReLU has an eighth of the work.
            layers += [
                GatedConv(in_channels, out_channels),
                BatchNorm(out_channels),
                MaxPoolByTwo(),
                nn.ReLU(),
            ]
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
        """Label every step of a batch of windows.

        Args:
            volumes: N x T x X x Y x Z, of any dtype. Each positive cell is occupied.

        Returns:
            The logits, N x T x num_classes, and unit-length embeddings, N x T x hidden.
        """
        batch_and_time = volumes.shape[:2]
        local, overall = self.encode(volumes.flatten(0, 1))
        local = local.unflatten(0, batch_and_time)
        overall = overall.unflatten(0, batch_and_time)
        logits, states = self.decode(local, overall)
        return logits, F.normalize(self.semantic(states).float(), dim=-1)

    def encode(self, volumes: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the features of single frames.

        Args:
            volumes: N x X x Y x Z, of any dtype. Each positive cell is occupied.

        Returns:
            The local features, N x P x C, for the P cells of the pooled grid, and the global
            features, N x C. C is the width of the last block.
        """
        x = (volumes > 0).to(self.semantic.weight.dtype) * OCCUPIED
        # Adding the channel axis last and then moving it gives the channels-last memory format.
        maps = self.features(x.unsqueeze(-1).movedim(-1, 1))
        return maps.movedim(1, -1).flatten(1, 3), self.fea_g(maps).amax((2, 3, 4))

    def decode(self, local: Tensor, overall: Tensor) -> tuple[Tensor, Tensor]:
        """Run the attention LSTM and the classifier over windows of encoded frames.

        Args:
            local: The local features from `encode`, N x T x P x C.
            overall: The global features from `encode`, N x T x C.

        Returns:
            The logits, N x T x num_classes, and the LSTM's hidden states, N x T x hidden.
        """
        state = cell = local.new_zeros(len(local), self.lstm.hidden_size)
        states = []
        for frame_features in local.unbind(1):
            # The bilinear layer `att` scores each of the P cells against the previous state.
            query = F.linear(state, self.att.weight[0])  # N x C
            attention = (frame_features @ query[:, :, None] + self.att.bias).softmax(1)
            state, cell = self.lstm((attention * frame_features).sum(1), (state, cell))
            states.append(state)
        history = torch.stack(states, 1)
        return self.classifier_att(torch.cat([history, overall], -1)), history
