"""Data sets of the features that a frozen backbone gives a set of videos."""

import functools
import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.datasets import Dataset, DecodeError, SampleKey, VideoDataset
from slowvid.datasets.loading.loader import Loader
from slowvid.datasets.loading.requests import eval_requests
from slowvid.datasets.wrapper import DatasetWrapper
from slowvid.models.precision import amp_dtype
from slowvid.models.pretrained.build import build_backbone
from slowvid.runtime.dtypes import agreed_dtype, backbone_dtype
from slowvid.runtime.feature_store import preprocessing_version
from slowvid.runtime.runner import Item, Runner
from slowvid.tasks.clips import without_repeats
from slowvid.tasks.feature_reuse import backbone_settings, class_settings, reuse_for_backbone
from slowvid.tasks.probe.cache import FeatureCache
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.progress import Progress
from slowvid.utils.signals import Stopped, StopRequest

logger = logging.getLogger(__name__)

WITHOUT_CACHE = (
    "run configs/finetune/lora.yaml with MODEL.TUNING frozen and TASK_NAME classification (or "
    "multilabel), which computes the features anew in each epoch."
)


class CacheProgress(NamedTuple):
    """What a rank has done since its last report, while the cache is being filled."""

    #: The number of videos, including the unreadable ones.
    finished: int
    #: Why a video has no features, by the video's name.
    unreadable: Mapping[str, str]


class FeatureSet(DatasetWrapper):
    """Videos whose features are computed once, by a subclass's `_compute`, and kept on disk.

    Every split takes the test's clips and crops.
    """

    sample_options = ()
    #: What messages call the cached arrays.
    content = "features"

    def __init__(self, cfg: CfgNode, split: str, videos: VideoDataset) -> None:
        super().__init__(videos.viewed_as_in_test(cfg))
        self.cfg = cfg
        self.split = split
        self.cache_dir = cfg.PROBE.CACHE_DIR
        #: Why a video has no features, by the video's name.
        self.unreadable: dict[str, str] = {}

    @functools.cached_property
    def cache(self) -> FeatureCache:
        """The files on disk. The first use is a collective, so all ranks must make it."""
        return FeatureCache(self.cache_dir, self._settings(), self.videos)

    def cached(self, index: int, mapped: bool = False) -> np.ndarray:
        """Return a video's features.

        Args:
            index: The video's index in the data set.
            mapped: Memory-map the features instead of reading them.

        Returns:
            A float32 array, whose shape the subclass describes.

        Raises:
            DecodeError: The video was unreadable when the cache was filled.
        """
        return self._cached_arrays(index, mapped)["features"]

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        """Compute the features that are missing or damaged. All ranks call this together.

        Args:
            device: The job's device.
            stop: If it has caught a signal, all ranks raise `Stopped` after their current batch.
        """
        cache = self.cache
        # First all ranks share the videos. Then the ranks of each node share what that node still
        # lacks, which is nothing if the nodes have one cache folder in common.
        shardings = [(du.get_rank(), du.get_world_size())]
        if du.get_local_size() < du.get_world_size():
            shardings.append((du.get_local_rank(), du.get_local_size()))
        for rank, ranks in shardings:
            missing = [
                index
                for index in range(rank, len(self), ranks)
                if not cache.has(index) and self.name(index) not in self.unreadable
            ]
            self._fill(missing, stop)

    def _cached_arrays(self, index: int, memory_map: bool) -> dict[str, np.ndarray]:
        if reason := self.unreadable.get(self.name(index)):
            raise DecodeError(reason)
        return self.cache.read(index, memory_map)

    @functools.cached_property
    def _device(self) -> torch.device:
        if self.cfg.NUM_GPUS and torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("cpu")

    @functools.cached_property
    def _dtype(self) -> torch.dtype:
        """The autocast dtype that all ranks agree on. The first use is a collective."""
        if self.cfg.TEST.MIXED_PRECISION:
            return amp_dtype(self.cfg, "TEST", self._device)
        return agreed_dtype(backbone_dtype(self.cfg, self._device))

    def _fill(self, indices: Sequence[int], stop: StopRequest) -> None:
        """Compute this rank's videos.

        The ranks exchange their progress after each batch. So no rank waits long in a collective,
        and a signal stops all of them together.
        """
        total = sum(du.all_gather_unaligned(len(indices)))
        if total == 0:
            return
        title, folder = f"{self.split} {self.content}", self.cache.folder
        logger.info(f"Computing the {title} of {total} of {len(self)} videos, into {folder}.")
        batches = self._compute(indices)
        with Progress(f"Computing the {title}", total) as shown:
            while shown.done < total:
                # A rank that has run out of videos still takes part in the exchange.
                rank_progress = next(batches, CacheProgress(0, {}))
                reports = du.all_gather_unaligned((rank_progress, stop.signal))
                for progress, _ in reports:
                    self.unreadable.update(progress.unreadable)
                    shown.advance(progress.finished)
                signal = max(rank_signal for _, rank_signal in reports)
                if signal:
                    batches.close()
                    raise Stopped(signal, f"the same command computes the remaining {title}.")
        batches.close()

    def _settings(self) -> dict[str, Any]:
        """Return everything that decides the features, except for the videos."""
        return {
            **preprocessing_version(self.videos.pipeline),
            "backbone": backbone_settings(self.cfg),
            "data set": class_settings(type(self.videos), self.cfg),
            "dtype": str(self._dtype),
        }

    def _compute(self, indices: Sequence[int]) -> Generator[CacheProgress, None, None]:
        """Write the features of these videos to the cache, and yield after each batch."""
        raise NotImplementedError


class CachedFeatures(FeatureSet):
    """A data set of a frozen backbone's features, which are computed once and kept on disk.

    A sample holds `label` and `features`. The features are views x (1 + steps) x width:
    `Backbone.forward`'s result for each of the test's views.

    Args:
        cfg: The config, which names the backbone and `PROBE.CACHE_DIR`.
        split: "train", "val" or "test".
        videos: A `VideoDataset`. If it overrides `__getitem__`, it needs a `label_of` to match.
    """

    def __init__(self, cfg: CfgNode, split: str, videos: Dataset) -> None:
        if not (isinstance(videos, VideoDataset) and _label_of_matches_samples(type(videos))):
            raise UserError(
                f"To cache its features, {type(videos).__name__} must be a VideoDataset, and have "
                "a `label_of(index)` beside any `__getitem__` of its own. Or else " + WITHOUT_CACHE
            )
        super().__init__(cfg, split, videos)
        self.views = self.videos.views

    def source_videos(self) -> Dataset:
        return self.videos

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        features = torch.from_numpy(self.cached(key.index))
        return {"features": features, "label": self.videos.label_of(key.index)}

    def _build_encoder(self) -> tuple[Runner, Callable[..., Tensor]]:
        """Return the network's runner, and the function from uint8 `frames` to what is cached."""
        backbone = build_backbone(self.cfg)
        backbone.drop_text_encoder()
        runner = Runner(backbone, self.cfg, self._device, self._dtype, name="the backbone")
        reuse = reuse_for_backbone(self.cfg, backbone)

        def encode(frames: Tensor) -> Tensor:
            clips = self.videos.pipeline.normalize(frames).transpose(1, 2)
            with reuse.active():
                return backbone.features_once(clips)

        return runner, encode

    def _compute(self, indices: Sequence[int]) -> Generator[CacheProgress, None, None]:
        if not indices:
            return
        self.cache.open_for_writing()
        runner, encode = self._build_encoder()
        requests = list(eval_requests(indices, runner.items_per_batch(self.views), 0, 1))
        checked_videos = _UnchangedVideos(self.videos, self.cache)
        fields = ["frames", *self.videos.pipeline.inputs.shapes]
        with Loader([checked_videos], self.cfg, "test", runner.device) as loader:
            for request, loaded in zip(requests, loader.read(requests), strict=True):
                unreadable = dict(loaded.unreadable)
                for batch, batch_indices in zip(loaded.micro_batches, loaded.ids, strict=True):
                    items, orders = [], {}
                    for row, index in enumerate(batch_indices):
                        views = [batch[field][row] for field in fields]
                        distinct, orders[index] = without_repeats(views)
                        arguments = dict(zip(fields, distinct, strict=True))
                        items.append(Item(self.name(index), arguments))
                    results = runner.run_batch(encode, items)
                    for index, result in zip(batch_indices, results, strict=True):
                        if isinstance(result, DecodeError):
                            unreadable[self.name(index)] = str(result)
                        else:
                            self.cache.write(index, {"features": result[orders[index]].numpy()})
                yield CacheProgress(len(request.ids), unreadable)


class _UnchangedVideos(DatasetWrapper):
    """Checks in the loader's worker that each video is still the one that the cache has hashed."""

    def __init__(self, videos: VideoDataset, cache: FeatureCache) -> None:
        super().__init__(videos)
        self._cache = cache

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        self._cache.require_unchanged(key.index)
        sample = self.videos[key]
        self._cache.require_unchanged(key.index)
        return sample

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return self.videos.collate(samples)


def _label_of_matches_samples(dataset_class: type) -> bool:
    """A subclass that overrides only `__getitem__` may give other labels than `label_of` does."""
    for base in dataset_class.__mro__:
        if "label_of" in vars(base):
            return True
        if "__getitem__" in vars(base):
            return False
    return False
