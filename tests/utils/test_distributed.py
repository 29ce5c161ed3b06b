import os

import pytest
import torch

from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from tests.support import on_ranks


def refuse():
    raise UserError("only the master saw this")


def collectives():
    rank = du.get_rank()
    mine = torch.tensor([rank + 1.0], requires_grad=True)
    (du.all_gather_with_grad(mine) * (rank + 1)).square().sum().backward()
    summed = torch.tensor([rank + 1.0], requires_grad=True)
    (du.all_reduce_with_grad(summed) * (rank + 1)).sum().backward()
    with pytest.raises(UserError, match="only the master"):
        du.on_master(refuse)
    local = du.get_local_group()
    return {
        "equal": du.all_gather([torch.full((2, 1), rank)])[0].flatten().tolist(),
        "unequal": [len(part) for part in du.all_gather_unaligned(torch.zeros(rank))],
        **{
            op: du.all_reduce([torch.tensor(float(rank))], op=op)[0].item()
            for op in ("mean", "sum", "max")
        },
        "gather_gradient": mine.grad.item(),
        "reduce_gradient": summed.grad.item(),
        "local": du.all_gather([torch.tensor(rank)], local)[0].tolist(),
        "local_rank": du.get_local_rank(),
        "master": du.on_master(lambda: rank),
    }


@pytest.mark.parametrize(("size", "local_size"), [(1, 1), (4, 2)])
def test_collectives(size, local_size):
    results = on_ranks(collectives, size, local_size=local_size) if size > 1 else [collectives()]
    ranks = list(range(size))
    for rank, result in enumerate(results):
        assert result == {
            "equal": sorted(ranks * 2),
            "unequal": ranks,
            "mean": sum(ranks) / size,
            "sum": sum(ranks),
            "max": size - 1,
            "gather_gradient": sum(2 * (rank + 1) * (other + 1) ** 2 for other in ranks),
            "reduce_gradient": sum(other + 1 for other in ranks),
            "local": [other for other in ranks if other // local_size == rank // local_size],
            "local_rank": rank % local_size,
            "master": 0,
        }


def _join_through_a_missing_interface():
    du.destroy()
    os.environ["GLOO_SOCKET_IFNAME"] = "no_such_card"
    with pytest.raises(UserError, match="set GLOO_SOCKET_IFNAME"):
        du.init("gloo", torch.distributed.HashStore(), 0, 1, seconds=5)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    du.init("gloo", torch.distributed.HashStore(), 0, 1, seconds=5)
    return torch.distributed.is_initialized()


def test_a_failed_gloo_connection_names_the_setting_that_fixes_it():
    assert on_ranks(_join_through_a_missing_interface, 1) == [True]
