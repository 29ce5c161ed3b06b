"""Reading and writing checkpoints, and loading weights from files, URLs and Hugging Face."""

from slowvid.checkpoint.files import read_checkpoint, saved_options_in
from slowvid.checkpoint.layouts import IMAGENET_MEAN, IMAGENET_STD
from slowvid.checkpoint.sources import hub_name, locate
from slowvid.checkpoint.weights import load_strict, read_weights, weights_in

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "hub_name",
    "load_strict",
    "locate",
    "read_checkpoint",
    "read_weights",
    "saved_options_in",
    "weights_in",
]
