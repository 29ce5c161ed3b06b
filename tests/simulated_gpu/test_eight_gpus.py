"""Eight simulated GPUs, started through tools/run_net.py and torch's launcher."""

import numpy as np
import pytest

from tests.engine.cluster.launching import finish, start
from tests.engine.runs import TINY
from tests.models.pretrained.support import scores_of
from tests.simulated_gpu.support import SimulatedGpu
from tests.support import free_port, run_command

pytestmark = pytest.mark.long

# With batch norm over all ranks and no dropout, training does not depend on the number of ranks.
OPTIONS = (
    *("BN.NORM_TYPE", "sync_batchnorm", "BN.GLOBAL_SYNC", True, "MODEL.DROPOUT_RATE", 0.0),
    *("SOLVER.OPTIMIZING_METHOD", "sgd", "SOLVER.MAX_EPOCH", 1, "MODEL.FC_INIT_STD", 0.3),
    *("TENSORBOARD.ENABLE", False),
)
GLOBAL_BATCH_SIZE = 8


@pytest.mark.parametrize(("shards", "gpus"), [(1, 8), (2, 4)])
def test_eight_gpus_give_the_test_scores_of_one_process(tmp_path, shards, gpus):
    gpu = SimulatedGpu(tmp_path, count=gpus)
    options = ["NUM_GPUS", gpus, "TRAIN.BATCH_SIZE", GLOBAL_BATCH_SIZE // shards, *OPTIONS]
    if shards > 1:
        options += ["--num_shards", shards, "--init_method", f"tcp://127.0.0.1:{free_port()}"]
    launchers = [
        start(
            run_command(TINY, tmp_path / "eight", *options, "--shard_id", shard), **gpu.environment
        )
        for shard in range(shards)
    ]
    statuses, outputs = zip(*map(finish, launchers), strict=True)
    assert set(statuses) == {0}, outputs
    assert "World size 8, on cuda" in outputs[0]
    gpu.assert_clean()

    gpu.run(TINY, tmp_path / "one", "TRAIN.BATCH_SIZE", GLOBAL_BATCH_SIZE, *OPTIONS)
    of_eight, of_one = (list(scores_of(tmp_path / name).values()) for name in ("eight", "one"))
    assert len(of_eight) == 7
    np.testing.assert_allclose(of_eight, of_one, atol=1e-4)
    assert np.ptp(of_one, axis=0).min() > 1e-2  # The scores tell the videos apart.
