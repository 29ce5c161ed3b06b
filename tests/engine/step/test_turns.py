"""A `train_step` that yields, so that one network is updated before the next one runs."""

import copy

import pytest
import torch
from torch.nn import functional

from slowvid.config import load_config
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.models.precision import Precision
from slowvid.tasks import build_task
from slowvid.utils.clock import Clock
from tests.engine.runs import TOY, assert_same_state, newest
from tests.support import Ranks, run_here

IN_TURN = ("TASK_NAME", "toy_in_turn", "TOY.CRITIC", True, "TOY.NOISY", False)


def test_a_step_in_parts_equals_a_plain_loop():
    cfg = load_config(TOY, [*IN_TURN, "SOLVER", {"MOMENTUM": 0.0, "WEIGHT_DECAY": 0.0}])
    torch.manual_seed(0)
    task, x, labels = build_task(cfg), torch.randn(6, 4), torch.tensor([0, 1] * 3)
    nets = task.build_nets()
    model, critic = copy.deepcopy(nets).values()
    engine = TrainEngine(task, nets, cfg, Precision(torch.device("cpu")))
    parts = [{"x": x[i : i + 3], "label": labels[i : i + 3]} for i in (0, 3)]
    assert len(engine.forward_backward(parts, Clock(0, 9, 0, 1, 0, 9))) == 2
    assert engine.optimizer_step().keys() == {"grad_norm", "grad_norm_critic"}

    def descend(net, loss):
        net.zero_grad()
        loss.backward()
        torch.optim.SGD(net.parameters(), cfg.SOLVER.BASE_LR).step()

    descend(critic, (critic(model(x)) - 1).square().mean())
    descend(model, functional.cross_entropy(model(x), labels) - critic(model(x)).mean())
    descend(critic, (critic(model(x)) - 1).square().mean())
    for ours, plain in zip(nets.values(), (model, critic), strict=True):
        torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_an_error_between_turns_undoes_the_earlier_turns(tmp_path, out, inject):
    run_here(TOY, tmp_path / "whole", *IN_TURN)
    inject("turn 9 0 raise")
    with pytest.raises(ZeroDivisionError):
        run_here(TOY, out, *IN_TURN)
    assert newest(out)["step"] == 8
    run_here(TOY, out, *IN_TURN)
    assert_same_state(out, tmp_path / "whole")


@pytest.mark.slow
def test_ranks_and_parts_change_nothing(tmp_path, out):
    short = (*IN_TURN, "SOLVER.MAX_EPOCH", 1)
    run_here(TOY, tmp_path / "one", *short)
    Ranks(TOY, out, *short, "SOLVER.ACCUM_STEPS", 3, count=2).succeed()
    assert_same_state(out, tmp_path / "one", rtol=1e-4, atol=1e-6)
