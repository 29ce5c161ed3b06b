"""The top of the page: the bars of one run's headline metrics, or the table that compares runs."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from slowvid.report.seeds import means_over_seeds
from slowvid.results.headlines import Headline
from slowvid.results.runs import SavedRun
from slowvid.results.summary import EvaluationSummary, RunSummary


class Bar(NamedTuple):
    """The positions, in percent of a bar's length, of a metric's value, interval and baselines."""

    value: float
    low: float
    high: float
    baselines: list[float]


class SettingRows(NamedTuple):
    """The rows of one setting in a `ComparisonTable`."""

    #: The positions of all the setting's runs among the page's runs.
    run_numbers: Sequence[int]
    #: Each metric's mean and standard deviation over the seeds, or nothing for a single seed.
    means: list[str]
    #: The evaluation of each run, by the run's position.
    evaluations: dict[int, EvaluationSummary]


class ComparisonTable(NamedTuple):
    """The headline metrics of all runs that were evaluated in the same way."""

    title: str
    metric_names: Sequence[str]
    settings: list[SettingRows]
    #: Each metric's baselines. It is empty if they differ between runs, as on different videos.
    shared_baselines: Sequence[str]


def bar_of(headline: Headline) -> Bar | None:
    """Return where to draw a metric on its scale, or None if its scale is unknown."""
    if not (headline.interval or headline.baselines):
        return None
    low, high = headline.interval or (headline.value, headline.value)
    values = [headline.value, low, high, *headline.baselines.values()]
    if headline.field.endswith("_acc"):
        end = 100.0
    elif headline.field in ("mae", "rmse"):
        end = 1.1 * max(values) or 1.0
    else:
        end = max(1.0, *values)
    start = -end if min(values) < 0 else 0.0
    value, low, high, *baselines = (100 * (value - start) / (end - start) for value in values)
    return Bar(value, low, high, baselines)


def comparison_tables(
    summaries: Sequence[RunSummary], settings: Sequence[Sequence[int]]
) -> list[ComparisonTable]:
    """Return a table for each evaluated set. Runs with other metrics get a table of their own."""
    by_kind: dict[tuple[str, tuple[str, ...]], dict[int, EvaluationSummary]] = {}
    for run_number, summary in enumerate(summaries):
        for evaluation in summary.evaluations:
            names = tuple(headline.name for headline in evaluation.headlines)
            by_kind.setdefault((evaluation.title, names), {})[run_number] = evaluation
    tables = []
    for (title, names), evaluations in by_kind.items():
        rows = []
        for setting in settings:
            if own := {number: evaluations[number] for number in setting if number in evaluations}:
                rows.append(SettingRows(setting, _means(list(own.values())), own))
        baselines = {
            tuple(headline.baselines_text for headline in evaluation.headlines)
            for evaluation in evaluations.values()
        }
        shared_baselines = baselines.pop() if len(baselines) == 1 else ()
        tables.append(ComparisonTable(title, names, rows, shared_baselines))
    return tables


def setting_name(runs: Sequence[SavedRun]) -> str:
    """Return the folder that a setting's runs share, as in a sweep, or else all their names."""
    names = [run.name for run in runs]
    return os.path.commonpath(names) or ", ".join(names)


def _means(evaluations: Sequence[EvaluationSummary]) -> list[str]:
    if len(evaluations) < 2:
        return []
    means = means_over_seeds(
        [{line.name: line.value for line in evaluation.headlines} for evaluation in evaluations]
    )
    return [
        " \N{PLUS-MINUS SIGN} ".join(
            headline.format(number or 0) for number in means[headline.name]
        )
        for headline in evaluations[0].headlines
    ]
