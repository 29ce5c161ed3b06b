"""The examples of docs/registries.md."""

import pytest
import torch

from slowvid.config import load_config
from slowvid.datasets import AUGMENTATION_REGISTRY, SampleKey, build_dataset
from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.docs.pages import example
from tests.engine.runs import TINY, assert_same_state, momenta
from tests.support import records, run_here

FILES = ["lion.py", "polynomial.py", "one_per_group.py", "noise.py"]


@AUGMENTATION_REGISTRY.register()
def inverted_in_place(cfg, clip):
    return clip.bitwise_not_()


@AUGMENTATION_REGISTRY.register()
def left_as_floats(cfg, clip):
    return clip / 255


def test_all_four_together_train_and_resume_exactly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*FILES, "lion.yaml", "noise.yaml"]:
        (tmp_path / name).write_text(example("registries.md", name))
    bases = f"[lion.yaml, noise.yaml, {TINY}]"
    (tmp_path / "all.yaml").write_text(f"_BASE_: {bases}\nPROJECTS: {FILES}")
    options = (
        "TENSORBOARD.ENABLE",
        False,
        "TEST.ENABLE",
        False,
        "TRAIN.EVAL_PERIOD",
        0,
        "LOG_PERIOD",
        1,
    )
    options += ("SOLVER", {"OPTIMIZING_METHOD": "lion", "LR_POLICY": "polynomial", "MAX_ITER": 4})
    options += ("SOLVER.WARMUP_EPOCHS", 0, "TRAIN.SAMPLER", "one_per_group")
    options += ("TRAIN.CHECKPOINT_PERIOD", 2, "TRAIN.CHECKPOINT_UNIT", "step")
    for folder in ("whole", "resumed"):
        run_here("all.yaml", folder, *options)
    (tmp_path / "resumed/checkpoints/checkpoint_iter_00000004.pyth").unlink()
    run_here("all.yaml", "resumed", *options)
    assert_same_state("resumed", "whole")
    assert list(momenta("whole")["model"][0]) == ["momentum"]
    rates = [record["lr"] for record in records("whole", "train_iter")]
    assert rates == pytest.approx([0.01 * (1 - step / 4) ** 0.9 for step in range(4)], rel=1e-3)
    assert Predictor("whole").class_names  # Without the files.


def first_clip(split, *overrides):
    dataset = build_dataset(load_config(TINY, overrides), split)
    assert not dataset.can_defer
    torch.manual_seed(0)
    return dataset[SampleKey(0)]["frames"]


def test_an_augmentation_changes_only_training_clips():
    inverted = ("AUG.TRANSFORMS", ["inverted_in_place"])
    assert torch.equal(first_clip("train", *inverted), 255 - first_clip("train"))
    assert torch.equal(first_clip("val", *inverted), first_clip("val"))
    with pytest.raises(UserError, match=r"left_as_floats returned a torch\.float32 tensor"):
        first_clip("train", "AUG.TRANSFORMS", ["left_as_floats"])
