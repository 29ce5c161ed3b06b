"""The panel that shows one run's results on one test set.

Whatever cannot be shown becomes a note at the top of the page, and the rest is still shown.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from slowvid.report import charts, class_metrics
from slowvid.report.breakdowns import BreakdownTable, breakdown_tables
from slowvid.report.mistakes import MistakeRenderer, tested_config
from slowvid.report.offline import offline
from slowvid.report.privacy import redact
from slowvid.results.classification import ClassificationResults, Mistake
from slowvid.results.groups import GroupRow
from slowvid.results.predictions import read_predictions, tested_heads
from slowvid.results.regression import RegressionResults
from slowvid.results.runs import SavedRun, read_runs
from slowvid.results.timelines import Timeline, class_precisions
from slowvid.runs.files import fold_folder
from slowvid.runs.folder import UnreadableTable
from slowvid.utils.errors import UserError
from slowvid.utils.heads import LabelHead
from slowvid.utils.progress import with_progress

_MAX_LABELS_TO_CHECK = 20
_MAX_TIMELINES = 20


@dataclass
class ResultPanel:
    """What page.html shows of one run's test. Each kind of task fills only some of the fields."""

    classification: ClassificationResults | None = None
    regression: RegressionResults | None = None
    roc: charts.Chart | None = None
    more_charts: list[charts.Chart] = field(default_factory=list)
    num_mistakes: int = 0
    #: The most confident mistakes, each with the data URL of its image or with "".
    mistakes: list[tuple[Mistake, str]] = field(default_factory=list)
    #: The rows of the table of videos whose labels may be wrong.
    labels_to_check: Sequence[tuple[Any, ...]] = ()
    #: The name of a metric, and the groups that are worst in that metric.
    groups: tuple[str, Sequence[GroupRow]] = ("", ())
    #: For localisation: each class's average precision, and the videos with the most mistakes.
    precisions: Sequence[tuple[str, float | None]] = ()
    timelines: Sequence[Timeline] = ()
    #: The metrics for each value of each column in `METRICS_BY`.
    breakdowns: Sequence[BreakdownTable] = ()
    #: Of a model with several heads, the one that this panel shows.
    head: LabelHead | None = None

    @property
    def comparable_results(self) -> ClassificationResults | RegressionResults | None:
        """The results in which this run can be compared with another run, video by video."""
        return self.classification or self.regression

    @property
    def is_empty(self) -> bool:
        return not (self.comparable_results or self.precisions or self.timelines or self.breakdowns)


def build_panels(run: SavedRun, set_name: str, max_mistakes: int) -> dict[str, ResultPanel]:
    """Return the panel of a test set, or one for each of the model's heads, by their titles.

    With `max_mistakes` 0, a panel names no video, no group and no value of a column.
    """
    record = run.latest("test_final").get(set_name, {})
    heads: Sequence[LabelHead | None] = tested_heads(run, set_name)
    panels = {}
    for head in heads or [None]:
        panel = build_panel(run, set_name, max_mistakes, head)
        panel.head = head
        if max_mistakes:
            prefixes = (f"{head.name}_", "joint_") if head else ("",)
            panel.breakdowns = breakdown_tables(record, prefixes)
        panels[f"{set_name} of the head {head.name}".strip() if head else set_name] = panel
    return panels


def build_panel(
    run: SavedRun, set_name: str, max_mistakes: int, head: LabelHead | None = None
) -> ResultPanel:
    """Return what the prediction table shows of a test set, or of one head in it."""
    try:
        results = read_predictions(run, set_name, head)
    except UnreadableTable as error:
        run.add_note(f"The results by class are left out. {error}")
        return ResultPanel()
    except UserError as error:
        run.add_note("The results by class are left out.", error)
        return ResultPanel()
    if isinstance(results, ClassificationResults):
        return _classification_panel(results, max_mistakes)
    if isinstance(results, RegressionResults):
        return _regression_panel(results, names_videos=max_mistakes > 0)
    if results:
        timelines = results[:_MAX_TIMELINES] if max_mistakes else []
        return ResultPanel(precisions=class_precisions(run, set_name), timelines=timelines)
    return ResultPanel()


def add_mistake_images(
    panel: ResultPanel, run: SavedRun, set_name: str, overrides: Sequence[Any], device: str | None
) -> None:
    """Run the tested model on the panel's mistakes, and give each mistake its image."""
    # This is outside the `try` below, so that a wrong override is an error and not only a note.
    # Only an override can allow URLs. A stored config cannot.
    allows_urls = bool(overrides) and tested_config(run, set_name, overrides).DATA.ALLOW_URLS
    if not (panel.mistakes and panel.classification):
        return

    def network_guard() -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if allows_urls else offline(run.folder.path, *overrides)

    # In a cross-validation, each video was scored by the model of its fold. Otherwise all videos
    # have the fold "".
    folds = [panel.classification.folds.get(mistake.video, "") for mistake, _ in panel.mistakes]
    first_label = panel.head.start if panel.head else 0
    for fold in sorted(set(folds)):
        try:
            model_run = read_runs([fold_folder(run.folder.path, fold)])[0] if fold else run
            with network_guard():
                cfg = tested_config(model_run, set_name, overrides)
                renderer = MistakeRenderer(model_run, set_name, cfg, device)
        except UserError as error:
            run.add_note(
                "The mistakes have no pictures: the weights or videos were not at hand.", error
            )
            return
        shown = with_progress(panel.mistakes, "Drawing", len(panel.mistakes), "mistakes")
        for position, (mistake, _) in enumerate(shown):
            if folds[position] != fold:
                continue
            try:
                with network_guard():
                    among_all_scores = mistake._replace(label=first_label + mistake.label)
                    panel.mistakes[position] = mistake, renderer.render(among_all_scores)
            except UserError as error:
                run.add_note(f"{redact(mistake.video)} has no picture.", error)


def _classification_panel(results: ClassificationResults, max_mistakes: int) -> ResultPanel:
    panel = ResultPanel(classification=results)
    if roc_curves := list(class_metrics.roc_curves(results)):
        panel.roc = charts.roc_chart(roc_curves)
        panel.more_charts.append(
            charts.precision_chart(list(class_metrics.precision_curves(results)))
        )
    if calibration_curves := list(class_metrics.calibration_curves(results)):
        panel.more_charts.append(charts.calibration_chart(calibration_curves))
    mistakes = results.mistakes()
    panel.num_mistakes = len(mistakes)
    if max_mistakes:
        names = results.class_names
        panel.mistakes = [(mistake, "") for mistake in mistakes[:max_mistakes]]
        panel.labels_to_check = [
            (
                mistake.video,
                ", ".join(names[label] for label in mistake.truth),
                names[mistake.label],
                mistake.score,
            )
            for mistake in mistakes[:_MAX_LABELS_TO_CHECK]
        ]
        panel.groups = results.by_group()
    return panel


def _regression_panel(results: RegressionResults, names_videos: bool) -> ResultPanel:
    panel = ResultPanel(regression=results)
    for target, name in enumerate(results.class_names):
        truth, predicted = results.truth[:, target], results.scores[:, target]
        panel.more_charts.append(charts.scatter_chart(name, truth, predicted))
    if names_videos:
        panel.labels_to_check = results.largest_errors()
        panel.groups = results.by_group()
    return panel
