import pytest
import torch

from slowvid.config import load_config
from slowvid.solver.schedule import build_schedule
from slowvid.utils.clock import Clock
from tests.support import make_config

STEPWISE = {"LR_POLICY": "steps_with_relative_lrs", "LRS": [1, 0.1, 0.01, 0.001, 0.0001]}


@pytest.mark.parametrize(
    ("solver", "rates"),
    [  # As PySlowFast computes them for three of its recipes.
        (
            {"MAX_EPOCH": 196, "WARMUP_EPOCHS": 34},
            {0: 0.01, 17: 0.0513786, 34: 0.0927571, 98: 0.05, 195: 6.42271e-06},
        ),
        (
            {"MAX_EPOCH": 239, "WARMUP_EPOCHS": 34, "STEPS": [0, 94, 154, 196], **STEPWISE},
            {0: 0.01, 34: 0.1, 94: 0.01, 154: 0.001, 200: 0.0001},
        ),
        (
            {"MAX_EPOCH": 200, "WARMUP_EPOCHS": 30, "COSINE_AFTER_WARMUP": True, "BASE_LR": 1e-4}
            | {"WARMUP_START_LR": 1e-6, "COSINE_END_LR": 1e-6},
            {0: 1e-06, 15: 5.05e-05, 30: 0.0001, 115: 5.05e-05, 199: 1.00845e-06},
        ),
    ],
)
def test_rates_by_epoch(solver, rates):
    schedule, epochs = build_schedule(make_config("SOLVER", solver)), solver["MAX_EPOCH"]
    found = {epoch: schedule(Clock(epoch, epochs, epoch, epochs, 0, 1)) for epoch in rates}
    assert found == pytest.approx(rates, rel=1e-5)


def test_an_iteration_budget_counts_steps_and_machines_scale_the_rate():
    solver = {"MAX_ITER": 100, "WARMUP_ITERS": 10, "STEPS": [0, 50], **STEPWISE}
    cfg = make_config("SOLVER", {**solver, "BASE_LR_SCALE_NUM_SHARDS": True}, "NUM_SHARDS", 2)
    rates = [build_schedule(cfg)(Clock(step, 100, 0, 1, step, 100)) for step in (5, 49, 50)]
    assert rates == pytest.approx([0.11, 0.2, 0.02])
    assert cfg.SOLVER.BASE_LR == 0.1  # So a saved config is not scaled twice.


@pytest.mark.parametrize("policy", ["linear", "cosine"])
def test_a_warmup_in_steps_replaces_a_recipes_epochs_and_needs_no_iteration_budget(policy):
    def rates(*overrides):
        keys = ["SOLVER.LR_POLICY", policy, "SOLVER.WARMUP_ITERS", 7, *overrides]
        schedule = build_schedule(load_config("configs/demo/classify.yaml", keys))
        return [schedule(Clock(step, 20, step // 5, 4, step % 5, 5)) for step in range(20)]

    assert rates("SOLVER.MAX_EPOCH", 4) == pytest.approx(rates("SOLVER.MAX_ITER", 20))


def test_the_linear_schedule_is_torchs_after_the_warmup():
    solver = {"LR_POLICY": "linear", "MAX_ITER": 14, "WARMUP_ITERS": 4, "LINEAR_END_LR": 0.02}
    schedule = build_schedule(make_config("SOLVER", solver | {"WARMUP_START_LR": 0}))
    rates = [schedule(Clock(step, 14, 0, 1, step, 14)) for step in range(14)]
    optimizer, expected = torch.optim.SGD([torch.zeros(1)], 0.1), [0, 0.025, 0.05, 0.075]
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.2, total_iters=10)
    for _ in range(10):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert rates == pytest.approx(expected)
