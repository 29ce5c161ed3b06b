"""The scores or features of a video's windows, from a trained model that takes clips."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.runtime.reader import Path, Spacing, VideoReader
from slowvid.runtime.runner import Item, Runner
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.loaded_model import LoadedModel, Quantity
from slowvid.utils.machine import choose_device
from slowvid.utils.workers import WorkerHeartbeat, no_heartbeat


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
        self.runner = Runner(trained.net, trained.cfg, choose_device(device), name=trained.path)

    def predict_video(
        self,
        quantity: Quantity,
        path: Path,
        spacing: Spacing | None,
        heartbeat: WorkerHeartbeat = no_heartbeat,
    ) -> Iterator[Window]:
        """Decode a video in this process, and yield its windows. Without a spacing there is one."""
        self.trained.require(quantity)
        for window in self.reader.read(path, spacing, heartbeat):
            yield self.predict(quantity, path, window, heartbeat)

    def predict(
        self,
        quantity: Quantity,
        source: Path,
        window: WindowViews,
        heartbeat: WorkerHeartbeat = no_heartbeat,
    ) -> Window:
        """Return the result for a window that was already decoded. `source` names its video."""
        distinct_views = torch.from_numpy(window.views)
        rows = self.predict_views(quantity, source, distinct_views, heartbeat)[window.order]
        if quantity == "scores":
            values = combine_scores(rows[None], self.trained.cfg)[0]
        else:
            values = rows.mean(0)
        return Window(window.start, window.end, values)

    def predict_views(
        self,
        quantity: Quantity,
        source: Path,
        views: Tensor,
        heartbeat: WorkerHeartbeat = no_heartbeat,
    ) -> Tensor:
        """Return V x classes, or V x feature size, for uint8 RGB views of V x T x H x W x 3."""

        def forward(frames: Tensor) -> Tensor:
            return self.trained.of_rgb(quantity, frames)

        return self.runner.run_item(forward, Item(str(source), {"frames": views}), heartbeat)
