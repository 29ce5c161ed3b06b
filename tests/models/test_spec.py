import pytest
from torch import nn

from slowvid.config import default_config, with_classes
from slowvid.models import MODEL_REGISTRY, InputSpec, ModelSpec, pathway_alpha
from slowvid.models.spec import with_model_input


@MODEL_REGISTRY.register()
class Described(nn.Module):
    @staticmethod
    def spec(cfg):
        return ModelSpec(InputSpec(alpha=2, num_frames=4, size=64, mean=(0.1, 0.2, 0.3)))


def data_of(*overrides):
    return with_model_input(default_config(["MODEL.MODEL_NAME", "described", *overrides])).DATA


def test_a_models_input_fills_the_keys_that_nobody_set():
    data = data_of()
    assert (data.NUM_FRAMES, data.MEAN, data.STD) == (4, [0.1, 0.2, 0.3], [0.225] * 3)
    assert (data.TRAIN_CROP_SIZE, data.TEST_CROP_SIZE) == (64, 64)
    assert data.TRAIN_JITTER_SCALES == [64, 80]


def test_a_key_that_is_set_stays_even_at_its_default():
    data = data_of("DATA.NUM_FRAMES", 8, "DATA.TRAIN_CROP_SIZE", 224)
    assert (data.NUM_FRAMES, data.TRAIN_CROP_SIZE, data.TEST_CROP_SIZE) == (8, 224, 224)
    assert data.TRAIN_JITTER_SCALES == [224, 280]


@pytest.mark.parametrize(
    ("name", "alpha"), [("SlowFast", 8), ("R3D_18", None), ("Described", 2), ("Unknown", None)]
)
def test_a_model_says_how_many_pathways_it_has(name, alpha):
    assert pathway_alpha(default_config(["MODEL.MODEL_NAME", name])) == alpha


def test_classes_come_in_a_copy():
    cfg = default_config()
    named = with_classes(cfg, ["a", "b"])
    assert (cfg.MODEL.NUM_CLASSES, named.MODEL.NUM_CLASSES) == (0, 2)
    assert with_classes(named, ["c", "d"]).MODEL.CLASS_NAMES == ["a", "b"]
