import subprocess
import sys

from tests.support import ROOT

HANG_UP = """
from multiprocessing import connection, current_process, resource_sharer
from slowvid.datasets.loading.loader import _set_up_worker

_set_up_worker(0)
offer = resource_sharer.DupFd(2)
connection.Client(offer._id[0], authkey=current_process().authkey).close()
offer.detach()  # Answered only after the hang-up.
raise ValueError("another error")
"""


def test_a_worker_is_quiet_about_a_rank_that_hangs_up_and_about_nothing_else():
    worker = subprocess.run(
        [sys.executable, "-c", HANG_UP], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert worker.stderr.count("Traceback") == 1, worker.stderr
    assert "ValueError: another error" in worker.stderr
