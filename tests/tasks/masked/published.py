"""A tiny published VideoMAE, and the recipe that continues its pre-training."""

import pytest
import torch

from tests.models.pretrained import tiny_models

RECIPE = "configs/masked/continue_videomae.yaml"


def publish(folder, **options):
    transformers = pytest.importorskip("transformers")
    decoder = {f"decoder_{name}": value for name, value in tiny_models.BLOCKS.items()}
    config = transformers.VideoMAEConfig(
        **tiny_models.VISION,
        **decoder,
        **options,
        num_frames=tiny_models.FRAMES,
        decoder_num_hidden_layers=1,
        use_mean_pooling=False,
    )
    torch.manual_seed(0)
    model = transformers.VideoMAEForPreTraining(config).eval()
    colours = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    processor = transformers.VideoMAEImageProcessor(**tiny_models.CROPPING | colours)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor
