"""The events of new videos, from a run of the localisation task."""

import logging
import math
import os
from collections.abc import Iterator
from typing import Any, Self, TypeVar

import numpy as np
import torch

from slowvid.datasets.decoder import open_video
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.meters.localisation import shown_events
from slowvid.models.precision import configure_for_inference
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.tasks.localisation import Localisation
from slowvid.tasks.localisation.encoder import WindowEncoder, read_windows
from slowvid.tasks.localisation.sequence import FeatureSequence
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.events import Event
from slowvid.utils.machine import choose_device
from slowvid.utils.workers import WorkerHeartbeat, WorkerPool

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Localiser:
    """Videos are decoded in a process that may crash or hang. As a context manager it ends that."""

    def __init__(
        self, trained: LoadedModel, device: str | None = None, timeout: float = math.inf
    ) -> None:
        if not isinstance(trained.task, Localisation):
            raise UserError(f"{trained.path} is not of the task localisation.")
        self._trained, self._task, cfg = trained, trained.task, trained.cfg
        self._precision = configure_for_inference(cfg, choose_device(device))
        self._net: Any = self._precision.place(trained.net)
        self._windows = WorkerPool(self._read, timeout)
        self._encoder = None
        if not cfg.LOCALISATION.FEATURE_DIR:
            self._encoder = WindowEncoder(cfg, trained.pipeline, self._precision)
        elif cfg.LOCALISATION.FEATURE_FRAMES:
            logger.warning(
                f"Times assume features of video at {cfg.DATA.TARGET_FPS:g} frames a second. "
                "For another rate, add --opts DATA.TARGET_FPS RATE."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._windows.__exit__(*error)

    def find(self, path: str | os.PathLike[str], threshold: float | None = None) -> Iterator[Event]:
        """Yield the events that score `threshold` or more, by default the run's, by their start.

        `path` is a .npy file if the run had ready-made features. A bad one raises `DecodeError`,
        after the events before the damage. Ctrl-C keeps those so far too.
        """
        path, cfg = os.path.expanduser(path), self._trained.cfg
        if self._encoder is None:
            sequence = FeatureSequence.ready_made(path, cfg, cfg.DATA.TARGET_FPS)
            yield from self._events_in(sequence, threshold)
            return
        errors: list[BaseException] = []
        windows = _until_error(self._windows.stream(path), errors)
        if records := list(_until_error(self._encoder(windows, path), errors)):
            sequence = FeatureSequence.of_windows(path, np.concatenate(records), cfg)
            del records  # A copy of the features.
            yield from self._events_in(sequence, threshold)
        if errors:
            raise errors[-1]

    @torch.no_grad()
    def _events_in(self, sequence: FeatureSequence, threshold: float | None) -> list[Event]:
        with self._precision.autocast():
            stretches = list(self._net.in_stretches(sequence.tensor().to(self._precision.device)))
        least = self._trained.cfg.LOCALISATION.THRESHOLD if threshold is None else threshold
        ranked = self._task.ranked_events(stretches, sequence.grid, least)
        names = self._trained.class_names
        return [
            Event(start, end, names[int(label)], score)
            for start, end, label, score in shown_events(ranked, least).tolist()
        ]

    def _read(self, path: str, heartbeat: WorkerHeartbeat) -> Iterator[WindowViews]:
        cfg, pipeline = self._trained.cfg, self._trained.pipeline
        side, allow_urls = pipeline.decoding_short_side, cfg.DATA.ALLOW_URLS
        video = open_video(path, short_side=side, allow_urls=allow_urls)
        return read_windows(video, pipeline, cfg, heartbeat)


def _until_error(items: Iterator[T], errors: list[BaseException]) -> Iterator[T]:
    try:
        yield from items
    except (DecodeError, KeyboardInterrupt) as error:
        errors.append(error)
