import re

import pytest

from slowvid.cli import main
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
