"""An exponential moving average of a network's weights."""

import copy

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from slowvid.utils.tensors import local_shard


class ModelEma:
    """`average` follows the parameters slowly and copies the buffers."""

    def __init__(self, net: nn.Module, decay: float) -> None:
        self.net = net
        self.average = copy.deepcopy(net).requires_grad_(False)
        self._blend = get_ema_multi_avg_fn(decay)

    @torch.no_grad()
    def update(self) -> None:
        slow, fast = (list(map(local_shard, net.parameters())) for net in (self.average, self.net))
        self._blend(slow, fast, None)
        for ours, theirs in zip(self.average.buffers(), self.net.buffers(), strict=True):
            ours.copy_(theirs)
