"""The panel that shows one run's results on one test set.

Whatever cannot be shown becomes a note at the top of the page, and the rest is still shown.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from slowvid.report import charts, class_metrics
from slowvid.report.breakdowns import BreakdownTable, breakdown_tables
from slowvid.report.mistake_cards import MistakeCard, class_cards, event_cards, regression_cards
from slowvid.results.classification import ClassificationResults
from slowvid.results.groups import GroupRow
from slowvid.results.predictions import Predictions, read_predictions, tested_heads
from slowvid.results.regression import RegressionResults
from slowvid.results.runs import SavedRun
from slowvid.results.timelines import Timeline, class_precisions
from slowvid.runs.folder import UnreadableTable
from slowvid.utils.errors import UserError
from slowvid.utils.heads import LabelHead

_MAX_LABELS_TO_CHECK = 20
_MAX_TIMELINES = 20
# Each drawn event takes about 150 bytes of the page.
_MAX_EVENTS_DRAWN = 5000
_MAX_SCATTER_PLOTS = 12


@dataclass
class ResultPanel:
    """What the page shows of one run's test. Each kind of task fills only some of the fields."""

    set_name: str
    classification: ClassificationResults | None = None
    regression: RegressionResults | None = None
    #: The worst mistakes, which get clips, and a longer list of them for a table.
    mistakes: Sequence[MistakeCard] = ()
    labels_to_check: Sequence[MistakeCard] = ()
    #: The name of a metric, and the groups that are worst in that metric.
    groups: tuple[str, Sequence[GroupRow]] = ("", ())
    #: For localisation: each class's average precision, and the videos with the most mistakes.
    precisions: Sequence[tuple[str, float | None]] = ()
    timelines: list[Timeline] = field(default_factory=list)
    #: The metrics for each value of each column in `METRICS_BY`.
    breakdowns: Sequence[BreakdownTable] = ()

    @property
    def comparable_results(self) -> ClassificationResults | RegressionResults | None:
        """The results in which this run can be compared with another run, video by video."""
        return self.classification or self.regression

    @property
    def is_empty(self) -> bool:
        return not (self.comparable_results or self.precisions or self.timelines or self.breakdowns)

    @functools.cached_property
    def plots(self) -> list[charts.Chart]:
        """A regression's scatter plots, or a classifier's ROC and other curves."""
        plots: list[charts.Chart | None] = []
        if regression := self.regression:
            for target, name in enumerate(regression.class_names[:_MAX_SCATTER_PLOTS]):
                truth, predicted = regression.truth[:, target], regression.scores[:, target]
                plots.append(charts.scatter_chart(name, truth, predicted))
        if results := self.classification:
            positive = results.positive
            title = "ROC" if positive is None else f"ROC of {results.class_names[positive]}"
            plots.append(charts.roc_chart(title, list(class_metrics.roc_curves(results))))
            plots.append(charts.precision_chart(list(class_metrics.precision_curves(results))))
            plots.append(charts.calibration_chart(list(class_metrics.calibration_curves(results))))
        return [plot for plot in plots if plot]


def build_panels(run: SavedRun, set_name: str, max_mistakes: int) -> dict[str, ResultPanel]:
    """Return the panel of a test set, or one for each of the model's heads, by their titles.

    With `max_mistakes` 0, a panel names no video, no group and no value of a column.
    """
    record = run.latest("test_final").get(set_name, {})
    heads: Sequence[LabelHead | None] = tested_heads(run, set_name)
    panels = {}
    for head in heads or [None]:
        predictions, panel = _read_or_note(run, set_name, head), ResultPanel(set_name)
        if isinstance(predictions, ClassificationResults):
            panel.classification = predictions
        elif isinstance(predictions, RegressionResults):
            panel.regression = predictions
        elif predictions:
            panel.precisions = class_precisions(run, set_name)
        if max_mistakes:
            prefixes = (f"{head.name}_", "joint_") if head else ("",)
            panel.breakdowns = breakdown_tables(run, record, prefixes)
        if max_mistakes and predictions:
            _add_mistakes(panel, predictions, max_mistakes, head.start if head else 0)
        panels[f"{set_name} of the head {head.name}".strip() if head else set_name] = panel
    return panels


def _read_or_note(run: SavedRun, set_name: str, head: LabelHead | None) -> Predictions | None:
    try:
        return read_predictions(run, set_name, head)
    except UnreadableTable as error:
        run.add_note(f"The results by class are left out. {error}")
    except UserError as error:
        run.add_note("The results by class are left out.", error)
    return None


def _add_mistakes(
    panel: ResultPanel, predictions: Predictions, max_mistakes: int, first_label: int
) -> None:
    if isinstance(predictions, list):
        panel.mistakes = list(itertools.islice(event_cards(predictions), max_mistakes))
        num_events = 0
        for timeline in predictions[:_MAX_TIMELINES]:
            num_events += len(timeline.truth) + len(timeline.predicted)
            if timeline.labels and num_events <= _MAX_EVENTS_DRAWN:
                panel.timelines.append(timeline)
        return
    if isinstance(predictions, ClassificationResults):
        all_cards = class_cards(predictions, first_label)
    else:
        all_cards = regression_cards(predictions)
    cards = list(itertools.islice(all_cards, max(max_mistakes, _MAX_LABELS_TO_CHECK)))
    panel.mistakes, panel.labels_to_check = cards[:max_mistakes], cards[:_MAX_LABELS_TO_CHECK]
    panel.groups = predictions.by_group()
