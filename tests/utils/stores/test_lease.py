"""One job at a time in a folder of an object store."""

import time

import pytest

from slowvid.utils.errors import StoreError, UserError
from slowvid.utils.stores import client
from slowvid.utils.stores.lease import leased
from tests import support
from tests.engine.runs import TOY
from tests.support import Ranks, run_here, wait_for


@pytest.mark.slow
def test_a_second_job_is_refused_and_the_first_goes_on(s3, bucket, monkeypatch):
    monkeypatch.setenv("SLOWVID_STORE_LEASE_SECONDS", "6")
    with leased(f"{bucket}/run/.lock", "the folder"):
        with pytest.raises(UserError, match=r"Another job \(process \d+ on .*\) is using OUTPUT_"):
            run_here(TOY, f"{bucket}/run")
        client.put(f"{bucket}/run/still_mine", b"")
    assert sorted(client.entries(f"{bucket}/run")) == [".lock", "still_mine"]


def test_the_lease_of_a_job_that_ended_costs_no_wait(bucket, monkeypatch):
    with leased(marker := f"{bucket}/run/.lock", "the folder"):
        pass
    monkeypatch.setattr("slowvid.utils.stores.lease.logger.info", pytest.fail)
    with leased(marker, "the folder"):
        pass


@pytest.mark.parametrize("clock_error", [0, 1e6])
def test_the_lease_of_a_killed_job_lapses(s3, bucket, clock_error):
    term = f"0.5 seconds from {time.time() + clock_error:f}"
    s3.pipe_file(marker := f"{bucket}/run/.lock", f"process 7 on elsewhere\nid\n{term}\n".encode())
    with leased(marker, "the folder"):
        assert b"elsewhere" not in s3.cat_file(marker)


def test_a_job_that_lost_its_lease_writes_no_more(s3, bucket, monkeypatch):
    monkeypatch.setenv("SLOWVID_STORE_LEASE_SECONDS", "600")  # No renewal comes in between.
    with leased(marker := f"{bucket}/run/.lock", "the folder"):
        s3.pipe_file(marker, b"process 7 on elsewhere\n")
        with pytest.raises(StoreError, match="process 7 on elsewhere"):
            client.put(f"{bucket}/run/checkpoint", b"")
    assert s3.cat_file(marker) == b"process 7 on elsewhere\n"


@pytest.mark.slow
def test_a_running_job_keeps_its_folder_and_a_killed_one_resumes(s3, bucket, monkeypatch):
    monkeypatch.setitem(support.ENV, "SLOWVID_STORE_LEASE_SECONDS", "6")
    folder, saved = f"{bucket}/run", f"{bucket}/run/checkpoints"
    first = Ranks(TOY, folder, "SOLVER.MAX_EPOCH", 100_000)
    [process] = first.processes
    try:
        wait_for(lambda: client.kind_of(saved))
        with pytest.raises(UserError, match=f"process {process.pid} on"):
            run_here(TOY, folder)
        before = max(client.entries(saved))
        wait_for(lambda: max(client.entries(saved)) > before)
    finally:
        process.kill()
        first.wait()
    epochs = int(max(client.entries(saved)).removesuffix(".pyth").rpartition("_")[2])
    run_here(TOY, folder, "SOLVER.MAX_EPOCH", epochs + 1)
    assert max(client.entries(saved)) == f"checkpoint_epoch_{epochs + 1:05d}.pyth"
