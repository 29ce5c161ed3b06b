import subprocess
import sys

import pytest

from slowvid.cli import _COMMANDS
from slowvid.config.spelling import _PROJECT_SECTIONS
from tests.support import ROOT


@pytest.mark.parametrize("command", ["", *_COMMANDS])
def test_help_does_not_wait_for_torch(command):
    words = [sys.executable, "-X", "importtime", "-m", "slowvid", *command.split(), "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.startswith(f"usage: slowvid {command}") and "argparse" in imported
    assert "torch" not in imported


MISSPELT = """
import sys
from slowvid.cli import main
for command in sys.argv[1:]:
    try:
        main([*command.split(), "DATA.NUM_FRAME", "8"])
    except SystemExit as error:
        print(command, "torch" in sys.modules, error)
"""


def test_a_misspelt_option_does_not_wait_for_torch():
    config = "--cfg configs/demo/classify.yaml"
    commands = [f"{name} {config}" for name in ("run", "crossval", "check", "bench")]
    commands += [f"prepare {config} --out copy", "predict run a.mp4 --opts", "report run --opts"]
    commands += ["extract run a.mp4 --out features --opts", "search features a.mp4 --opts"]
    commands += ["export run --out a.onnx --opts", f"sweep {config} --grid"]
    words = [sys.executable, "-c", MISSPELT, *commands]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == len(commands)
    assert all(" False " in line and "Did you mean DATA.NUM_FRAMES?" in line for line in lines)


def test_the_options_of_every_shipped_project_pass_the_early_check():
    projects = {f"{path.parent.name.upper()}." for path in ROOT.glob("projects/*/config.py")}
    assert projects == set(_PROJECT_SECTIONS)
