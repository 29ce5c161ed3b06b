import pytest
import torch

from benchmarks.gpu.workloads import WORKLOADS, Setup


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The benchmark's toy videos and backbones, for the CPU."""
    setup = Setup(tmp_path_factory.mktemp("benchmark"), on_gpu=False, toy=True, compiler="none")
    setup.write_inputs(list(WORKLOADS))
    return setup


@pytest.fixture(autouse=True)
def _restored_backend_flags():
    """The baselines set these flags for their whole process."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.benchmark, matmul.allow_tf32
    yield
    cudnn.benchmark, matmul.allow_tf32 = before
