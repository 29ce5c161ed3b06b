from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from slowvid.config import task_name
from slowvid.config.schema import set_key
from slowvid.datasets.transforms.mixing import Mixing
from slowvid.engine.hooks import Hook
from slowvid.models import BatchNorm
from slowvid.tasks import Classification, build_task
from slowvid.tasks.cross_entropy import CrossEntropy
from slowvid.utils.errors import UserError
from tests.support import make_config, records, run_here

TINY = Path(__file__).with_name("tiny_multigrid.yaml")


class Pixels(nn.Module):
    """Its logits are a clip's mean colour."""

    def forward(self, pathways):
        self.seen = pathways[-1].mean((2, 3, 4))
        return self.seen


def step_on_pure_colours(labels, views, *overrides):
    """Class c is a clip of channel c alone, so a clip's mean colour is its rightful target."""
    data = {"MEAN": [0], "STD": [1]}
    task = build_task(make_config("MODEL.NUM_CLASSES", 3, "DATA", data, *overrides))
    colours = 255 * torch.eye(3, dtype=torch.uint8)[labels]
    frames = colours[:, None, None, None, None].repeat(1, views, 8, 10, 12, 1)
    net, step = Pixels(), SimpleNamespace(backward=lambda loss: None)
    return task.train_step({"model": net}, {"frames": frames, "label": labels}, step), net.seen


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("kinds", [{"ALPHA": 0}, {"CUTMIX_ALPHA": 0}, {"PROB": 0.5}])
def test_targets_are_mixed_as_the_pixels_are(kinds, views):
    np.random.seed(0)
    labels, weights, mixed = torch.tensor([0, 1, 2, 2, 1]), torch.tensor([1, 2, 0.5]), 0
    options = ("MIXUP", {"ENABLE": True, **kinds}, "MODEL.CLASS_WEIGHTS", weights.tolist())
    for _ in range(12):
        out, colours = step_on_pure_colours(labels, views, *options)
        targets = 0.9 * colours + 0.1 / 3
        expected = -(weights * targets * colours.log_softmax(1)).sum(1).mean()
        torch.testing.assert_close(out.scalars["loss"], expected)
        assert torch.equal(out.values["scores"].argmax(1), labels)
        mixed += bool(colours[0].max() < 0.999)
    assert mixed >= 3


def test_nothing_is_mixed_for_precise_batch_norm():
    with torch.no_grad():
        _, colours = step_on_pure_colours(torch.arange(3), 1, "MIXUP.ENABLE", True)
    torch.testing.assert_close(colours, torch.eye(3))


def test_colour_keys_reach_the_training_clips():
    _, colours = step_on_pure_colours(torch.arange(3), 1, "DATA.COLOR_RND_GRAYSCALE", 1)
    torch.testing.assert_close(colours, torch.tensor([[0.299], [0.587], [0.114]]).expand(3, 3))


def test_mixing_keeps_its_chances():
    np.random.seed(0)
    clips = torch.arange(2, dtype=torch.uint8).view(2, 1, 1, 1, 1).expand(2, 1, 64, 64, 3)
    results = [Mixing(0.8, 1.0, chance=0.6, cutmix_chance=0.25)(clips)[0] for _ in range(1000)]
    untouched = sum(result is clips for result in results)
    blended = sum(result.is_floating_point() for result in results)
    assert [untouched, blended] == pytest.approx([400, 450], abs=40)


def test_weighted_losses_of_parts_add_up_to_the_whole():
    torch.manual_seed(0)
    logits, labels = torch.randn(6, 3), torch.tensor([0, 0, 0, 1, 2, 2])
    loss = CrossEntropy(0.1, [1, 5, 20])
    for size in (1, 2, 3):
        parts = list(map(loss, logits.split(size), labels.split(size)))
        torch.testing.assert_close(sum(parts) / len(parts), loss(logits, labels))


def test_label_smoothing_needs_no_mixup():
    out, colours = step_on_pure_colours(torch.arange(3), 1, "MODEL.LABEL_SMOOTHING", 0.3)
    expected = -((0.7 * colours + 0.1) * colours.log_softmax(1)).sum(1).mean()
    torch.testing.assert_close(out.scalars["loss"], expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["MODEL.LOSS_FUNC", "bce"], "MODEL.LOSS_FUNC is 'bce'"),
        (["MODEL.NUM_CLASSES", 1], "There is one class"),
        (["MODEL.CLASS_WEIGHTS", [1, 2]], "has 2 weights, but there are 3 classes"),
        (["MODEL.CLASS_WEIGHTS", [1, -2, 1]], "give a number from 0 for each class"),
        (["MODEL.LABEL_SMOOTHING", 0.2, "MIXUP.ENABLE", True], "set MIXUP.LABEL_SMOOTH_VALUE"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        step_on_pure_colours(torch.arange(3), 1, *overrides)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("classification", "TASK", "ssl_eval"),
        ("detection", "DETECTION.ENABLE", True),
        ("multilabel", "DATA.MULTI_LABEL", True),
        ("contrastive", "MODEL.MODEL_NAME", "ContrastiveModel"),
    ],
)
def test_the_task_follows_from_pyslowfasts_keys(name, key, value):
    cfg = make_config()
    set_key(cfg, key, value)
    assert task_name(cfg) == name
    cfg.TASK_NAME = "mine"
    assert task_name(cfg) == "mine"


def test_describing_counts_flops_and_disturbs_nothing():
    task = build_task(make_config("DATA", {"NUM_FRAMES": 8, "TEST_CROP_SIZE": 100}))

    class Net(nn.Sequential):
        def forward(self, pathways):
            return super().forward(pathways[1] + torch.rand(()))

    net = Net(nn.Conv3d(3, 50, 1, bias=False), nn.BatchNorm3d(50))
    before = {name: value.clone() for name, value in net.state_dict().items()}
    random_state = torch.get_rng_state()
    text = task.describe({"model": net})
    assert "250 parameters" in text
    assert f"{8 * 100 * 100 * 50 * (3 + 2) / 1e9:g} GFLOPs" in text
    assert net.training and torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(net.state_dict(), before)

    net.forward = lambda pathways, sound: None
    assert "FLOPs unknown" in task.describe({"model": net})


class Watcher(Hook):
    steps = []  # noqa: RUF012

    def after_step(self, run, clock, batch, out):
        splits = {m.splits for m in run.nets["model"].modules() if isinstance(m, BatchNorm)}
        self.steps.append((clock.epoch, *batch["frames"].shape[:4], *splits))


@pytest.mark.slow
def test_a_multigrid_run_takes_its_shapes_in_turn(tmp_path, monkeypatch):
    precise, train_step = [], Classification.train_step

    def watched_step(self, nets, batch, step):
        precise.extend([] if torch.is_grad_enabled() else [tuple(batch["frames"].shape[:4])])
        return train_step(self, nets, batch, step)

    monkeypatch.setattr(Classification, "train_step", watched_step)
    names = ["slowvid.meters.ClassAccuracy", "slowvid.meters.AveragePrecision"]
    run_here(
        TINY, tmp_path, "HOOKS", [f"{__name__}.Watcher"], "METRICS", names, "LOG_MODEL_INFO", True
    )

    # Videos, views, frames, size, batch norm splits.
    short, whole = [(24, 2, 4, 22, 4), (12, 2, 4, 32, 4)], [(12, 2, 8, 22, 2), (6, 2, 8, 32, 2)]
    epochs = 3 * [short] + 2 * [2 * whole]
    assert Watcher.steps == [(epoch, *s) for epoch, steps in enumerate(epochs) for s in steps]
    assert precise[-2:] == 2 * [(6, 2, 8, 32)]
    assert "GFLOPs" in (tmp_path / "stdout.log").read_text()
    (result,) = records(tmp_path, "test_final")
    assert {"mean_class_acc", "ap", "f1"} <= result.keys()
    assert np.trace(result["confusion_matrix"]) == round(7 * result["top1_acc"] / 100)
    with pytest.raises(UserError, match=r"Cannot resume .* SOLVER\.MAX_EPOCH was 4"):
        run_here(TINY, tmp_path, "SOLVER.MAX_EPOCH", 6)
