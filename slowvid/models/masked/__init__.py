"""Networks for masked pre-training, and the targets that they predict for the masked tokens."""

from slowvid.models.masked import mvit as mvit
