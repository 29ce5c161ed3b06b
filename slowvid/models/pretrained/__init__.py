"""Models built on a pretrained `MODEL.BACKBONE`, such as a model from the Hugging Face Hub.

To support another family of backbones, add a file to `families/`.
"""

from slowvid.models.pretrained import build as build
from slowvid.models.pretrained import families as families
