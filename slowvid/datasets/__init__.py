"""Data sets, the decoder and the loaders."""

from slowvid.datasets.base import DATASET_REGISTRY, Dataset, SampleKey, build_dataset, dataset_class
from slowvid.datasets.builtin import demo as demo
from slowvid.datasets.builtin.ava import Ava
from slowvid.datasets.builtin.charades import Charades
from slowvid.datasets.builtin.demo.files import generate_once
from slowvid.datasets.builtin.kinetics import Kinetics
from slowvid.datasets.builtin.ssv2 import Ssv2
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.decoder import iter_frames, read_frames
from slowvid.datasets.inputs.base import INPUT_REGISTRY, ExtraInput
from slowvid.datasets.inputs.clip import Clip
from slowvid.datasets.inputs.sources import ClipSource
from slowvid.datasets.loading.samplers import SAMPLER_REGISTRY
from slowvid.datasets.pipeline import ClipPipeline
from slowvid.datasets.transforms.registry import AUGMENTATION_REGISTRY
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import DecodeError

__all__ = [
    "AUGMENTATION_REGISTRY",
    "DATASET_REGISTRY",
    "INPUT_REGISTRY",
    "SAMPLER_REGISTRY",
    "Ava",
    "Catalog",
    "Charades",
    "Clip",
    "ClipPipeline",
    "ClipSource",
    "Dataset",
    "DecodeError",
    "ExtraInput",
    "Kinetics",
    "SampleKey",
    "Ssv2",
    "VideoDataset",
    "build_dataset",
    "dataset_class",
    "generate_once",
    "iter_frames",
    "read_frames",
]
