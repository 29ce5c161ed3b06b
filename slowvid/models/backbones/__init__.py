"""The built-in architectures. To add one, give it a file that registers it, and import that here.

Keys of its own go into `config/defaults/models.py`. Those of `MODEL.BACKBONE` are in `pretrained/`.
"""

from slowvid.models.backbones import factorised, mvit, resnet, resnet18, x3d  # noqa: F401
