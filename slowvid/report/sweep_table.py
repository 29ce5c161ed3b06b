"""A sweep's table, with a row for each setting, as CSV and as LaTeX."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.report.seeds import MeanOverSeeds, means_over_seeds
from slowvid.report.tables import format_value
from slowvid.runs.files import SWEEP_LATEX_FILE, SWEEP_TABLE_FILE
from slowvid.runs.scores import is_score
from slowvid.runs.sweep_results import RunResults, SettingResults, column_name
from slowvid.utils.console import show, show_table
from slowvid.utils.files import atomic_write, write_csv

_NEGATIVE_NUMBER = r"-[\d.e+-]+"
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class _Row(NamedTuple):
    results: SettingResults
    scores: dict[str, MeanOverSeeds]
    #: From 1. It is None if a seed lacks the score, because the others may be the lucky ones.
    rank: int | None = None


class SweepTable:
    """Each setting's mean and standard deviation over seeds, with the best setting first.

    Args:
        settings: The settings in the grid's order, which decides between equal scores.
        rank_by: The column of a validation score, such as "val_top1_err".
        mode: Whether that score is best at its "min" or its "max".
    """

    def __init__(self, settings: Sequence[SettingResults], rank_by: str, mode: str) -> None:
        self._rank_by = rank_by
        self._options = list(settings[0].setting)
        rows = [
            _Row(setting, means_over_seeds([_scores(run) for run in setting.runs]))
            for setting in settings
        ]
        columns = dict.fromkeys(column for row in rows for column in row.scores)
        self._columns = sorted(columns, key=lambda column: column != rank_by)

        def can_be_ranked(row: _Row) -> bool:
            return len(row.results.runs) == row.results.num_seeds and rank_by in row.scores

        sign = 1 if mode == "min" else -1
        ranked = sorted(
            filter(can_be_ranked, rows), key=lambda row: sign * row.scores[rank_by].mean
        )
        self._rows = [row._replace(rank=rank) for rank, row in enumerate(ranked, start=1)]
        self._rows += [row for row in rows if not can_be_ranked(row)]

    def write(self, folder: str) -> None:
        """Write sweep.csv and sweep.tex into a folder."""
        header = ["rank", *self._options, "seeds"]
        header += [f"{column}_{part}" for column in self._columns for part in ("mean", "std")]
        rows = []
        for row in self._rows:
            cells = self._first_cells(row)
            for column in self._columns:
                cells += row.scores.get(column, (None, None))
            rows.append([*cells, row.results.folder])
        path = os.path.join(folder, SWEEP_TABLE_FILE)
        write_csv(path, [*header, "folder"], rows, exempt=_NEGATIVE_NUMBER)
        with atomic_write(os.path.join(folder, SWEEP_LATEX_FILE), "w") as file:
            file.write(self._latex())

    def show(self) -> None:
        """Print a row for each setting, with its rank and the score that it is ranked by."""
        show(f"\nRanked by {self._rank_by}, as the mean and standard deviation over seeds:")
        rows = [
            [
                str(row.rank or "-"),
                str(row.scores.get(self._rank_by, "no score")),
                f"{len(row.results.runs)} of {row.results.num_seeds}",
                *row.results.setting.values(),
            ]
            for row in self._rows
        ]
        header = ["rank", self._rank_by, "seeds", *self._options]
        show_table(header, rows, ">>>" + "<" * len(self._options))

    def _first_cells(self, row: _Row) -> list[Any]:
        return [row.rank, *row.results.setting.values(), len(row.results.runs)]

    def _latex(self) -> str:
        """Return a `tabular` environment, which needs no package."""
        header = ["rank", *self._options, "seeds", *self._columns]
        alignment = "r" + "l" * len(self._options) + "r" * (1 + len(self._columns))
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline"]
        lines += [" & ".join(map(_latex_text, header)) + r" \\", r"\hline"]
        for row in self._rows:
            cells = [_latex_text(cell) for cell in self._first_cells(row)]
            cells += [_latex_score(row.scores.get(column)) for column in self._columns]
            lines.append(" & ".join(cells) + r" \\")
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _scores(results: RunResults) -> dict[str, float]:
    """Return a run's scores by their column, those of validation first."""
    return {
        column_name(split, field): value
        for split in sorted(results, key=lambda split: (split.endswith("test"), split))
        for field, value in results[split].items()
        if is_score(field, value)
    }


def _latex_text(value: Any) -> str:
    if value is None:
        return "--"
    return " ".join(str(value).split()).translate(_LATEX_ESCAPES)


def _latex_score(score: MeanOverSeeds | None) -> str:
    if score is None:
        return "--"
    numbers = (format_value(number) for number in score if number is not None)
    return r" $\pm$ ".join(number.replace("-", "$-$") for number in numbers)
