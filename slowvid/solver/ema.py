"""An exponential moving average of a network's weights."""

import copy

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from slowvid.utils.tensors import local_shard


class ModelEma:
    """Keeps `average`, a copy of `net` whose parameters are a moving average of the parameters.

    Buffers, such as batch norm statistics, are copied and not averaged.
    """

    def __init__(self, net: nn.Module, decay: float) -> None:
        self.net = net
        self.average = copy.deepcopy(net).requires_grad_(False)
        self._update_average = get_ema_multi_avg_fn(decay)

    @torch.no_grad()
    def update(self) -> None:
        """Set `average = decay * average + (1 - decay) * net`. Call this after each step."""
        averages = [local_shard(parameter) for parameter in self.average.parameters()]
        parameters = [local_shard(parameter) for parameter in self.net.parameters()]
        self._update_average(averages, parameters, None)
        for target, source in zip(self.average.buffers(), self.net.buffers(), strict=True):
            target.copy_(source)
