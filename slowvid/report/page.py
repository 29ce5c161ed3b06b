"""Putting the page together. What cannot be shown becomes a note, and the rest still is."""

import contextlib
import functools
import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2

from slowvid.report import charts
from slowvid.report.comparison import Difference, differences
from slowvid.report.estimates import Estimates
from slowvid.report.mistakes import Illustrator, tested_config
from slowvid.report.offline import offline
from slowvid.report.predictions import Mistake, PredictionTable, UnreadableTable, read_predictions
from slowvid.report.privacy import public
from slowvid.report.runs import SavedRun, read_runs
from slowvid.report.timelines import Timeline, class_precisions, read_timelines
from slowvid.runs.files import fold_folder
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.files import atomic_write
from slowvid.utils.machine import choose_device
from slowvid.utils.outputs import set_aside
from slowvid.utils.types import Record

_LABELS_TO_CHECK = _TIMELINES = 20
_FACTS = {
    "model": "MODEL.MODEL_NAME",
    "backbone": "MODEL.BACKBONE",
    "data": "DATA.PATH_TO_DATA_DIR",
}


@dataclass
class TestPanel:
    """One run's part of the section on a test set."""

    predictions: PredictionTable | None = None
    estimates: Estimates | None = None
    roc: charts.Chart | None = None
    more_charts: list[charts.Chart] = field(default_factory=list)
    num_mistakes: int = 0
    #: Each with its picture, if there is one.
    mistakes: list[tuple[Mistake, str]] = field(default_factory=list)
    #: Rows of the table of labels to check.
    doubtful: Sequence[tuple[Any, ...]] = ()
    #: The name of the measure, and a row for each of the worst groups.
    groups: tuple[str, Sequence[tuple[Any, ...]]] = ("", ())
    #: Of localisation: each class's average precision, and the videos with the most mistakes.
    precisions: Sequence[tuple[str, float | None]] = ()
    timelines: Sequence[Timeline] = ()

    @property
    def table(self) -> Any:
        return self.predictions or self.estimates


def write_report(
    folders: Sequence[str],
    path: str,
    mistakes: int,
    overrides: Sequence[Any] = (),
    device: str | None = None,
) -> None:
    runs = read_runs(folders)
    choose_device(device)
    tests: dict[str, dict[int, TestPanel]] = {}
    for number, run in enumerate(runs):
        for set_name in run.latest("test_final"):
            panel = _test_panel(run, set_name, mistakes)
            _illustrate(panel, run, set_name, overrides, device)
            if panel.table:
                # Without mistakes, the page names no video, and so no group.
                panel.groups = panel.table.by_group() if mistakes else panel.groups
            if panel.table or panel.precisions or panel.timelines:
                tests.setdefault(set_name, {})[number] = panel
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slowvid.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=_figure, public=public)
    page = environment.get_template("page.html").render(
        runs=runs,
        colour=charts.colour,
        summary=_side_by_side([_summary(run) for run in runs]),
        differences=_differences(runs),
        learning=list(charts.learning_curves(runs)),
        speed=list(charts.speed_curves(runs)),
        tests=tests,
        paired={name: _paired(panels) for name, panels in tests.items()},
    )
    with set_aside([path]), atomic_write(path) as file:
        file.write(page.lstrip().encode(errors="backslashreplace"))


def _test_panel(run: SavedRun, set_name: str, most_mistakes: int) -> TestPanel:
    try:
        predictions = read_predictions(run, set_name)
        timelines = [] if predictions else read_timelines(run, set_name)
    except UnreadableTable as error:
        run.note(f"The results by class are left out. {error}")
        return TestPanel()
    except UserError as error:
        run.note("The results by class are left out.", error)
        return TestPanel()
    if timelines:
        shown = timelines[: _TIMELINES if most_mistakes else 0]
        return TestPanel(precisions=class_precisions(run, set_name), timelines=shown)
    if predictions is None:
        return TestPanel()
    if isinstance(predictions, Estimates):
        targets = predictions.class_names, predictions.truth.T, predictions.scores.T
        panel = TestPanel(
            estimates=predictions, more_charts=list(map(charts.scatter_chart, *targets))
        )
        panel.doubtful = predictions.largest_errors() if most_mistakes else []
        return panel
    panel, mistakes = TestPanel(predictions), predictions.mistakes()
    if curves := list(predictions.roc_curves()):
        panel.roc = charts.roc_chart(curves)
        panel.more_charts.append(charts.precision_chart(list(predictions.precision_curves())))
    if curves := list(predictions.calibration_curves()):
        panel.more_charts.append(charts.calibration_chart(curves))
    panel.num_mistakes, panel.mistakes = (
        len(mistakes),
        [(it, "") for it in mistakes[:most_mistakes]],
    )
    names = predictions.class_names
    panel.doubtful = [
        (it.video, ", ".join(names[label] for label in it.truth), names[it.label], it.score)
        for it in mistakes[: _LABELS_TO_CHECK if most_mistakes else 0]
    ]
    return panel


def _paired(panels: dict[int, TestPanel]) -> list[tuple[int, int, Difference]]:
    """Compare each run with the first."""
    first, *others = [number for number, panel in panels.items() if panel.table] or [0]
    return [
        (n, first, it) for n in others for it in differences(panels[first].table, panels[n].table)
    ]


def _illustrate(
    panel: TestPanel, run: SavedRun, set_name: str, overrides: Sequence[Any], device: str | None
) -> None:
    # A mistake in what the user typed is an error, and no note.
    cfg = tested_config(run, set_name, overrides) if overrides else None
    if not (panel.mistakes and panel.predictions):
        return
    # A stored config never allows URLs: only an override does.
    named = functools.partial(offline, run.folder, *overrides)
    guard = contextlib.nullcontext if cfg and cfg.DATA.ALLOW_URLS else named
    folds = panel.predictions.folds
    for fold in sorted({folds.get(mistake.video, "") for mistake, _ in panel.mistakes}):
        try:
            # In a cross-validation, each video was scored by the model of its fold.
            own = read_runs([fold_folder(run.folder, fold)])[0] if fold else run
            with guard():
                own_cfg = tested_config(own, set_name, overrides)
                illustrator = Illustrator(own, set_name, own_cfg, device)
        except UserError as error:
            run.note(
                "The mistakes have no pictures: the weights or videos were not at hand.", error
            )
            return
        for place, (mistake, _) in enumerate(panel.mistakes):
            try:
                with guard():
                    if folds.get(mistake.video, "") == fold:
                        panel.mistakes[place] = mistake, illustrator.picture(mistake)
            except UserError as error:
                run.note(f"{public(mistake.video)} has no picture.", error)


def _summary(run: SavedRun) -> dict[str, Any]:
    rows: dict[str, Any] = {}
    for kind, title in (("test_final", "test"), ("val_epoch", "last val")):
        for set_name, record in run.latest(kind).items():
            scores = {name: value for name, value in record.items() if charts.is_score(name, value)}
            scores = _with_classes_named(scores, record, run)
            for name in [it.removesuffix("_low") for it in record if it.endswith("_low")]:
                own = name if name in scores else f"{name} of {record.get('positive_class')}"
                ends = (_figure(record.get(f"{name}_{end}")) for end in ("low", "high"))
                scores[f"{own}, 95% interval"] = " to ".join(ends)
            scores = dict(sorted(scores.items()))
            scores |= {
                "videos": record.get("num_videos"),
                "groups": record.get("num_groups"),
                "folds": record.get("num_folds"),
                "kept apart from training": record.get("kept_apart") or None,
                "videos that are validation videos too": record.get("num_in_validation"),
                "videos that also chose the checkpoint": record.get("num_chose_weights"),
                "videos that also chose the threshold": record.get("num_chose_thresholds"),
                "files": "those of validation" if record.get("reads_validation_files") else None,
                "skipped": record.get("num_skipped") or None,
            }
            if record.get("checkpoint"):
                scores["weights"] = _tested_weights(record, run)
            rows |= {" ".join(filter(None, [title, set_name, n])): v for n, v in scores.items()}
    rows |= {name: public(run.settings.get(key)) or None for name, key in _FACTS.items()}
    if training := run.of_type("train_iter") or run.of_type("train_epoch"):
        rates = [it["samples_per_sec"] for it in training if it.get("samples_per_sec")]
        rows["steps"] = max(record["step"] for record in run.records)
        rows["samples a second, median"] = statistics.median(rates) if rates else None
        rows["data wait, % of a step"] = charts.data_wait(training)
    return {name: value for name, value in rows.items() if value is not None}


def _with_classes_named(scores: dict[str, Any], record: Record, run: SavedRun) -> dict[str, Any]:
    """Of two classes, give each its own precision and the like, in place of the positive one's."""
    named: dict[str, Any] = {}
    for field_name, value in scores.items():
        if by_class := charts.of_two_classes(record, field_name):
            pairs = zip(run.two_classes(), by_class, strict=True)
            named |= {f"{field_name} of {name}": own for name, own in pairs}
        else:
            named[field_name] = value
    return named


def _tested_weights(record: Record, run: SavedRun) -> str:
    name = os.path.basename(without_secrets(str(record["checkpoint"])))
    metric = run.settings.get("TRAIN.BEST_METRIC") if name.endswith("checkpoint_best.pyth") else ""
    step = f"step {record['step']}" if record["step"] else ""
    return ", ".join(filter(None, [name, step, metric and f"the best by {metric}"]))


def _side_by_side(columns: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for column in columns for name in column)
    return {name: [column.get(name) for column in columns] for name in names}


def _differences(runs: Sequence[SavedRun]) -> dict[str, list[Any]]:
    rows = _side_by_side([run.settings for run in runs])
    return {
        key: [None if value is None else str(public(value)) for value in row]
        for key, row in rows.items()
        if len(set(map(str, row))) > 1 and key != "OUTPUT_DIR"
    }


def _figure(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return str(value)
