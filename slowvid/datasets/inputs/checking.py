"""Checking a split's extra inputs before the first step: missing files, and missing audio."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from slowvid.datasets.catalog import Catalog
from slowvid.datasets.decoder import open_video
from slowvid.datasets.inputs.base import ExtraInput
from slowvid.datasets.inputs.reader import InputReader
from slowvid.datasets.inputs.sources import FileSource, path_beside
from slowvid.utils.errors import DecodeError, UserError, some_of
from slowvid.utils.files import is_file, is_local

logger = logging.getLogger(__name__)

# Opening every video of a large data set would take minutes.
_MAX_VIDEOS_OPENED = 1000
_THREADS = 16
# A mark is reported if it is at least this strongly, and this significantly, tied to a label.
_MIN_CORRELATION = 0.2
_MAX_P_VALUE = 0.01


def check_inputs(inputs: InputReader, catalog: Catalog, split: str, skip_missing: bool) -> None:
    """Raise an error for missing files, and report the videos that lack an optional input."""
    for name, extra in inputs.inputs.items():
        if extra.is_optional:
            _report_absence(name, extra, catalog, split)
        elif extra.suffixes and not skip_missing:
            _require_files(name, extra.suffixes, catalog, split)


def _require_files(name: str, suffixes: Sequence[str], catalog: Catalog, split: str) -> None:
    videos = dict.fromkeys(catalog.path(index) for index in range(len(catalog)))
    paths = (path_beside(video, end) for video in videos if is_local(video) for end in suffixes)
    if missing := [path for path in paths if not is_file(path)]:
        raise UserError(
            f"The input {name} lacks {len(missing)} files of the {split} set: {some_of(missing)}. "
            "If these videos are a prepared copy, run `slowvid prepare` again with this config. "
            "To count such videos as unreadable, set DATA.SKIP_MISSING True."
        )


def _report_absence(name: str, extra: ExtraInput, catalog: Catalog, split: str) -> None:
    def is_present(index: int) -> float:
        path = catalog.path(index)
        try:
            return float(extra.is_present(FileSource(open_video(path), path)))
        except DecodeError:  # The loader reports an unreadable video.
            return np.nan

    indices = np.random.default_rng(0).permutation(len(catalog))[:_MAX_VIDEOS_OPENED]
    with ThreadPoolExecutor(_THREADS) as pool:
        marks = np.array(list(pool.map(is_present, indices.tolist())))
    indices, marks = indices[~np.isnan(marks)], marks[~np.isnan(marks)]
    lacking = [catalog.name(index) for index in np.sort(indices[marks == 0])]
    if not lacking:
        return
    videos = f"{len(marks)} {'' if len(marks) == len(catalog) else 'sampled '}{split} videos"
    if split == "train" and not marks.any():
        raise UserError(
            f"None of the {videos} has {name}. If they are a prepared copy, run `slowvid prepare` "
            f"again with this config. Otherwise remove {name} from INPUTS.EXTRA."
        )
    logger.warning(
        f"{len(lacking)} of the {videos} have no {name}, and are marked as such for the model: "
        f"{some_of(lacking)}."
    )
    if marks.any() and (evidence := _describe_shortcut(catalog, indices, marks)):
        logger.warning(
            f"Whether a {split} video has {name} predicts its label by itself: {evidence}. The "
            f"model can score well from that mark alone. Use only videos that have {name}, or "
            f"remove {name} from INPUTS.EXTRA."
        )


def _describe_shortcut(catalog: Catalog, indices: np.ndarray, marks: np.ndarray) -> str:
    """Describe the class or target that the marks predict best, or return "" if there is none."""
    from scipy.stats import pearsonr  # Slow to import.

    names = catalog.class_names
    if catalog.targets is not None:
        columns = catalog.targets[indices]
    else:
        columns = catalog.labels[indices, None] == np.arange(len(names))
    findings = []
    for name, column in zip(names, columns.T.astype(np.float64), strict=False):
        if np.ptp(column):
            correlation, p_value = pearsonr(marks, column)
            if abs(correlation) >= _MIN_CORRELATION and p_value * len(names) < _MAX_P_VALUE:
                # Of two classes, name the one that lacks the input.
                findings.append((round(abs(correlation), 6), correlation < 0, str(name), column))
    if not findings:
        return ""
    *_, name, column = max(findings, key=lambda finding: finding[:3])
    without, having = column[marks == 0].mean(), column[marks == 1].mean()
    if set(np.unique(column)) <= {0, 1}:
        return f"{without:.0%} of the videos without it are {name}, and {having:.0%} of the others"
    return f"the mean of {name} is {without:.3g} without it, and {having:.3g} with it"
