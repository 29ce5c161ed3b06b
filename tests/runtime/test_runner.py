"""The runner on the CPU. tests/simulated_gpu/test_runner_options.py covers each of its users."""

import functools

import pytest
import torch
from torch import nn

from slowvid.config import default_config
from slowvid.datasets import DecodeError
from slowvid.runtime.runner import Item, Runner

CPU = torch.device("cpu")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def features(self, frames):
        return self.linear(frames)

    def forward(self, frames):
        return self.linear(frames).softmax(1)


@pytest.fixture
def network():
    return Network().eval()


def runner_of(network, *overrides):
    return Runner(network, default_config(["TEST.BATCH_SIZE", 4, *overrides]), CPU)


def test_items_share_batches_and_get_their_own_rows_of_every_input(network):
    batch_sizes = []

    def forward(frames, gain):
        batch_sizes.append(len(frames))
        return network(frames) * gain

    inputs = [{"frames": torch.randn(views, 3), "gain": torch.randn(views, 1)} for views in (3, 6)]
    items = [Item("a.mp4", inputs[0]), Item("b.mp4", inputs[1])]
    results = runner_of(network).run_batch(forward, items)
    assert batch_sizes == [4, 4, 1]
    assert not any(rows.requires_grad for rows in results)
    torch.testing.assert_close(results, [forward(**tensors) for tensors in inputs])


@pytest.mark.parametrize(("num_frames", "expected_sizes"), [(16, [2, 2, 1]), (40, [1] * 5)])
def test_a_cpu_takes_large_views_in_smaller_passes(network, num_frames, expected_sizes):
    batch_sizes = []

    def forward(frames):
        batch_sizes.append(len(frames))
        return frames[:, 0, 0, 0]

    frames = torch.randint(256, (5, num_frames, 224, 224, 3), dtype=torch.uint8)
    [rows] = runner_of(network).run_batch(forward, [Item("a.mp4", {"frames": frames})])
    assert batch_sizes == expected_sizes
    assert rows.equal(frames[:, 0, 0, 0].float())


def test_outputs_that_are_not_finite_cost_only_their_own_video(network):
    runner = runner_of(network)
    good = Item("good.mp4", {"frames": torch.ones(1, 3)})
    bad = Item("bad.mp4", {"frames": torch.full((2, 3), torch.inf)})
    error, rows = runner.run_batch(network.features, [bad, good])
    assert str(error) == "bad.mp4: the outputs of the network are not finite."
    torch.testing.assert_close(rows, network.features(torch.ones(1, 3)))
    with pytest.raises(DecodeError, match=r"bad\.mp4"):
        runner.run_unbatched(lambda frames: [(torch.ones(1), network.features(frames))], bad)


def compile_with(backend, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))


@pytest.mark.slow
def test_compile_covers_both_scores_and_features(network, monkeypatch):
    graphs, item = [], Item("a.mp4", {"frames": torch.randn(2, 3)})
    expected = [network(**item.inputs), network.features(**item.inputs)]
    compile_with(lambda graph, _: graphs.append(graph) or graph, monkeypatch)
    runner = runner_of(network, "COMPILE", True)
    results = [*runner.run_batch(network, [item]), *runner.run_batch(network.features, [item])]
    torch.testing.assert_close(results, expected)
    assert len(graphs) == 2


@pytest.mark.slow
def test_a_run_with_compile_works_without_a_compiler(network, monkeypatch, caplog):
    def missing_compiler(graph, inputs):
        raise RuntimeError("No working C++ compiler")

    item = Item("a.mp4", {"frames": torch.randn(2, 3)})
    expected = network(**item.inputs)
    compile_with(missing_compiler, monkeypatch)
    runner = runner_of(network, "COMPILE", True)
    for _ in range(2):
        torch.testing.assert_close(runner.run_batch(network, [item]), [expected])
    assert caplog.text.count("runs uncompiled") == 1 and "No working C++" in caplog.text
