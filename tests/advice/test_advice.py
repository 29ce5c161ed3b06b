"""Where a message says what to type, typing it succeeds."""

import contextlib
import gc
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from slowvid.cli import _COMMANDS, main
from slowvid.config import load_config
from slowvid.config.fingerprint import config_values
from slowvid.config.loading import default_config
from slowvid.utils.errors import UserError
from tests.advice.cases import (
    CONFIG_CASES,
    FIRST,
    JOB_CASES,
    NOT_TYPED,
    RUN,
    TRUSTED,
    TYPED_ELSEWHERE,
)
from tests.advice.messages import FIELD, all_messages, messages_in
from tests.datasets.videos import write_video
from tests.support import ROOT

LISTS_CONFIG = """\
PROJECTS: [tests.engine.pixels]
MODEL: {MODEL_NAME: Pixels}
DATA:
  PATH_TO_DATA_DIR: lists
  NUM_FRAMES: 1
  TRAIN_CROP_SIZE: 16
  TEST_CROP_SIZE: 16
  TRAIN_JITTER_SCALES: [16, 16]
TRAIN: {BATCH_SIZE: 4}
TEST: {NUM_ENSEMBLE_VIEWS: 1, NUM_SPATIAL_CROPS: 1}
SOLVER: {OPTIMIZING_METHOD: adam, BASE_LR: 0.003, MAX_EPOCH: 1}
DATA_LOADER: {NUM_WORKERS: 0}
TENSORBOARD: {ENABLE: False}
LOG_MODEL_INFO: False
NUM_GPUS: 0
"""
FOLDERS_CONFIG = """\
_BASE_: lists.yaml
DATA: {PATH_TO_DATA_DIR: videos, VAL_FRACTION: 0.2, TEST_FRACTION: 0.2}
"""
PREDICT_FIRST = f"predict first videos/red/0.mp4 {TRUSTED}"


def case_id(case):
    return f"{Path(case.file).stem}-{case.options.split()[0]}"


def is_option(name, template):
    """Tell whether an option fits its name in an f-string, such as `DATA.{}_FRACTION`."""
    return bool(re.fullmatch(".+".join(map(re.escape, template.split(FIELD))), name))


def advice_in(printed, case):
    """Return the words that the case's message tells the user to type."""
    options = case.options.split()
    for message in messages_in(case.file):
        templates = [template for template, _ in message.settings()]
        if any(is_option(options[0], template) for template in templates) and (
            found := message.find_in(printed)
        ):
            value = r"(?:to )?('[^']*'|\"[^\"]*\"|\[[^]]*\]|[^\s;]+?(?=[.,;]?(?:\s|$)))"
            advice = found[re.search(r"\b([Ss]et|[Aa]dd|out with)\b", found).start() :]
            pairs = (f"{name} {re.search(f'{name} {value}', advice)[1]}" for name in options)
            return shlex.split(" ".join(pairs))
    pytest.fail(f"{case.file} did not advise {case.options}. The output was:\n{printed}")


@pytest.mark.parametrize("case", CONFIG_CASES, ids=case_id)
def test_advice_on_a_config(case, monkeypatch):
    monkeypatch.chdir(ROOT)
    path, *overrides = shlex.split(case.command)
    with pytest.raises(UserError) as refusal:
        load_config(path, overrides)
    load_config(path, [*overrides, *advice_in(str(refusal.value), case)])


@pytest.fixture(scope="module")
def prepared_folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("advice"), np.random.default_rng(0)
    for name, colour in {"blue": (0, 0, 150), "red": (150, 0, 0)}.items():
        for number in range(10):
            frames = random.integers(0, 100, (2, 16, 16, 3)) + colour
            write_video(folder / f"videos/{name}/{number}.mp4", frames.astype(np.uint8))
    (folder / "lists.yaml").write_text(LISTS_CONFIG)
    (folder / "c.yaml").write_text(FOLDERS_CONFIG)
    with contextlib.chdir(folder):
        main(FIRST.split())
    gc.freeze()  # Each job ends with a collection, which need not walk what this one imported.
    return folder


@pytest.fixture
def type_command(prepared_folder, tmp_path, monkeypatch, capfd):
    """Return a function that runs a command, and returns its exit status and its output."""
    shutil.copytree(prepared_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, *more_words):
        capfd.readouterr()
        status = 0
        try:
            main([*shlex.split(command), *more_words])
        except SystemExit as error:
            status = error.code
        return status, "".join(capfd.readouterr()) + str(status or "")

    return run


def marked_by_cost(case):
    """CI has no time for the cases that take several runs."""
    has_earlier_runs = any(isinstance(step, str) for step in case.before)
    is_long = has_earlier_runs or case.command.startswith(("crossval", "sweep"))
    return pytest.param(case, marks=pytest.mark.long if is_long else pytest.mark.slow)


@pytest.mark.parametrize("case", [marked_by_cost(case) for case in JOB_CASES], ids=case_id)
def test_advice_on_a_command(case, type_command):
    for step in case.before:
        if callable(step):
            step()
        else:
            status, printed = type_command(step)
            assert not status, printed
    _, first_output = type_command(case.command)
    advice = advice_in(first_output, case)
    status, printed = type_command(case.then or case.command, *advice)
    assert not status, f"{first_output}\nAfter adding {advice}:\n{printed}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "mistake", "advice"),
    [
        (PREDICT_FIRST, "--device cuda:99", r"Try (--device \w+)"),
        (PREDICT_FIRST, "--opts NUM_GPUS 4", r"as in (--device \w+)"),
        (PREDICT_FIRST, "--crops 0,0,8,8", r"write (--crop \S+)"),
        (PREDICT_FIRST, "--crop 1", r"write (--crops \d)"),
        pytest.param(
            RUN,
            "NUM_GPUS 1",
            r"Add (NUM_GPUS \d+)",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="needs a lack of GPUs"),
        ),
    ],
)
def test_advice_that_replaces_an_argument(type_command, command, mistake, advice):
    status, printed = type_command(f"{command} {mistake}")
    assert status
    status, printed = type_command(f"{command} {re.search(advice, printed)[1]}")
    assert not status, printed


@pytest.mark.slow
def test_the_commands_that_a_run_suggests(type_command):
    _, printed = type_command(f"{RUN} OUTPUT_DIR 'my run'")
    assert "The test is too small" in printed
    report, predict = re.findall(r": +slowvid (.*)", printed)
    assert "tests.engine.pixels" in predict  # A new process would not know the model without it.
    for command in (report, f"{predict} NUM_GPUS 0"):
        status, printed = type_command(command.replace("VIDEO", "videos/red/0.mp4"))
        assert not status, printed


@pytest.fixture(scope="module")
def messages():
    return all_messages()


def test_no_advice_is_forgotten(messages):
    advised = Counter(
        (message.file, option) for message in messages for option in dict(message.settings())
    )
    forgotten = []
    for (file, option), count in advised.items():
        cases = [case for case in (*CONFIG_CASES, *JOB_CASES) if case.file == file]
        typed = [name for case in cases for name in case.options.split() if is_option(name, option)]
        if len(typed) < count and (file, option) not in {*TYPED_ELSEWHERE, *NOT_TYPED}:
            forgotten.append(f"{file} advises {option}")
    assert not forgotten, f"Add a case to tests/advice/cases.py: {'; '.join(forgotten)}."
    for (_, option), module in TYPED_ELSEWHERE.items():
        assert option.rpartition(".")[2] in (ROOT / "tests" / module).read_text()
    assert {option for _, option in NOT_TYPED} <= config_values(default_config()).keys()


def test_messages_name_only_commands_and_flags_that_exist(messages, capsys):
    for command in _COMMANDS:
        with pytest.raises(SystemExit):
            main([command, "--help"])
    flags = set(re.findall(r"--[a-z][\w-]+", capsys.readouterr().out))
    unknown = []
    for message in messages:
        named = set(re.findall(r"`slowvid (\w+)", message.text)) - set(_COMMANDS)
        if not message.file.startswith(("projects/", "engine/cluster/", "inference/standalone/")):
            named |= set(re.findall(r"(?<![\w-])--[a-z][\w-]+", message.text)) - flags
        unknown += [f"{message.file}:{message.line} {name}" for name in named]
    assert not unknown
