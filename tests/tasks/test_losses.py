from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn
from torchvision.ops import sigmoid_focal_loss

from slowvid.datasets import Dataset
from slowvid.engine.job.unused_options import check_training_options
from slowvid.tasks import (
    LOSS_REGISTRY,
    Classification,
    Detection,
    Loss,
    MultiLabel,
    MultiLabelProbe,
    Probe,
    Regression,
    build_cross_entropy,
    build_loss,
)
from slowvid.tasks.probe.task import RegressionProbe
from slowvid.utils.errors import UserError
from tests.support import make_config

RANDOM = torch.Generator().manual_seed(0)
LOGITS = 3 * torch.randn(6, 3, generator=RANDOM)
LABELS = torch.tensor([0, 0, 0, 1, 2, 2])
PRESENT = (torch.rand(6, 3, generator=RANDOM) < 0.3).float()


def config(name, *keys):
    return make_config("MODEL.NUM_CLASSES", 3, "MODEL.LOSS_FUNC", name, *keys)


def check(task, cfg):
    check_training_options(cfg, task, Dataset.__new__(Dataset))


@pytest.mark.parametrize(("gamma", "alpha"), [(2, None), (0.5, 0.25), (0, 0.9)])
def test_focal_loss_of_several_labels_is_torchvisions(gamma, alpha):
    cfg = config("focal", "MODEL.FOCAL", {"GAMMA": gamma, "ALPHA": alpha})
    logits = LOGITS.clone().requires_grad_()
    ours = build_loss(cfg, "several labels")(logits, PRESENT)
    theirs = sigmoid_focal_loss(logits, PRESENT, alpha or -1, gamma).mean(1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(it.sum(), logits) for it in (ours, theirs)))


def test_focal_loss_of_two_classes_is_torchvisions_of_their_difference():
    cfg = config("focal", "MODEL.NUM_CLASSES", 2, "MODEL.CLASS_WEIGHTS", [0.75, 0.25])
    labels = LABELS.clamp_max(1)
    theirs = sigmoid_focal_loss(LOGITS[:, 1] - LOGITS[:, 0], labels.float(), 0.25, 2)
    torch.testing.assert_close(build_cross_entropy(cfg)(LOGITS[:, :2], labels), theirs.mean())


@pytest.mark.parametrize(
    "keys", [("MODEL.LABEL_SMOOTHING", 0.2), ("MODEL.CLASS_WEIGHTS", [1, 5, 9])]
)
def test_another_loss_is_smoothed_weighted_and_mixed_as_cross_entropy_is(keys):
    ours = build_cross_entropy(config("focal", "MODEL.FOCAL.GAMMA", 0, *keys))
    usual = build_cross_entropy(config("cross_entropy", *keys))
    torch.testing.assert_close(ours(LOGITS, LABELS, 0.7), usual(LOGITS, LABELS, 0.7))


@pytest.mark.parametrize("kind", ["one label", "several labels"])
@pytest.mark.parametrize("gamma", [0, 0.3, 2])
def test_focal_loss_has_a_finite_gradient_for_certain_scores(kind, gamma):
    logits = torch.tensor([[500.0, -500], [-500, 500]], requires_grad=True)
    loss = build_loss(config("focal", "MODEL.FOCAL.GAMMA", gamma), kind)
    losses = loss(logits, torch.tensor([[1.0, 0], [1, 0]]))
    assert losses[0] == 0 < losses[1]
    assert torch.autograd.grad(losses.sum(), logits)[0].isfinite().all()


@pytest.mark.parametrize("task", [Regression, RegressionProbe])
@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("cross_entropy", metrics.mean_squared_error),
        ("mse", metrics.mean_squared_error),
        ("l1", metrics.mean_absolute_error),
        ("huber", lambda a, b: np.where((e := abs(a - b)) < 1, e * e / 2, e - 0.5).mean()),
    ],
)
def test_regression_trains_on_standardised_numbers_and_is_judged_alike(task, name, reference):
    check(task, config(name))
    net, mean, std = nn.Module(), torch.tensor([5.0, 0, -90]), torch.tensor([1, 0.1, 30])
    net.register_buffer("target_mean", mean)
    net.register_buffer("target_std", std)
    scores, labels, task = LOGITS * std + mean, PRESENT * std + mean, task(config(name))
    pair = LOGITS.numpy(), PRESENT.numpy()
    views = scores[:, None].expand(-1, 2, -1)
    assert float(task.loss_of_logits(views, labels, net)) == pytest.approx(reference(*pair), 1e-5)
    judged = float(task.loss_of_scores(scores, labels, net))
    assert judged == pytest.approx(metrics.mean_squared_error(*pair), 1e-5)


@pytest.mark.parametrize("task", [MultiLabel, MultiLabelProbe])
def test_multi_label_tasks_train_on_the_chosen_loss(task):
    loss = task(config("focal")).loss_of_logits(LOGITS[:, None], PRESENT, None)
    torch.testing.assert_close(loss, sigmoid_focal_loss(LOGITS, PRESENT, -1, reduction="mean"))


@pytest.mark.parametrize("counts", [[2, 4], [0, 0]])
def test_detection_trains_on_the_chosen_loss(counts):
    task, boxes = Detection(config("focal")), sum(counts)
    batch = task.example_batch(torch.zeros(2, 8, 4, 4, 3, dtype=torch.uint8))
    batch |= {"boxes": torch.zeros(boxes, 4), "labels": PRESENT[:boxes], "num_boxes": counts}
    step = SimpleNamespace(backward=lambda loss: None)
    out = task.train_step({"model": lambda *inputs: LOGITS[:boxes]}, batch, step)
    expected = sigmoid_focal_loss(LOGITS, PRESENT, -1)[:boxes].mean(1).sum() / 2
    torch.testing.assert_close(out.scalars["loss"], expected)


def test_the_default_is_binary_for_several_labels():
    logits, targets = torch.randn(3, 4), torch.eye(3, 4)
    loss = build_loss(config("cross_entropy"), "several labels")(logits, targets).mean()
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize(
    ("task", "keys", "message"),
    [
        (Classification, ["bce"], "'bce', a loss for several labels.* focal.*DATA.MULTI_LABEL"),
        (Probe, ["mse"], "'mse', a loss for numbers"),
        (
            MultiLabel,
            ["soft_cross_entropy"],
            "'soft_cross_entropy'.* Choose from bce, bce_logit, focal",
        ),
        (Detection, ["l1"], "'l1', a loss for numbers"),
        (Regression, ["focal"], "'focal', a loss for one label or several.* huber, l1, mse"),
        (Classification, ["focall"], "'focall' is not registered. Did you mean.*PROJECTS"),
        (Classification, ["focal", "MODEL.FOCAL.ALPHA", 0.5], "Set MODEL.CLASS_WEIGHTS"),
        (Classification, ["focal", "MODEL.FOCAL.GAMMA", -1], "GAMMA is -1"),
        (MultiLabel, ["focal", "MODEL.FOCAL.ALPHA", 2], "ALPHA is 2"),
        (MultiLabel, ["bce", "MODEL.FOCAL.GAMMA", 1], "GAMMA has no effect"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused_before_training(task, keys, message):
    with pytest.raises(UserError, match=message):
        check(task, config(*keys))


def test_mistakes_in_a_users_loss_are_named(monkeypatch):
    class Mine(Loss):
        def of_samples(self, outputs, targets):
            return outputs.mean()

    monkeypatch.setitem(LOSS_REGISTRY._obj_map, "Mine", Mine)
    with pytest.raises(UserError, match=r"`fits` lists some of .*'one label'"):
        build_loss(config("mine"), "numbers")
    Mine.fits = ["numbers"]
    with pytest.raises(UserError, match=r"Mine\.of_samples gave the shape \[\] for 6 samples"):
        build_loss(config("mine"), "numbers")(LOGITS, PRESENT)
