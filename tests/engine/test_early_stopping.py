import pytest

from slowvid.engine import Hook
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from tests.engine.pixel_runs import PIXELS, run
from tests.engine.runs import newest, results
from tests.support import Ranks, records

LONG = ("SOLVER.MAX_EPOCH", 30, "TRAIN.EVAL_PERIOD", 1)


class EndAtStepSix(Hook):
    def after_step(self, run, clock, batch, out):
        if run.step == 6 and du.get_rank() == du.get_world_size() - 1:
            run.end_training()


class EndAtSecondValidation(Hook):
    def before_train(self, run):
        self.run = run

    def on_record(self, record):
        if record["_type"] == "val_epoch" and record["epoch"] == 2:
            self.run.end_training()


def test_patience_ends_the_run_for_good_and_the_best_is_tested(recordings, tmp_path):
    keys = [*LONG, "TRAIN.BEST_METRIC", "loss", "TRAIN.PATIENCE"]
    returned = run(recordings, tmp_path, *keys, 2)
    validations = results(tmp_path, "val_epoch")
    best = min(validations, key=lambda record: record["loss"])
    assert validations[-3] == best
    assert returned["val"]["loss"] == best["loss"] and returned["test"]["step"] == best["step"]
    assert run(recordings, tmp_path, *keys, 2)["test"]["loss"] == returned["test"]["loss"]
    assert results(tmp_path, "val_epoch") == validations
    with pytest.raises(UserError, match=r"has finished.*SOLVER\.BASE_LR"):
        run(recordings, tmp_path, *keys, 2, "SOLVER.BASE_LR", 0.1)
    run(recordings, tmp_path, *keys, 3)
    assert len(records(tmp_path, "val_epoch")) > len(validations)


@pytest.mark.slow
@pytest.mark.parametrize(("hook", "step"), [("EndAtStepSix", 7), ("EndAtSecondValidation", 10)])
def test_a_hook_on_one_rank_ends_training(recordings, tmp_path, hook, step):
    keys = ["DATA.PATH_TO_DATA_DIR", recordings, *LONG, "HOOKS", f"[{__name__}.{hook}]"]
    for _ in range(2):
        Ranks(PIXELS, tmp_path, *keys, count=2).succeed()
        assert newest(tmp_path)["step"] == records(tmp_path, "test_final")[-1]["step"] == step
        assert records(tmp_path, "val_epoch")[-1]["step"] == step
