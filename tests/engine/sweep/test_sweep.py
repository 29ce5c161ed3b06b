import gc
import json
import os
import shutil
import signal
import statistics
from pathlib import Path

import pytest

from slowvid.engine import Hook
from slowvid.engine.sweep.ranking import choose_ranking
from slowvid.report.sweep_table import SweepTable
from slowvid.runs.sweep_results import SettingResults
from tests.docs.pages import example
from tests.engine.pixel_runs import PIXELS
from tests.engine.runs import TOY, assert_same_state, table
from tests.inference.support import slowvid
from tests.support import ENV, FORKSERVER, ROOT, make_config, records, run_here

GRID = ("--grid", "SOLVER.BASE_LR", 0.0001, 0.05, "--grid", "TOY.WIDTH", 4, "--seeds", 2)
BEST = ("TRAIN.BEST_METRIC", "auc", "HOOKS", f"[{__name__}.Killer]")


class Killer(Hook):
    """Kills its process at the record that the variable KILL_AT names."""

    def on_record(self, record):
        place = f"{self.cfg.OUTPUT_DIR} {record['_type']} {record['step']}"
        if place.endswith(os.environ.get("KILL_AT", "never")):
            os.kill(os.getpid(), signal.SIGKILL)


def sweep(folder, *words, config=TOY):
    slowvid("sweep", "--cfg", config, *words, "OUTPUT_DIR", folder)
    return table(folder / "sweep.csv")


def sweep_until(kill_at, folder, *words):
    gc.freeze()
    os.chdir(ROOT)
    os.environ.update(ENV, KILL_AT=kill_at)
    sweep(folder, *words)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    sweep(folder, *GRID, *BEST)
    return folder


def test_the_table_has_each_settings_mean_and_deviation_ranked_by_validation(done, tmp_path):
    rows = table(done / "sweep.csv")
    assert [(row["rank"], row["SOLVER.BASE_LR"], row["seeds"]) for row in rows] == [
        ("1", "0.05", "2"),
        ("2", "0.0001", "2"),
    ]
    for row in rows:
        runs = [done / row["folder"] / f"seed_{seed}" for seed in (1, 2)]
        scores = {
            "val_auc": [max(record["auc"] for record in records(run, "val_epoch")) for run in runs],
            "test_auc": [records(run, "test_final")[-1]["auc"] for run in runs],
        }
        for column, values in scores.items():
            assert float(row[f"{column}_mean"]) == pytest.approx(statistics.mean(values))
            assert float(row[f"{column}_std"]) == pytest.approx(statistics.stdev(values))
    run_here(TOY, tmp_path, "SOLVER.BASE_LR", 0.0001, "TOY.WIDTH", 4, "RNG_SEED", 2, *BEST)
    assert_same_state(tmp_path, runs[1])


@pytest.mark.slow
def test_a_killed_sweep_ends_with_the_same_table(done, tmp_path):
    first, second = "0.0001,TOY.WIDTH=4", "0.05,TOY.WIDTH=4"
    # Before any checkpoint, between a validation and its best checkpoint, and in an epoch.
    kills = [f"{first}/seed_1 train_iter 4", f"{second}/seed_1 val_epoch 12"]
    for kill_at in [*kills, f"{first}/seed_2 train_iter 16"]:
        process = FORKSERVER.Process(target=sweep_until, args=(kill_at, tmp_path, *GRID, *BEST))
        process.start()
        process.join(300)
        assert process.exitcode == -signal.SIGKILL
    assert [row["rank"] for row in table(tmp_path / "sweep.csv")] == ["", ""]
    finished_log = tmp_path / f"SOLVER.BASE_LR={second}/seed_1/stdout.log"
    log_before = finished_log.read_text()
    sweep(tmp_path, *GRID, *BEST)
    assert finished_log.read_text() == log_before
    for name in ("sweep.csv", "sweep.tex"):
        assert (tmp_path / name).read_bytes() == (done / name).read_bytes()


def test_a_finished_sweep_refuses_other_options_and_other_commands(done):
    before = (done / "sweep.csv").read_bytes()
    with pytest.raises(SystemExit, match=r"SOLVER\.MOMENTUM was 0\.9 and is 0\.5"):
        sweep(done, *GRID, *BEST, "SOLVER.MOMENTUM", 0.5)
    for command in ("run", "crossval"):
        with pytest.raises(SystemExit, match="holds a sweep"):
            slowvid(command, "--cfg", PIXELS, "OUTPUT_DIR", done)
    assert (done / "sweep.csv").read_bytes() == before


def test_the_report_of_a_sweep_groups_its_seeds(done, tmp_path):
    slowvid("report", done, "--out", tmp_path / "page.html", "--mistakes", 0)
    best = table(done / "sweep.csv")[0]
    cell = f"{float(best['test_auc_mean']):.4g} ± {float(best['test_auc_std']):.4g}"
    assert f"<td>{cell}</td>" in (tmp_path / "page.html").read_text()


def test_a_setting_that_fails_has_no_rank_and_stops_no_other(tmp_path):
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        sweep(tmp_path, "--grid", "TOY.NAN_GRADIENTS", True, False, "SOLVER.MAX_EPOCH", 1)
    rows = table(tmp_path / "sweep.csv")
    assert [list(row.values())[:3] for row in rows] == [["1", "False", "1"], ["", "True", "0"]]


def test_all_runs_keep_the_first_runs_videos(recordings, tmp_path):
    data, folder = shutil.copytree(recordings, tmp_path / "data"), tmp_path / "sweep"
    added = shutil.move(next((data / "a").iterdir()), tmp_path)
    words = ("DATA.PATH_TO_DATA_DIR", data, "SOLVER.MAX_EPOCH", 1, "--grid", "SOLVER.BASE_LR", 0.1)
    sweep(folder, *words, config=PIXELS)
    shutil.move(added, data / "a")
    [row] = sweep(folder, *words, "--seeds", 2, "--rank-by", "loss", config=PIXELS)
    assert row["seeds"] == "2" and list(row)[3] == "val_loss_mean"
    first, second = (json.loads(path.read_text()) for path in folder.glob("*/*/splits/*.json"))
    assert first == second and sum(len(first[split]) for split in ("train", "val", "test")) == 156


def test_a_setting_that_changes_the_videos_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        sweep(tmp_path, "--grid", "TOY.VAL", 11, 12, "SOLVER.MAX_EPOCH", 1)
    assert "is not that of the other runs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--grid SOLVER.BASE_LR 0.1 1e-1", "are the same setting"),
        ("--grid SOLVER.BASE_LR 0.1 fast", "With SOLVER.BASE_LR fast: .* must be a number"),
        ("--grid SOLVER.BASE_LR", "has no values"),
        ("--grid SOLVER.BASE_LR 0.1 SOLVER.BASE_LR 0.2", "both in --grid and an override"),
        ("--grid DATA.SPLIT_SEED 1 2", "different videos"),
        ("--grid RNG_SEED 1 2", "use --seeds"),
        ("--seeds 2 TRAIN.EVAL_PERIOD 0", "ranks them by validation"),
        ("--seeds 2 DEBUG_RUN.QUICK True", "makes real runs"),
    ],
)
def test_a_mistake_is_refused_before_any_run(out, words, message):
    with pytest.raises(SystemExit, match=message):
        sweep(out, *words.split())
    assert not out.exists()


def test_several_heads_are_ranked_by_their_joint_error():
    # A grid over MODEL.HEAD_LOSS_WEIGHTS would otherwise be won by the smallest weights.
    results = {"val": {"loss": 1.0, "verb_top1_err": 10.0, "joint_top1_err": 20.0}}
    assert choose_ranking(make_config(), results, "", "min").column == "val_joint_top1_err"


def test_users_text_stays_text(tmp_path):
    results = [{"val": {"my_%": value}} for value in (-1.0, -3.0)]
    setting = SettingResults({"A_B": "=\\input{x} & ~^$#\n<|"}, "folder", results, num_seeds=2)
    SweepTable([setting], "val_my_%", "min").write(str(tmp_path))
    assert table(tmp_path / "sweep.csv")[0]["A_B"].startswith("'=")
    lines = (tmp_path / "sweep.tex").read_text().splitlines()
    assert lines[2] == r"rank & A\_B & seeds & val\_my\_\% \\"
    assert lines[4] == (
        r"1 & =\textbackslash{}input\{x\} \& \textasciitilde{}\textasciicircum{}\$\# "
        r"\textless{}\textbar{} & 2 & $-$2 $\pm$ 1.414 \\"
    )


@pytest.mark.long
def test_two_ranks_give_the_table_of_one(tmp_path):
    words = ("--seeds", 2, "TOY.NOISY", False, "SOLVER.MAX_EPOCH", 1)
    [alone], [together] = (sweep(tmp_path / str(n), *words, "NUM_PROCS", n) for n in (1, 2))
    assert alone == together
    assert "World size 2" in (tmp_path / "2/config/seed_2/stdout.log").read_text()


def test_the_optuna_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my.yaml").write_text(f"_BASE_: {TOY}\nSOLVER: {{MAX_EPOCH: 1}}")
    script = {"__name__": "__main__"}
    exec(example("sweeps.md", "search.py").replace("n_trials=20", "n_trials=2"), script)
    errors = [records(run, "val_epoch")[-1]["top1_err"] for run in tmp_path.glob("runs/search/*")]
    assert len(errors) == 2 and script["study"].best_value == min(errors)
