import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from slowvid.models import BatchNorm, freeze_norms, set_norm_mode
from slowvid.utils import distributed
from slowvid.utils.errors import UserError
from tests.models.support import small_model
from tests.support import on_ranks


def with_values(norm):
    generator = torch.Generator().manual_seed(0)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 1.5, generator=generator)
    return norm


def torchs(channels, dims=5, **options):
    return with_values((nn.BatchNorm3d if dims == 5 else nn.BatchNorm1d)(channels, **options))


def ours(channels, momentum=0.1, **mode):
    norm = with_values(BatchNorm(channels, momentum=momentum))
    set_norm_mode(norm, **mode)
    return norm


def noise(shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def step(norm, x, gradient, function=None):
    x = x.clone().requires_grad_()
    y = (function or norm)(x)
    y.backward(gradient.to(y.dtype))
    return {"y": y.detach(), "x": x.grad, "weight": norm.weight.grad, "bias": norm.bias.grad}


@pytest.mark.parametrize("shape", [(4, 2, 3, 4, 4), (3, 5, 1, 3, 3), (2, 16, 2, 3, 3), (6, 3)])
@pytest.mark.parametrize("momentum", [0.1, None])
def test_plain_mode_is_torchs(shape, momentum):
    mine, theirs = ours(shape[1], momentum), torchs(shape[1], len(shape), momentum=momentum)
    for seed, training in enumerate([True, True, False]):
        x, gradient = 3 * noise(shape, seed) + 1, noise(shape, 9)
        results = [step(norm.train(training), x, gradient) for norm in (mine, theirs)]
        assert_close(*results, rtol=1e-4, atol=1e-4)
    assert list(mine.state_dict()) == list(theirs.state_dict())
    assert_close(mine.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(6, 4, 2, 3, 3), (12, 4)])
def test_splits_are_normalised_apart_and_tracked_together(shape):
    x, gradient = noise(shape), noise(shape, 1)
    x[1::3] += 5
    mine, by_split, whole = ours(4, splits=3), torchs(4, len(shape)), torchs(4, len(shape))

    def one_by_one(x):
        return torch.stack([by_split(x[i::3]) for i in range(3)], dim=1).flatten(0, 1)

    expected = step(by_split, x, gradient, one_by_one)
    assert_close(step(mine, x, gradient), expected, rtol=1e-4, atol=1e-4)
    whole(x)
    assert_close(mine.state_dict(), whole.state_dict())
    assert_close(mine.eval()(x[:1]), whole.eval()(x[:1]))


def test_a_batch_that_does_not_split_names_the_keys():
    with pytest.raises(UserError, match=r"batch of 5 .* 2 batch norm splits.*BN\.NUM_SPLITS"):
        ours(4, splits=2)(noise((5, 4)))


def test_modes_switch_in_place():
    model, pathways = small_model("slowfast", (4, 3, 8, 32, 32), MODEL={"DROPOUT_RATE": 0})
    parameters, plain = list(model.parameters()), model(pathways)
    set_norm_mode(model, splits=2)
    assert not torch.allclose(model(pathways), plain)
    set_norm_mode(model, sync="world")
    assert_close(model(pathways), plain)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    with pytest.raises(ValueError, match="splits"):
        set_norm_mode(model, splits=2, sync=2)


@pytest.mark.parametrize(
    ("keys", "mode"),
    [
        ({"NORM_TYPE": "sub_batchnorm", "NUM_SPLITS": 2}, (2, 1)),
        ({"NORM_TYPE": "sync_batchnorm", "NUM_SYNC_DEVICES": 4}, (1, 4)),
        ({"NORM_TYPE": "sync_batchnorm", "NUM_SYNC_DEVICES": 0}, (1, "machine")),
        ({"NORM_TYPE": "sync_batchnorm", "GLOBAL_SYNC": True}, (1, "world")),
    ],
)
def test_a_config_for_eight_gpus_sets_the_mode_and_runs_in_one_process(keys, mode):
    model, pathways = small_model("x3d", (4, 3, 4, 32, 32), BN=keys, NUM_GPUS=8)
    assert {(m.splits, m.sync) for m in model.modules() if isinstance(m, nn.BatchNorm3d)} == {mode}
    assert model(pathways).shape == (4, 5)


def test_frozen_statistics_survive_train_while_scales_learn():
    model, pathways = small_model("slowfast", MODEL={"FROZEN_BN": True})
    before = copy.deepcopy(dict(model.named_buffers()))
    model.eval().train()(pathways).sum().backward()
    assert_close(dict(model.named_buffers()), before, rtol=0, atol=0)
    assert model.training
    assert model.s1_fuse.bn.weight.grad.any()
    freeze_norms(model, False)
    model(pathways)
    assert model.s1_fuse.bn.num_batches_tracked == 1


def torchs_norms():
    return nn.Sequential(nn.BatchNorm2d(4), nn.Flatten(2), nn.BatchNorm1d(4))


def test_torchs_norms_stay_frozen_in_a_copy_and_thaw_apart_from_it():
    model = torchs_norms()
    freeze_norms(model)
    twin = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    freeze_norms(model, False)
    for net in (model, twin):
        net.train()(torch.randn(4, 4, 2, 2))
    assert [int(net[i].num_batches_tracked) for net in (model, twin) for i in (0, 2)] == [
        1,
        1,
        0,
        0,
    ]


def test_torchs_norms_are_split_too():
    model, x = torchs_norms(), torch.randn(6, 4, 2, 2)
    expected = [torchs_norms()(x[part::2]) for part in range(2)]
    set_norm_mode(model, splits=2)
    assert_close([model(x)[part::2] for part in range(2)], expected)
    assert model.state_dict().keys() == torchs_norms().state_dict().keys()


def test_a_norm_that_cannot_follow_a_key_is_refused():
    with pytest.raises(UserError, match="cannot be split or synced"):
        set_norm_mode(nn.BatchNorm2d(4, affine=False), sync="world")
    with pytest.raises(UserError, match="keeps no statistics"):
        freeze_norms(nn.BatchNorm2d(4, track_running_stats=False))


# Name: the sync mode, each rank's batch size, and the rest of the shape.
CASES = {
    "pairs": (2, [2, 2, 2, 2], (3, 2, 4, 4)),
    "unequal": (2, [1, 4, 3, 2], (16, 2, 3, 3)),
    "vectors": (2, [1, 3, 2, 2], (5,)),
    "a rank with nothing": (2, [0, 3, 2, 0], (3, 2, 4, 4)),
    "large mean": (2, [2, 3, 2, 2], (3, 2, 4, 4)),
    "autocast": (2, [2, 3, 2, 2], (3, 2, 4, 4)),
    "machine": ("machine", [1, 2, 3, 4], (3, 2, 4, 4)),
    "world": ("world", [1, 2, 3, 4], (3, 2, 4, 4)),
}


def batch_of(name, rank):
    _, sizes, rest = CASES[name]
    x, gradient = noise((sizes[rank], *rest), rank) + rank, noise((sizes[rank], *rest), 10 + rank)
    if name == "autocast":
        return x.bfloat16(), gradient.bfloat16()
    if name == "unequal":
        x = x.contiguous(memory_format=torch.channels_last_3d)
    return (x + 1000 if name == "large mean" else x), gradient


def synced_steps():
    rank, results = distributed.get_rank(), {}
    for name, (sync, _, rest) in CASES.items():
        norm = ours(rest[0], sync=sync)
        with torch.autocast("cpu", enabled=name == "autocast"):
            results[name] = step(norm, *batch_of(name, rank)), norm.state_dict()
    norm = pickle.loads(pickle.dumps(norm))
    if rank == 0:  # A collective in eval mode would be unmatched.
        norm.eval()(batch_of("world", 0)[0])
    return results


@pytest.mark.parametrize("local_size", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_sync_is_plain_batch_norm_on_each_groups_joined_batch(local_size):
    results = on_ranks(synced_steps, 4, local_size=local_size)
    for name, (sync, _, rest) in CASES.items():
        size = {"machine": local_size, "world": 4}.get(sync, sync)
        for group in (range(first, first + size) for first in range(0, 4, size)):
            batches = [batch_of(name, rank) for rank in group]
            x, gradient = (torch.cat(parts).double() for parts in zip(*batches, strict=True))
            plain = torchs(rest[0], x.dim()).double()
            expected = step(plain, x, gradient)
            steps, states = zip(*(results[rank][name] for rank in group), strict=True)
            joined = {key: torch.cat([s[key] for s in steps]) for key in ("y", "x")}
            summed = {key: sum(s[key] for s in steps) for key in ("weight", "bias")}
            assert joined["y"].dtype == batches[0][0].dtype
            close = {"check_dtype": False, "msg": lambda text, name=name: f"{name}: {text}"}
            loose = 5e-3 if name == "large mean" else 1e-4
            # Only the output and the input's gradient are rounded to bfloat16.
            rounding = 5e-3 if name == "autocast" else 1e-5
            assert_close(
                joined, {k: expected[k] for k in joined}, rtol=rounding, atol=loose, **close
            )
            assert_close(summed, {k: expected[k] for k in summed}, rtol=1e-5, atol=loose, **close)
            for state in states:
                assert_close(state, plain.state_dict(), rtol=1e-5, atol=1e-4, **close)


def whole_model_gradients(sync):
    keys = {"DROPOUT_RATE": 0, "ACT_CHECKPOINT": sync != 1}
    model, pathways = small_model("slowfast", (4, 3, 8, 32, 32), MODEL=keys)
    set_norm_mode(model.double(), sync=sync)
    wrapped = nn.parallel.DistributedDataParallel(model) if sync != 1 else model
    mine = slice(distributed.get_rank(), None, distributed.get_world_size())
    wrapped([x[mine].double() for x in pathways]).square().mean().backward()
    return {name: p.grad for name, p in model.named_parameters()} | dict(model.named_buffers())


@pytest.mark.slow
def test_two_synced_ranks_under_ddp_with_checkpointing_are_one_process():
    for result in on_ranks(whole_model_gradients, 2, 2):
        assert_close(result, whole_model_gradients(1))


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [{}, {"splits": 2}])
def test_modes_do_not_wait_for_the_gpu(mode):
    norm, x = ours(4, **mode).cuda(), noise((4, 4, 2, 3, 3)).cuda().requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        y = norm(x)
        y.square().sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(y.cpu(), ours(4, **mode)(x.cpu()))
