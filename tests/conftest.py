import gc
import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests import demo_data, support
from tests.datasets.videos import write_video

# A shell starts background jobs with SIGINT ignored, but tests of Ctrl-C need it to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
torch.set_num_threads(1)
gc.set_threshold(support.GC_THRESHOLD)
demo_data.share_between_runs()

# For xdist's workers, and the processes that tests start.
_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "ORT_DISABLE_TELEMETRY": "1",  # Tests also import ONNX Runtime themselves.
    "SLOWVID_VIEW_CACHE_GB": "0",  # No test may depend on what another has computed.
    # Page faults are slow in a virtual machine, so malloc uses huge pages and keeps freed memory.
    "GLIBC_TUNABLES": f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={16 << 20}:"
    f"glibc.malloc.mmap_threshold={32 << 20}:glibc.malloc.trim_threshold={256 << 20}",
}
if demo_data.FOLDER_VARIABLE not in os.environ:
    _demo_folder = tempfile.TemporaryDirectory(prefix="demo_data")
    _VARIABLES[demo_data.FOLDER_VARIABLE] = _demo_folder.name
os.environ.update(_VARIABLES)
support.ENV.update(_VARIABLES)


def pytest_collection_finish(session):
    support.preload_for(session.items)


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


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """40 recordings of 4 clips. A recording has a background of its own, and a label by chance."""
    folder, random = tmp_path_factory.mktemp("recordings"), np.random.default_rng(0)
    for number, label in enumerate(random.permutation(40) % 2):
        background = random.integers(0, 230, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        for clip in range(4):
            frames = (background + random.integers(0, 25, (2, 16, 16, 3))).astype(np.uint8)
            write_video(folder / "ab"[label] / f"camera {number}" / f"{clip}.mp4", frames)
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
