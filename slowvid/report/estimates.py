"""A regression test's table, and the figures that follow from it."""

from dataclasses import dataclass

import numpy as np

from slowvid.meters.statistics import Score, mean_error_of, mean_over, spearman_of
from slowvid.report.groups import worst_groups

_ERRORS_SHOWN = 20


@dataclass
class Estimates:
    videos: list[str]
    groups: list[str]
    class_names: list[str]
    #: Both videos x targets.
    truth: np.ndarray
    scores: np.ndarray
    is_cross_validated: bool = False

    def statistics(self) -> dict[str, Score]:
        """Those in which two runs are compared."""
        spearman = mean_over(list(map(spearman_of, self.truth.T, self.scores.T)))
        return {"MAE": mean_error_of(abs(self.scores - self.truth).mean(1)), "Spearman": spearman}

    def by_group(self) -> tuple[str, list[tuple[str, int, float]]]:
        errors = abs(self.scores - self.truth).mean(1)
        return "MAE", worst_groups(self.groups, errors, sign=-1)

    def largest_errors(self) -> list[tuple[str, str, float, float]]:
        """Return videos with a target, its label and its prediction, by standardised error."""
        errors = abs(self.scores - self.truth) / self.truth.std(0).clip(min=1e-30)
        order = np.argsort(-errors.max(1), kind="stable")[:_ERRORS_SHOWN]
        places = zip(order, errors.argmax(1)[order], strict=True)
        return [
            (self.videos[n], self.class_names[c], float(self.truth[n, c]), float(self.scores[n, c]))
            for n, c in places
        ]
