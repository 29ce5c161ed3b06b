from unittest import mock

import pytest
import torch

from slowvid.config import load_config
from slowvid.config.loading import build_config
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.models.precision import Precision, amp_dtype
from slowvid.tasks import Clock, build_task
from slowvid.utils import distributed as du
from tests.engine.runs import TOY
from tests.support import on_ranks

CPU = torch.device("cpu")


def mixed_on(monkeypatch, instructions, has_kernels):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: instructions)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: has_kernels, raising=False
    )
    cfg = build_config([])
    cfg.TRAIN.MIXED_PRECISION = True
    return cfg


@pytest.mark.parametrize(
    ("instructions", "has_kernels", "expected"),
    [
        pytest.param({"avx512_f": False, "avx512_bf16": False}, False, torch.float32, id="AVX2"),
        pytest.param({"avx512_f": True, "avx512_bf16": False}, True, torch.float32, id="emulated"),
        pytest.param({"avx512_f": True, "avx512_bf16": True}, True, torch.bfloat16, id="AVX-512"),
        pytest.param({"avx512_f": True, "amx_bf16": True}, True, torch.bfloat16, id="AMX"),
        pytest.param({"neon": True, "bf16": True}, True, torch.bfloat16, id="Arm"),
    ],
)
def test_auto_takes_bfloat16_only_where_the_cpu_has_it(
    monkeypatch, caplog, instructions, has_kernels, expected
):
    cfg = mixed_on(monkeypatch, instructions, has_kernels)
    assert amp_dtype(cfg, "TRAIN", CPU) == expected
    assert ("TRAIN.MIXED_PRECISION is off" in caplog.text) == (expected == torch.float32)


def test_bfloat16_by_name_is_used_where_it_is_emulated(monkeypatch):
    cfg = mixed_on(monkeypatch, {"avx512_f": True, "avx512_bf16": False}, has_kernels=True)
    cfg.TRAIN.AMP_DTYPE = "bfloat16"
    assert amp_dtype(cfg, "TRAIN", CPU) == torch.bfloat16


def step_on_unlike_devices():
    cfg = load_config(TOY, ["TRAIN.MIXED_PRECISION", True, "TOY.NOISY", False])
    has_bfloat16 = du.get_rank() == 0
    with mock.patch("slowvid.models.precision._cpu_has_bfloat16", return_value=has_bfloat16):
        of_cpus = amp_dtype(cfg, "TRAIN", CPU)
    with mock.patch("torch.cuda.is_bf16_supported", return_value=has_bfloat16):
        of_gpus = amp_dtype(cfg, "TRAIN", torch.device("cuda"))
    torch.manual_seed(du.get_rank())
    task, batch = build_task(cfg), {"x": torch.randn(64, 4), "label": torch.randint(2, (64,))}
    engine = TrainEngine(task, task.build_nets(), cfg, Precision(CPU, of_gpus))
    engine.forward_backward([batch], Clock(0, 9, 0, 1, 0, 9))
    norm = engine.optimizer_step()["grad_norm"]
    return (of_cpus, of_gpus), float(norm), engine.nets["model"].state_dict()


def test_ranks_on_unlike_devices_take_one_format_and_the_same_step():
    first, second = on_ranks(step_on_unlike_devices, 2)
    assert first[0] == second[0] == (torch.float32, torch.float16)
    assert 0 < first[1] == second[1] < 10
    torch.testing.assert_close(first[2], second[2], rtol=0, atol=0)
