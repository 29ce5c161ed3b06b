"""What every task and project promises. A new one joins by adding a `tiny*.yaml` to its tests.

Such a config makes its own data, has a batch of 6, validates and tests, and takes seconds.
"""

import os
import signal
from pathlib import Path

import pytest

from slowvid.config import load_config
from slowvid.engine import Hook
from slowvid.utils import distributed as du
from tests.contract import CONFIGS, assert_close_records, name_of
from tests.engine.learning import NO_EVALUATION, assert_learned, at_rate_zero
from tests.engine.runs import assert_same_state, newest, results
from tests.support import Ranks, run_here, two_gpu_shards

OPTIONS = ("TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False)


class Preempt(Hook):
    """Signals the last rank and its loader workers in mid-epoch, some way into the run."""

    def after_step(self, run, clock, batch, out):
        flag = Path(self.cfg.OUTPUT_DIR) / "preempted"
        next_is_mid_epoch = (clock.step_in_epoch + 2) % clock.steps_in_epoch != 0
        due = clock.step >= clock.num_steps // 3 and (
            next_is_mid_epoch or clock.steps_in_epoch == 1
        )
        if due and du.get_rank() == du.get_world_size() - 1 and not flag.exists():
            flag.touch()
            os.killpg(os.getpid(), signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=name_of)
def test_contract(tmp_path, config):
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    prefix = load_config(config).TASK

    # It learns.
    Ranks(config, whole, *OPTIONS, "DATA_LOADER.NUM_WORKERS", 0, count=3).succeed()
    idle = (*OPTIONS, *NO_EVALUATION, *at_rate_zero(config), "DATA_LOADER.NUM_WORKERS", 0)
    Ranks(config, tmp_path / "idle", *idle, count=3).succeed()
    assert_learned(whole, tmp_path / "idle", prefix)
    with pytest.raises(AssertionError):
        assert_learned(tmp_path / "idle", tmp_path / "idle", prefix)

    # Stopped by SIGTERM, it resumes bit for bit, whatever the number of loader workers.
    options = (*OPTIONS, "DATA_LOADER.NUM_WORKERS", 1, "HOOKS", "[tests.test_contract.Preempt]")
    first_part = Ranks(config, stopped, *options, count=3)
    assert first_part.wait() == [128 + signal.SIGTERM] * 3, first_part.output
    assert 0 < newest(stopped, prefix)["step"] < newest(whole, prefix)["step"]
    Ranks(config, stopped, *options, count=3).succeed()
    assert_same_state(stopped, whole, prefix)
    assert results(stopped) == results(whole)

    # On two ranks DDP runs as it does on GPUs, where it does not look for unused parameters.
    Ranks(config, tmp_path / "two", *OPTIONS, *NO_EVALUATION, count=2).succeed()

    # Evaluation is equal on 3, 2 and 1 ranks.
    on_three = results(whole, "test_final")
    Ranks(config, whole, *OPTIONS, "TRAIN.ENABLE", False, count=2).succeed()
    run_here(config, whole, *OPTIONS, "TRAIN.ENABLE", False)
    on_two_and_one = results(whole, "test_final")[len(on_three) :]
    assert_close_records(on_two_and_one, on_three * 2, rel=1e-4, abs=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("config", CONFIGS, ids=name_of)
def test_contract_on_a_gpu(tmp_path, config):
    # In mixed precision over NCCL, it is stopped, resumes and learns.
    options = (*OPTIONS, "TRAIN.MIXED_PRECISION", True, "ALLOW_TF32", False)
    options += ("DATA_LOADER.NUM_WORKERS", 1, "HOOKS", "[tests.test_contract.Preempt]")
    first_part = two_gpu_shards(config, tmp_path, *options)
    assert first_part.wait() == [128 + signal.SIGTERM] * 2, first_part.output
    two_gpu_shards(config, tmp_path, *options).succeed()
    idle = (*OPTIONS, *NO_EVALUATION, *at_rate_zero(config), "DATA_LOADER.NUM_WORKERS", 0)
    two_gpu_shards(config, tmp_path / "idle", *idle).succeed()
    assert_learned(tmp_path, tmp_path / "idle", load_config(config).TASK)

    # The CPU gives its weights the same scores.
    on_gpu = results(tmp_path, "test_final")
    run_here(config, tmp_path, *OPTIONS, "TRAIN.ENABLE", False)
    on_cpu = results(tmp_path, "test_final")[len(on_gpu) :]
    assert_close_records(on_gpu, on_cpu, rel=1e-3, abs=1e-4)
