import shlex
import subprocess
import sys

import pytest

import slowvid
from slowvid.cli import _COMMANDS, main
from slowvid.cli.help import EXAMPLES, CommandParser
from slowvid.config import load_config
from slowvid.config.spelling import _PROJECT_SECTIONS
from tests.support import ROOT


@pytest.mark.parametrize("command", ["", *_COMMANDS])
def test_help_does_not_wait_for_torch(command):
    words = [sys.executable, "-X", "importtime", "-m", "slowvid", *command.split(), "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.startswith(f"usage: slowvid {command}") and "argparse" in imported
    assert "torch" not in imported
    assert not command or f"\n  slowvid {command} " in result.stdout.partition("examples:")[2]


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"slowvid {slowvid.__version__}\n"


class Parsed(Exception):
    pass


@pytest.mark.parametrize("line", [line for own in EXAMPLES.values() for line in own.values()])
def test_each_example_has_valid_arguments(line, monkeypatch):
    parse = CommandParser.parse_intermixed_args

    def parse_and_stop(parser, argv):
        args = parse(parser, argv)
        if getattr(args, "cfg", "").startswith("configs/"):
            load_config(args.cfg, args.overrides)
        raise Parsed

    monkeypatch.setattr(CommandParser, "parse_intermixed_args", parse_and_stop)
    with pytest.raises(Parsed):
        main(shlex.split(line)[1:])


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
