"""Telling learning from noise, by the same run at a learning rate of 0."""

import torch

from slowvid.config import load_config
from tests.engine.runs import newest
from tests.support import records

NO_EVALUATION = ("TRAIN.EVAL_PERIOD", 0, "TRAIN.BEST_METRIC", "", "TEST.ENABLE", False)
# Both runs draw the same batches, crops and dropout, so only learning can part their losses.
MARGIN = 0.02


def at_rate_zero(config):
    """Return overrides that stop every network of the config from learning."""
    solvers = ["SOLVER", *(f"SOLVER.NETS.{name}" for name in load_config(config).SOLVER.NETS)]
    rates = ("BASE_LR", "WARMUP_START_LR", "COSINE_END_LR")
    return [word for it in solvers for rate in rates for word in (f"{it}.{rate}", 0.0)]


def assert_learned(trained, idle, prefix=""):
    """`trained` and `idle` are the folders of a run, and of the same at rate 0."""
    ours, theirs = (records(it, "train_epoch")[-1]["loss"] for it in (trained, idle))
    assert ours < theirs - MARGIN * abs(theirs)
    after, before = (_trained_parameters(newest(it, prefix)) for it in (trained, idle))
    for net, parameters in after.items():
        moved = [not torch.equal(value, before[net][name]) for name, value in parameters.items()]
        assert sum(moved) > len(moved) / 2, net


def _trained_parameters(checkpoint):
    resume = checkpoint["resume"]
    return {
        net: {
            name: resume["nets"].get(net, checkpoint["model_state"])[name]
            for group in optimizer["param_groups"]
            for name in group["param_names"]
        }
        for net, optimizer in resume["optimizers"].items()
    }
