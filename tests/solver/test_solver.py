import copy

import pytest
import torch
from torch import nn

from slowvid.solver.solver import build_solvers
from slowvid.utils.clock import Clock
from tests.support import make_config

NORM_DECAY = ("BN.WEIGHT_DECAY", 0.5)


def build(**solver):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    cfg = make_config("SOLVER", {"LR_POLICY": "constant", **solver}, *NORM_DECAY)
    return net, build_solvers({"model": net}, cfg)["model"]


def backward(net, solver, step=0):
    solver.prepare(Clock(step, 9, 0, 1, step, 9))
    net(torch.randn(8, 3)).square().sum().backward()


def test_decay_and_rate_by_parameter():
    net, solver = build(ZERO_WD_1D_PARAM=True, LR_MULTIPLIERS=[["2", 0.25]])
    backward(net, solver)
    groups = solver.optimizer.param_groups
    found = {name: (g["weight_decay"], g["lr"]) for g in groups for name in g["param_names"]}
    assert found == {
        "0.weight": (1e-4, 0.1),
        "0.bias": (0, 0.1),
        "1.weight": (0.5, 0.1),
        "1.bias": (0.5, 0.1),
        "2.weight": (1e-4, 0.025),
        "2.bias": (0, 0.025),
    }


@pytest.mark.parametrize("method", ["sgd", "adam", "adamw"])
def test_freezing_follows_the_clock(method):
    net, solver = build(FREEZE=[["0", 3]], OPTIMIZING_METHOD=method)
    assert type(solver.optimizer).__name__.lower() == method
    for step, moves in [(2, False), (7, True)]:
        before = net[0].weight.clone()
        backward(net, solver, step)
        solver.optimizer.step()
        assert torch.equal(before, net[0].weight) != moves


def test_a_layer_thaws_under_fused_sgd_after_a_resume_from_plain_sgd():
    net, plain = build(FREEZE=[["0", 2]])
    backward(net, plain)
    plain.optimizer.step()
    twin = copy.deepcopy(net).requires_grad_(True)
    cfg = make_config("SOLVER", {"LR_POLICY": "constant", "FREEZE": [["0", 2]]}, *NORM_DECAY)
    fused = build_solvers({"model": twin}, cfg, fused=True)["model"]
    fused.load_state_dict(plain.optimizer.state_dict())
    for network, solver in ((net, plain), (twin, fused)):
        torch.manual_seed(1)
        for step in (1, 2, 3):
            backward(network, solver, step)
            solver.optimizer.step()
    torch.testing.assert_close(twin.state_dict(), net.state_dict())


@pytest.mark.parametrize(("key", "order"), [("CLIP_GRAD_L2NORM", 2), ("CLIP_GRAD_VAL", torch.inf)])
def test_clipping(key, order):
    net, solver = build(**{key: 0.01})
    backward(net, solver)

    def gradient():
        return torch.cat([parameter.grad.flatten() for parameter in net.parameters()])

    assert float(gradient().norm()) == pytest.approx(float(solver.clip()))
    assert float(gradient().norm(order)) == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize(
    ("key", "length"), [("WARMUP_EPOCHS", "MAX_EPOCH"), ("WARMUP_ITERS", "MAX_ITER")]
)
def test_a_warmup_that_fills_the_run_is_named(caplog, key, length):
    build(**{key: 34, length: 35})
    assert not caplog.text
    build(**{key: 34, length: 34})
    assert f"SOLVER.{key} is 34, but the run has 34" in caplog.text
