import json
import re

import numpy as np
import pytest
from scipy import stats

from slowvid.report.comparison import differences, differences_over_seeds
from slowvid.report.seeds import group_by_setting
from slowvid.results.predictions import read_predictions
from slowvid.results.runs import read_runs
from slowvid.utils.files import write_csv
from tests.inference.support import slowvid

VIDEOS = 400


def write_run(folder, accuracy, options):
    """Write a run that is right about the first `accuracy` percent of the test videos."""
    folder.mkdir()
    record = {"_type": "test_final", "step": 1, "top1_acc": accuracy}
    (folder / "metrics.jsonl").write_text(json.dumps(record))
    (folder / "resolved_config.yaml").write_text(json.dumps({"OUTPUT_DIR": str(folder), **options}))
    rows = []
    for video in range(VIDEOS):
        label = video % 2
        prediction = label if video < accuracy * VIDEOS / 100 else 1 - label
        rows.append([f"{video}.mp4", label, prediction, 1 - prediction, prediction])
    header = ["video", "label", "prediction", "score_0", "score_1"]
    write_csv(str(folder / "test_predictions.csv"), header, rows)
    return str(folder)


def test_two_seeds_of_one_config_are_averaged_and_never_compared(tmp_path):
    runs = [write_run(tmp_path / f"{seed}", 50 + 20 * seed, {"RNG_SEED": seed}) for seed in (1, 2)]
    slowvid("report", *runs, "--out", tmp_path / "page.html", "--mistakes", 0)
    page = (tmp_path / "page.html").read_text()
    assert re.search(r"<th>test top1_acc</th><td>80 ± 14.14</td>", page)
    assert "Paired differences" not in page


def test_only_options_that_change_the_experiment_make_a_setting(tmp_path):
    base = {"NUM_GPUS": 1, "DATA.PATH_TO_DATA_DIR": "videos", "SOLVER.BASE_LR": 0.1}
    changes = [{}, {"NUM_GPUS": 2}, {"SOLVER.BASE_LR": 0.2}, {"DATA.PATH_TO_DATA_DIR": "others"}]
    changes.append({"OPTION_OF_A_LATER_RELEASE": True})
    folders = [
        write_run(tmp_path / f"{seed}", 50, {**base, **change, "RNG_SEED": seed})
        for seed, change in enumerate(changes)
    ]
    assert group_by_setting(read_runs(folders)) == [[0, 1, 4], [2], [3]]


@pytest.mark.parametrize(
    ("option", "value", "is_same_setting"),
    [
        ("SOLVER.OPTIMIZER_ARGS.momentum", 0.9, False),
        ("SOLVER.NETS.critic.BASE_LR", 0.1, False),
        ("TRAIN.SAMPLER", "class_balanced", False),
        ("TRAIN.SAMPLER", "", True),
        ("TEST.DTYPE", "float32", True),
        ("SOLVER.OPTIMIZER_ARGS", {}, True),
    ],
)
def test_an_option_that_one_run_lacks(tmp_path, option, value, is_same_setting):
    folders = [
        write_run(tmp_path / "without", 50, {"RNG_SEED": 1}),
        write_run(tmp_path / "with", 50, {"RNG_SEED": 2, option: value}),
    ]
    for runs in (read_runs(folders), read_runs(folders[::-1])):
        assert group_by_setting(runs) == ([[0, 1]] if is_same_setting else [[0], [1]])


def test_runs_of_edited_code_are_not_seeds_of_one_setting(tmp_path):
    folders = []
    for seed, code_hash in enumerate(["first", "edited", "first"]):
        folders.append(write_run(tmp_path / f"{seed}", 50, {"RNG_SEED": seed}))
        job = {"from_step": 0, "trains": True, "modules": {"my_model": code_hash}}
        record = {"format_version": 1, "jobs": [job]}
        (tmp_path / f"{seed}/code_record.json").write_text(json.dumps(record))
    assert group_by_setting(read_runs(folders)) == [[0, 2], [1]]


def test_a_difference_of_settings_covers_the_luck_of_seeds(tmp_path):
    accuracies = [60, 80, 70, 90]
    folders = [write_run(tmp_path / f"{accuracy}", accuracy, {}) for accuracy in accuracies]
    results = [read_predictions(run, "") for run in read_runs(folders)]
    of_one_seed = differences(results[0], results[2])[0]
    of_settings = differences_over_seeds(results[:2], results[2:])[0]
    assert of_one_seed.low > 0 > of_settings.low and of_settings.value == pytest.approx(10)
    over_seeds = stats.ttest_ind(accuracies[2:], accuracies[:2]).confidence_interval()
    np.testing.assert_allclose(of_settings[2:], over_seeds, atol=0.2)
    assert of_settings.low < over_seeds.low
