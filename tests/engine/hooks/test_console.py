import io
import re
import sys

import pytest

from slowvid.engine import Hook
from slowvid.engine.hooks.epoch_table import EpochTable
from slowvid.meters import Metric
from slowvid.utils.console import show_paragraph, show_table
from slowvid.utils.progress import Progress
from tests.engine.runs import TOY
from tests.support import records, run_here

ESCAPE_CODE = r"\x1b\[[\d;?]*[a-zA-Z]"
MARKUP = "[/bold] [red]:smile:"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def open_terminal(monkeypatch, columns=100):
    """Call this in the test itself, because pytest replaces the streams after the fixtures."""
    terminal = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    return terminal


class PositiveShare(Metric):
    def rows(self, out, batch):
        return {"label": batch["label"]}

    def compute(self, table):
        return {"positive_share": table["label"].float().mean()}


class LogsItsOwnRecord(Hook):
    def after_step(self, run, clock, batch, out):
        if run.step == 3:
            run.emit("weights", {"norm": 1.23456789})


def epoch_rows(output):
    return [line.split() for line in output.splitlines() if re.match(r" +\d+/\d+ ", line)]


def test_a_pipe_gets_a_row_for_each_epoch_with_the_users_metrics(out, capsys):
    own = ("METRICS", [f"{__name__}.PositiveShare"], "HOOKS", [f"{__name__}.LogsItsOwnRecord"])
    run_here(TOY, out, *own, "TRAIN.EVAL_PERIOD", 2)
    output = capsys.readouterr().out
    assert "json_stats" not in output and "\x1b" not in output and output.isascii()
    assert "40 train, 11 val, 7 test samples" in output
    assert "weights at step 3: norm 1.2346\n" in output

    def cells(record):
        formats = {"loss": ".4f", "top1_err": ".2f", "auc": ".4f", "positive_share": ".4f"}
        return [format(record[name], spec) for name, spec in formats.items() if name in record]

    validations = {record["epoch"]: record for record in records(out, "val_epoch")}
    assert [row[:-1] for row in epoch_rows(output)] == [
        [f"{record['epoch']}/3", *cells(record), *cells(validations.get(record["epoch"], {}))]
        for record in records(out, "train_epoch")
    ]
    [test] = records(out, "test_final")
    assert re.search(rf"auc +{test['auc']:.4f} +{test['auc_low']:.4f} to ", output)
    assert re.search(rf"positive_share +{test['positive_share']:.4f}\n", output)


def test_validations_within_an_epoch_get_rows_of_their_own(out, capsys):
    keys = ("TRAIN.EVAL_UNIT", "step", "TRAIN.EVAL_PERIOD", 4, "SOLVER.MAX_EPOCH", 2)
    run_here(TOY, out, *keys, "TEST.ENABLE", False)
    positions = [row[:2] for row in epoch_rows(capsys.readouterr().out)]
    assert positions == [["1/2", "4"], ["1/2", "6"], ["2/2", "8"], ["2/2", "12"]]


def test_a_terminal_gets_a_bar_and_its_streams_back(out, monkeypatch):
    terminal = open_terminal(monkeypatch)
    run_here(TOY, out, "SOLVER.MAX_EPOCH", 1)
    assert sys.stdout is terminal and sys.stderr is terminal
    shown = re.sub(ESCAPE_CODE, "", terminal.getvalue())
    assert re.search(r"Epoch 1/1 .* 16% 1 of 6 steps", shown) and "json_stats" not in shown
    assert len(epoch_rows(shown)) == 1


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_many_scores_fit_the_console_and_stay_under_their_names(monkeypatch, columns):
    terminal = open_terminal(monkeypatch, columns)
    scores = {f"metric_number_{number}": f"0.{number}" for number in range(7)}
    EpochTable(["train", "val"]).print_row({"epoch": "1/2"}, {"train": scores, "val": scores}, "5")
    lines = re.sub(ESCAPE_CODE, "", terminal.getvalue()).splitlines()
    assert max(map(len, lines)) <= columns

    def right_edges(text):
        return [line.index(text) + len(text) for line in lines if text in line]

    for name, value in scores.items():
        assert right_edges(value) == 2 * right_edges(name)


@pytest.mark.parametrize("on_terminal", [False, True])
def test_users_text_is_never_read_as_markup(monkeypatch, capsys, on_terminal):
    terminal = open_terminal(monkeypatch) if on_terminal else None
    with Progress(MARKUP, 2):
        show_table([MARKUP], [[MARKUP]], "<")
        show_paragraph(MARKUP, MARKUP)
        print(MARKUP)
    shown = re.sub(ESCAPE_CODE, "", terminal.getvalue()) if terminal else capsys.readouterr().out
    lines = [line for line in shown.splitlines() if "0 of 2 videos" not in line]
    assert "".join(lines).count(MARKUP) == 5
    assert (f"{MARKUP} " in shown and "0 of 2 videos" in shown) == on_terminal
