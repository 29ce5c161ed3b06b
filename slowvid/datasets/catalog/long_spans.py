"""Cutting long spans into windows, so that a model trains on what `predict` will show it."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets.catalog.catalog import Catalog
from slowvid.datasets.decoder import open_video
from slowvid.datasets.decoder.span import OVERSHOOT_SECONDS
from slowvid.utils.workers import WorkerFailure, WorkerHeartbeat, WorkerPool

logger = logging.getLogger(__name__)

# A span is long from twice the window's length. Tables round their times, hence the margin.
_LONG_SPAN_WINDOWS = 1.99
_TIMEOUT_SECONDS = 120


def video_lengths(paths: Sequence[str], cfg: CfgNode) -> dict[str, float]:
    """Return the length in seconds of each readable video. FFmpeg runs in a worker process."""

    def measure(path: str, heartbeat: WorkerHeartbeat) -> float:
        timing = open_video(path, allow_urls=cfg.DATA.ALLOW_URLS).timing(heartbeat)
        return timing.num_frames / (timing.fps or cfg.DATA.TARGET_FPS)

    pool = WorkerPool(measure, _TIMEOUT_SECONDS)
    results = pool.imap(list(dict.fromkeys(paths)), "Measuring the videos")
    return {path: seconds for path, seconds in results if not isinstance(seconds, WorkerFailure)}


def _window_seconds(cfg: CfgNode) -> float:
    """Return the length of the windows, or 0 if it has not been measured yet."""
    data = cfg.DATA
    return data.CLIP_SECONDS or data.NUM_FRAMES * data.SAMPLING_RATE / data.TARGET_FPS


def long_spans(catalog: Catalog, cfg: CfgNode) -> dict[int, tuple[float, float | None]]:
    """Return the spans that may have to be cut, by their index in the catalog."""
    limit = _LONG_SPAN_WINDOWS * _window_seconds(cfg)
    if not (limit and cfg.DATA.CUT_LONG_SPANS) or catalog.target_kind == "numbers":
        return {}
    # With a sampling rate, clips do not stretch with their span. Corrections are still cut, so that
    # every window that was corrected is trained on.
    rows = np.flatnonzero(catalog.is_extra | (cfg.DATA.SAMPLING_RATE == 0)).tolist()
    spans = {index: span for index in rows if (span := catalog.span(index))}
    return {
        index: (start, end)
        for index, (start, end) in spans.items()
        if end is None or end - start >= limit
    }


def with_long_spans_cut(catalog: Catalog, cfg: CfgNode, split: str) -> Catalog:
    """Replace each long span by equal windows of about `DATA.CLIP_SECONDS`, with its label."""
    to_cut = long_spans(catalog, cfg)
    if not to_cut:
        return catalog
    lengths = video_lengths([catalog.path(index) for index in to_cut], cfg)
    window = _window_seconds(cfg)
    rows: list[int] = []
    spans: list[tuple[float, float | None] | None] = []
    for index in range(len(catalog)):
        windows = []
        if index in to_cut and catalog.path(index) in lengths:
            windows = _windows(*to_cut[index], lengths[catalog.path(index)], window)
        spans += windows or [catalog.span(index)]
        rows += [index] * max(len(windows), 1)
    if len(rows) == len(catalog):
        return catalog
    cut = catalog.subset(rows, spans)
    if cut.target_kind == "several labels":
        cut = _with_equal_windows_merged(cut)
    logger.info(
        f"The long spans of the {split} set are cut into windows of {window:g} s "
        f"(DATA.CLIP_SECONDS), so its {len(catalog)} rows become {len(cut)} samples."
    )
    return cut


def _windows(
    start: float, end: float | None, video_seconds: float, window: float
) -> list[tuple[float, float]]:
    """Return a span's windows. There are none if it is short, or lies outside its video."""
    if end is not None and end >= video_seconds + OVERSHOOT_SECONDS:
        return []  # Reading the span will report the mistake, with the times that the user wrote.
    end = video_seconds if end is None else min(end, video_seconds)
    if end - start < _LONG_SPAN_WINDOWS * window:
        return []
    bounds = np.linspace(start, end, round((end - start) / window) + 1).round(3).tolist()
    return list(itertools.pairwise(bounds))


def _with_equal_windows_merged(catalog: Catalog) -> Catalog:
    """Give a window that lies in several spans the labels of all of them."""
    assert catalog.targets is not None
    first_rows: dict[str, int] = {}
    for index in range(len(catalog)):
        first_row = first_rows.setdefault(catalog.name(index), index)
        catalog.targets[first_row] |= catalog.targets[index]
    return catalog.subset(list(first_rows.values()))
