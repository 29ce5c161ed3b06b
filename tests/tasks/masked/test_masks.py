"""What is hidden, that it stays hidden, and which settings are refused."""

import numpy as np
import pytest
import torch

from slowvid.config import load_config
from slowvid.tasks import Masked
from slowvid.tasks.masked.masks import Masking
from slowvid.utils.errors import UserError
from tests.support import make_config
from tests.tasks.masked.support import MASKFEAT, TINY


def drawn(window, ratio, kind, count=20):
    masking = Masking(window, ratio, kind)
    return np.stack([masking(np.random.default_rng(seed)) for seed in range(count)])


def built(*overrides):
    torch.manual_seed(0)
    task = Masked(load_config(TINY, overrides))
    return task, task.build_nets()


def test_mae_keeps_156_of_1568_tokens_anywhere():
    visible = ~drawn((8, 14, 14), 0.9, "cells")
    assert set(visible.sum((1, 2, 3))) == {156}
    assert visible.any(0).mean() == pytest.approx(1 - 0.9**20, abs=0.03)
    assert (~drawn((1, 2, 5), 0.9, "cells")).sum() == 20  # 10 * (1 - 0.9) is below 1 in floats.


def test_tubes_hide_the_same_176_places_at_all_times():
    masks = drawn((8, 14, 14), 0.9, "tubes")
    assert (masks == masks[:, :1]).all() and set(masks[:, 0].sum((1, 2))) == {176}
    assert (masks[0] != masks[1]).any()


def test_frames_are_hidden_whole():
    by_frame = drawn((8, 7, 7), 0.4, "frames").mean((2, 3))
    assert (np.sort(by_frame) == [0] * 5 + [1] * 3).all() and by_frame.any(0).all()


def test_cubes_fill_their_budget_in_blocks():
    masks = drawn((8, 7, 7), 0.4, "cubes")
    counts = masks.sum((1, 2, 3))
    assert counts.min() >= 150 and counts.max() <= 157
    for axis in (1, 2, 3):  # Of cells drawn one by one, 48% would differ from their neighbour.
        assert np.diff(masks, axis=axis).mean() < 0.3


@pytest.mark.parametrize("overrides", [[], MASKFEAT], ids=["mae", "maskfeat"])
def test_the_prediction_sees_the_visible_pixels_alone(overrides):
    task, nets = built(*overrides)
    frames, others = torch.randint(256, (2, 3, 4, 16, 16, 3), dtype=torch.uint8)
    guess = task.guess(nets, frames, [1, 2, 3])
    covered = torch.nn.functional.interpolate(guess.hidden[:, None].float(), (4, 16, 16)) > 0
    covered = covered.movedim(1, -1)
    changed = task.guess(nets, torch.where(covered, others, frames), [1, 2, 3])
    assert torch.equal(changed.prediction, guess.prediction)
    assert not torch.allclose(changed.truth, guess.truth)
    changed = task.guess(nets, torch.where(covered, frames, others), [1, 2, 3])
    assert not torch.allclose(changed.prediction[0], guess.prediction[0])


@pytest.mark.parametrize("videomae", [False, True])
@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("step", [1, 2])
def test_pictures_show_the_clip_where_it_is_visible(videomae, standardised, step):
    task, nets = built(
        *("MASK.VIDEOMAE_PIXELS", videomae, "MASK.NORM_PRED_PIXEL", standardised),
        *("MASK.TIME_STRIDE_LOSS", step == 2, "VAL.NUM_VISUALS", 1),
        *("DATA.REVERSE_INPUT_CHANNEL", True, "DATA.MEAN", [0.3, 0.4, 0.6]),
    )
    frames = torch.randint(100, (2, 1, 4, 16, 16, 3), dtype=torch.uint8)
    pictures = task.eval_step(nets, {"frames": frames, "index": torch.arange(2)}).pictures
    clips, visible = frames[:, 0, ::step].movedim(-1, 2), pictures["input"] != 128
    assert visible.float().mean() == 0.25 and torch.equal(pictures["input"] == clips, visible)
    torch.testing.assert_close(pictures["target"], clips / 255)
    is_true = torch.isclose(pictures["reconstruction"], clips / 255, atol=1e-5)
    assert is_true[visible].all() and is_true[~visible].float().mean() < 0.01


@pytest.mark.parametrize("axis", [0, 1])
def test_histograms_are_drawn_along_the_edges(axis):
    target = built(*MASKFEAT)[1]["model"].target
    ramp = torch.arange(16.0).expand(1, 3, 4, 16, 16)
    clips = ramp if axis else ramp.mT
    cell = target.draw(target(clips), clips)[0, 0, 0, :8, :8]
    across, along = cell.sum(1 - axis), cell.sum(axis)
    assert along.min() > 0.9 and across[[0, -1]].sum() == 0


def test_evaluation_hides_the_same_in_any_batch():
    task, nets = built(*MASKFEAT, "AUG.MASK_WINDOW_SIZE", [1, 2, 2], "AUG.MASK_RATIO", 0.6)
    batch = {"frames": torch.randint(256, (3, 2, 4, 16, 16, 3)).byte(), "index": torch.arange(3)}
    parts = [{key: it[n : n + 1] for key, it in batch.items()} for n in range(3)]
    whole, *alone = (task.eval_step(nets, it).scalars["loss"] for it in (batch, *parts))
    torch.testing.assert_close(whole, torch.stack(alone).mean())


@pytest.mark.parametrize(
    ("base", "key", "value"),
    [
        ([], "MASK.ENABLE", False),
        ([], "MODEL.MODEL_NAME", "MViT"),
        ([], "MODEL.LOSS_FUNC", "bce"),
        ([], "AUG.MASK_RATIO", 0.99),
        ([], "AUG.MASK_WINDOW_SIZE", [2, 2, 2]),
        (["MASK.MAE_RND_MASK", False], "AUG.GEN_MASK_LOADER", True),
        ([], "MASK.PRETRAIN_DEPTH", [0, 1]),
        ([], "MASK.HEAD_TYPE", "separate"),
        ([], "MASK.DECODER_EMBED_DIM", 129),
        ([], "MASK.PRED_HOG", True),
        ([], "MASK.PER_FRAME_MASKING", True),
        ([], "MASK.DEC_KV_KERNEL", [3, 3, 3]),
        ([], "MVIT.POOL_KV_STRIDE", [[0, 1, 2, 2]]),
        ([], "MVIT.PATCH_PADDING", [0, 2, 2]),
        ([], "DATA.NUM_FRAMES", 5),
        ([], "MODEL.DROPOUT_RATE", 0.9),
        ([], "MVIT.HEAD_INIT_SCALE", 0.001),
        (["TASK_NAME", "Classification"], "MASK.ENABLE", True),
        ([], "DATA.TEST_CROP_SIZE", 20),
        (MASKFEAT, "AUG.MASK_WINDOW_SIZE", [2, 4, 4]),
        (MASKFEAT, "AUG.MASK_RATIO", 0.01),
        (MASKFEAT, "MVIT.POOL_Q_STRIDE", []),
        (MASKFEAT, "MASK.DECODER_DEPTH", 1),
    ],
)
def test_what_cannot_work_or_would_do_nothing_is_refused_by_name(base, key, value):
    with pytest.raises(UserError, match=key):
        built(*base, key, value)


@pytest.mark.parametrize(
    ("key", "value"),
    [("AUG.MASK_RATIO", 0.5), ("MASK.PER_FRAME_MASKING", True), ("MASK.DEC_KV_KERNEL", [3, 3, 3])],
)
def test_a_classifier_refuses_the_keys(key, value):
    with pytest.raises(UserError, match=f"{key} has no effect"):
        make_config(key, value)
