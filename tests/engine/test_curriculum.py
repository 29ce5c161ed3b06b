import os
import re
import signal
from pathlib import Path

import pytest

from slowvid.datasets import DATASET_REGISTRY, Dataset
from slowvid.engine import Hook
from slowvid.engine.curriculum import with_curriculum
from slowvid.tasks import Phase
from slowvid.utils.errors import UserError
from slowvid.utils.signals import Stopped
from tests.engine.runs import TOY, journal
from tests.engine.toy import Points
from tests.support import make_config, run_here

STAGES = [[0.1, {"gap": 10}], [0.2, {"gap": 15}], [0.4, {"size": 2}], [0.9, {"gap": 5}]]


@DATASET_REGISTRY.register()
class LevelledPoints(Points):
    sample_options = ("level",)

    def __getitem__(self, key):
        return {**super().__getitem__(key), "level": key.options.get("level", 0), "by": os.getpid()}


class Levels(Hook):
    def after_step(self, run, clock, batch, out):
        assert os.getpid() not in batch["by"].tolist()
        with open(Path(self.cfg.OUTPUT_DIR) / "journal", "a") as file:
            print(*set(batch["level"].tolist()), file=file)
        if clock.step == 13:
            os.kill(os.getpid(), signal.SIGTERM)


def test_stages_add_to_the_phases_of_the_task(caplog):
    own = [Phase(2, {"size": 1}), Phase(1, {"size": 3})]
    phases = with_curriculum(lambda *_: own, STAGES, [Dataset()])
    assert "sets gap, which no training set lists" in caplog.text
    gaps = [phases(epoch, 10)[0].options.get("gap") for epoch in range(10)]
    assert gaps == [None, 10, 15, 15, 15, 15, 15, 15, 15, 5]
    assert phases(0, 10) == own
    assert phases(4, 10) == [Phase(2, {"size": 2, "gap": 15}), Phase(1, {"size": 2, "gap": 15})]
    assert phases(0, 2)[0].options["gap"] == 15  # The first two stages both round to epoch 0.


def test_workers_follow_the_stages_across_a_resume(out):
    options = ["PROJECTS", f"[tests.engine.toy, {__name__}]", "HOOKS", f"[{__name__}.Levels]"]
    options += ["TRAIN.DATASET", "levelled_points", "TRAIN.NUM_WORKERS", 1, "SOLVER.MAX_ITER", 22]
    options += ["TRAIN.CURRICULUM", "[[0.25, {level: 7}], [0.75, {level: 3}]]"]
    with pytest.raises(Stopped):
        run_here(TOY, out, *options)
    assert 12 < len(journal(out)) < 18
    run_here(TOY, out, *options)
    assert journal(out) == [[0]] * 6 + [[7]] * 12 + [[3]] * 4
    logged = re.findall(r"Curriculum from epoch (.*)\.", (out / "stdout.log").read_text())
    assert logged == ["2: level 7", "3: level 7", "4: level 3"]

    with pytest.raises(UserError, match=r"sets levle, .* Did you mean level\?"):
        run_here(TOY, out, *options, "TRAIN.CURRICULUM", "[[0, {levle: 1}]]")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("[[0.1, 10]]", "such as"),
        ("[[0.1, {gap: 1.5}]]", "whole numbers"),
        ("[[0.5, {gap: 1}], [0.2, {gap: 2}]]", "must rise"),
        ("[[10, {gap: 1}]]", "below 1"),
    ],
)
def test_malformed_stages_are_refused(stages, message):
    with pytest.raises(UserError, match=message):
        make_config("TRAIN.CURRICULUM", stages)
