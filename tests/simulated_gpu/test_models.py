"""The model families that slowvid implements. A family joins by tests/models/support.py."""

import pytest
import torch

from tests.models.support import FAMILIES, small_model

pytestmark = pytest.mark.simulated_gpu


def outputs_on_the_cpu_and_the_gpu(family):
    model, pathways = small_model(family, shape=(2, 3, 4, 32, 32))
    on_cpu = model.eval()(pathways)
    pathways = [pathway.cuda() for pathway in pathways]
    on_gpu = model.cuda()(pathways)
    assert on_gpu.is_cuda
    model.train()(pathways).sum().backward()
    return on_cpu.detach(), on_gpu.detach().cpu()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_runs_forward_and_backward(gpu, family):
    torch.testing.assert_close(*gpu.call(outputs_on_the_cpu_and_the_gpu, family))
