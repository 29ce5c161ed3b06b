"""What the page shows and leaves out, on run folders that are written by hand."""

import numpy as np
import pytest

from slowvid.report import charts
from slowvid.report.mistake_cards import event_cards
from slowvid.results.timelines import Timeline
from slowvid.utils.events import Event
from tests.inference.support import slowvid
from tests.results.support import classes_table, epochs, write_run

GOOD = classes_table([[27, 3], [3, 27]])


@pytest.fixture
def page_of(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "line_chart", lambda title, *_, **__: charts.Chart(title, ""))

    def report(*words):
        slowvid("report", *words, "--out", tmp_path / "page.html")
        return (tmp_path / "page.html").read_text()

    return report


@pytest.mark.parametrize("num_classes", [6, 10])
def test_no_top5_for_few_classes(tmp_path, page_of, num_classes):
    run = write_run(
        tmp_path / "run",
        classes_table(np.eye(num_classes, dtype=int)),
        test={"top5_acc": 100.0, "top5_acc_low": 50.0, "top5_acc_high": 100.0},
        options={"MODEL.NUM_CLASSES": num_classes, "TOP_K": [1, 5]},
        earlier=epochs([9, 5], [9, 5], "top5_err"),
    )
    page = page_of(run)
    assert ("top5" in page) == ("top-5" in page) == (num_classes == 10)


@pytest.mark.parametrize("losses", [[0.5], [0.5, 0.4]])
def test_no_plot_of_one_point(tmp_path, page_of, losses):
    page = page_of(write_run(tmp_path / "run", GOOD, earlier=epochs(losses, losses, "loss")))
    assert ("Training curves" in page) == ("A chart of loss" in page) == (len(losses) == 2)


def test_warnings_and_class_names_stay_text_and_private(tmp_path, page_of):
    log = "[01/02 10:00:00][WARNING] The test set skips /home/anna/<b>1.mp4. It is damaged.\n"
    names = {"MODEL.CLASS_NAMES": ["<i>a", "<u>b"]}
    run = write_run(tmp_path / "run", classes_table([[30, 0], [9, 21]]), options=names, log=log)
    page = page_of(run)
    assert "The run warned: The test set skips …/&lt;b&gt;1.mp4. It is damaged." in page
    assert "The weakest class is &#34;&lt;u&gt;b&#34;" in page
    assert "<i>" not in page and "<u>" not in page and "anna" not in page
    page = page_of(run, "--mistakes", 0)
    assert "1.mp4" not in page and "stdout.log has 1 warning." in page


def test_a_sweep_starts_with_its_best_setting_and_details_a_few_runs(tmp_path, page_of):
    sweep = tmp_path / "sweep"
    for rate in range(6):
        for seed in (1, 2):
            table = classes_table([[20 + seed + rate, 10 - seed - rate], [5, 25]])
            options = {"RNG_SEED": seed, "SOLVER.BASE_LR": rate}
            write_run(sweep / f"lr={rate}/seed_{seed}", table, options=options)
    (sweep / "sweep_videos.json").write_text("{}")
    (sweep / "sweep.csv").write_text("rank,folder\n1,lr=5\n2,lr=4\n")
    page = page_of(sweep, "--mistakes", 0)
    assert page.index("lr=5") < page.index("lr=4") < page.index("lr=0")
    assert "<td>85.8% ± 1.2%</td>" in page and "lr=4 minus lr=5" in page
    assert page.count("Confusion matrix") == 4


def test_false_and_missed_events_take_turns():
    truth = [Event(0, 4, "sit", 1), Event(10, 14, "fall", 1), Event(20, 29, "fall", 1)]
    predicted = [Event(0, 4, "sit", 0.9), Event(10, 13, "sit", 0.5), Event(40, 42, "sit", 0.8)]
    cards = event_cards([Timeline("a.mp4", 60, truth, predicted, "a.mp4")])
    assert [(card.truth, card.prediction, card.span) for card in cards] == [
        ("nothing", "sit from 40.0 to 42.0 s (0.80)", (40, 42)),
        ("fall from 20.0 to 29.0 s", "nothing", (20, 29)),
        ("fall from 10.0 to 14.0 s", "sit from 10.0 to 13.0 s (0.50)", (10, 13)),
    ]
