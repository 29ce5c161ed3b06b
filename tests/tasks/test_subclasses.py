"""An empty subclass of a task, under a new name, works with every command that its parent does."""

import subprocess
import sys
from typing import NamedTuple

import pytest
import torch

from slowvid import tasks
from slowvid.config import default_config, dump_config, flatten, load_config, with_keys
from slowvid.config.tasks import BUILTIN_TASKS, task_name, task_traits
from slowvid.inference import actions
from slowvid.models.spec import with_model_input
from slowvid.report.tested_model import tested_config as config_of_the_test
from slowvid.results.runs import read_runs
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.engine.pixel_runs import PIXELS
from tests.inference.support import slowvid
from tests.support import ROOT, records
from tests.tasks.subclasses import PARENTS

PROJECTS = ("PROJECTS", "[tests.engine.pixels, tests.tasks.subclasses]")
QUIET = "TENSORBOARD.ENABLE False LOG_MODEL_INFO False"
SHORT = "SOLVER.MAX_EPOCH 1 TRAIN.BATCH_SIZE 4"
FROZEN = "MODEL.MODEL_NAME Pretrained MODEL.BACKBONE {backbone} MODEL.TUNING frozen"
FROZEN += " PROBE.CACHE_DIR {cache} PROBE.LR_FACTORS [1,10] TRAIN.EVAL_PERIOD 1"
MULTI_LABEL = f"{SHORT} DATA.MULTI_LABEL True MODEL.HEAD_ACT sigmoid TRAIN.DATASET stripe_videos"
MULTI_LABEL += " MOVING_STRIPES.NUM_TRAIN 8 MOVING_STRIPES.NUM_TEST 4"
FEW_PATTERNS = f"{SHORT} DRIFTING_PATTERNS.NUM_TRAIN 6 DRIFTING_PATTERNS.NUM_VAL 2"
LISTED = SHORT + " DATA.PATH_TO_DATA_DIR {data}"
TWO_HEADS = f"{LISTED} DATA.LABEL_COLUMNS [label,side]"
TAUGHT = "DISTILL.TEACHER {backbone} DISTILL.LOGIT_WEIGHT 0 DISTILL.FEATURE_WEIGHT 1"
TAUGHT += " PROBE.CACHE_DIR {cache}"
# These only combine two other parents, and CI has no time for them.
COMBINED = ("MultiLabelDistillation", "MultiHeadDistillation", "RegressionDistillation")


class Case(NamedTuple):
    config: str
    overrides: str
    #: The commands that refuse the parent.
    refused: str = ""


CASES = {
    "Classification": Case(PIXELS, LISTED),
    "Regression": Case(PIXELS, f"{LISTED} DATA.TARGET_COLUMNS [size]"),
    "MultiLabel": Case(PIXELS, MULTI_LABEL, "crossval"),
    "Probe": Case(PIXELS, f"{LISTED} {FROZEN}"),
    "MultiLabelProbe": Case(PIXELS, f"{MULTI_LABEL} {FROZEN}", "crossval"),
    "MultiHead": Case(PIXELS, TWO_HEADS),
    "MultiHeadProbe": Case(PIXELS, f"{TWO_HEADS} {FROZEN}"),
    "Distillation": Case(PIXELS, f"{LISTED} {TAUGHT} DISTILL.TEACHER_INPUT video"),
    "FeatureDistillation": Case(
        PIXELS, f"{LISTED} {TAUGHT} DISTILL.LABEL_WEIGHT 0", "crossval predict"
    ),
    "MultiLabelDistillation": Case(PIXELS, f"{MULTI_LABEL} {TAUGHT}", "crossval"),
    "MultiHeadDistillation": Case(PIXELS, f"{TWO_HEADS} {TAUGHT}"),
    "RegressionDistillation": Case(PIXELS, f"{LISTED} {TAUGHT} DATA.TARGET_COLUMNS [size]"),
    "Detection": Case(
        ROOT / "tests/tasks/tiny_detection.yaml",
        f"{SHORT} MOVING_STRIPES.NUM_TRAIN 6 MOVING_STRIPES.NUM_TEST 3",
        "check prepare crossval extract export",
    ),
    "Localisation": Case(
        ROOT / "tests/tasks/localisation/tiny_localisation.yaml",
        "SOLVER.MAX_ITER 3 SLIDING_DIGITS.NUM_VIDEOS 10 SLIDING_DIGITS.SECONDS 12",
        "prepare crossval extract export",
    ),
    "Contrastive": Case(
        ROOT / "tests/tasks/contrastive/tiny_simclr.yaml", FEW_PATTERNS, "crossval predict"
    ),
    "Masked": Case(ROOT / "tests/tasks/masked/tiny_mae.yaml", FEW_PATTERNS, "crossval predict"),
}


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """A list of videos with a class and a number, and a run on other videos as a backbone."""
    folder = tmp_path_factory.mktemp("subclasses")
    for number in range(20):
        write_video(folder / f"{number}.mp4", moving_frames(3, 16, 16, seed=number))
    rows = [
        f"{number}.mp4,{'ab'[number % 2]},{number / 3},{'lr'[number // 10]}" for number in range(20)
    ]
    (folder / "train.csv").write_text("\n".join(["path,label,size,side", *rows]))
    backbone = tmp_path_factory.mktemp("backbone")
    options = f"{SHORT} TRAIN.DATASET moving_digits MOVING_DIGITS.NUM_TRAIN 8 TEST.ENABLE False"
    options += " TRAIN.EVAL_PERIOD 0"
    slowvid("run", "--cfg", PIXELS, "OUTPUT_DIR", backbone, *options.split())
    return {"data": folder, "backbone": backbone, "cache": tmp_path_factory.mktemp("cache")}


def overrides_of(case, places):
    return [*f"{QUIET} {case.overrides}".format(**places).split(), *PROJECTS]


def commands(task_name, case, places, folder, video):
    """Return the words of each command, in an order in which they can be run."""
    job = ["--cfg", case.config, *overrides_of(case, places), "TASK_NAME", task_name, "OUTPUT_DIR"]
    run, trusted = folder / "run", ["--opts", *PROJECTS]
    features = ["--features"] if "predict" in case.refused else []
    return {
        "run": ["run", *job, run],
        "test": ["run", *job, run, "TRAIN.ENABLE", False],
        "check": ["check", "--workers", 1, *job, run],
        "prepare": ["prepare", "--workers", 1, "--out", folder / "copy", *job, run],
        "crossval": ["crossval", "--folds", 2, *job, folder / "folds"],
        "average": ["average", run, run, "--out", folder / "mean.pyth"],
        "predict": ["predict", folder / "mean.pyth", video, "--out", folder / "a.csv", *trusted],
        "extract": ["extract", run, video, "--workers", 1, "--out", folder / "features", *trusted],
        "export": ["export", run, *features, "--out", folder / "model.pt2", *trusted],
        "report": ["report", run, "--mistakes", 1, *trusted],
    }


@pytest.mark.parametrize(
    "parent",
    [
        pytest.param(name, marks=pytest.mark.long if name in COMBINED else pytest.mark.slow)
        for name in PARENTS
    ],
)
def test_a_subclass_works_with_its_parents_commands(tmp_path, places, monkeypatch, parent):
    everyone = torch.tensor([[0.1, 0.1, 0.9, 0.9]], dtype=torch.float64)
    monkeypatch.setattr(actions, "PersonDetector", lambda *_: lambda *_: everyone)
    case, video = CASES[parent], write_video(tmp_path / "a.mp4", moving_frames(40))
    for command, words in commands(f"My{parent}", case, places, tmp_path, video).items():
        if command not in case.refused.split():
            slowvid(*words)

    # The run got the defaults that its parent would get.
    overrides = [*overrides_of(case, places), "OUTPUT_DIR", str(tmp_path / "run"), "TASK_NAME"]
    ours, theirs = (
        dict(flatten(with_model_input(load_config(case.config, [*overrides, name]))))
        for name in (f"My{parent}", parent)
    )
    assert [key for key in ours if ours[key] != theirs[key]] == ["TASK_NAME"]
    record, task = records(tmp_path / "run", "test_final")[-1], PARENTS[parent]
    assert (record["predicts"], record["target_kind"]) == (task.predicts, task.target_kind)
    # The run's config also loads for someone who does not import the subclass.
    monkeypatch.delitem(tasks.TASK_REGISTRY._obj_map, f"My{parent}")
    [saved_run] = read_runs([str(tmp_path / "run")])
    assert f"My{parent}" == config_of_the_test(saved_run, "").TASK_NAME


def test_every_exported_task_has_a_case():
    assert PARENTS.keys() == CASES.keys()


def test_the_table_of_built_in_tasks_agrees_with_their_classes():
    built_in = {
        name.lower(): task
        for name, task in tasks.TASK_REGISTRY
        if task.__module__.startswith("slowvid.tasks.")
    }
    assert built_in.keys() == BUILTIN_TASKS.keys()
    for name, traits in BUILTIN_TASKS.items():
        assert {
            field: getattr(built_in[name], field) for field in traits._fields
        } == traits._asdict()


def test_a_frozen_backbone_replaces_regression_but_not_its_subclass():
    cfg = default_config([*PROJECTS, "TASK_NAME", "my_regression", "DATA.TARGET_COLUMNS", ["size"]])
    frozen = with_keys(cfg, {"MODEL.TUNING": "frozen"})
    assert task_name(frozen) == "my_regression"
    assert task_name(with_keys(frozen, {"TASK_NAME": "Regression"})) == "regressionprobe"


def test_a_subclass_gets_its_parents_defaults_and_checks():
    cfg = default_config([*PROJECTS, "TASK_NAME", "my_regression", "DATA.TARGET_COLUMNS", ["size"]])
    assert cfg.MODEL.HEAD_ACT == "none" and task_traits(cfg).target_kind == "numbers"
    with pytest.raises(UserError, match="Localisation needs either"):
        default_config([*PROJECTS, "TASK_NAME", "my_localisation"])
    assert default_config([*PROJECTS, "TASK_NAME", "my_multi_label"]).MODEL.HEAD_ACT == "sigmoid"
    with pytest.raises(UserError, match="HEAD_ACT sigmoid"):
        default_config([*PROJECTS, "TASK_NAME", "my_multi_label", "MODEL.HEAD_ACT", "softmax"])


def test_a_stored_run_of_a_subclass_keeps_options_that_its_parent_refuses(tmp_path):
    options = [*PROJECTS, "TASK_NAME", "my_regression", "OUTPUT_DIR", str(tmp_path)]
    stored = default_config(options)
    stored.DATA.ENSEMBLE_METHOD = "max"
    options += ["DATA.ENSEMBLE_METHOD", "max"]
    with pytest.raises(UserError, match="For regression"):
        default_config(options)
    (tmp_path / "resolved_config.yaml").write_text(dump_config(stored))
    assert default_config(options).DATA.ENSEMBLE_METHOD == "max"


def test_loading_a_built_in_tasks_config_does_not_import_torch():
    program = (
        "import sys; from slowvid.config import load_config; "
        "print(load_config('configs/demo/regression.yaml').MODEL.HEAD_ACT, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert output.split() == ["none", "False"]
