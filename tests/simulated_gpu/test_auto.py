"""The fine-tuning recipes use a GPU if there is one."""

import pytest
import torch

from slowvid.cli.run import load
from slowvid.config import load_config
from slowvid.engine import Stopped
from slowvid.engine.cluster.gpus import with_gpu_count
from tests.models.pretrained.support import FROZEN, LORA, options
from tests.simulated_gpu.hooks import STOP_EARLY
from tests.support import ROOT, records, run_here


@pytest.mark.parametrize(
    "recipe", sorted(ROOT.glob("configs/finetune/*.yaml")), ids=lambda p: p.stem
)
def test_loading_a_recipe_leaves_the_choice_open(monkeypatch, recipe):
    for name in ("is_available", "device_count"):
        monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("It looked at the hardware."))
    assert load_config(recipe).NUM_GPUS == "auto"


@pytest.mark.parametrize(
    ("gpus", "own_config", "overrides", "expected"),
    [
        (0, "", [], 0),
        (4, "", [], 1),
        (4, "", ["NUM_GPUS", 0], 0),
        (4, "NUM_GPUS: 0", [], 0),
        (4, "", ["NUM_GPUS", 2], 2),
        (4, "", ["NUM_PROCS", 2], 0),
    ],
)
def test_an_explicit_count_wins(monkeypatch, tmp_path, gpus, own_config, overrides, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    (tmp_path / "mine.yaml").write_text(f"_BASE_: {ROOT / LORA}\n{own_config}\n")
    cfg = with_gpu_count(load_config(tmp_path / "mine.yaml", overrides))
    assert expected == cfg.NUM_GPUS


@pytest.mark.parametrize(
    ("has_gpu", "overrides", "expected"),
    [(True, [], (2, 1)), (False, [], (0, 2)), (True, ["NUM_PROCS", "2"], (0, 2))],
)
def test_the_ranks_of_torchrun_take_a_gpu_each(monkeypatch, has_gpu, overrides, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    cfg = with_gpu_count(load(LORA, overrides, {}))
    assert expected == (cfg.NUM_GPUS, cfg.NUM_PROCS)


@pytest.mark.simulated_gpu
@pytest.mark.parametrize("recipe", [FROZEN, LORA])
def test_a_run_from_a_cpu_resumes_on_a_gpu(gpu, tiny, data, tmp_path, monkeypatch, recipe):
    short = ["SOLVER.MAX_EPOCH", 1, "TRAIN.BATCH_SIZE", 6, "HOOKS", f"[{STOP_EARLY}]"]
    keys, folder = options(recipe, tiny("dinov2").folder, data, *short), tmp_path / "run"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Stopped):
        run_here(recipe, folder, *keys)
    assert "on cpu" in (folder / "stdout.log").read_text()

    output = gpu.command("run", "--cfg", recipe, "OUTPUT_DIR", folder, *keys)
    assert "using 1 of this machine's 2 GPUs" in output and "World size 1, on cuda" in output
    assert "Resum" in output and records(folder, "test_final")
