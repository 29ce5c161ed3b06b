"""A warm-up never starts above the learning rate that it leads to."""

import pytest

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.config import config_for_net, default_config, dump_config, load_config, with_keys
from slowvid.runs.files import CONFIG_FILE
from slowvid.solver.schedule import build_schedule
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError

RECIPE = "configs/Kinetics/SLOW_8x8_R50.yaml"  # It warms up from 0.01 to 0.1.
FINE_TUNING = ["SOLVER.BASE_LR", 1e-4, "SOLVER.WARMUP_EPOCHS", 2]


def first_learning_rate(cfg):
    return build_schedule(cfg)(Clock(0, 300, 0, 300, 0, 1))


@pytest.mark.parametrize(("base", "first"), [(1e-4, 1e-5), (0.01, 0.001), (0.05, 0.01), (0, 0)])
def test_an_unset_or_inherited_start_is_below_the_base_learning_rate(base, first):
    unset = default_config(["SOLVER.BASE_LR", base, "SOLVER.WARMUP_EPOCHS", 2])
    inherited = load_config(RECIPE, ["SOLVER.BASE_LR", base])
    assert first_learning_rate(unset) == first_learning_rate(inherited) == pytest.approx(first)


def test_each_network_starts_below_its_own_learning_rate():
    overrides = ["SOLVER.WARMUP_EPOCHS", 2, "SOLVER.NETS.critic.BASE_LR", 1e-4]
    critic = config_for_net(default_config(overrides), "critic")
    assert first_learning_rate(critic) == pytest.approx(1e-5)
    with pytest.raises(UserError, match="above the base learning rate of the network critic"):
        default_config([*overrides, "SOLVER.WARMUP_START_LR", 0.01])


def test_a_start_that_is_written_above_the_base_learning_rate_is_an_error(tmp_path):
    path = tmp_path / "edited.yaml"
    path.write_text("SOLVER: {BASE_LR: 1e-4, WARMUP_EPOCHS: 2, WARMUP_START_LR: 0.01}")
    with pytest.raises(UserError, match=r"WARMUP_START_LR is 0\.01, so the warm-up would start"):
        load_config(path)
    advised = load_config(path, ["SOLVER.WARMUP_START_LR", "None"])
    assert first_learning_rate(advised) == pytest.approx(1e-5)


def test_a_stored_run_keeps_the_start_that_it_began_with(tmp_path):
    overrides = [*FINE_TUNING, "OUTPUT_DIR", str(tmp_path)]
    stored = dump_config(with_keys(default_config(overrides), {"SOLVER.WARMUP_START_LR": 0.01}))
    (tmp_path / CONFIG_FILE).write_text(stored)
    facts = CheckpointMetadata.of("checkpoint.pyth", {"format_version": 1, "cfg": stored}, {})
    for cfg in (
        load_config(tmp_path / CONFIG_FILE, ["OUTPUT_DIR", "elsewhere"]),
        facts.for_resuming(default_config(overrides)),
        facts.for_resuming(load_config(RECIPE, overrides)),
        default_config([*overrides, "SOLVER.WARMUP_START_LR", 0.01]),
    ):
        assert first_learning_rate(cfg) == 0.01
