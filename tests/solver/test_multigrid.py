import itertools

import pytest

from slowvid.config import dump_config
from slowvid.datasets.loading.batch_plan import BatchPlan
from slowvid.solver.multigrid import build_plan, norm_groups
from slowvid.solver.schedule import build_schedule
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from tests.support import make_config

STEPS = {"LR_POLICY": "steps_with_relative_lrs", "LRS": [1, 0.1, 0.01, 0.001]}
STEPS |= {"STEPS": [0, 94, 154, 196], "MAX_EPOCH": 239}


def kinetics(*overrides, long=True, short=True):
    cycles = {"LONG_CYCLE": long, "SHORT_CYCLE": short}
    data = {"NUM_FRAMES": 32, "SAMPLING_RATE": 2}
    return make_config("MULTIGRID", cycles, "SOLVER", STEPS, "DATA", data, *overrides)


def shapes(stage):
    return [(p.batch_factor, p.options["num_frames"], p.options["crop_size"]) for p in stage.phases]


def rate_at(cfg, epoch):
    return build_schedule(cfg)(Clock(0, 1, epoch, build_plan(cfg).num_epochs, 0, 1))


def test_the_long_cycle_has_the_papers_shapes():
    plan = build_plan(kinetics(short=False))
    cycle = [[(8, 8, 158)], [(4, 16, 158)], [(2, 16, 224)], [(1, 32, 224)]]
    assert list(map(shapes, plan.stages)) == 3 * cycle + cycle[-1:]
    assert [s.phases[0].options["max_sampling_rate"] for s in plan.stages[:4]] == [8, 4, 4, 2]


def test_every_step_costs_about_the_same():
    plan = build_plan(kinetics())
    assert shapes(plan.stages[2]) == [(8, 16, 112), (4, 16, 158), (2, 16, 224)]
    for factor, frames, size in itertools.chain(*map(shapes, plan.stages)):
        assert factor * frames * size**2 == pytest.approx(32 * 224**2, rel=0.01)


def test_steps_are_shared_out_as_without_multigrid():
    plan = build_plan(kinetics())
    timeline = BatchPlan(
        [240_000], 64, max_epochs=plan.num_epochs, phases=lambda e, _: plan.stage(e).phases
    )
    assert plan.num_epochs == 358
    firsts = [0, *(timeline.first_step(stage.end) for stage in plan.stages)]
    shares = [(b - a) / timeline.num_steps for a, b in itertools.pairwise(firsts)]
    expected = [epochs / 4 / 239 for epochs in (94, 60, 42) for _ in range(4)] + [43 / 239]
    assert shares == pytest.approx(expected, abs=0.006)  # Stages last whole epochs.


def test_the_rate_follows_the_batch_and_drops_late_in_fine_tuning():
    cfg = kinetics()
    before, plan = dump_config(cfg), build_plan(cfg)
    rates = [rate_at(cfg, stage.end - 1) for stage in plan.stages]
    expected = [0.1 * 0.1**drops * factor for drops in range(3) for factor in (8, 4, 2, 1)]
    assert rates == pytest.approx([*expected, 1e-4])
    assert [rate_at(cfg, epoch) for epoch in (329, 342, 343)] == pytest.approx([1e-3, 1e-3, 1e-4])
    assert dump_config(cfg) == before


def test_a_short_cycle_alone_stretches_the_schedule():
    cfg = kinetics(long=False)
    assert list(map(shapes, build_plan(cfg).stages)) == [[(4, 32, 112), (2, 32, 158), (1, 32, 224)]]
    assert build_plan(cfg).num_epochs == 358
    assert [rate_at(cfg, epoch) for epoch in (140, 141)] == pytest.approx([0.1, 0.01])


def test_norms_see_the_base_size_where_they_can():
    groups = [norm_groups(batch, 8, ranks=8) for batch in (64, 8, 2, 12, 20, 3)]
    assert groups == [(8, 1), (1, 1), (1, 4), (1, 1), (2, 1), (1, 2)]
    assert norm_groups(2, 8, ranks=1) == (1, 1)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("SOLVER.LR_POLICY", "cosine", "steps_with_relative_lrs"),
        ("SOLVER.STEPS", [0], "Give at least two"),
        ("SOLVER.MAX_EPOCH", 20, "must end by SOLVER.MAX_EPOCH"),
        ("SOLVER.MAX_ITER", 20, "Unset SOLVER.MAX_ITER"),
        ("DATA.NUM_FRAMES", 16, "leaves 4 of DATA.NUM_FRAMES"),
        ("MODEL.MODEL_NAME", "MViT", "built for one size"),
        ("MULTIGRID.LONG_CYCLE_FACTORS", [0.5, 1], "pairs"),
        ("MULTIGRID.SHORT_CYCLE_FACTORS", [0], "above 0"),
        ("MULTIGRID.EPOCH_FACTOR", 0, "EPOCH_FACTOR must be"),
    ],
)
def test_mistakes_are_named(key, value, message):
    with pytest.raises(UserError, match=message):
        kinetics(key, value)
