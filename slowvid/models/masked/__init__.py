"""Networks that predict the hidden parts of a clip, and what they predict of them."""

from slowvid.models.masked import mvit as mvit
