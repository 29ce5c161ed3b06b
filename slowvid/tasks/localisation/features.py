"""A data set of the features of long videos, with their events."""

import logging
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.datasets import DecodeError, SampleKey
from slowvid.datasets.events import Events
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.datasets.tables import Problems, raise_problems
from slowvid.runtime.read_ahead import read_ahead
from slowvid.runtime.reader import Spacing, VideoReader, as_decode_error
from slowvid.tasks.localisation.encoder import WindowEncoder, join_windows
from slowvid.tasks.localisation.sequence import FeatureSequence, TimeGrid
from slowvid.tasks.probe.features import CacheProgress, FeatureSet
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.signals import StopRequest
from slowvid.utils.workers import WorkerHeartbeat, WorkerPool

logger = logging.getLogger(__name__)

# THUMOS14 and ActivityNet have a few events past a video's end, and a few wrong durations.
_FLAWED_FRACTION_OF_PUBLISHED_SETS = 0.05
_TIMES_ADVICE = "Times are seconds from the video's first frame, and the word `end` is its end."
_STRIDE_ADVICE = "Check that LOCALISATION.STRIDE, or FEATURE_FRAMES, is that of these features."


class EventFeatures(FeatureSet):
    """The feature sequences of long videos, with their events.

    A batch holds lists, with an entry for each video, or in training for each random crop:

    - `features`: steps x width.
    - `events`: rows of start, end and label, with times in steps.
    - In evaluation also `truth`, which is `events` with times in seconds, the video's `id`, and the
      fields of its `TimeGrid`: `window`, `stride` and `duration`.
    """

    videos: Events

    def __init__(self, cfg: CfgNode, split: str, videos: Events) -> None:
        super().__init__(cfg, split, videos)
        self.options = cfg.LOCALISATION
        self.repeats = videos.repeats
        self.cache_dir = self.cache_dir or videos.cache_dir
        if self.options.FEATURE_FRAMES and not all(video.fps for video in videos.facts):
            raise UserError(
                f"LOCALISATION.FEATURE_FRAMES needs each video's fps, which {videos.source} does "
                "not give. Use JSON annotations that do. Or if all videos have one frame rate, set "
                "LOCALISATION.FEATURE_FRAMES [], and give LOCALISATION.WINDOW and "
                "LOCALISATION.STRIDE in seconds."
            )

    def source_videos(self) -> Events:
        return self.videos

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        sequence = self.sequence(key.index)
        grid = sequence.grid
        truth = self._events_in_seconds(key.index, grid)
        events = np.column_stack([grid.steps(truth[:, :2]), truth[:, 2]])
        first, count = 0, len(sequence.features)
        if self.split == "train":
            first, count = self._random_crop(count, events)
        # The crop's windows reach half a window before its first step and after its last.
        earliest = grid.steps(0.0)
        latest = count - 1 - earliest
        events[:, :2] = (events[:, :2] - first).clip(earliest, latest)
        sample: dict[str, Any] = {
            "features": sequence.tensor(slice(first, first + count)),
            "events": torch.from_numpy(events[events[:, 0] < events[:, 1]]).float(),
        }
        if self.split != "train":
            sample["truth"] = torch.from_numpy(truth)
            sample["id"] = self.videos.ids[key.index]
            sample.update(grid._asdict())
        return sample

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        """Return lists instead of stacked tensors, because videos differ in length."""
        batch = {name: [sample[name] for sample in samples] for name in samples[0]}
        return batch | {"index": torch.tensor(batch["index"])}

    def sequence(self, index: int) -> FeatureSequence:
        """Return a video's features, memory-mapped from its ready-made file or from the cache."""
        if self.options.FEATURE_DIR:
            path, video = self.videos.catalog.path(index), self.videos.facts[index]
            return FeatureSequence.from_file(path, self.cfg, video.fps, video.duration)
        windows = self._cached_arrays(index, memory_map=True)
        return FeatureSequence.from_windows(self.name(index), windows, self.cfg)

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        """Compute missing features, and check that the annotations fit the features."""
        if not self.options.FEATURE_DIR:
            super().fill_cache(device, stop)
        grids, problems, flawed_videos = {}, Problems(), 0
        for index in range(len(self)):
            if self.name(index) in self.unreadable:
                continue
            sequence = self.sequence(index)
            grids[index] = sequence.grid
            flaws = list(self._flaws(index, sequence))
            if flaws:
                flawed_videos += 1
            for flaw, advice in flaws:
                problems.add(f"{self.videos.source}, {self.videos.ids[index]}", flaw, advice)
        tolerated_fraction = _FLAWED_FRACTION_OF_PUBLISHED_SETS if self.videos.is_published else 0
        if flawed_videos > tolerated_fraction * len(self):
            raise_problems(problems)
        if problems:
            logger.warning(f"{problems}\nThese count as they are, as in published results.")
        if self.split == "train":
            self._warn_of_event_lengths(grids)

    def _settings(self) -> dict[str, Any]:
        spacing = [self.options.WINDOW, self.options.STRIDE]
        return super()._settings() | {"window and stride": spacing}

    def _compute(self, indices: Sequence[int]) -> Generator[CacheProgress, None, None]:
        """Yield after each batch of windows, so that other ranks never wait for a whole video."""
        if not indices:
            return
        self.cache.open_for_writing()
        videos = self.videos
        encoder = WindowEncoder(self.cfg, videos.pipeline, self._device, self._dtype)
        reader = VideoReader(self.cfg, videos.pipeline)
        spacing = Spacing(self.options.WINDOW, self.options.STRIDE)
        index_of_path = {videos.catalog.path(index): index for index in indices}

        def read_windows(path: str, heartbeat: WorkerHeartbeat) -> Iterator[WindowViews]:
            with as_decode_error(path):
                yield from reader.read_opened(videos.open(index_of_path[path]), spacing, heartbeat)

        with WorkerPool(read_windows, self.cfg.DATA_LOADER.TIMEOUT or math.inf) as decoder:
            for index in indices:
                path, batches = videos.catalog.path(index), []
                self.cache.require_unchanged(index)
                windows = read_ahead(decoder.stream(path), encoder.windows_per_batch, decoder.close)
                try:
                    for batch in encoder.encode(windows, path):
                        batches.append(batch)
                        yield CacheProgress(0, {})
                except DecodeError as error:
                    yield CacheProgress(1, {self.name(index): str(error)})
                    continue
                finally:
                    windows.close()  # Its thread must end before the decoder gets the next video.
                self.cache.require_unchanged(index)
                self.cache.write(index, join_windows(batches))
                yield CacheProgress(1, {})

    def _events_in_seconds(self, index: int, grid: TimeGrid) -> np.ndarray:
        """Return a video's annotated events as rows of start, end and label."""
        events = self.videos.events[index].copy()
        # A published set's events stay as they are, so that scores compare with published ones.
        if not self.videos.is_published:
            events[:, 1] = events[:, 1].clip(max=grid.duration)
        return events

    def _random_crop(self, steps: int, events: np.ndarray) -> tuple[int, int]:
        """Return a crop's first step and length. Half of all crops are drawn around an event."""
        # Even a short video is cropped a little, so that it shifts against the pyramid's points.
        count = min(self.options.LENGTH, math.ceil(steps * np.random.uniform(0.9, 1)))
        first = np.random.randint(steps - count + 1)
        if len(events) and np.random.rand() < 0.5:
            centre = events[np.random.randint(len(events)), :2].mean()
            first = int(np.clip(round(centre) - np.random.randint(count), 0, steps - count))
        return first, count

    def _flaws(self, index: int, sequence: FeatureSequence) -> Iterator[tuple[str, str]]:
        """Yield each sign that a video's annotations and features disagree, with advice."""
        grid = sequence.grid
        covered = (len(sequence.features) - 1) * grid.stride + grid.window
        slack = 0.02 * grid.duration + grid.window + grid.stride
        if abs(covered - grid.duration) > slack:
            flaw = f"it lasts {grid.duration:g} s, but its features cover {covered:g} s"
            yield flaw, _STRIDE_ADVICE
        advice = f"{_TIMES_ADVICE} {_STRIDE_ADVICE}" if self.options.FEATURE_DIR else _TIMES_ADVICE
        video_end = f"the video ends at {grid.duration:g} s"
        for start, end, _ in self.videos.events[index].tolist():
            if start >= grid.duration:
                yield f"an event starts at {start:g} s, but {video_end}", advice
            elif grid.duration + slack < end < math.inf:
                yield f"an event ends at {end:g} s, but {video_end}", advice

    def _warn_of_event_lengths(self, grids: dict[int, TimeGrid]) -> None:
        """Warn of training events that are shorter than a step or longer than a crop."""
        too_short, too_long = {}, {}
        for index, grid in grids.items():
            lengths_in_steps = np.diff(self._events_in_seconds(index, grid)[:, :2]) / grid.stride
            too_short[self.name(index)] = int((lengths_in_steps < 1).sum())
            too_long[self.name(index)] = int((lengths_in_steps > self.options.LENGTH).sum())
        for counts, problem, advice in (
            (too_short, "shorter than a step", "Lower LOCALISATION.STRIDE"),
            (too_long, "longer than a crop", "Raise LOCALISATION.LENGTH"),
        ):
            names = [name for name, count in counts.items() if count]
            if names:
                logger.warning(
                    f"{sum(counts.values())} training events are {problem}, so the head may not "
                    f"learn them: in {some_of(names)}. {advice}."
                )
