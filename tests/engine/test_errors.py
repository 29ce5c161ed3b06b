"""An exception in a user's metric or hook costs no training step."""

import pytest

from tests.engine.runs import TOY, assert_same_state, newest, results
from tests.support import run_here

FAULTY = ("HOOKS", "[tests.engine.toy.FaultyHook]", "METRICS", "[tests.engine.toy.FaultyMetric]")
OPTIONS = (*FAULTY, "TRAIN.CHECKPOINT_PERIOD", 10, "TRAIN.EVAL_PERIOD", 2, "LOG_PERIOD", 3)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    run_here(TOY, folder, *OPTIONS)
    return folder


@pytest.mark.parametrize(
    ("place", "saved_step"),
    [
        ("after_step 8", 8),
        ("after_step 12", 12),
        ("train_iter 6", 6),  # The epoch's record is still to come.
        ("train_epoch 6", 6),
        ("after_eval_step 12", 12),
        ("val_epoch 12", 12),
        ("compute 36", 6),
        ("compute 11", 12),
        ("rows 8", 8),
    ],
)
def test_the_last_step_is_saved_and_the_run_resumes(out, inject, undisturbed, place, saved_step):
    inject(f"{place} 0 raise")
    with pytest.raises(ZeroDivisionError):
        run_here(TOY, out, *OPTIONS)
    assert newest(out)["step"] == saved_step
    run_here(TOY, out, *OPTIONS)
    assert_same_state(out, undisturbed)
    if not place.startswith("rows"):  # Otherwise the training metrics lack that batch.
        assert results(out) == results(undisturbed)


def test_a_hook_whose_state_cannot_be_saved_is_left_out(out, undisturbed):
    with pytest.raises(NotImplementedError):
        run_here(TOY, out, *OPTIONS, "HOOKS", "[tests.engine.toy.HookWithBrokenState]")
    assert newest(out)["step"] == 12
    assert "without the state of the hook HookWithBrokenState" in (out / "stdout.log").read_text()
    run_here(TOY, out, *OPTIONS)
    assert_same_state(out, undisturbed)
