"""Every optimizer of `torch.optim`, by name: it learns, resumes exactly, and can undo a step."""

import copy
import io

import pytest
import torch
from torch import nn

from slowvid.config import config_for_net, dump_config, load_config
from slowvid.engine.step.backup import StepBackup
from slowvid.solver import OPTIMIZER_REGISTRY
from slowvid.solver.solver import Solver
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from tests.engine.runs import TOY, assert_same_state
from tests.support import Ranks, make_config, run_here

TORCH_OPTIMIZERS = [
    name
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and torch.optim.Optimizer in value.__mro__[1:]
]


@OPTIMIZER_REGISTRY.register()
class CountsInItsGroups(torch.optim.Optimizer):
    """It keeps state where several published optimizers do: outside its parameters' entries."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "count": 0})

    @torch.no_grad()
    def step(self):
        total = self.state.setdefault("total", torch.zeros(())).add_(1)
        for group in self.param_groups:
            group["count"] += 1
            for weight in group["params"]:
                weight -= group["lr"] * weight.grad * (1 / group["count"] + 1 / total)


def build(method, fused=False, **options):
    torch.manual_seed(0)
    convolutions = nn.Conv3d(2, 4, 2), nn.Conv3d(4, 4, 1)
    net = nn.Sequential(*convolutions, nn.BatchNorm3d(4), nn.Flatten(), nn.Linear(4, 3))
    net.to(memory_format=torch.channels_last_3d)
    options = {"OPTIMIZING_METHOD": method, "BASE_LR": 0.02, "LR_POLICY": "constant", **options}
    return net, Solver(net, make_config("SOLVER", options), fused)


def loss_of(net):
    inputs = torch.randn(8, 2, 2, 2, 2, generator=torch.Generator().manual_seed(0))
    return (net(inputs) - inputs.flatten(1)[:, :3]).square().mean()


def take_steps(net, solver, count):
    for _ in range(count):
        solver.prepare(Clock(0, 9, 0, 1, 0, 9))
        loss_of(net).backward()
        solver.optimizer.step()


def assert_equal_weights(first, second):
    torch.testing.assert_close(list(first.parameters()), list(second.parameters()), rtol=0, atol=0)


@pytest.mark.parametrize("method", [*TORCH_OPTIMIZERS, "counts_in_its_groups"])
def test_it_learns_and_neither_a_resume_nor_an_undone_step_changes_the_result(method):
    net, solver = build(method.lower())
    first_loss = loss_of(net).item()
    take_steps(net, solver, 6)
    assert loss_of(net).item() < 0.999 * first_loss

    stopped_net, stopped = build(method)
    take_steps(stopped_net, stopped, 3)
    backup = StepBackup([])
    backup.add_optimizer(stopped.optimizer)
    take_steps(stopped_net, stopped, 1)
    backup.restore()
    torch.save(stopped.optimizer.state_dict(), file := io.BytesIO())

    resumed_net, resumed = build(method)
    resumed_net.load_state_dict(stopped_net.state_dict())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    take_steps(resumed_net, resumed, 3)
    assert_equal_weights(resumed_net, net)


def test_muon_is_torchs_for_matrices_and_kernels_and_adamw_for_the_rest():
    net, solver = build("muon", WEIGHT_DECAY=0, OPTIMIZER_ARGS={"momentum": 0.5})
    copies = [weight.detach().clone() for weight in net.parameters()]
    copies = [weight.flatten(1) if weight.dim() > 1 else weight for weight in copies]
    matrices, vectors = ([weight for weight in copies if weight.dim() == dim] for dim in (2, 1))
    muon = torch.optim.Muon(matrices, 0.02, 0, momentum=0.5, adjust_lr_fn="match_rms_adamw")
    adamw = torch.optim.AdamW(vectors, 0.02, weight_decay=0)
    for _ in range(3):
        take_steps(net, solver, 1)
        for ours, theirs in zip(net.parameters(), copies, strict=True):
            theirs.grad = ours.grad.reshape(theirs.shape)
        muon.step()
        adamw.step()
    for ours, theirs in zip(net.parameters(), copies, strict=True):
        torch.testing.assert_close(ours.reshape(theirs.shape), theirs)


def test_lbfgs_is_torchs_with_one_iteration():
    net, solver = build("lbfgs", WEIGHT_DECAY=0, BASE_LR=0.5)
    twin = copy.deepcopy(net).to(memory_format=torch.contiguous_format)
    lbfgs = torch.optim.LBFGS(twin.parameters(), 0.5, max_iter=1)

    def closure():
        lbfgs.zero_grad()
        (loss := loss_of(twin)).backward()
        return loss

    for _ in range(4):
        lbfgs.step(closure)
    take_steps(net, solver, 4)
    torch.testing.assert_close(list(net.parameters()), list(twin.parameters()), atol=1e-4, rtol=0)


def test_an_optimizer_without_weight_decay_gets_it_in_its_gradients():
    net, solver = build("counts_in_its_groups", WEIGHT_DECAY=0.5)
    before = net[-1].weight.detach().clone()
    (0 * loss_of(net)).backward()
    solver.optimizer.step()
    torch.testing.assert_close(net[-1].weight, before * (1 - 0.02 * 0.5 * 2))


def test_only_torchs_fused_kernels_are_trusted_to_skip_a_step():
    assert build("adamw", fused=True, OPTIMIZER_ARGS={"amsgrad": True})[1].is_fused
    assert not build("adamw", fused=True, OPTIMIZER_ARGS={"foreach": True})[1].is_fused
    assert not build("muon", fused=True)[1].is_fused


def test_arguments_come_from_files_overrides_and_networks(tmp_path):
    solver = "OPTIMIZING_METHOD: radam, OPTIMIZER_ARGS: {betas: [0.5, 0.6], eps: 1e-3}"
    (tmp_path / "my.yaml").write_text(f"SOLVER: {{{solver}}}")
    overrides = ["SOLVER.OPTIMIZER_ARGS.eps", "1e-4", "SOLVER.NETS.a.OPTIMIZER_ARGS.eps", "1"]
    overrides += ["SOLVER.NETS.b.OPTIMIZING_METHOD", "sgd"]
    (tmp_path / "saved.yaml").write_text(dump_config(load_config(tmp_path / "my.yaml", overrides)))
    cfg = load_config(tmp_path / "saved.yaml")
    defaults = Solver(nn.Linear(1, 1), cfg).optimizer.defaults
    assert (defaults["betas"], defaults["eps"]) == ((0.5, 0.6), 1e-4)
    assert config_for_net(cfg, "a").SOLVER.OPTIMIZER_ARGS == {"betas": [0.5, 0.6], "eps": 1}
    assert config_for_net(cfg, "b").SOLVER.OPTIMIZER_ARGS == {}


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("moun", {}, "'moun' is not registered.* Muon"),
        ("muon", {"momentun": 0.9}, "momentun.* Check SOLVER.OPTIMIZER_ARGS"),
        ("rmsprop", {"alpha": -1}, "Invalid alpha"),
        ("lbfgs", {"max_iter": 20}, "max_iter"),
        ("rmsprop", {"lr": 1}, "Set SOLVER.BASE_LR in place of"),
        ("sgd", {"momentum": 0.5}, "Set SOLVER.MOMENTUM in place of"),
    ],
)
def test_mistakes_are_named(method, arguments, message):
    with pytest.raises(UserError, match=message):
        build(method, OPTIMIZER_ARGS=arguments)


def test_an_argument_cannot_be_added_on_a_resume(tmp_path):
    options = ("SOLVER.OPTIMIZING_METHOD", "adam", "TEST.ENABLE", False, "SOLVER.MAX_EPOCH")
    run_here(TOY, tmp_path, *options, 1)
    with pytest.raises(UserError, match=r"SOLVER.OPTIMIZER_ARGS was \{\} and is \{'amsgrad'"):
        run_here(TOY, tmp_path, *options, 2, "SOLVER.OPTIMIZER_ARGS.amsgrad", True)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "strategy"), [("muon", "ddp"), ("rmsprop", "fsdp")])
def test_two_ranks_resume_exactly(tmp_path, method, strategy):
    options = ("SOLVER.OPTIMIZING_METHOD", method, "DIST_STRATEGY", strategy, "TEST.ENABLE", False)
    options += ("SOLVER.LR_POLICY", "constant", "TRAIN.SAMPLER", "class_balanced")
    for folder, epochs in (("whole", 2), ("resumed", 1), ("resumed", 2)):
        Ranks(TOY, tmp_path / folder, *options, "SOLVER.MAX_EPOCH", epochs, count=2).succeed()
    assert_same_state(tmp_path / "resumed", tmp_path / "whole")
