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
from slowvid.tasks.localisation.encoder import WindowEncoder, read_windows
from slowvid.tasks.localisation.sequence import FeatureSequence, Grid
from slowvid.tasks.probe.features import FeatureSet
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.signals import StopRequest
from slowvid.utils.workers import WorkerHeartbeat, WorkerPool

logger = logging.getLogger(__name__)

# THUMOS14 and ActivityNet have a few events past a video's end, and a few wrong durations.
_FLAWS_OF_PUBLISHED_SETS = 0.05
_TIMES = "Times are seconds from the video's first frame, and the word `end` is its end."
_STEPS = "Check that LOCALISATION.STRIDE, or FEATURE_FRAMES, is that of these features."


class EventFeatures(FeatureSet):
    """A batch holds lists, with an entry for each video, or in training for each random crop.

    - `features`, steps x width, and `events`: rows of start, end and label, in steps.
    - In evaluation, `truth`: those in seconds; and `window`, `stride`, `duration` and `id`.
    """

    videos: Events

    def __init__(self, cfg: CfgNode, split: str, videos: Events) -> None:
        super().__init__(cfg, split, videos)
        self.keys = cfg.LOCALISATION
        self.repeats = videos.repeats
        self.cache_dir = self.cache_dir or videos.cache_dir
        if self.keys.FEATURE_FRAMES and not all(it.fps for it in videos.facts):
            raise UserError(
                f"LOCALISATION.FEATURE_FRAMES needs each video's fps, which {videos.source} does "
                "not give. Use JSON annotations that do. Or if all videos have one rate, set "
                "FEATURE_FRAMES [], and LOCALISATION.WINDOW and STRIDE in seconds."
            )

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        sequence = self.sequence(key.index)
        grid, truth = sequence.grid, self._truth(key.index, sequence.grid)
        events = np.column_stack([grid.steps(truth[:, :2]), truth[:, 2]])
        steps, is_whole = len(sequence.features), self.split != "train"
        first, count = (0, steps) if is_whole else self._crop(steps, events)
        # To what the windows of these steps cover.
        covered = grid.steps(0.0), count - 1 - grid.steps(0.0)
        events[:, :2] = (events[:, :2] - first).clip(*covered)
        sample = {
            "features": sequence.tensor(slice(first, first + count)),
            "events": torch.from_numpy(events[events[:, 0] < events[:, 1]]).float(),
        }
        facts = {"truth": torch.from_numpy(truth), "id": self.videos.ids[key.index]}
        return sample | facts | grid._asdict() if is_whole else sample

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = {name: [sample[name] for sample in samples] for name in samples[0]}
        return batch | {"index": torch.tensor(batch["index"])}

    def sequence(self, index: int) -> FeatureSequence:
        if self.keys.FEATURE_DIR:
            path, facts = self.videos.catalog.path(index), self.videos.facts[index]
            return FeatureSequence.ready_made(path, self.cfg, facts.fps, facts.duration)
        return FeatureSequence.of_windows(self.name(index), self.cached(index, True), self.cfg)

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        if not self.keys.FEATURE_DIR:
            super().fill_cache(device, stop)
        readable = (i for i in range(len(self)) if self.name(i) not in self.unreadable)
        grids, problems, flawed = {}, Problems(), 0
        for index in readable:
            sequence = self.sequence(index)
            grids[index], flaws = sequence.grid, list(self._flaws(index, sequence))
            flawed += bool(flaws)
            for what, advice in flaws:
                problems.add(f"{self.videos.source}, {self.videos.ids[index]}", what, advice)
        if flawed > self.videos.is_published * _FLAWS_OF_PUBLISHED_SETS * len(self):
            raise_problems(problems)
        if problems:
            logger.warning(f"{problems}\nThese count as they are, as in published results.")
        if self.split == "train":
            self._warn_of_lengths(grids)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"window and stride": [self.keys.WINDOW, self.keys.STRIDE]}

    def _compute(self, indices: Sequence[int]) -> Generator[tuple[int, dict[str, str]], None, None]:
        """It yields after each batch of windows, as other ranks must not wait for a whole video."""
        if not indices:
            return
        self.cache.open_for_writing()
        videos, encoder = (
            self.videos,
            WindowEncoder(self.cfg, self.videos.pipeline, self._precision),
        )
        by_path = {videos.catalog.path(index): index for index in indices}

        def read(path: str, heartbeat: WorkerHeartbeat) -> Iterator[WindowViews]:
            return read_windows(videos.open(by_path[path]), videos.pipeline, self.cfg, heartbeat)

        with WorkerPool(read, self.cfg.DATA_LOADER.TIMEOUT or math.inf) as windows:
            for index in indices:
                path, batches = videos.catalog.path(index), []
                self.cache.require_unchanged(index)
                try:
                    for batch in encoder(windows.stream(path), path):
                        batches.append(batch)
                        yield 0, {}
                except DecodeError as error:
                    yield 1, {self.name(index): str(error)}
                    continue
                self.cache.require_unchanged(index)
                self.cache.write(index, np.concatenate(batches))
                yield 1, {}

    def _truth(self, index: int, grid: Grid) -> np.ndarray:
        truth = self.videos.events[index].copy()
        if not self.videos.is_published:  # Theirs stay, so that scores compare with others'.
            truth[:, 1] = truth[:, 1].clip(max=grid.duration)
        return truth

    def _crop(self, steps: int, events: np.ndarray) -> tuple[int, int]:
        """Return the first step and the count. Half of all crops are drawn around an event."""
        # Even a short video moves against the pyramid's points.
        count = min(self.keys.LENGTH, math.ceil(steps * np.random.uniform(0.9, 1)))
        first = np.random.randint(steps - count + 1)
        if len(events) and np.random.rand() < 0.5:
            centre = events[np.random.randint(len(events)), :2].mean()
            first = int(np.clip(round(centre) - np.random.randint(count), 0, steps - count))
        return first, count

    def _flaws(self, index: int, sequence: FeatureSequence) -> Iterator[tuple[str, str]]:
        """Yield what shows that times and features do not belong together, with advice."""
        grid, events = sequence.grid, self.videos.events[index]
        covered = (len(sequence.features) - 1) * grid.stride + grid.window
        slack = 0.02 * grid.duration + grid.window + grid.stride
        if abs(covered - grid.duration) > slack:
            yield f"it lasts {grid.duration:g} s, but its features cover {covered:g} s", _STEPS
        for start, end, _ in events.tolist():
            if start >= grid.duration or grid.duration + slack < end < math.inf:
                when = f"starts at {start:g}" if start >= grid.duration else f"ends at {end:g}"
                what = f"an event {when} s, but the video ends at {grid.duration:g} s"
                yield what, f"{_TIMES} {_STEPS}" if self.keys.FEATURE_DIR else _TIMES

    def _warn_of_lengths(self, grids: dict[int, Grid]) -> None:
        steps = {i: np.diff(self._truth(i, it)[:, :2]) / it.stride for i, it in grids.items()}
        for what, advice, is_odd in (
            ("shorter than a step", "Lower LOCALISATION.STRIDE", lambda it: it < 1),
            ("longer than a crop", "Raise LOCALISATION.LENGTH", lambda it: it > self.keys.LENGTH),
        ):
            counts = {self.name(i): int(is_odd(it).sum()) for i, it in steps.items()}
            if names := [name for name, count in counts.items() if count]:
                logger.warning(
                    f"{sum(counts.values())} training events are {what}, so the head may not "
                    f"learn them: in {some_of(names)}. {advice}."
                )
