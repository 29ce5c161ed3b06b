import pytest
import torch

from slowvid.config.loading import build_config
from slowvid.engine.precision import number_format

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
    assert number_format(cfg, "TRAIN", CPU) == expected
    assert ("TRAIN.MIXED_PRECISION is off" in caplog.text) == (expected == torch.float32)


def test_bfloat16_by_name_is_used_where_it_is_emulated(monkeypatch):
    cfg = mixed_on(monkeypatch, {"avx512_f": True, "avx512_bf16": False}, has_kernels=True)
    cfg.TRAIN.AMP_DTYPE = "bfloat16"
    assert number_format(cfg, "TRAIN", CPU) == torch.bfloat16
