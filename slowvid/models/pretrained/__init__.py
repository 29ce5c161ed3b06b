"""Models on a pretrained `MODEL.BACKBONE`. To add a family, give it a file in `families/`."""

from slowvid.models.pretrained import build as build
from slowvid.models.pretrained import families as families
