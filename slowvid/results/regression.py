"""The results of a regression test: its metrics, its worst groups and its largest errors."""

from dataclasses import dataclass, field

import numpy as np

from slowvid.meters.statistics import Score, mean_error_of, mean_over, spearman_of
from slowvid.results.groups import GroupRow, worst_groups
from slowvid.results.runs import SavedRun
from slowvid.runs.folder import PredictionFile


@dataclass
class RegressionResults:
    """The true and the predicted values of a regression test."""

    videos: list[str]
    #: The group of each video. A video without a group is a group by itself.
    groups: list[str]
    #: The names of the targets.
    class_names: list[str]
    #: The true and the predicted values. Both are videos x targets.
    truth: np.ndarray
    scores: np.ndarray
    #: In a cross-validation, the fold that tested each video, by the video's name.
    folds: dict[str, str] = field(default_factory=dict)

    @property
    def is_cross_validated(self) -> bool:
        return bool(self.folds)

    def statistics(self) -> dict[str, Score]:
        """Return the metrics in which two runs are compared, by name."""
        correlations = [
            spearman_of(truth, scores)
            for truth, scores in zip(self.truth.T, self.scores.T, strict=True)
        ]
        return {"MAE": mean_error_of(self._errors_by_video()), "Spearman": mean_over(correlations)}

    def by_group(self) -> tuple[str, list[GroupRow]]:
        """Return the name of a metric, and the groups that are worst in that metric."""
        return "MAE", worst_groups(self.groups, self._errors_by_video(), higher_is_better=False)

    def largest_errors(self) -> list[tuple[str, str, float, float]]:
        """Return (video, target, label, prediction) rows of each video's worst target, worst first.

        Errors are measured in standard deviations of their target, so that targets compare.
        """
        errors = abs(self.scores - self.truth) / self.truth.std(axis=0).clip(min=1e-30)
        rows = []
        for row in np.argsort(-errors.max(axis=1), kind="stable"):
            target = errors[row].argmax()
            label, prediction = float(self.truth[row, target]), float(self.scores[row, target])
            rows.append((self.videos[row], self.class_names[target], label, prediction))
        return rows

    def _errors_by_video(self) -> np.ndarray:
        return abs(self.scores - self.truth).mean(axis=1)


def read_regression(run: SavedRun, table: PredictionFile) -> RegressionResults | None:
    """Parse a regression test's table. Return None if the table has no rows."""
    num_targets = sum(column.startswith("label_") for column in table.columns)

    def parse(row: dict[str, str], prefix: str) -> np.ndarray:
        values = [float(row[f"{prefix}_{target}"]) for target in range(num_targets)]
        return np.asarray_chkfinite(values)

    videos, groups, truth, scores = [], [], [], []
    folds: dict[str, str] = {}
    for line_number, row in table.rows():
        videos.append(row["video"])
        groups.append(row.get("group", row["video"]))
        try:
            if "fold" in row:
                folds[row["video"]] = str(int(row["fold"]))
            truth.append(parse(row, "label"))
            scores.append(parse(row, "score"))
        except (ValueError, KeyError):
            raise table.error_at(line_number, "not labels and scores") from None
    if not videos:
        return None
    return RegressionResults(
        videos,
        groups,
        run.class_names(num_targets),
        np.stack(truth),
        np.stack(scores),
        folds,
    )
