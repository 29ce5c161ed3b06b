import time

import pytest

from slowvid.utils import distributed as du
from tests.engine.runs import TOY
from tests.support import Ranks, records, run_here

SLEEP = 0.2


class Sleeper:
    """As a metric, it runs in each step, and after the gradients were shared."""

    def rows(self, out, batch):
        time.sleep(SLEEP * du.get_rank())
        return {}

    def compute(self, table):
        return {}


@pytest.mark.parametrize("norm", ["batchnorm", "sync_batchnorm"])
def test_the_rank_that_sleeps_is_the_one_that_is_named(tmp_path, norm):
    keys = ("METRICS", [f"{__name__}.Sleeper"], "SOLVER.MAX_EPOCH", 2, "TEST.ENABLE", False)
    keys += ("BN.NORM_TYPE", norm, "BN.GLOBAL_SYNC", norm == "sync_batchnorm")
    ranks = Ranks(TOY, tmp_path, *keys, "NUM_PROCS", 2, "LOG_PERIOD", 100, count=2).succeed()
    record = records(tmp_path, "train_epoch")[-1]
    quick, slow = record["samples_per_sec_by_rank"]
    assert slow < 3 / SLEEP and quick > 1.5 * slow
    assert record["samples_per_sec_worker"] == pytest.approx((quick + slow) / 2, rel=1e-4)
    assert "Rank 1 (shard 0) holds the job up" in ranks.output


def test_one_process_waits_for_nobody(tmp_path):
    run_here(TOY, tmp_path, "SOLVER.MAX_EPOCH", 1)
    for record in records(tmp_path):
        assert record["samples_per_sec_worker"] == record["samples_per_sec"]
        assert "samples_per_sec_by_rank" not in record
