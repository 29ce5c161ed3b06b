import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from slowvid.cli import main
from slowvid.engine import tuning
from slowvid.engine.bench import advise
from slowvid.engine.tuning import search_options
from tests.engine.runs import TOY
from tests.support import FORKSERVER, make_config


def test_it_times_both_sides_and_writes_nothing(tmp_path, capsys):
    overrides = ["OUTPUT_DIR", str(tmp_path), "NUM_PROCS", "2", "DATA_LOADER.NUM_WORKERS", "1"]
    main(["bench", "--cfg", str(TOY), "--steps", "30", *overrides])
    output = capsys.readouterr().out
    loader, model = map(float, re.findall(r"alone: +([\d.]+) samples/s", output))
    assert f"The {'loader' if loader < model else 'model'} limits this run." in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("loader", "cores", "expected", "unexpected"),
    [
        (40, 64, "NUM_WORKERS 10.", "prepare"),
        (40, 10, "slowvid prepare", "NUM_WORKERS"),
        (300, 10, "Try TRAIN.MIXED_PRECISION True", "prepare"),
    ],
)
def test_advice(loader, cores, expected, unexpected):
    cfg = make_config("NUM_GPUS", 2, "DATA_LOADER.NUM_WORKERS", 4)
    advice = " ".join(advise(cfg, loader, 100, cores))
    assert expected in advice and unexpected not in advice


def test_tuning_keeps_what_gains_and_passes_over_what_fails():
    cfg = make_config("NUM_GPUS", 0, "DATA_LOADER.NUM_WORKERS", 1, "TRAIN.MIXED_PRECISION", True)

    def machine(options, **what_to_time):
        """It has no compiler. Its step is twice as fast in float32, and needs 7 workers then."""
        if options.get("COMPILE"):
            raise RuntimeError("no compiler")
        step = 100 if options.get("TRAIN.MIXED_PRECISION", True) else 200
        return 30 * options.get("TRAIN.NUM_WORKERS", 1), step

    lines = []
    options = search_options(cfg, machine, 64, lines.append)
    assert options == {"TRAIN.MIXED_PRECISION": False, "TRAIN.NUM_WORKERS": 8}
    assert any("failed with COMPILE True" in line for line in lines)
    assert search_options(cfg, machine, 4, lines.append)["TRAIN.NUM_WORKERS"] == 3


def test_tuning_ignores_a_gain_within_the_noise():
    def machine(options, **what_to_time):
        return 500, 102 if options else 100

    cfg = make_config("NUM_GPUS", 0, "DATA_LOADER.NUM_WORKERS", 1)
    assert search_options(cfg, machine, 64, lambda line: None) == {}


@pytest.mark.slow
def test_tuning_times_real_steps(tmp_path, capsys, monkeypatch):
    # Each trial still has its own process, but need not import torch.
    monkeypatch.setattr(
        tuning, "multiprocessing", SimpleNamespace(get_context=lambda _: FORKSERVER)
    )
    main(["bench", "--tune", "--cfg", str(TOY), "--steps", "3", "OUTPUT_DIR", str(tmp_path)])
    assert re.search(r"[\d.]+ samples/s with COMPILE True", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, "PASSIVE 2000"), ({"OMP_WAIT_POLICY": "active"}, "active None")],
)
def test_threads_give_way_unless_the_user_says_otherwise(given, expected):
    names = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")
    env = {name: value for name, value in os.environ.items() if name not in names} | given
    program = f"import os, sys, slowvid; print(*map(os.getenv, {names}), 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert output.split() == [*expected.split(), "False"]
