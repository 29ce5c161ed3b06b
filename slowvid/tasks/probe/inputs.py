"""Caching a frozen run's extra inputs. They have their own files, so features stay shared."""

import functools
import hashlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import torch

from slowvid.config import CfgNode
from slowvid.config.fingerprint import config_values, select
from slowvid.datasets import Dataset, SampleKey, VideoDataset
from slowvid.datasets.identity.versions import video_version
from slowvid.datasets.inputs.sources import path_beside
from slowvid.datasets.loading.loader import Loader
from slowvid.datasets.loading.requests import eval_requests
from slowvid.datasets.wrapper import DatasetWrapper
from slowvid.runtime.feature_store import preprocessing_version
from slowvid.tasks.feature_reuse import class_settings
from slowvid.tasks.probe.cache import FeatureCache
from slowvid.tasks.probe.features import CachedFeatures, CacheProgress, FeatureSet
from slowvid.utils.signals import StopRequest

_VIDEOS_PER_REQUEST = 8


class CachedFeaturesAndInputs(CachedFeatures):
    """`CachedFeatures` whose samples also hold each extra input, as views x its shape."""

    def __init__(self, cfg: CfgNode, split: str, videos: Dataset) -> None:
        super().__init__(cfg, split, videos)
        self._inputs = CachedInputs.taken_from(self)

    def source_videos(self) -> Dataset:
        return self._inputs.videos

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        # The inputs come first, because a mistake in them should not wait for the backbone.
        self._inputs.fill_cache(device, stop)
        super().fill_cache(device, stop)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        return super().__getitem__(key) | self._inputs[key]


class CachedInputs(FeatureSet):
    """A data set of the extra inputs of each video's test views."""

    @classmethod
    def taken_from(cls, features: FeatureSet) -> "CachedInputs":
        """Return the inputs of the videos of `features`, which from then on reads only frames."""
        inputs = cls(features.cfg, features.split, features.videos)
        inputs.content = " and ".join(inputs.videos.pipeline.inputs.inputs)
        inputs.unreadable = features.unreadable  # A video needs both.
        features.videos.pipeline = features.videos.pipeline.without_inputs()
        return inputs

    @functools.cached_property
    def cache(self) -> FeatureCache:
        return _InputCache(self.cache_dir, self._settings(), self.videos)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        arrays = self._cached_arrays(key.index, memory_map=False)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _settings(self) -> dict[str, Any]:
        inputs = self.videos.pipeline.inputs.inputs
        return {
            **preprocessing_version(self.videos.pipeline),
            "inputs": [class_settings(type(extra), self.cfg) for extra in inputs.values()],
            "options": select(config_values(self.cfg), ["INPUTS"], but=["INPUTS.USE_FRAMES"]),
            "data set": class_settings(type(self.videos), self.cfg),
        }

    def _compute(self, indices: Sequence[int]) -> Generator[CacheProgress, None, None]:
        if not indices:
            return
        self.cache.open_for_writing()
        requests = list(eval_requests(indices, _VIDEOS_PER_REQUEST, 0, 1))
        writer = _InputWriter(self.videos, self.cache)
        with Loader([writer], self.cfg, "test", torch.device("cpu")) as loader:
            for request, loaded in zip(requests, loader.read(requests), strict=True):
                yield CacheProgress(len(request.ids), loaded.unreadable)


class _InputCache(FeatureCache):
    """A cache whose keys also cover the files beside each video."""

    def __init__(self, root: str, settings: Mapping[str, Any], videos: VideoDataset) -> None:
        self._suffixes = videos.pipeline.inputs.suffixes
        super().__init__(root, settings, videos)

    def _hash_video(self, index: int) -> str:
        path = self._videos.catalog.path(index)
        files = [path_beside(path, suffix) for suffix in self._suffixes]
        versions = [video_version([file], allow_urls=False) for file in files]
        text = repr([super()._hash_video(index), versions])
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


class _InputWriter(DatasetWrapper):
    """Computes and stores a video's inputs in the loader's worker. Its samples are empty."""

    def __init__(self, videos: VideoDataset, cache: FeatureCache) -> None:
        super().__init__(videos)
        self._cache = cache

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        self._cache.require_unchanged(key.index)
        video, pipeline = self.videos.open(key.index), self.videos.pipeline
        path = self.videos.catalog.path(key.index)
        arrays = pipeline.inputs.of_video(
            video, pipeline.views, lambda: pipeline.views(video).numpy(), path
        )
        self._cache.require_unchanged(key.index)
        self._cache.write(key.index, arrays)
        return {}
