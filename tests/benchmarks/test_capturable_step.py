"""The benchmark's four networks train as one graph, which is compiled once."""

import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from benchmarks.gpu.speed import Row, build
from benchmarks.gpu.variants import VARIANTS
from tests.support import emulate_bfloat16


@pytest.mark.parametrize(
    ("workload", "backend"),
    [
        # tests/models/test_models.py has SlowFast and MViTv2 as one graph.
        pytest.param("vit-lora", "eager", marks=pytest.mark.slow),
        # This backend also traces the backward pass.
        *(
            pytest.param(workload, "aot_eager", marks=pytest.mark.long)
            for workload in VARIANTS["captured"].workloads
        ),
    ],
)
def test_training_has_no_graph_break_and_no_recompilation(toy, monkeypatch, workload, backend):
    emulate_bfloat16(monkeypatch)  # The recipes use mixed precision, as they do on a GPU.
    counter = CompileCounterWithBackend(backend)
    whole_graph = functools.partial(torch.compile, backend=counter, fullgraph=True)
    monkeypatch.setattr(torch, "compile", whole_graph)
    torch.compiler.reset()
    training = build(toy, Row(workload, 2, "compiled"))
    assert training.engine.precision.dtype == torch.bfloat16
    steps = training.steps_from(toy.folder / "original")
    next(steps)
    # MViT's recipe draws mixup or CutMix for each batch.
    with torch.compiler.set_stance("fail_on_recompile"):
        for _ in range(5):
            next(steps)
    assert counter.frame_count == 1
