import pytest

from slowvid.datasets import Dataset, Kinetics
from slowvid.engine.job.unused_options import check_training_options
from slowvid.tasks.classification import Classification
from slowvid.tasks.contrastive.task import Contrastive
from slowvid.tasks.detection import Detection
from slowvid.tasks.multi_label import MultiLabel
from slowvid.utils.errors import UserError
from tests.engine.runs import TOY
from tests.engine.toy import Points, Toy
from tests.support import make_config, records, run_here

LOSS = [("MIXUP.ENABLE", True), ("MODEL.LABEL_SMOOTHING", 0.1), ("MODEL.CLASS_WEIGHTS", [1, 2])]
COLOURS = [("DATA.SSL_COLOR_JITTER", True), ("DATA.COLOR_RND_GRAYSCALE", 0.2)]
MULTIGRID = [("MULTIGRID.SHORT_CYCLE", True)]
AUG = [("AUG.ENABLE", True)]


@pytest.mark.parametrize(
    ("key", "value"), [*LOSS, *COLOURS, *MULTIGRID, *AUG, ("MODEL.LOSS_FUNC", "bce")]
)
def test_a_users_task_is_refused_what_it_would_ignore(out, key, value):
    with pytest.raises(UserError, match=f"{key} has no effect in the task Toy .* Points"):
        run_here(TOY, out, key, value)
    assert not list(out.glob("checkpoints/*"))


def test_a_task_and_a_data_set_say_what_they_read(out, monkeypatch):
    monkeypatch.setattr(Toy, "recipe_keys", ("MIXUP.ENABLE",))
    monkeypatch.setattr(Points, "recipe_keys", ("AUG.ENABLE",))
    run_here(TOY, out, "MIXUP.ENABLE", True, "AUG.ENABLE", True, "SOLVER.MAX_EPOCH", 1)
    assert len(records(out, "test_final")) == 1


@pytest.mark.parametrize(
    ("task", "dataset", "refused"),
    [
        (Classification, Kinetics, []),
        (Classification, Dataset, AUG),
        (MultiLabel, Kinetics, LOSS),
        (Detection, Dataset, LOSS + MULTIGRID + AUG),
        (Contrastive, Dataset, LOSS + MULTIGRID + AUG),
    ],
)
def test_built_in_tasks_take_the_recipes_of_the_manual(task, dataset, refused):
    dataset = dataset.__new__(dataset)
    for key, value in LOSS + COLOURS + MULTIGRID + AUG:
        loss = "bce" if task in (MultiLabel, Detection) else "cross_entropy"
        cfg = make_config(key, value, "MODEL.LOSS_FUNC", loss)
        if (key, value) in refused:
            with pytest.raises(UserError, match=key):
                check_training_options(cfg, task, dataset)
        else:
            check_training_options(cfg, task, dataset)
