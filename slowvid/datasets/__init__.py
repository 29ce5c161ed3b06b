"""Data sets, the decoder and the loaders."""

from slowvid.datasets.base import DATASET_REGISTRY, Dataset, SampleKey, build_dataset
from slowvid.datasets.builtin import demo as demo
from slowvid.datasets.builtin.ava import Ava
from slowvid.datasets.builtin.charades import Charades
from slowvid.datasets.builtin.ssv2 import Ssv2
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.decoder import iter_frames, read_frames
from slowvid.datasets.video_dataset import Kinetics
from slowvid.utils.errors import DecodeError

__all__ = [
    "DATASET_REGISTRY",
    "Ava",
    "Catalog",
    "Charades",
    "Dataset",
    "DecodeError",
    "Kinetics",
    "SampleKey",
    "Ssv2",
    "build_dataset",
    "iter_frames",
    "read_frames",
]
