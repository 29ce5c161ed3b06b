"""Both tasks, through the real engine."""

import copy

import pytest
import torch
from PIL import Image
from slowvid.projects.vsr import PSNR, load_model
from slowvid.projects.vsr.metrics import psnr, to_uint8
from slowvid.projects.vsr.resize import matlab_bicubic
from torch.nn import functional as F

from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.models.precision import Precision
from slowvid.tasks import Clock, build_task
from slowvid.utils.errors import UserError
from tests.projects.vsr.support import (
    CONFIGS,
    QUIET,
    TINY,
    TINY_GAN,
    TRAIN_ONLY,
    as_mmediting,
    last_checkpoint,
    narrow_vgg,
    noise,
    tiny_config,
    write_frames,
)
from tests.support import Ranks, records, run_here

# Adam would hide a gradient of the wrong size.
PLAIN_SGD = (
    "SOLVER.OPTIMIZING_METHOD",
    "sgd",
    "SOLVER.BASE_LR",
    0.1,
    "SOLVER.LR_POLICY",
    "constant",
)
STRONG_GAN = ("SOLVER.NETS.discriminator.BASE_LR", 0.5, "VSR.GAN.ADVERSARIAL_WEIGHT", 1.0)


@pytest.fixture(scope="module")
def perceptual(tmp_path_factory):
    path = tmp_path_factory.mktemp("vgg") / "vgg.pth"
    torch.save(narrow_vgg().state_dict(), path)
    return ("VSR.GAN.PERCEPTUAL_WEIGHT", 0.5, "VSR.GAN.VGG_FILE_PATH", str(path))


def saved_state(output_dir):
    content = torch.load(last_checkpoint(output_dir))
    return {"averaged": content["model_state"], **content["resume"]["nets"]}


def new_generator():
    torch.manual_seed(5)
    return build_task(tiny_config()).build_nets()["generator"]


def gan_engine(*overrides):
    cfg = load_config(TINY_GAN, overrides)
    task = build_task(cfg)
    torch.manual_seed(0)
    return TrainEngine(task, task.build_nets(), cfg, Precision(torch.device("cpu")))


def gradients(net):
    return [None if p.grad is None else p.grad.clone() for p in net.parameters()]


BATCH = {"low": noise(4, 4, 4).view(2, 2, 3, 4, 4), "high": noise(4, 16, 16).view(2, 2, 3, 16, 16)}


@pytest.mark.parametrize("config", [TINY, TINY_GAN])
def test_a_tiny_run_learns_draws_and_tests(tmp_path, config):
    run_here(config, tmp_path, "TENSORBOARD.ENABLE", False)
    losses = [record["loss"] for record in records(tmp_path, "train_epoch")]
    assert losses[-1] < 0.95 * losses[0]
    (final,) = records(tmp_path, "test_final")
    assert final["num_videos"] == 5 and 15 < final["psnr"] < 40 and 0 < final["ssim"] < 1
    assert Image.open(next((tmp_path / "visuals").iterdir())).size == (3 * 24, 6 * 24)
    assert Image.open(tmp_path / "val_visuals/val_000/00000001-000024.png").size == (3 * 24, 24)


@pytest.mark.slow
def test_a_gan_step_is_the_same_on_two_ranks_and_in_parts(tmp_path, perceptual):
    common = (*TRAIN_ONLY, *PLAIN_SGD, *STRONG_GAN, *perceptual, "TRAIN.BATCH_SIZE", 8)
    run_here(TINY_GAN, tmp_path / "first", *common, "SOLVER.MAX_ITER", 1)
    common = (*common, "SOLVER.MAX_ITER", 3)
    run_here(TINY_GAN, tmp_path / "joined", *common)
    first, joined = saved_state(tmp_path / "first"), saved_state(tmp_path / "joined")
    for net, name in [("generator", "conv_last.weight"), ("discriminator", "last.weight")]:
        assert (joined[net][name] - first[net][name]).abs().max() > 1e-3
    for ranks, parts in [(1, 2), (2, 1), (2, 2)]:
        folder = tmp_path / f"{ranks}x{parts}"
        split = ("NUM_PROCS", ranks, "SOLVER.ACCUM_STEPS", parts)
        Ranks(TINY_GAN, folder, *common, *split, count=ranks).succeed()
        # A bias sums thousands of float32 terms, in an order that depends on the split.
        torch.testing.assert_close(saved_state(folder), joined, atol=1e-5, rtol=0)


def test_each_gan_loss_reaches_only_its_own_network(perceptual):
    engine = gan_engine(*STRONG_GAN, *perceptual, "VSR.LOSS.FLOW_WEIGHT", 0)
    generator, discriminator, vgg = engine.nets.values()
    after, backward = {}, engine.backward

    def watched(loss, net):
        backward(loss, net)
        after[net] = gradients(generator), gradients(discriminator)

    untrained = copy.deepcopy(generator)
    engine.backward = watched
    engine.forward_backward([BATCH], Clock(0, 9, 0, 1, 0, 9))
    assert all(gradient is None for gradient in after["generator"][1])
    assert all(gradient is None for gradient in after["discriminator"][0])
    assert not torch.equal(generator.conv_last.weight, untrained.conv_last.weight)

    fake, real = untrained(BATCH["low"] / 255).flatten(0, 1), BATCH["high"].flatten(0, 1) / 255

    def entropy(frames, label):
        logits = discriminator(frames)
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    losses = {
        untrained: F.l1_loss(fake, real) + 0.5 * vgg(fake, real) + entropy(fake, 1),
        discriminator: entropy(real, 1) + entropy(fake.detach(), 0),
    }
    found = after["generator"][0], after["discriminator"][1]
    for (net, loss), ours in zip(losses.items(), found, strict=True):
        torch.testing.assert_close(ours, list(torch.autograd.grad(loss, list(net.parameters()))))


def test_the_generator_waits_for_its_steps():
    engine = gan_engine("VSR.GAN.DISC_STEPS", 2, "VSR.GAN.DISC_INIT_STEPS", 1)
    stepped = []
    for step in range(5):
        engine.forward_backward([BATCH], Clock(step, 9, 0, 1, step, 9))
        stepped.append(len(engine.optimizer_step()))
    assert stepped == [1, 1, 2, 1, 2]


def test_a_gan_resumes_exactly_and_saves_no_vgg(tmp_path, perceptual):
    common = (*TRAIN_ONLY, *perceptual, "SOLVER.LR_POLICY", "constant")
    for folder, steps in [("whole", 3), ("resumed", 1), ("resumed", 3)]:
        run_here(TINY_GAN, tmp_path / folder, *common, "SOLVER.MAX_ITER", steps)
    resumed = saved_state(tmp_path / "resumed")
    torch.testing.assert_close(resumed, saved_state(tmp_path / "whole"), atol=0, rtol=0)
    assert not resumed["perceptual"]


def test_a_published_recipe_does_not_start_without_spynets_weights():
    recipe = CONFIGS / "basicvsr_reds.yaml"
    with pytest.raises(UserError, match=r"pretrained weights in VSR\.SPYNET_FILE_PATH") as error:
        build_task(load_config(recipe)).load_pretrained({})
    advice = str(error.value).rpartition(" set ")[2].removesuffix(".").split()
    build_task(load_config(recipe, advice)).load_pretrained({})


def test_a_pretrained_spynet_is_frozen_at_first(tmp_path):
    weights = dict(new_generator().spynet.named_parameters())
    torch.save(weights, tmp_path / "spynet.pth")
    common = (*TRAIN_ONLY, "SOLVER.FREEZE", [["spynet", 2]], "VSR.LOSS.FLOW_WEIGHT", 0)
    source = ("VSR.SPYNET_FILE_PATH", str(tmp_path / "spynet.pth"))
    spynets = []
    for rate, steps in [(0, 1), (0.01, 1), (0.01, 3)]:
        folder = tmp_path / str(len(spynets))
        run_here(TINY, folder, *common, *source, "SOLVER.BASE_LR", rate, "SOLVER.MAX_ITER", steps)
        spynets.append(dict(load_model(str(last_checkpoint(folder))).spynet.named_parameters()))
    start, after_one, after_three = spynets
    for name, initial in start.items():
        assert torch.equal(initial, weights[name])
        assert torch.equal(after_one[name], initial)
        assert not torch.equal(after_three[name], initial)


def test_mmeditings_file_starts_a_run_and_is_tested_as_it_is(tmp_path):
    generator, path = new_generator(), str(tmp_path / "a.pth")
    torch.save(as_mmediting(generator.state_dict()), path)
    still = ("SOLVER.MAX_ITER", 1, "SOLVER.BASE_LR", 0, "TRAIN.CHECKPOINT_FILE_PATH", path)
    run_here(TINY_GAN, tmp_path / "train", *TRAIN_ONLY, *still)
    torch.testing.assert_close(saved_state(tmp_path / "train")["averaged"], generator.state_dict())

    clips = [write_frames(tmp_path / "clips" / str(n), noise(n, 16, 12 + 4 * n)) for n in (1, 3)]
    data = ("TEST.DATASET", "vsr_folder", "DATA.PATH_TO_DATA_DIR", tmp_path / "clips")
    only_test = ("TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", path, "TEST.BATCH_SIZE", 2)
    run_here(TINY, tmp_path / "test", *data, *only_test, "VSR.EVAL.COLOR", "rgb")
    scores = []
    for clip in clips:
        output = to_uint8(generator(matlab_bicubic(clip, 0.25)[None] / 255)[0])
        scores.append(sum(map(psnr, output, clip)).item() / len(clip))
    (final,) = records(tmp_path / "test", "test_final")
    assert final["psnr"] == pytest.approx(sum(scores) / 2, abs=1e-3)


def test_vimeo_scores_the_mean_of_two_outputs():
    generator, low = new_generator(), noise(14, 4, 4)
    batch = {"low": [low], "high": [noise(1, 16, 16)], "scored": torch.tensor([[3, 10]])}
    out = build_task(tiny_config()).eval_step({"generator": generator}, batch)
    frames = generator(low[None] / 255)[0]
    assert torch.equal(out.values["output"][0][0], to_uint8((frames[3] + frames[10]) / 2))
    assert torch.equal(out.values["bicubic"][0], matlab_bicubic(low[3:4], 4))


@pytest.mark.slow
def test_neighbours_help_on_sub_pixel_motion(tmp_path):
    """SPyNet starts from nothing here, and some training clips are still, as the copies are."""
    run_here(CONFIGS / "demo.yaml", tmp_path, *TRAIN_ONLY)
    model = load_model(str(last_checkpoint(tmp_path)))
    data = build_dataset(load_config(CONFIGS / "demo.yaml", ["OUTPUT_DIR", tmp_path]), "test")
    score = PSNR("y")._score_clip
    for index in range(len(data)):
        low, high = data[SampleKey(index)].values()
        with torch.no_grad():
            outputs = to_uint8(model(torch.stack([low, low[[3] * 7]]) / 255))
        with_neighbours, with_copies = (score(output[3:4], high[3:4]) for output in outputs)
        bicubic = score(matlab_bicubic(low[3:4], 4), high[3:4])
        assert with_neighbours > max(with_copies, bicubic) + 0.5


def test_mixed_precision_stays_close(tmp_path, perceptual, monkeypatch):
    # In bfloat16, oneDNN's weight gradients are unreliable on maps smaller than the kernel.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    losses = []
    for mixed in (False, True):
        folder, steps = tmp_path / str(mixed), ("SOLVER.MAX_ITER", 4)
        bfloat16 = ("TRAIN.MIXED_PRECISION", True, "TRAIN.AMP_DTYPE", "bfloat16") if mixed else ()
        run_here(TINY_GAN, folder, *QUIET, *perceptual, *steps, *bfloat16)
        losses.append(records(folder, "train_epoch")[0]["loss"])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("basicvsr*.yaml")), ids=lambda p: p.stem)
def test_the_published_recipes_use_the_full_model(path):
    cfg = load_config(path, ["TRAIN.ENABLE", False])
    with torch.device("meta"):
        generator = build_task(cfg).build_nets()["generator"]
    assert sum(p.numel() for p in generator.parameters()) == 6_291_311


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("VSR.GAN.PERCEPTUAL_WEIGHT", 1), "Set VSR.GAN.VGG_FILE_PATH"),
        (("SOLVER.FREEZE", [["spynet", -1]]), "random for ever"),
        (("VSR.MODEL.FLOW_KERNEL", 4), "must be odd"),
        (("VSR.EVAL.COLOR", "luma"), "use one of 'rgb', 'y'"),
        (("SETS.a.VSR.MODEL.BLOCKS", 3), "SETS.a sets VSR.MODEL"),
    ],
)
def test_a_wrong_setting_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        tiny_config(*overrides)
