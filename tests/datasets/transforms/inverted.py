"""A project that registers one augmentation."""

import random

from slowvid.datasets import AUGMENTATION_REGISTRY


@AUGMENTATION_REGISTRY.register()
def one_inverted_frame(cfg, clip):
    clip[random.randrange(len(clip))].bitwise_not_()
    return clip
