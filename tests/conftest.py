import gc
import os
import signal
from pathlib import Path

import pytest
import torch

# A shell starts background jobs with SIGINT ignored, but tests of Ctrl-C need it to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
torch.set_num_threads(1)
# For the processes that tests start.
os.environ.update(OMP_NUM_THREADS="1", TORCH_CPP_LOG_LEVEL="ERROR")


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Every training job ends with a full collection, which need not walk all that is imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of reference material, which only some checkouts have."""
    folder = os.environ.get("SLOWVID_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SLOWVID_SHARED is not set")
    return Path(folder).resolve()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
