"""The simulated GPU catches faults that are planted in a job or a function."""

import multiprocessing

import pytest
import torch

from slowvid.engine import Hook
from slowvid.tasks import TASK_REGISTRY
from slowvid.utils import distributed as du
from tests.engine.runs import TOY
from tests.engine.toy import Toy

pytestmark = pytest.mark.simulated_gpu
ONE_EPOCH = ("SOLVER.MAX_EPOCH", 1)


@TASK_REGISTRY.register()
class WrongDevice(Toy):
    def train_step(self, nets, batch, step):
        return super().train_step(nets, batch | {"x": batch["x"] * torch.ones(4)}, step)


@TASK_REGISTRY.register()
class NewSync(Toy):
    def train_step(self, nets, batch, step):
        out = super().train_step(nets, batch, step)
        out.scalars["loss"].item()
        return out


class HostTensorInCollective(Hook):
    def before_train(self, run):
        du.all_reduce([torch.ones(1)])


class GpuTensorInPickle(Hook):
    def before_train(self, run):
        du.all_gather_unaligned({"total": torch.ones(1, device="cuda")})


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("WrongDevice", r"Fault at .*test_simulation.py:\d+: mul of tensors on two devices"),
        ("NewSync", r"New host sync in .*test_simulation.NewSync.train_step: item"),
    ],
    ids=["wrong device", "new sync"],
)
def test_a_fault_in_a_task_fails_the_job(gpu, tmp_path, task, message):
    planted = ("PROJECTS", f"[tests.engine.toy, {__name__}]", "TASK_NAME", task)
    with pytest.raises(AssertionError, match=message):
        gpu.run(TOY, tmp_path / "run", *ONE_EPOCH, *planted)


def test_faults_in_collectives_are_found(gpu, tmp_path):
    hooks = f"[{__name__}.HostTensorInCollective, {__name__}.GpuTensorInPickle]"
    gpu.start(TOY, tmp_path / "run", *ONE_EPOCH, "HOOKS", hooks, gpus=2).succeed()
    assert {fault.partition(": ")[2] for fault in gpu.faults} == {
        "NCCL's all_reduce of a tensor that is not on this rank's GPU",
        "all_gather_object of a GPU tensor, which would open its GPU on every rank",
    }


def convert_to_numpy():
    torch.ones(2, device="cuda").numpy()


def add_across_gpus():
    torch.ones(2, device="cuda:0") + torch.ones(2).to("cuda:1")


def draw_with_a_host_generator():
    torch.rand(2, device="cuda", generator=torch.Generator())


def index_the_host_from_a_gpu():
    torch.ones(2)[torch.zeros(1, dtype=torch.long).cuda()]


def use_cuda_after_a_fork():
    child = multiprocessing.get_context("fork").Process(target=torch.ones(2, device="cuda").sum)
    child.start()
    child.join()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (convert_to_numpy, "numpy"),
        (add_across_gpus, "two devices"),
        (draw_with_a_host_generator, "generator of another device"),
        (index_the_host_from_a_gpu, "host tensor is indexed"),
        (use_cuda_after_a_fork, "after a fork"),
    ],
)
def test_a_fault_in_a_function_fails_the_call(gpu, function, message):
    with pytest.raises(AssertionError, match=f"Fault at .*{message}"):
        gpu.call(function)


def move_around():
    on_host = torch.arange(3.0)
    on_gpu = on_host.to("cuda:1") * torch.tensor(2.0)
    tensors = on_host, on_gpu, on_gpu[1:], on_gpu.cpu()
    return [str(tensor.device) for tensor in tensors], on_gpu.cpu().numpy().tolist()


def test_correct_code_sees_cuda_and_real_values(gpu):
    assert gpu.call(move_around) == (["cpu", "cuda:1", "cuda:1", "cpu"], [0, 2, 4])
