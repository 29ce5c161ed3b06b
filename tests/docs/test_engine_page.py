"""The example of docs/engine.md."""

from pathlib import Path

import pytest
import torch

from slowvid.engine import Hook
from slowvid.utils import distributed as du
from tests.docs.pages import example
from tests.engine.runs import TOY
from tests.support import Ranks, records


class SaveLastStep(Hook):
    def after_step(self, run, clock, batch, out):
        seen = batch["label"].tolist(), out.scalars["loss"].item()
        torch.save(seen, Path(self.cfg.OUTPUT_DIR, f"rank_{du.get_rank()}"))


@pytest.mark.slow
def test_the_hook_on_two_machines_of_two_ranks(tmp_path):
    (tmp_path / "across_ranks.py").write_text(example("engine.md", "across_ranks.py"))
    hooks = f"[{tmp_path}/across_ranks.py:AcrossRanks, {__name__}.SaveLastStep]"
    options = ("HOOKS", hooks, "SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False)
    Ranks(TOY, tmp_path, *options, count=4, shards=2).succeed()
    labels, losses = zip(*(torch.load(tmp_path / f"rank_{rank}") for rank in range(4)), strict=True)
    [record] = records(tmp_path, "across_ranks")
    assert record["classes"] == len(set().union(*labels))
    assert record["worst_loss"] == pytest.approx(max(sum(losses[:2]), sum(losses[2:])) / 2)
