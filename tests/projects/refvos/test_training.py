import os
import signal
from pathlib import Path

import pytest
import torch

from slowvid.config import load_config
from slowvid.engine import Hook
from slowvid.solver.schedule import build_schedule
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.signals import Stopped
from tests.engine.runs import journal, newest, table
from tests.projects.refvos import support
from tests.projects.refvos.support import RECIPES, TINY
from tests.support import records, run_here

QUIET = ("TENSORBOARD.ENABLE", False)


class Gaps(Hook):
    """Writes down each step's epoch and gaps, and stops the run in the fourth epoch."""

    def after_step(self, run, clock, batch, out):
        gaps = (batch["positions"][:, :2] - batch["positions"][:, 2:]).abs().flatten()
        with open(Path(self.cfg.OUTPUT_DIR) / "journal", "a") as file:
            print(clock.epoch, *gaps.tolist(), file=file)
        if clock.step == 3:
            os.kill(os.getpid(), signal.SIGTERM)


def test_workers_draw_the_published_gaps_on_schedule_and_across_a_resume(tmp_path):
    stages = load_config(RECIPES / "a2d.yaml").TRAIN.CURRICULUM
    options = ["TRAIN.CURRICULUM", stages, "HOOKS", f"[{__name__}.Gaps]", "TRAIN.NUM_WORKERS", 2]
    options += ["TRAIN.BATCH_SIZE", 24, "SOLVER.MAX_ITER", 10, "REFVOS.SCENES.NUM_FRAMES", 51]
    options += ["REFVOS.MODEL.SIZE", 16, "TRAIN.EVAL_START", 10, "TEST.ENABLE", False, *QUIET]
    with pytest.raises(Stopped):
        run_here(TINY, tmp_path, *options)
    assert len(journal(tmp_path)) < 9
    run_here(TINY, tmp_path, *options)
    limits = [5, 10, 15, 20, 25, 25, 25, 25, 25, 5]
    assert [row[0] for row in journal(tmp_path)] == list(range(10))
    for (_, *gaps), limit in zip(journal(tmp_path), limits, strict=True):
        assert min(gaps) >= 1 and limit - 4 < max(gaps) <= limit


@pytest.mark.slow
def test_photographs_and_then_videos_with_several_test_sets(tmp_path):
    pytest.importorskip("pycocotools")
    first, second = tmp_path / "first", tmp_path / "second"
    stills = ["TRAIN.DATASET", "refcoco", "DATA.PATH_TO_DATA_DIR", support.refcoco(tmp_path / "r")]
    stills += ["REFVOS.DATA.VAL_SPLIT", "val", "SOLVER.MAX_ITER", 2, "TEST.ENABLE", False]
    stills += ["DATA.ALLOW_OVERLAP", True]  # One photograph is in both splits.
    run_here(TINY, first, *stills, *QUIET)

    videos = ["TRAIN.DATASET", "a2d_sentences", "TRAIN.BATCH_SIZE", 1, "SOLVER.MAX_ITER", 3]
    videos += ["DATA.PATH_TO_DATA_DIR", support.prepared_a2d(tmp_path / "a2d")]
    videos += ["REFVOS.DATA.HELD_OUT_SHARE", 0.5, "TRAIN.EVAL_PERIOD", 1, "TRAIN.EVAL_START", 2]
    videos += ["TEST.SETS", "[all, jhmdb]", "SETS.jhmdb.TEST.DATASET", "jhmdb_sentences"]
    videos += ["SETS.jhmdb.DATA.PATH_TO_DATA_DIR", support.downloaded_jhmdb(tmp_path / "jhmdb")]
    videos += ["TRAIN.CHECKPOINT_FILE_PATH", first / "checkpoints/checkpoint_best.pyth"]
    videos += ["DATA.ALLOW_OVERLAP", True]  # These videos all have the same frames.
    # The first stage has the encoders, so their own files are not read.
    videos += ["REFVOS.MODEL.MOTION.WEIGHTS_PATH", tmp_path / "absent.pth", "SOLVER.BASE_LR", 0]
    run_here(TINY, second, *videos, "TRAIN.VISUAL_PERIOD", 3, *QUIET)

    kernels = [newest(folder)["model_state"]["motion.conv1.weight"] for folder in (first, second)]
    assert torch.equal(*kernels)
    rows = table(second / "evaluations.csv")
    assert [row["step"] for row in rows] == ["2", "3"]
    assert {"precision5", "precision9", "precision_mAP", "overall_iou", "mean_iou"} < set(rows[0])
    assert len(list(second.glob("val_visuals/*/*.png"))) == 2
    assert len(list(second.glob("visuals/*.png"))) == 1
    tests = records(second, "test_final")
    assert [(it["set"], it["num_videos"]) for it in tests] == [("all", 3), ("jhmdb", 3)]
    ious = [float(row["iou"]) for row in table(second / "test_predictions_jhmdb.csv")]
    assert sum(ious) / 3 == pytest.approx(tests[1]["mean_iou"], abs=1e-5)


def test_the_recipes_have_the_published_rates():
    configs = {path.stem: load_config(path) for path in RECIPES.glob("*.yaml")}

    def rates(name, *steps):
        schedule, last = build_schedule(configs[name]), configs[name].SOLVER.MAX_ITER
        return [schedule(Clock(step, last, 0, 1, step, last)) for step in steps]

    assert rates("a2d", 0, 24999, 25000, 28000) == pytest.approx([2e-5, 2e-5, 2e-6, 2e-7])
    assert rates("refcoco", 0, 1000, 150000, 180000) == pytest.approx([2e-8, 2e-5, 2e-6, 2e-7])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("REFVOS.MODEL.SIZE", 100, "multiple of 16"),
        ("REFVOS.MODEL.TRANSFORMER.HEADS", 3, "must divide"),
        ("REFVOS.MODEL.MOTION.WEIGHTS_PATH", "torchvision", "no ResNet-10 of width 2"),
        ("TRAIN.CURRICULUM", "[[0, {max_gap: 0}]]", "at least 1"),
        ("SETS.all.REFVOS.MODEL.SIZE", 64, "whole job"),
    ],
)
def test_config_mistakes(key, value, message):
    with pytest.raises(UserError, match=message):
        support.config(key, value)
