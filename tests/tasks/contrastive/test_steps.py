"""What one step of each objective does to gradients, parameters and buffers."""

import copy
import math

import pytest
import torch

from slowvid.config import load_config
from slowvid.models import build_model
from slowvid.models.precision import Precision
from slowvid.utils.errors import UserError
from tests.tasks.contrastive.support import (
    NO_JITTER,
    clock_at,
    gradients,
    make_batch,
    make_engine,
    tiny,
)

SLOWFAST = ("MODEL.ARCH", "slowfast", "SLOWFAST.ALPHA", 2, "SLOWFAST.BETA_INV", 2)


def take_step(engine, step, batch=None):
    [out] = engine.forward_backward([batch or make_batch()], clock_at(step))
    engine.optimizer_step()
    return out.scalars


@pytest.mark.parametrize(
    ("method", "views"), [("moco", 3), ("byol", 3), ("simclr", 2), ("swav", 2)]
)
def test_sequential_mode_changes_nothing_but_memory(method, views):
    results = []
    for sequential in (True, False):
        engine = make_engine(tiny(method), "CONTRASTIVE.SEQUENTIAL", sequential)
        scalars = take_step(engine, 50, make_batch(views=views))
        results.append((scalars, gradients(engine.nets["model"])))
    assert results[0][1]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_sequential_simclr_sums_adjacent_pairs():
    options = (*NO_JITTER, "CONTRASTIVE.SEQUENTIAL", True)
    batch, found = make_batch(views=3), []
    for views in (slice(3), slice(2), slice(1, 3)):
        engine = make_engine(tiny("simclr"), *options)
        take_step(engine, 0, {**batch, "frames": batch["frames"][:, views]})
        found.append(gradients(engine.nets["model"]))
    summed = {name: found[1][name] + found[2][name] for name in found[0]}
    torch.testing.assert_close(found[0], summed, rtol=1e-3, atol=1e-4)


def test_the_key_encoder_follows_with_an_annealed_momentum():
    engine = make_engine(tiny("moco"))
    model = engine.nets["model"]
    before = copy.deepcopy(model.backbone_hist)
    take_step(engine, 24)
    momentum = 1 - (1 - 0.9) * (1 + math.cos(math.pi * 25 / 100)) / 2
    trios = zip(
        *(m.parameters() for m in (model.backbone_hist, before, model.backbone)), strict=True
    )
    for key, old, query in trios:
        assert key.grad is None
        torch.testing.assert_close(key, momentum * old + (1 - momentum) * query, rtol=0, atol=1e-6)
    assert not model.backbone.s1.pathway0_stem.conv.weight.equal(
        before.s1.pathway0_stem.conv.weight
    )


@pytest.mark.parametrize(("length", "first_to_learn"), [(20, 3), (1000, 10)])
def test_moco_fills_its_queue_first_but_only_in_the_first_epoch(length, first_to_learn):
    engine = make_engine(tiny("moco"), "CONTRASTIVE.QUEUE_LEN", length)
    model = engine.nets["model"]
    take_step(engine, first_to_learn - 1)
    assert not gradients(model) and int(model.ptr) == 12
    take_step(engine, first_to_learn)
    assert gradients(model)
    torch.testing.assert_close(model.queue_x.norm(dim=1), torch.ones(length))


@pytest.mark.parametrize(
    ("overrides", "matters"),
    [((), True), (SLOWFAST, True), (("BN.NORM_TYPE", "sync_batchnorm"), False)],
    ids=["one_pathway", "two_pathways", "synced"],
)
def test_in_one_process_the_shuffle_changes_the_keys(overrides, matters):
    engine = make_engine(tiny("moco"), *overrides)
    task, model = engine.task, engine.nets["model"]
    view = task.pathways(task.augmented_views(make_batch())[0][0])
    torch.manual_seed(0)
    first, *others = task.objective.keys(model, [view] * 4)
    assert any(not torch.allclose(first, keys, atol=1e-4) for keys in others) == matters
    model.eval()
    torch.testing.assert_close(task.objective.keys(model, [view])[0], model.keys(view))


def test_prototypes_wait_for_an_epoch_and_keep_unit_length():
    engine = make_engine(tiny("swav"))
    weight = engine.nets["model"].swav_prototypes.weight
    before = weight.detach().clone()
    take_step(engine, 9)
    torch.testing.assert_close(weight, before)
    take_step(engine, 10)
    assert (weight - before).abs().max() > 1e-4
    torch.testing.assert_close(weight.norm(dim=1), torch.ones(4))


def test_swavs_queue_counts_from_its_epoch():
    def loss(step, length):
        engine = make_engine(tiny("swav"), "CONTRASTIVE.SWAV_QEUE_LEN", length)
        take_step(engine, 0, make_batch(seed=1))
        return float(take_step(engine, step)["loss"])

    assert loss(4, 6) == loss(4, 0)
    assert loss(5, 6) != loss(5, 0)


@pytest.mark.parametrize("method", ["moco", "simclr", "byol", "swav"])
def test_losses_stay_in_float32_under_mixed_precision(method):
    engine = make_engine(tiny(method), "DATA.SSL_MOCOV2_AUG", True)
    engine.precision = Precision(torch.device("cpu"), torch.bfloat16)
    loss = take_step(engine, 50)["loss"]
    assert loss.dtype == torch.float32 and loss.isfinite()


@pytest.mark.parametrize("synced", [True, False])
def test_the_heads_norm_is_synced_only_if_asked(synced):
    options = ["BN.NORM_TYPE", "sync_batchnorm", "BN.GLOBAL_SYNC", True, "CONTRASTIVE.BN_MLP", True]
    engine = make_engine(tiny("byol"), *options, "CONTRASTIVE.BN_SYNC_MLP", synced)
    encoder = engine.nets["model"].backbone_hist
    assert encoder.s1.pathway0_stem.bn.sync == "world"
    assert encoder.head.projection.projection[1].sync == ("world" if synced else 1)


def test_another_objectives_key_is_refused():
    with pytest.raises(UserError, match=r"MOMENTUM has no effect unless CONTRASTIVE\.TYPE"):
        make_engine(tiny("swav"), "CONTRASTIVE.MOMENTUM", 0.9)


def test_a_classifiers_weights_start_both_encoders():
    classifier = build_model(load_config("configs/demo/classify.yaml", ["MODEL.NUM_CLASSES", 3]))
    options = (*SLOWFAST, "RESNET.DEPTH", 18, "RESNET.WIDTH_PER_GROUP", 8)
    model = make_engine(tiny("moco"), *options).nets["model"]
    model.load_state_dict(classifier.state_dict(), strict=False)
    for encoder in (model.backbone, model.backbone_hist):
        torch.testing.assert_close(encoder.s2.state_dict(), classifier.s2.state_dict())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("CONTRASTIVE.TYPE", "mem"), "use one of 'moco'"),
        (("CONTRASTIVE.TYPE", "byol"), "PREDICTOR_DEPTHS to"),
        (("CONTRASTIVE.T", 0), "above 0"),
        (("CONTRASTIVE.TYPE", "moco", "CONTRASTIVE.QUEUE_LEN", 0), "QUEUE_LEN is 0"),
        (("DATA.TRAIN_CROP_NUM_TEMPORAL", 1), "TRAIN_CROP_NUM_TEMPORAL 2"),
        (("DATA.SSL_COLOR_BRI_CON_SAT", [0.4]), "3 numbers"),
        (("DATA.SSL_BLUR_TAPS", 4), "odd"),
        (("MODEL.ARCH", "slw"), "MODEL.ARCH: 'slw' is not registered"),
        (("MODEL.MODEL_NAME", "ResNet"), "are for pre-training"),
        (("MODEL.LOSS_FUNC", "bce"), "CONTRASTIVE.TYPE chooses"),
        (("RESNET.DEPTH", 19), "RESNET.DEPTH"),
        (("TRAIN.BATCH_SIZE", 1), "no negatives"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        make_engine(tiny("simclr"), *overrides)
