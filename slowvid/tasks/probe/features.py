"""A data set of the features that a frozen backbone gives a set of videos."""

import functools
import logging
import sys
import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.fingerprint import config_values
from slowvid.config.loading import users_keys
from slowvid.datasets import Dataset, DecodeError, SampleKey, VideoDataset
from slowvid.datasets.identity.versions import feature_code_version, user_code_version
from slowvid.datasets.loading.loader import Loader
from slowvid.datasets.loading.requests import eval_requests
from slowvid.datasets.wrapper import DatasetWrapper
from slowvid.models.precision import Precision, amp_dtype
from slowvid.models.pretrained.backbone import family_of
from slowvid.models.pretrained.build import build_backbone, source_of
from slowvid.models.pretrained.source import OWN
from slowvid.tasks.clips import over_views
from slowvid.tasks.probe.cache import FeatureCache
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import import_plugin
from slowvid.utils.signals import Stopped, StopRequest

logger = logging.getLogger(__name__)

WITHOUT_CACHE = (
    "run configs/finetune/lora.yaml with MODEL.TUNING frozen and TASK_NAME classification (or "
    "multilabel), which computes the features anew in each epoch."
)
_SECONDS_BETWEEN_LINES = 60


class FeatureSet(DatasetWrapper):
    """Videos whose features are computed once, by a subclass's `_compute`, and kept on disk.

    Every split is viewed as the test is.
    """

    sample_options = ()

    def __init__(self, cfg: CfgNode, split: str, videos: VideoDataset) -> None:
        super().__init__(videos.viewed_as_in_test(cfg))
        self.cfg, self.split, self.cache_dir = cfg, split, cfg.PROBE.CACHE_DIR
        #: Why a video has no features, by name.
        self.unreadable: dict[str, str] = {}

    @functools.cached_property
    def cache(self) -> FeatureCache:
        """The first use is a collective."""
        return FeatureCache(self.cache_dir, self._settings(), self.videos)

    def cached(self, index: int, mapped: bool = False) -> np.ndarray:
        if reason := self.unreadable.get(self.name(index)):
            raise DecodeError(reason)
        return self.cache.read(index, mapped)

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        """Compute missing and damaged entries. Nodes that do not share the cache each get all."""
        shares = (du.get_rank(), du.get_world_size()), (du.get_local_rank(), du.get_local_size())
        cache = self.cache
        for rank, ranks in dict.fromkeys(shares):
            lacking = (index for index in range(rank, len(self), ranks) if not cache.has(index))
            self._fill([it for it in lacking if self.name(it) not in self.unreadable], stop)

    @functools.cached_property
    def _precision(self) -> Precision:
        on_gpu = self.cfg.NUM_GPUS and torch.cuda.is_available()
        device = (
            torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
        )
        return Precision(device, amp_dtype(self.cfg, "TEST", device))

    def _fill(self, mine: Sequence[int], stop: StopRequest) -> None:
        """Ranks keep in step, so that none waits long for another, and all stop together."""
        if not (total := sum(du.all_gather_unaligned(len(mine)))):
            return
        title, folder = f"{self.split} features", self.cache.folder
        logger.info(f"Computing the {title} of {total} of {len(self)} videos, into {folder}.")
        done, logged_at, batches = 0, time.monotonic(), self._compute(mine)
        with tqdm(desc=title, total=total, leave=False, disable=not du.is_master() or None) as bar:
            while done < total:
                reports = du.all_gather_unaligned((*next(batches, (0, {})), stop.signal))
                for count, unreadable, _ in reports:
                    self.unreadable |= unreadable
                    done += count
                    bar.update(count)
                if signal := max(it[2] for it in reports):
                    batches.close()
                    raise Stopped(signal, f"the same command goes on with the {title} that lack.")
                if bar.disable and time.monotonic() > logged_at + _SECONDS_BETWEEN_LINES:
                    logged_at = time.monotonic()
                    logger.info(f"{done} of {total} videos are done.")
        batches.close()

    def _settings(self) -> dict[str, Any]:
        """Return everything that decides the features, except for the videos."""
        pipeline = self.videos.pipeline
        return {
            "code": feature_code_version(),
            "backbone": _backbone_settings(self.cfg),
            "data set": _class_settings(type(self.videos), self.cfg),
            "views": repr([pipeline.views, pipeline.decoding_short_side, pipeline.normalize]),
            "number format": str(self._precision.dtype),
        }

    def _compute(self, indices: Sequence[int]) -> Generator[tuple[int, dict[str, str]], None, None]:
        """After each batch, yield how many videos it finished, and those that were unreadable."""
        raise NotImplementedError


class CachedFeatures(FeatureSet):
    """A sample is `label`, and `features`: `Backbone.forward`'s result for each test view."""

    def __init__(self, cfg: CfgNode, split: str, videos: Dataset) -> None:
        if not (isinstance(videos, VideoDataset) and _knows_its_labels(type(videos))):
            raise UserError(
                f"To cache its features, {type(videos).__name__} must be a VideoDataset, and have "
                "a `label_of(index)` beside any `__getitem__` of its own. Or else " + WITHOUT_CACHE
            )
        super().__init__(cfg, split, videos)
        self.views = self.videos.views

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        features = torch.from_numpy(self.cached(key.index))
        return {"features": features, "label": self.videos.label_of(key.index)}

    @torch.no_grad()
    def _compute(self, indices: Sequence[int]) -> Generator[tuple[int, dict[str, str]], None, None]:
        if not indices:
            return
        cfg, precision, normalize = self.cfg, self._precision, self.videos.pipeline.normalize
        self.cache.open_for_writing()
        backbone = build_backbone(cfg)
        backbone.drop_text_encoder()
        precision.place(backbone)

        def encode(clips: torch.Tensor) -> torch.Tensor:
            with precision.autocast():
                return backbone(normalize(clips).transpose(1, 2)).float()

        clips = split_option(cfg, "test", "BATCH_SIZE") // procs_per_machine(cfg)
        requests = list(eval_requests(indices, max(clips // self.views, 1), 0, 1))
        with Loader(
            [_UnchangedVideos(self.videos, self.cache)], cfg, "test", precision.device
        ) as loader:
            for request, loaded in zip(requests, loader.read(requests), strict=True):
                unreadable = dict(loaded.unreadable)
                for batch, ids in zip(loaded.micro_batches, loaded.ids, strict=True):
                    rows = over_views(encode, batch["frames"], cfg).cpu()
                    for index, features in zip(ids, rows, strict=True):
                        if features.isfinite().all():
                            self.cache.write(index, features.numpy())
                        else:
                            unreadable[self.name(index)] = "Its features are not finite."
                yield len(request.ids), unreadable


class _UnchangedVideos(DatasetWrapper):
    """Checks in the loader's worker that each video it reads is the one the cache has named."""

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


def _knows_its_labels(kind: type) -> bool:
    """A class that makes samples in its own way may give them other labels than its catalog's."""
    nearest = next(it for it in kind.__mro__ if vars(it).keys() & {"label_of", "__getitem__"})
    return "label_of" in vars(nearest)


def _backbone_settings(cfg: CfgNode) -> list[Any]:
    if not cfg.MODEL.BACKBONE:
        return [cfg.MODEL.MODEL_NAME]
    source = source_of(cfg)
    # A checkpoint of slowvid may be of a model that the user's own code builds.
    projects = source.projects if source.model_type == OWN else ()
    return [
        repr(source._replace(name="", path="", projects=())),  # It may be moved or renamed.
        _class_settings(family_of(source), cfg),
        user_code_version(import_plugin(name, "PROJECTS") for name in projects),
    ]


def _class_settings(kind: type, cfg: CfgNode) -> list[Any]:
    """A user's class may behave differently once their code or their config options change."""
    names = [base.__module__ for base in kind.__mro__[:-1]]
    modules = [sys.modules[name] for name in names if not name.startswith(("slowvid.", "torch."))]
    if not modules:
        return [kind.__qualname__]
    modules += [import_plugin(name, "PROJECTS") for name in cfg.PROJECTS]
    options = {key: config_values(cfg)[key] for key in sorted(users_keys(cfg))}
    return [kind.__qualname__, user_code_version(modules), options]
