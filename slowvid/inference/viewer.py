"""Running a trained network over a video's views: all of it at once, or window by window."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from slowvid.datasets.decoder import Video, open_video
from slowvid.datasets.decoder.video import Tick
from slowvid.datasets.sampling.windows import WindowViews, window_views
from slowvid.models.precision import configure_for_inference
from slowvid.tasks.clips import combine_scores, over_views
from slowvid.tasks.loaded_model import LoadedModel, Quantity
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.machine import choose_device
from slowvid.utils.workers import WorkerHeartbeat

Path = str | os.PathLike[str]
# In seconds, for a model whose clips span whole videos.
_USUAL_WINDOW = 2.0


class Window(NamedTuple):
    """A stretch of a video, in seconds from its first frame, with its scores or features."""

    start: float
    end: float
    values: Tensor


class Spacing(NamedTuple):
    """In seconds. By default a window is as long as a clip, and the stride as long as a window."""

    window: float | None = None
    stride: float | None = None


@contextlib.contextmanager
def as_decode_error(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # An odd file can surface as nearly any exception.
        # The whole of FFmpeg's error has the URL that it opened.
        cause = f"{type(error).__name__}: {getattr(error, 'strerror', None) or error}"
        raise DecodeError(f"{path}: cannot be read ({cause}).") from error


class Viewer:
    def __init__(self, trained: LoadedModel, device: str | None) -> None:
        self.trained, self.cfg = trained, trained.cfg
        #: Called often while a video is worked on, to tell a long one from a hung one.
        self.heartbeat: WorkerHeartbeat = lambda grace=0: None
        self.device = choose_device(device)
        self.precision = configure_for_inference(self.cfg, self.device)
        self.precision.place(trained.net)

    def windows(self, quantity: Quantity, path: Path, spacing: Spacing | None) -> Iterator[Window]:
        """Without a spacing, the whole video is the one window."""
        self.trained.require(quantity)
        for window in self.read(path, spacing):
            yield self.evaluate(quantity, path, window)

    def read(self, path: Path, spacing: Spacing | None) -> Iterator[WindowViews]:
        """The half of `windows` that needs neither the network nor its device."""
        with as_decode_error(path):
            video = self.open(path, self.trained.pipeline.decoding_short_side)
            if spacing is None:
                yield self._whole(video)
            else:
                rule = self.trained.views
                yield from window_views(self._play(video), rule, *self.filled(spacing))

    def evaluate(self, quantity: Quantity, path: Path, window: WindowViews) -> Window:
        rows = self.of_views(quantity, torch.from_numpy(window.views))[window.order]
        if not rows.isfinite().all():
            # In half precision, one video can overflow where others do not.
            raise DecodeError(f"{path}: its {quantity} from {self.trained.path} are not finite.")
        values = combine_scores(rows[None], self.cfg)[0] if quantity == "scores" else rows.mean(0)
        return Window(window.start, window.end, values)

    def open(self, path: Path, short_side: int = 0) -> Video:
        path = os.path.expanduser(path)
        return open_video(path, short_side=short_side, allow_urls=self.cfg.DATA.ALLOW_URLS)

    @torch.no_grad()
    def of_views(self, quantity: Quantity, views: Tensor) -> Tensor:
        """Return a row for each of the RGB views, V x T x H x W x 3."""
        compute = functools.partial(self._of_clips, quantity)
        with self.precision.autocast():
            return over_views(compute, views[None].to(self.device), self.cfg)[0].float().cpu()

    def _of_clips(self, quantity: Quantity, clips: Tensor) -> Tensor:
        self.heartbeat()
        return self.trained.of_rgb(quantity, clips)

    def _whole(self, video: Video) -> WindowViews:
        began = time.monotonic()
        timing = video.timing(self.heartbeat)
        # A file that was decoded to be counted is now decoded again, without a beat.
        self.heartbeat(grace=2 * (time.monotonic() - began))
        views = self.trained.views(video).numpy()
        seconds = timing.num_frames / (timing.fps or self.cfg.DATA.TARGET_FPS)
        return WindowViews(0.0, seconds, views, list(range(len(views))))

    def _play(self, video: Video) -> Iterator[Tick]:
        for tick in video.play(self.cfg.DATA.TARGET_FPS):
            self.heartbeat()
            yield tick

    def filled(self, spacing: Spacing) -> tuple[float, float]:
        """Return the window and the stride."""
        data, (window, stride) = self.cfg.DATA, spacing
        if window is None:
            window = data.NUM_FRAMES * data.SAMPLING_RATE / data.TARGET_FPS or _USUAL_WINDOW
        stride = window if stride is None else stride
        if not (0 < window < math.inf and 0 < stride < math.inf):
            raise UserError(f"The window ({window}) and stride ({stride}) are seconds, above 0.")
        return window, stride
