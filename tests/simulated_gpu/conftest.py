import pytest

from tests.models.pretrained.conftest import data, tiny, video  # noqa: F401
from tests.simulated_gpu.support import SimulatedGpu
from tests.support import FORKSERVER, PRELOADED

_ALSO_PRELOADED = [
    *("tests.simulated_gpu.support", "slowvid.inference", "slowvid.report"),
    *("peft", "timm", "transformers.models.auto.processing_auto"),
]


@pytest.fixture(scope="session", autouse=True)
def _preload_backbone_libraries():
    """This saves seconds in each test, unless an earlier test has started the fork server."""
    FORKSERVER.set_forkserver_preload(PRELOADED + _ALSO_PRELOADED)


@pytest.fixture
def gpu(tmp_path):
    return SimulatedGpu(tmp_path)
