"""Finding the events of new videos, with a run of the localisation task."""

import contextlib
import logging
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

from torch import Tensor

from slowvid.datasets.decoder.cropping import CropBox
from slowvid.datasets.decoder.in_memory import InMemoryVideo
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.meters.localisation import shown_events
from slowvid.models.actionformer import Points
from slowvid.runtime.read_ahead import read_ahead
from slowvid.runtime.reader import Path, Spacing, VideoReader
from slowvid.runtime.runner import Item, Runner
from slowvid.runtime.still_windows import UnchangedWindows, check_tolerance, without_repeats
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.tasks.localisation.encoder import WindowEncoder, join_windows
from slowvid.tasks.localisation.sequence import FeatureSequence
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.events import Event
from slowvid.utils.machine import choose_device
from slowvid.utils.workers import WorkerHeartbeat, WorkerPool, no_heartbeat

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Localiser:
    """Runs the frozen backbone over a video's windows, and the trained head over their features.

    Videos are decoded in a worker process. Use this as a context manager, which ends the worker.

    Args:
        trained: A localisation model.
        device: A device's name. By default it is a GPU, if there is one.
        timeout: The seconds without a frame after which the decoder counts as hung.
    """

    def __init__(
        self, trained: LoadedModel, device: str | None = None, timeout: float = math.inf
    ) -> None:
        if trained.task.predicts != "segments":
            raise UserError(f"{trained.path} is not a localisation model.")
        cfg = trained.cfg
        self._trained = trained
        self._task: Any = trained.task
        self._head_runner = Runner(trained.net, cfg, choose_device(device), name=trained.path)
        self._reader = VideoReader(cfg, trained.pipeline)
        self._skip_still = 0.0
        self._decoder = WorkerPool(self._read_windows, timeout)
        # None if the run was trained on ready-made features.
        self._encoder: WindowEncoder | None = None
        if not cfg.LOCALISATION.FEATURE_DIR:
            self._encoder = WindowEncoder(cfg, trained.pipeline, self._head_runner.device)
        elif cfg.LOCALISATION.FEATURE_FRAMES:
            logger.warning(
                f"Times assume features of video at {cfg.DATA.TARGET_FPS:g} frames a second. "
                "For another frame rate, add --opts DATA.TARGET_FPS RATE."
            )

    def set_options(self, crop: Sequence[int] | None, skip_still: float) -> None:
        """From now on, look at videos as the arguments of `WindowPredictor.with_options` say."""
        if (crop is not None or skip_still) and self._encoder is None:
            raise UserError(
                f"{self._trained.path} reads ready-made features, so it cannot crop the picture or "
                "skip still windows."
            )
        self._decoder.close()  # Its worker has a copy of the earlier options.
        self._reader.crop = None if crop is None else CropBox.of(crop)
        self._skip_still = check_tolerance(skip_still)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decoder.close()

    def find(self, path: Path, threshold: float | None = None) -> Iterator[Event]:
        """Yield a video's events, in order of their start.

        Args:
            path: A video, or a file of features if the run was trained on ready-made features.
            threshold: The lowest score of an event. By default it is `LOCALISATION.THRESHOLD`.

        Raises:
            DecodeError: The video is unreadable. The events before the damage have been yielded,
                as they are before a `KeyboardInterrupt`.
        """
        cfg = self._trained.cfg
        name = str(path) if isinstance(path, InMemoryVideo) else os.path.expanduser(path)
        if threshold is None:
            threshold = cfg.LOCALISATION.THRESHOLD
        if self._encoder is None:
            if isinstance(path, InMemoryVideo):
                raise UserError(f"{self._trained.path} takes the path of a file of features.")
            sequence = FeatureSequence.from_file(name, cfg, cfg.DATA.TARGET_FPS)
            yield from self._events_in(sequence, threshold)
            return
        errors: list[BaseException] = []
        use_disk = not isinstance(path, InMemoryVideo)
        if isinstance(path, InMemoryVideo):
            decoded = self._read_windows(path, no_heartbeat)
        else:
            decoded = self._decoder.stream(name)
        ahead = read_ahead(decoded, self._encoder.windows_per_batch, self._decoder.close)
        with contextlib.closing(ahead):
            # The inner guard lets the encoder finish its last, partial batch of windows.
            windows = _until_error(ahead, errors)
            batches = list(_until_error(self._encoder.encode(windows, name, use_disk), errors))
        if batches:
            sequence = FeatureSequence.from_windows(name, join_windows(batches), cfg)
            del batches  # Frees a second copy of the features.
            yield from self._events_in(sequence, threshold)
        if errors:
            raise errors[-1]

    def _events_in(self, sequence: FeatureSequence, threshold: float) -> list[Event]:
        item = Item(sequence.name, {"features": sequence.tensor()})
        chunks = self._head_runner.run_unbatched(self._run_head, item)
        ranked = self._task.ranked_events(chunks, sequence.grid, threshold)
        class_names = self._trained.class_names
        return [
            Event(start, end, class_names[int(label)], score)
            for start, end, label, score in shown_events(ranked, threshold).tolist()
        ]

    def _run_head(self, features: Tensor) -> list[Points]:
        head: Any = self._trained.net
        return list(head.forward_in_chunks(features))

    def _read_windows(
        self, path: Path, heartbeat: WorkerHeartbeat
    ) -> Iterator[WindowViews | UnchangedWindows]:
        options = self._trained.cfg.LOCALISATION
        windows = self._reader.read(path, Spacing(options.WINDOW, options.STRIDE), heartbeat)
        return without_repeats(windows, self._skip_still)


def _until_error(items: Iterator[T], errors: list[BaseException]) -> Iterator[T]:
    """Yield the items. A decoding error or Ctrl-C ends them, and is appended to `errors`."""
    try:
        yield from items
    except (DecodeError, KeyboardInterrupt) as error:
        errors.append(error)
