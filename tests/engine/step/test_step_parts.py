import torch
from torch import nn

from slowvid.engine.step.precise_norm import update_norm_statistics
from slowvid.models.precision import Precision
from slowvid.tasks import Task
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from tests.support import on_ranks

CPU = torch.device("cpu")


def clock(step):
    return Clock(step, 9, 0, 1, step, 9)


def batches(rank):
    generator = torch.Generator().manual_seed(rank)
    return [torch.randn(n + rank, 3, 4, generator=generator) * n + 10 * rank for n in (2, 5)]


def precise_statistics():
    class Forward(Task):
        def train_step(self, nets, batch, step):
            step.backward(nets["model"](batch["x"]).sum())

    norm = nn.BatchNorm1d(3)
    mine = [{"x": x} for x in batches(du.get_rank())]
    update_norm_statistics(Forward(None), {"model": norm}, mine, clock(0), Precision(CPU))
    return norm.state_dict()


def test_precise_norm_statistics_cover_every_rank():
    variance, mean = torch.var_mean(torch.cat(batches(0) + batches(1)), (0, 2), correction=0)
    for state in on_ranks(precise_statistics, 2):
        torch.testing.assert_close(state["running_mean"], mean)
        torch.testing.assert_close(state["running_var"], variance)
        assert state["num_batches_tracked"] == 0
