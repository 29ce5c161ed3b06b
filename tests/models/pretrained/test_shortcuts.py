import pytest
import torch

from slowvid.models.pretrained.build import load_backbone
from slowvid.models.pretrained.source import find_source
from tests.models.pretrained.tiny_models import FRAMES, SIZE


@pytest.mark.parametrize(
    ("family", "skips"), [("xclip", True), ("clip", True), ("dinov2", True), ("siglip", False)]
)
def test_features_are_the_same_without_the_last_blocks_patches(tiny, family, skips):
    backbone = load_backbone(find_source(tiny(family).folder))
    clips, token_counts = torch.randn(2, FRAMES, 3, SIZE, SIZE), []
    for name, module in backbone.named_modules():
        if name.endswith(".mlp") and "head" not in name:
            module.register_forward_hook(lambda *call: token_counts.append(call[2].shape[1]))
    expected = backbone(clips)  # With gradients, it takes no shortcut.
    assert 1 not in token_counts
    with torch.no_grad():
        torch.testing.assert_close(backbone(clips), expected)
    assert token_counts.count(1) == skips
