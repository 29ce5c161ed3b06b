"""The architectures that slowvid implements. Pretrained backbones are in `models/pretrained/`.

To add an architecture, write a file that registers it, and import the file here. Its config options
go into `config/defaults/models.py`.
"""

from slowvid.models.backbones import factorised, mvit, resnet, resnet18, shift_matcher, x3d  # noqa: F401
