"""The scores or features of a video's windows, from a trained model that takes clips."""

import contextlib
import copy
import functools
import logging
import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from slowvid.datasets.decoder.cropping import CropBox
from slowvid.datasets.decoder.in_memory import InMemoryVideo
from slowvid.datasets.inputs.reader import mark_field
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.runtime.decoding import VideoEnd, decode_in_batches
from slowvid.runtime.reader import Path, Spacing, VideoReader
from slowvid.runtime.runner import Item, Runner
from slowvid.runtime.still_windows import UnchangedWindows, check_tolerance, without_repeats
from slowvid.tasks.base import gives_features
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.feature_reuse import reuse_for_model
from slowvid.tasks.loaded_model import LoadedModel, Quantity
from slowvid.utils.errors import DecodeError
from slowvid.utils.machine import choose_device
from slowvid.utils.workers import WorkerHeartbeat

logger = logging.getLogger(__name__)


class Window(NamedTuple):
    """A part of a video, with its scores or features.

    Attributes:
        start: Seconds from the video's first frame to the window's start.
        end: Seconds from the video's first frame to the window's end.
        values: One score for each class, or a feature vector. A 1-D float32 tensor on the CPU.
    """

    start: float
    end: float
    values: Tensor


class WindowPredictor:
    """Joins a reader and a runner for one model, and combines each window's views as the test does.

    A `quantity` argument is "scores" or "features". Bad videos raise `DecodeError`.

    Args:
        trained: The model.
        device: A device's name. By default it is a GPU, if there is one.
    """

    def __init__(self, trained: LoadedModel, device: str | None) -> None:
        self.trained = trained
        self.reader = VideoReader(trained.cfg, trained.pipeline)
        features = None
        if gives_features(type(trained.task)):
            features = functools.partial(trained.task.clip_features, trained.net)
        self.runner = Runner(
            trained.net, trained.cfg, choose_device(device), name=trained.path, features=features
        )
        #: The change of pixel values up to which a window gets the result of the one before it.
        self.skip_still = 0.0
        # So that a video's windows do not each repeat a warning.
        self._warn_once = functools.lru_cache(maxsize=1024)(logger.warning)
        self._reuse = reuse_for_model(trained.cfg, trained.task, trained.net)

    def with_options(
        self, crop: Sequence[int] | None = None, skip_still: float = 0
    ) -> "WindowPredictor":
        """Return a predictor that shares this one's network, and looks at videos in its own way.

        Args:
            crop: The (x, y, width, height) of the region to look at. By default the whole picture.
            skip_still: The tolerance of `ChangeDetector`.
        """
        other = copy.copy(self)
        box = None if crop is None else CropBox.of(crop)
        other.reader = VideoReader(self.trained.cfg, self.trained.pipeline, box)
        other.skip_still = check_tolerance(skip_still)
        return other

    def in_memory_only(self) -> "WindowPredictor":
        """Return a predictor that shares this one's network, and leaves the disk cache alone."""
        other = copy.copy(self)
        other._reuse = self._reuse.in_memory_only()
        return other

    def predict_video(
        self, quantity: Quantity, path: Path, spacing: Spacing | None
    ) -> Iterator[Window]:
        """Decode a video in this process, and yield its windows. Without a spacing there is one."""
        with contextlib.closing(self.predict_videos(quantity, [path], spacing)) as results:
            yield from windows_of_next_video(results)

    def predict_videos(
        self,
        quantity: Quantity,
        videos: Sequence[Path],
        spacing: Spacing | None,
        workers: int = 0,
        timeout: float = math.inf,
    ) -> Generator[tuple[int, Window | VideoEnd], None, None]:
        """Run the windows of many videos in shared batches, and decode while the network runs.

        Args:
            quantity: "scores" or "features".
            videos: The videos. They must be paths if there are workers.
            spacing: None takes each video as a single window.
            workers: The number of processes that decode. With 0, a thread of this process does.
            timeout: The seconds without a frame after which a worker counts as hung.

        Yields:
            A video's index with each of its windows in order, and then with its `VideoEnd`. With
            several workers, the results of different videos are interleaved.
        """
        self.trained.require(quantity)
        batches = decode_in_batches(
            lambda video, heartbeat: self._read(quantity, video, spacing, heartbeat),
            videos,
            self.runner.batch_size,
            self.runner.items_per_batch(self.trained.views.count),
            workers,
            timeout,
        )
        # A service that is sent videos must not keep anything of them on its disk.
        is_in_memory = any(isinstance(video, InMemoryVideo) for video in videos)
        model = self.in_memory_only() if is_in_memory else self
        latest_values: dict[int, Tensor] = {}
        failed: set[int] = set()
        with contextlib.closing(batches):
            for batch in batches:
                to_run = [
                    (videos[index], part) for index, part in batch if isinstance(part, WindowViews)
                ]
                results = iter(model.predict_batch(quantity, to_run))
                for index, part in batch:
                    result = next(results) if isinstance(part, WindowViews) else part
                    if index in failed:
                        continue
                    if isinstance(result, DecodeError):  # The network's output is not finite.
                        failed.add(index)
                        result = VideoEnd(result)
                    if isinstance(result, UnchangedWindows):
                        for start, end in result.times:
                            yield index, Window(start, end, latest_values[index].clone())
                        continue
                    if isinstance(result, Window):
                        latest_values[index] = result.values.clone()
                    else:
                        latest_values.pop(index, None)
                    yield index, result

    def predict(self, quantity: Quantity, source: Path, window: WindowViews) -> Window:
        """Return the result for a window that was already decoded. `source` names its video."""
        [result] = self.predict_batch(quantity, [(source, window)])
        if isinstance(result, DecodeError):
            raise result
        return result

    def predict_batch(
        self, quantity: Quantity, windows: Sequence[tuple[Path, WindowViews]]
    ) -> list[Window | DecodeError]:
        """Run decoded windows together, each given with its video.

        Returns:
            For each window its result, or an error if that is not finite.
        """
        items = [self._item_of(str(source), window) for source, window in windows]
        results: list[Window | DecodeError] = []
        for (_, window), rows in zip(windows, self.predict_views(quantity, items), strict=True):
            if isinstance(rows, DecodeError):
                results.append(rows)
            else:
                values = self._combine_views(quantity, rows[window.order])
                results.append(Window(window.start, window.end, values))
        return results

    def predict_views(
        self, quantity: Quantity, items: Sequence[Item]
    ) -> list[Tensor | DecodeError]:
        """Return V x classes, or V x feature size, for each item's V uint8 RGB views.

        For scores, each item also holds the model's extra inputs.
        """

        def forward(frames: Tensor, **inputs: Tensor) -> Tensor:
            with self._reuse.active():
                return self.trained.of_rgb(quantity, frames, **inputs)

        return self.runner.run_batch(forward, items) if items else []

    def _item_of(self, source: str, window: WindowViews) -> Item:
        for name in self.trained.pipeline.inputs.inputs:
            marks = window.inputs.get(mark_field(name))
            if marks is not None and not marks.all():
                self._warn_once(
                    f"{source} has no {name}, and is marked as such. Its scores mean little unless "
                    "the model was trained on such videos too."
                )
        arrays = {"frames": window.views, **window.inputs}
        return Item(source, {name: torch.from_numpy(array) for name, array in arrays.items()})

    def _read(
        self, quantity: Quantity, video: Path, spacing: Spacing | None, heartbeat: WorkerHeartbeat
    ) -> Iterator[WindowViews | UnchangedWindows]:
        reader = self.reader if quantity == "scores" else self.reader.without_inputs()
        return without_repeats(reader.read(video, spacing, heartbeat), self.skip_still)

    def _combine_views(self, quantity: Quantity, rows: Tensor) -> Tensor:
        if quantity == "scores":
            return combine_scores(rows[None], self.trained.cfg)[0]
        return rows.mean(0)


def windows_of_next_video(results: Iterator[tuple[int, Window | VideoEnd]]) -> Iterator[Window]:
    """Take one video's windows from `predict_videos` with 0 or 1 workers, or raise its error."""
    for _, result in results:
        if isinstance(result, Window):
            yield result
        elif result.error:
            raise result.error
        else:
            return
