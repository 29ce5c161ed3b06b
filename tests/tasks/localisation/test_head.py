"""The network, its targets and its decoding, against plain versions of each."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from slowvid.meters.localisation import temporal_iou
from slowvid.models.actionformer import ActionFormer, local_attention
from slowvid.tasks.localisation.decoding import candidates, soft_nms
from slowvid.tasks.localisation.loss import assign_targets, summed_losses


@pytest.fixture
def net():
    torch.manual_seed(0)
    net = ActionFormer(5, 2, width=8, levels=3, window=5).double().eval().requires_grad_(False)
    for parameter in net.parameters():  # The blocks start as the identity.
        parameter += 0.5 * torch.randn_like(parameter)
    return net


def whole(net, features):
    return net(features[None], torch.ones(1, len(features), dtype=torch.bool))


def test_local_attention_is_full_attention_under_a_band():
    queries, keys, values = torch.randn(3, 2, 4, 23, 6, generator=torch.Generator().manual_seed(0))
    valid, steps = torch.arange(23) < torch.tensor([[23], [17]]), torch.arange(23)
    band = ((steps - steps[:, None]).abs() <= 4) & valid[:, None, None]
    expected = functional.scaled_dot_product_attention(queries, keys, values, band)
    found = local_attention(queries, keys, values, valid, radius=4)
    torch.testing.assert_close(found.transpose(1, 2)[valid], expected.transpose(1, 2)[valid])


@pytest.mark.parametrize("length", [1, 6, 13])
def test_padding_changes_nothing(net, length):
    features = torch.randn(20, 5).double()
    alone, padded = (
        whole(net, features[:length]),
        net(features[None], torch.arange(20)[None] < length),
    )
    torch.testing.assert_close(padded.logits[padded.valid], alone.logits[0])
    torch.testing.assert_close(padded.distances[padded.valid], alone.distances[0])


def test_stretches_give_what_one_pass_does(net):
    def in_order(parts):
        columns = ((it.strides, it.times, it.logits[0], it.distances[0]) for it in parts)
        return torch.tensor(sorted(torch.cat(list(map(torch.column_stack, columns))).tolist()))

    features = torch.randn(9 * net.reach + 3, 5).double()
    stretches = list(net.forward_in_chunks(features))
    assert len(stretches) == 3
    torch.testing.assert_close(in_order(stretches), in_order([whole(net, features)]))


def test_the_cost_grows_in_step_with_the_length(net):
    def flops(length):
        with FlopCounterMode(display=False) as counter:
            whole(net, torch.zeros(length, 5).double())
        return counter.get_total_flops()

    assert flops(640) == 10 * flops(64)


def test_a_point_takes_the_shortest_event_that_fits_its_level():
    times, strides = torch.tensor([[9, 10, 11, 12, 8, 10, 12, 16], [1, 1, 1, 1, 2, 2, 4, 4]])
    events = torch.tensor([[8, 12, 0], [8, 12, 1], [7, 13.5, 2], [-30, 58, 2]])
    marks, distances = assign_targets(times, strides, events, num_classes=3, levels=3)
    both, last, none = [1, 1, 0], [0, 0, 1], [0, 0, 0]
    assert marks.tolist() == [both, both, both, none, last, none, last, last]
    assert distances[[0, 4, 6]].tolist() == [[1, 3], [0.5, 2.75], [10.5, 11.5]]


def test_the_targets_cost_nothing_and_decode_to_the_events(net):
    events = torch.tensor([[2.5, 5, 1], [10, 50.5, 0], [30, 39, 1]])
    points = whole(net, torch.zeros(60, 5).double())
    marks, distances = assign_targets(points.times, points.strides, events, 2, 3)
    perfect = points._replace(logits=40 * marks[None] - 20, distances=distances[None])
    assert sum(summed_losses(perfect, [events], 3)) == pytest.approx(0, abs=1e-6)
    best = soft_nms(candidates([perfect]), 0.5, max_segments=3)
    assert sorted(best[:, :3].tolist()) == events.tolist()
    focal, boundaries = summed_losses(perfect, [events[:0]], 3)
    assert (focal, boundaries) == (pytest.approx(0.75 * 20 * marks.sum()), 0)


def test_soft_nms_is_the_plain_loop():
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 300, 400)
    rows = np.c_[
        starts, starts + rng.exponential(9, 400), rng.integers(2, size=400), rng.random(400)
    ]
    expected, left = [], rows.copy()
    while len(left):
        best, left = left[n := left[:, 3].argmax()], np.delete(left, n, 0)
        expected.append(best)
        overlaps = temporal_iou(best[None], left)[0] * (left[:, 2] == best[2])
        left[:, 3] *= np.exp(-(overlaps**2) / 0.5)
        left = left[left[:, 3] >= 0.001]
    np.testing.assert_allclose(soft_nms(rows, 0.5, max_segments=400), expected)
    np.testing.assert_allclose(soft_nms(rows, 0.5, max_segments=7), expected[:7])


def reference_case():
    """Weights, features and events that follow from a rule."""

    def waves(count, phase):
        return (torch.arange(count).double() ** 2 * 0.7 + phase).sin().float()

    net = ActionFormer(12, 3, width=16, levels=6, window=19).eval().requires_grad_(False)
    for number, (_, parameter) in enumerate(sorted(net.named_parameters())):
        parameter.copy_(0.5 * waves(parameter.numel(), number).view_as(parameter))
    net.level_scales.abs_()
    net.boundaries.projection.bias.fill_(2)
    starts, lengths = 500 + 400 * waves(40, 1), 0.3 + 200 * waves(40, 2) ** 8
    events = torch.stack([starts, starts + lengths, torch.arange(40) % 3], 1)
    return net, waves(1152 * 12, 3).view(1152, 12), events


def test_it_is_the_released_actionformer():
    """The numbers are what its authors' code, at commit 61ea7eb, gives with these weights."""
    net, features, events = reference_case()
    losses = summed_losses(whole(net, features), [events], levels=6)
    assert losses == pytest.approx((770.369, 55.989), rel=1e-4)
    with torch.device("meta"):
        thumos14 = ActionFormer(2048, 20, width=512, levels=6, window=19)
    assert sum(parameter.numel() for parameter in thumos14.parameters()) == 29_251_612
