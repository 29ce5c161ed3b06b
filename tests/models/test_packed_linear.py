import copy
import io
import multiprocessing

import pytest
import torch
from torch import nn

from slowvid.models import packed_linear
from slowvid.models.packed_linear import PackedLinear, pack_linear_layers

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def packings(monkeypatch):
    """Pack float32 as a CPU with AVX-512 does, and list the shapes of the packed weights."""
    shapes, pack = [], packed_linear._pack
    capabilities = {**torch.cpu.get_capabilities(), "avx512_f": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(
        packed_linear, "_pack", lambda weight: shapes.append(tuple(weight.shape)) or pack(weight)
    )
    return shapes


@pytest.fixture
def nets(packings):
    """A plain frozen network and a packed copy, whose last layer is too small to pack."""
    layers = [nn.Linear(256, 300), nn.Tanh(), nn.Linear(300, 256, bias=False), nn.Linear(256, 2)]
    plain = nn.Sequential(*layers).requires_grad_(False)
    packed = copy.deepcopy(plain)
    pack_linear_layers(packed, torch.float32, only_frozen=True)
    return plain, packed


def test_weights_are_packed_once_for_inputs_of_any_shape(nets, packings):
    plain, packed = nets
    for inputs in (torch.randn(256), torch.randn(256, 7).t(), torch.randn(2, 3, 256)):
        torch.testing.assert_close(packed(inputs), plain(inputs))
    assert packed(torch.randn(0, 256)).shape == (0, 2)
    assert packings == [(300, 256), (256, 300)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_pass_through_frozen_layers(nets, dtype):
    inputs = torch.randn(5, 256, requires_grad=True)
    results = []
    for net in nets:
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            with torch.inference_mode():
                net(inputs)
            outputs = net(inputs)
        assert outputs.dtype == dtype
        results.append([outputs.float(), *torch.autograd.grad(outputs.square().sum(), inputs)])
    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    torch.testing.assert_close(*results, rtol=0, atol=tolerance)


def test_a_layer_that_is_unfrozen_gets_its_gradients(nets):
    inputs = torch.randn(5, 256)
    for net in nets:
        net(inputs)
        net.requires_grad_(True)(inputs).sum().backward()
    torch.testing.assert_close(*([weight.grad for weight in net.parameters()] for net in nets))


def test_changed_weights_are_packed_again(nets):
    plain, packed = nets
    inputs, update = torch.randn(5, 256), torch.randn(300, 256) / 16
    changes = [lambda weight: weight[290].zero_(), lambda weight: weight.data.add_(update)]
    for change in changes:
        packed(inputs)
        for net in nets:
            change(net[0].weight)
        torch.testing.assert_close(packed(inputs), plain(inputs))


def test_copies_files_exports_and_forks_hold_the_plain_weights(nets):
    plain, packed = nets
    inputs = torch.randn(5, 256)
    expected = packed(inputs)
    torch.testing.assert_close(packed.state_dict(), plain.state_dict(), rtol=0, atol=0)
    torch.save(packed, file := io.BytesIO())
    file.seek(0)
    for other in (copy.deepcopy(packed), torch.load(file, weights_only=False)):
        assert other(inputs).equal(expected)
    assert "mkldnn" not in str(torch.export.export(packed, (inputs,)).graph)

    def check_in_worker():
        torch.set_num_threads(1)
        torch.testing.assert_close(packed(inputs), expected)

    worker = multiprocessing.get_context("fork").Process(target=check_in_worker)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


@pytest.mark.parametrize(
    ("has_avx512", "dtype", "is_packed"),
    [(False, torch.float32, False), (True, torch.float32, True), (False, torch.bfloat16, True)],
)
def test_layers_change_only_where_it_pays(monkeypatch, has_avx512, dtype, is_packed):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": has_avx512})
    net = nn.Sequential(nn.Linear(256, 256).requires_grad_(False), nn.Linear(256, 256))
    pack_linear_layers(net, dtype, only_frozen=True)
    assert [isinstance(layer, PackedLinear) for layer in net] == [is_packed, False]
