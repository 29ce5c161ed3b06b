"""slowvid's training and frozen inference, one batch at a time.

Like the classes in `peers.py`, each has two endless generators that yield after every batch:
`steps_alone` repeats a batch that is on the device, and `steps_from` reads a folder of videos.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.gpu.variants import Variant
from benchmarks.gpu.workloads import videos_in
from slowvid.config import CfgNode, with_keys
from slowvid.datasets.loading.worker import LoadedBatch
from slowvid.engine.evaluation import build_metrics
from slowvid.engine.hooks.base import Run
from slowvid.engine.job.sets import build_sets
from slowvid.engine.log_records import TrainLog
from slowvid.engine.loops import StepFlags, train_epoch
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.engine.train_loader import TrainLoader
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.meters.meter import Meter
from slowvid.models.precision import configure_device
from slowvid.runtime.runner import Item
from slowvid.tasks import build_task
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock, Period
from slowvid.utils.seeding import seed_all
from slowvid.utils.signals import StopRequest


class _NeverSaves:
    """Stands in for the `Trainer`, so that `train_epoch` neither saves nor validates."""

    def local_flags(self) -> StepFlags:
        return StepFlags()

    def _do_nothing(self, *_: object) -> None:
        pass

    remember_batch = count_step = save_and_validate_if_due = _do_nothing


class Training:
    """Takes steps with the real `train_epoch`, so its meter and its exchanges are timed too."""

    def __init__(self, cfg: CfgNode, variant: Variant, device: torch.device) -> None:
        self.device, self.workers = device, cfg.TRAIN.NUM_WORKERS
        self.cfg, sets = build_sets(cfg, "train")
        self.task = build_task(self.cfg)
        precision = configure_device(self.cfg, device)
        seed_all(cfg.RNG_SEED, "weights")
        nets = self.task.build_nets()
        for dataset in sets.values():
            dataset.fill_cache(device, StopRequest())
        self.task.before_first_step(nets, sets)
        for change in variant.changes:
            change(next(iter(nets.values())))
        self.engine = TrainEngine(self.task, nets, self.cfg, precision)
        self.run = Run(hooks=(), stop=StopRequest())
        meter = Meter(build_metrics(self.task, self.cfg, "train"), split="train")
        self._log = TrainLog(self.run, meter, Period(cfg.LOG_PERIOD, cfg.LOG_UNIT), 1, 0)
        self._sample_ids = itertools.count(du.get_rank(), du.get_world_size())

    def step(self, batch: LoadedBatch) -> None:
        # Batches repeat here, and the meter refuses to count a sample twice.
        ids = [list(itertools.islice(self._sample_ids, len(old_ids))) for old_ids in batch.ids]
        batch = batch._replace(ids=ids)
        # Pose as the last of many epochs, because methods do less while they warm up.
        taken = self.engine.steps_taken % 10**6
        clock = Clock(
            step=999 * 10**6 + taken,
            num_steps=1000 * 10**6,
            epoch=999,
            num_epochs=1000,
            step_in_epoch=taken,
            steps_in_epoch=10**6,
        )
        train_epoch(self.run, [(clock, batch)], self.engine, self._log, _NeverSaves())

    def batches(self, **options: object) -> Iterator[LoadedBatch]:
        """Yield training batches without end. `options` are config overrides."""
        cfg, sets = build_sets(with_keys(self.cfg, options), "train")
        for dataset in sets.values():
            dataset.fill_cache(self.device, StopRequest())
        train_loader = TrainLoader(cfg, self.task, sets, self.device)
        with train_loader.loader:
            while True:
                yield from train_loader.batches(first_step=0)

    def steps_alone(self) -> Iterator[None]:
        # Without workers, no thread is pinning memory while a CUDA graph is captured.
        with contextlib.closing(self.batches(**{"TRAIN.NUM_WORKERS": 0})) as batches:
            batch = next(batches)
        while True:
            yield self.step(batch)

    def steps_from(self, folder: Path | None) -> Iterator[None]:
        """Without a folder, this reads the config's own data."""
        options = {"DATA.PATH_TO_DATA_DIR": str(folder)} if folder else {}
        with contextlib.closing(self.batches(**options)) as batches:
            for batch in batches:
                yield self.step(batch)


class FrozenInference:
    """Computes a published backbone's features, with the code of `slowvid extract`."""

    def __init__(
        self, backbone: str, options: Sequence[str], device: torch.device, workers: int
    ) -> None:
        # The videos repeat, so the cache would know the features of all but the first.
        os.environ["SLOWVID_VIEW_CACHE_GB"] = "0"
        self.model = WindowPredictor(load_trained(backbone, overrides=options), str(device))
        self.workers = workers

    def features(self, clips: torch.Tensor) -> torch.Tensor:
        """Turn uint8 N x T x H x W x 3 into N x D."""
        [features] = self.model.predict_views("features", [Item("clips", {"frames": clips})])
        if self.model.runner._compiler_failed:  # The runner has only warned.
            raise RuntimeError("torch.compile failed.")
        return features

    def steps_alone(self) -> Iterator[None]:
        data, runner = self.model.trained.cfg.DATA, self.model.runner
        shape = (runner.batch_size, data.NUM_FRAMES, data.TEST_CROP_SIZE, data.TEST_CROP_SIZE, 3)
        clips = torch.randint(256, shape, dtype=torch.uint8, device=runner.device)
        while True:
            self.features(clips)
            yield

    def steps_from(self, folder: Path) -> Iterator[None]:
        videos = videos_in(folder) * 64  # More than any row reads.
        results = self.model.predict_videos("features", videos, None, self.workers, timeout=60)
        with contextlib.closing(results):
            windows = (result for _, result in results if _is_window(result))
            while list(itertools.islice(windows, self.model.runner.batch_size)):
                yield


def _is_window(result: object) -> bool:
    if error := getattr(result, "error", None):
        raise error
    return isinstance(result, Window)
