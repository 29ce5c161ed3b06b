"""Collectives of the objectives, on real processes."""

import pytest
import torch

from slowvid.tasks.contrastive import losses
from slowvid.tasks.contrastive.shuffle import shuffle, unshuffle
from slowvid.utils import distributed as du
from tests.support import on_ranks
from tests.tasks.contrastive.support import (
    NO_JITTER,
    clock_at,
    gradients,
    make_batch,
    make_engine,
    tiny,
    unit_rows,
)

VIDEOS = 8
SYNCED = ("BN.NORM_TYPE", "sync_batchnorm", "BN.GLOBAL_SYNC", True, "CONTRASTIVE.BN_SYNC_MLP", True)


def whole_step(method, views, *overrides):
    """The loss and the gradients of the real network under DDP, with batch norm over all ranks."""
    options = (*NO_JITTER, *SYNCED, "CONTRASTIVE.BN_MLP", True, "TRAIN.BATCH_SIZE", VIDEOS)
    engine = make_engine(tiny(method), *options, *overrides)
    [out] = engine.forward_backward([make_batch(VIDEOS, views)], clock_at(50))
    return du.all_reduce([out.scalars["loss"]])[0], gradients(engine.nets["model"])


def whole_steps():
    return {
        "simclr": whole_step("simclr", 2),
        "simclr_sequential": whole_step("simclr", 3, "CONTRASTIVE.SEQUENTIAL", True),
        "swav": whole_step("swav", 2),
    }


def simclr_of(embeddings, gather=True, group=None):
    embeddings = embeddings.clone().requires_grad_()
    loss = losses.simclr_loss(embeddings, 0.2, gather, group).loss
    return loss.detach(), torch.autograd.grad(loss, embeddings)[0]


def shuffled(group):
    """Two pathways whose values name their clip."""
    torch.manual_seed(du.get_rank())
    ids = du.get_rank() * 4 + torch.arange(4.0)
    pathways = [ids.view(4, 1, 1, 1, 1).expand(4, 3, frames, 2, 2) for frames in (1, 4)]
    (slow, fast), order = shuffle(pathways, group)
    assert (slow.shape, fast.shape) == (pathways[0].shape, pathways[1].shape)
    seen = slow.flatten(1).mean(1)
    assert seen.equal(fast.flatten(1).mean(1))
    assert unshuffle(seen, order, group).equal(ids)
    return seen.int().tolist()


def moco_memories():
    engine = make_engine(tiny("moco"), "TRAIN.BATCH_SIZE", VIDEOS, "CONTRASTIVE.QUEUE_LEN", 19)
    model = engine.nets["model"]
    before = model.queue_x.clone()
    engine.forward_backward([make_batch(VIDEOS)], clock_at(50))
    return (model.queue_x != before).any(1), model.queue_x, model.ptr, model.knn_mem.state_dict()


def on_each_rank():
    mine = unit_rows(3, VIDEOS, 5).chunk(du.get_world_size(), 1)[du.get_rank()]
    return {
        "steps": whole_steps(),
        "world": simclr_of(mine),
        "machine": simclr_of(mine, group=du.get_local_group()),
        "rank": simclr_of(mine, gather=False),
        "shuffled_world": shuffled(None),
        "shuffled_machine": shuffled(du.get_local_group()),
        "moco": moco_memories(),
    }


@pytest.fixture(scope="module", params=[2, pytest.param(4, marks=pytest.mark.slow)])
def ranks(request):
    """Machines have two ranks each."""
    return on_ranks(on_each_rank, request.param, local_size=2)


def test_loss_and_gradients_equal_one_process_on_the_joined_batch(ranks):
    alone = whole_steps()
    for rank in ranks:
        for name, (loss, grads) in alone.items():
            torch.testing.assert_close(rank["steps"][name][0], loss)
            scale = max(float(grad.abs().max()) for grad in grads.values())
            torch.testing.assert_close(rank["steps"][name][1], grads, rtol=0, atol=1e-4 * scale)


@pytest.mark.parametrize("scope", ["world", "machine", "rank"])
def test_simclr_takes_negatives_from_its_scope(ranks, scope):
    size = {"world": len(ranks), "machine": 2, "rank": 1}[scope]
    for number, joined in enumerate(unit_rows(3, VIDEOS, 5).chunk(len(ranks) // size, 1)):
        parts = [rank[scope] for rank in ranks[number * size : (number + 1) * size]]
        loss, gradient = (sum(p[0] for p in parts), torch.cat([p[1] for p in parts], 1))
        torch.testing.assert_close((loss / size, gradient / size), simclr_of(joined))


def test_a_shuffle_deals_out_the_clips_of_its_group(ranks):
    everyone = list(range(4 * len(ranks)))
    dealt = {s: [i for r in ranks for i in r[f"shuffled_{s}"]] for s in ("world", "machine")}
    assert sorted(dealt["world"]) == sorted(dealt["machine"]) == everyone
    assert [i // 8 for i in dealt["machine"]] == [i // 8 for i in everyone]
    assert [i // 4 for i in dealt["machine"]] != [i // 4 for i in everyone]
    assert max(dealt["world"][:8]) >= 8 or len(ranks) == 2


def test_all_ranks_hold_the_same_queue_and_bank(ranks):
    is_new, queue, position, bank = ranks[0]["moco"]
    assert int(is_new.sum()) == int(position) == len(queue[is_new].unique(dim=0)) == 2 * VIDEOS
    assert bank["labels"].tolist() == [i % 3 for i in range(VIDEOS)] + [-1] * 12
    for rank in ranks:
        torch.testing.assert_close(rank["moco"], ranks[0]["moco"], rtol=0, atol=0)
