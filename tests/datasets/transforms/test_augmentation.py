import itertools
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from slowvid.config import load_config
from slowvid.datasets.builtin.demo.moving_digits import MovingDigits
from slowvid.datasets.pipeline import build_augmentation
from slowvid.datasets.transforms.augmentation import RandomErasing
from slowvid.datasets.transforms.rand_augment import RandAugment
from slowvid.engine import run_job
from slowvid.engine.job.sets import build_sets
from slowvid.engine.train_loader import TrainLoader
from slowvid.tasks import build_task
from slowvid.utils.errors import UserError
from tests.engine.runs import TINY, assert_same_state
from tests.support import make_config

HEIGHT, WIDTH = 40, 60


@pytest.fixture(scope="module")
def picture():
    coarse = np.random.default_rng(0).integers(30, 220, (5, 7, 3), np.uint8)
    return Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.BILINEAR)


def still(picture, frames=3):
    return torch.from_numpy(np.array(picture))[None].repeat(frames, 1, 1, 1)


def affine(*matrix):
    return lambda p: p.transform(p.size, Image.AFFINE, matrix, Image.BICUBIC, fillcolor=(128,) * 3)


# At level 0.5, by sign.
PILLOW = {
    "auto_contrast": lambda s: ImageOps.autocontrast,
    "equalize": lambda s: ImageOps.equalize,
    "invert": lambda s: ImageOps.invert,
    "posterize": lambda s: lambda p: ImageOps.posterize(p, 2),
    "solarize": lambda s: lambda p: ImageOps.solarize(p, 128),
    "solarize_add": lambda s: lambda p: p.point(lambda v: v + 55 if v < 128 else v),
    "colour": lambda s: lambda p: ImageEnhance.Color(p).enhance(1 + 0.45 * s),
    "contrast": lambda s: lambda p: ImageEnhance.Contrast(p).enhance(1 + 0.45 * s),
    "brightness": lambda s: lambda p: ImageEnhance.Brightness(p).enhance(1 + 0.45 * s),
    "sharpness": lambda s: lambda p: ImageEnhance.Sharpness(p).enhance(1 + 0.45 * s),
    "rotate": lambda s: lambda p: p.rotate(-15 * s, Image.BICUBIC, fillcolor=(128,) * 3),
    "shear_x": lambda s: affine(1, 0.15 * s, 0, 0, 1, 0),
    "shear_y": lambda s: affine(1, 0, 0, 0.15 * s, 1, 0),
    "translate_x": lambda s: affine(1, 0, -0.225 * WIDTH * s, 0, 1, 0),
    "translate_y": lambda s: affine(1, 0, 0, 0, 1, -0.225 * HEIGHT * s),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("sign", [1, -1])
def test_each_operation_is_pillows(picture, sign, device):
    operations = RandAugment(increasing=True).operations(0.5, sign)
    assert operations.keys() == PILLOW.keys()
    for name, operation in operations.items():
        ours, theirs = (
            operation(still(picture, 1).to(device)).cpu(),
            still(PILLOW[name](sign)(picture), 1),
        )
        assert ours.dtype == torch.uint8
        assert (ours.float() - theirs).abs().mean() < 1, name


@pytest.mark.parametrize("options", ["rand-m0-n3-inc1", "rand-m10-n3", "rand-m7-n4-mstd0.5-inc1"])
def test_what_stands_still_stays_still(picture, options):
    clip = still(picture)
    keys = {"ENABLE": True, "AA_TYPE": options, "INTERPOLATION": "random", "NUM_SAMPLE": 40}
    torch.manual_seed(0)
    augment = build_augmentation(make_config("AUG", keys | {"RE_MODE": "const"}))
    views = augment(clip[None, :, :32, :32].repeat(40, 1, 1, 1, 1), augment.draw_seeds())
    assert views.shape == (40, 3, 32, 32, 3)
    assert torch.equal(views[:, 0], views[:, 2])
    assert len(views.unique(dim=0)) > 10


def test_something_passing_by_does_not_make_the_rest_flicker(picture):
    clip = still(picture)
    clip[1, :10] = 255
    operations = RandAugment(increasing=True).operations(0.5, 1)
    for name in ("auto_contrast", "equalize", "contrast"):
        frames = operations[name](clip)
        assert torch.equal(frames[0, 10:], frames[1, 10:]), name


def test_the_text_sets_the_options():
    cfg = make_config("AUG", {"ENABLE": True, "AA_TYPE": "rand-m7-n4-mstd0.5-inc1"})
    assert build_augmentation(cfg).transforms[0] == RandAugment(7, 0.5, 4, True, "bicubic")
    for text in ("augmix-m3", "rand-m7-w0", "rand-m11", "rand-n1.5"):
        with pytest.raises(UserError, match=r"AUG\.AA_TYPE is"):
            make_config("AUG", {"ENABLE": True, "AA_TYPE": text})


def test_erasing_covers_one_box_with_standard_noise():
    torch.manual_seed(0)
    clip = torch.full((4, HEIGHT, WIDTH, 3), 255, dtype=torch.uint8)
    erase = RandomErasing(0.5, mean=(0.5,), std=(0.1,))
    erased = torch.stack([erase(clip, Random(seed)) for seed in range(200)])
    covered = (erased != 255).all(-1)
    assert torch.equal(covered[:, 0], covered[:, 3])
    shares = covered[:, 0].float().mean((1, 2))
    assert 80 < shares.count_nonzero() < 120
    assert 0.015 < shares[shares > 0].min() < 0.05 and 0.3 < shares.max() < 0.35
    noise = (erased[covered] / 255 - 0.5) / 0.1
    assert [noise.mean(), noise.std()] == pytest.approx([0, 1], abs=0.02)


def batches(cfg, device="cpu"):
    cfg, sets = build_sets(cfg, "train")
    feed = TrainLoader(cfg, build_task(cfg), sets, torch.device(device))
    with feed.loader:
        return [loaded.micro_batches for loaded in itertools.islice(feed.batches(0), 3)]


def augmenting(folder, *overrides):
    keys = {"ENABLE": True, "NUM_SAMPLE": 2, "AA_TYPE": "rand-m7-n4-inc1", "RE_PROB": 0.5}
    return load_config(TINY, ["OUTPUT_DIR", str(folder), "AUG", keys, *overrides])


ON_DEVICE = ("DATA_LOADER.AUGMENT_ON_DEVICE", True)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_device_gives_the_workers_batches(tmp_path, workers):
    expected = batches(augmenting(tmp_path, "SOLVER.ACCUM_STEPS", 2))
    keys = [*ON_DEVICE, "DATA_LOADER.NUM_WORKERS", workers, "SOLVER.ACCUM_STEPS", 2]
    torch.testing.assert_close(batches(augmenting(tmp_path, *keys)), expected, rtol=0, atol=0)
    plain = batches(augmenting(tmp_path, *keys, "AUG.AA_TYPE", "", "AUG.RE_PROB", 0))
    assert not torch.equal(plain[0][0]["frames"], expected[0][0]["frames"])


@pytest.mark.gpu
def test_a_gpu_gives_the_workers_batches(tmp_path):
    cfg = augmenting(tmp_path, "AUG.RE_MODE", "const")
    for [ours], [theirs] in zip(batches(cfg, "cuda"), batches(cfg), strict=True):
        assert (ours["frames"].cpu().float() - theirs["frames"]).abs().mean() < 0.5


@pytest.mark.slow
def test_a_run_resumes_exactly_wherever_it_augments(tmp_path):
    keys = ["TEST.ENABLE", False, "TRAIN.EVAL_PERIOD", 0, "SOLVER.LR_POLICY", "constant"]
    run_job(augmenting(tmp_path / "whole", *keys, "SOLVER.MAX_EPOCH", 2))
    for epochs in (1, 2):
        run_job(augmenting(tmp_path / "parts", *keys, *ON_DEVICE, "SOLVER.MAX_EPOCH", epochs))
    assert_same_state(tmp_path / "parts", tmp_path / "whole")


def test_a_users_own_sample_code_sees_augmented_clips(tmp_path):
    class Own(MovingDigits):
        def __getitem__(self, key):
            return super().__getitem__(key)

    assert MovingDigits(augmenting(tmp_path), "train").can_defer
    assert not Own(augmenting(tmp_path), "train").can_defer
