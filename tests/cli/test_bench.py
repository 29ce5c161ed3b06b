import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from slowvid.cli import main
from slowvid.config import load_config
from slowvid.engine import tuning
from slowvid.engine.bench import advise
from tests.engine.runs import TOY
from tests.support import make_config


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


def test_tuning_keeps_what_gains_and_passes_over_what_fails(monkeypatch):
    def measure(path, overrides, steps, sides):
        cfg = load_config(path, overrides)
        if cfg.COMPILE:
            raise RuntimeError("no compiler")
        step = 100 * (1 + (cfg.TRAIN.AMP_DTYPE == "float16")) * (1 if cfg.CHANNELS_LAST else 1.02)
        return 30 * (cfg.TRAIN.NUM_WORKERS or 1), step

    monkeypatch.setattr(tuning, "_measure", measure)
    monkeypatch.setattr(tuning, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(tuning, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    lines = []
    keys = tuning.tune(str(TOY), ["NUM_GPUS", 1, "DATA_LOADER.NUM_WORKERS", 0], 1, 64, lines.append)
    mixed = {"TRAIN.MIXED_PRECISION": True, "TRAIN.AMP_DTYPE": "float16"}
    assert keys == {**mixed, "TRAIN.NUM_WORKERS": 8}
    assert any("failed with COMPILE True" in line for line in lines)


@pytest.mark.slow
def test_tuning_times_real_steps(tmp_path, capsys):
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
