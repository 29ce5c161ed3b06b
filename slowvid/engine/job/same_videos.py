"""`DATA.SUMMARY_FILE`, which makes sure that all runs of a sweep use the same videos."""

import contextlib
import json
from collections.abc import Mapping, Sequence

from slowvid.config import CfgNode
from slowvid.datasets import Dataset
from slowvid.datasets.base import summary
from slowvid.engine.evaluation import Evaluation
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, pathmgr, read_text


def are_videos_fixed(cfg: CfgNode) -> bool:
    """Tell whether another run has already decided which videos this run must use."""
    return bool(cfg.DATA.SUMMARY_FILE) and pathmgr.isfile(cfg.DATA.SUMMARY_FILE)


def require_same_videos(
    cfg: CfgNode, training_sets: Mapping[str, Dataset], evaluations: Sequence[Evaluation]
) -> None:
    """Compare each data set with the summary file, and add the sets that the file lacks."""
    path = cfg.DATA.SUMMARY_FILE
    if not path:
        return
    datasets = {f"{name} train".strip(): dataset for name, dataset in training_sets.items()}
    datasets |= {evaluation.title: evaluation.dataset for evaluation in evaluations}
    summaries = {title: summary(dataset) for title, dataset in datasets.items()}
    expected = _read(path) if are_videos_fixed(cfg) else {}
    for title, found in summaries.items():
        if expected.get(title, found) != found:
            raise UserError(
                f"The {title} set ({found}) is not that of the other runs ({expected[title]}, by "
                f"{path}), so their scores could not be compared. Restore the videos and labels, "
                "or start a sweep in another OUTPUT_DIR. For a single run, set "
                "DATA.SUMMARY_FILE ''."
            )
    if summaries.keys() - expected.keys():
        with atomic_write(path, "w") as file:
            json.dump({"format_version": 1, "sets": expected | summaries}, file, indent=1)


def _read(path: str) -> dict[str, str]:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return dict(json.loads(read_text(path))["sets"])
    raise UserError(f"DATA.SUMMARY_FILE: {path} is not a file that a run has written.")
