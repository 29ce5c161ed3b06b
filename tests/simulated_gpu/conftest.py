import pytest

from tests.models.pretrained.conftest import data, tiny, video  # noqa: F401
from tests.simulated_gpu.support import SimulatedGpu


@pytest.fixture
def gpu(tmp_path):
    return SimulatedGpu(tmp_path)
