"""What is frozen stays in eval mode, and so keeps its batch norm statistics."""

import pytest
import torch
from torch import nn

from slowvid.engine import Stopped
from slowvid.engine.step.modes import TrainingModes
from slowvid.tasks import TASK_REGISTRY
from tests.engine.runs import TOY, assert_same_state, newest
from tests.engine.toy import Toy
from tests.support import make_config, run_here

PRECISE = ("BN.USE_PRECISE_STATS", True, "TEST.ENABLE", False)


@TASK_REGISTRY.register()
class ToyWithTeacher(Toy):
    def build_nets(self):
        teacher = super().build_nets()["model"].eval().requires_grad_(False)
        return {**super().build_nets(), "teacher": teacher}

    def train_step(self, nets, batch, step):
        assert not any(module.training for module in nets["teacher"].modules())
        nets["teacher"](batch["x"])
        return super().train_step(nets, batch, step)


def test_a_teacher_stays_frozen_through_validation_precise_statistics_and_a_resume(out, inject):
    options = ("TASK_NAME", "toy_with_teacher", *PRECISE)
    inject("step 9 0 SIGTERM")
    with pytest.raises(Stopped):
        run_here(TOY, out, *options)
    run_here(TOY, out, *options)
    saved = newest(out)
    teacher = saved["resume"]["nets"]["teacher"]
    assert teacher["1.num_batches_tracked"] == 0 and not teacher["1.running_mean"].any()
    assert saved["model_state"]["1.num_batches_tracked"] == 18


def test_only_a_part_that_is_both_frozen_and_in_eval_mode_stays_so():
    def block():
        return nn.Sequential(nn.Linear(2, 2), nn.Dropout(), nn.Linear(2, 2))

    frozen, key_encoder = block().eval().requires_grad_(False), block().requires_grad_(False)
    adapted = block().eval()
    adapted[0].requires_grad_(False)
    nets = {"model": nn.Sequential(frozen, key_encoder, adapted)}
    TrainingModes(nets, make_config()).enter(nets, step=0)
    assert [part[1].training for part in nets["model"]] == [False, True, True]


@pytest.mark.parametrize(
    ("steps", "in_eval_mode", "batches_tracked"), [(-1, True, 0), (8, True, 10), (-1, False, 18)]
)
def test_solver_freeze_covers_batch_norm_statistics(out, steps, in_eval_mode, batches_tracked):
    freeze = ("SOLVER.FREEZE", [["1", steps]], "SOLVER.FROZEN_LAYERS_EVAL", in_eval_mode)
    run_here(TOY, out, *PRECISE, *freeze)
    weights = newest(out)["model_state"]
    assert weights["1.num_batches_tracked"] == batches_tracked
    assert torch.equal(weights["1.running_var"], torch.ones(16)) == (batches_tracked == 0)


def test_a_run_resumes_in_the_mode_that_it_began_with(tmp_path, out, inject):
    freeze = (*PRECISE, "SOLVER.FREEZE", [["1", -1]])
    adapting = (*freeze, "SOLVER.FROZEN_LAYERS_EVAL", False)
    run_here(TOY, tmp_path / "undisturbed", *adapting)
    inject("step 9 0 SIGTERM")
    with pytest.raises(Stopped):
        run_here(TOY, out, *adapting)
    run_here(TOY, out, *freeze)
    assert_same_state(out, tmp_path / "undisturbed")
