"""transformers can replace a model's layers by kernels that it downloads. slowvid never lets it."""

import pytest
import torch

from slowvid.config import default_config
from slowvid.models.pretrained.build import load_backbone
from slowvid.models.pretrained.source import find_source
from slowvid.runtime.person_detector import PersonDetector
from tests.models.pretrained.tiny_models import FAMILIES, tiny_detector


@pytest.fixture
def kernelized(monkeypatch):
    """The models for which transformers has looked up kernels, which it does on every device."""
    models = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(
        "transformers.modeling_utils.kernelize", lambda model, **_: models.append(model)
    )
    return models


@pytest.mark.parametrize(
    ("name", "with_classifier"), [*((name, False) for name in FAMILIES), ("videomae", True)]
)
def test_a_backbone_looks_up_no_kernels(tiny, kernelized, name, with_classifier):
    backbone = load_backbone(find_source(tiny(name).folder), with_classifier)
    backbone.train().eval()
    assert not kernelized and not backbone.network.use_kernels


def test_a_person_detector_looks_up_no_kernels(tmp_path, kernelized):
    PersonDetector(tiny_detector(tmp_path), default_config(), torch.device("cpu"))
    assert not kernelized
