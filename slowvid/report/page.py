"""Putting the page together. What cannot be shown becomes a note, and the rest still is."""

import contextlib
import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import jinja2

from slowvid.inference.outputs import require_replaceable
from slowvid.report import charts
from slowvid.report.mistakes import Illustrator, tested_config
from slowvid.report.offline import offline
from slowvid.report.predictions import Mistake, Predictions, UnreadableTable, read_predictions
from slowvid.report.privacy import public
from slowvid.report.runs import SavedRun, read_runs
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.files import atomic_write
from slowvid.utils.machine import choose_device
from slowvid.utils.types import Record

_FACTS = {
    "model": "MODEL.MODEL_NAME",
    "backbone": "MODEL.BACKBONE",
    "data": "DATA.PATH_TO_DATA_DIR",
}


@dataclass
class TestPanel:
    """One run's part of the section on a test set."""

    predictions: Predictions | None = None
    roc: charts.Chart | None = None
    num_mistakes: int = 0
    #: Each with its picture, if there is one.
    mistakes: list[tuple[Mistake, str]] = field(default_factory=list)


def write_report(
    folders: Sequence[str],
    path: str,
    mistakes: int,
    overrides: Sequence[Any] = (),
    device: str | None = None,
) -> None:
    runs = read_runs(folders)
    require_replaceable(path, _is_report, "report")
    choose_device(device)
    tests: dict[str, dict[int, TestPanel]] = {}
    for number, run in enumerate(runs):
        for set_name in run.latest("test_final"):
            panel = _test_panel(run, set_name, mistakes)
            _illustrate(panel, run, set_name, overrides, device)
            if panel.predictions:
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
    )
    try:
        with atomic_write(path) as file:
            file.write(page.lstrip().encode(errors="backslashreplace"))
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Name another --out.") from None


def _is_report(file: IO[bytes]) -> bool:
    return "\N{MIDDLE DOT} slowvid report</title>".encode() in file.read(2**16)


def _test_panel(run: SavedRun, set_name: str, most_mistakes: int) -> TestPanel:
    try:
        predictions = read_predictions(run, set_name)
    except UnreadableTable as error:
        run.note(f"The results by class are left out. {error}")
        return TestPanel()
    except UserError as error:
        run.note("The results by class are left out.", error)
        return TestPanel()
    if predictions is None:
        return TestPanel()
    curves, mistakes = list(predictions.roc_curves()), predictions.mistakes()
    shown = [(mistake, "") for mistake in mistakes[:most_mistakes]]
    return TestPanel(
        predictions, charts.roc_chart(curves) if curves else None, len(mistakes), shown
    )


def _illustrate(
    panel: TestPanel, run: SavedRun, set_name: str, overrides: Sequence[Any], device: str | None
) -> None:
    # A mistake in what the user typed is an error, and no note.
    cfg = tested_config(run, set_name, overrides) if overrides else None
    if not panel.mistakes:
        return
    # A stored config never allows URLs: only an override does.
    guard = contextlib.nullcontext if cfg and cfg.DATA.ALLOW_URLS else offline
    try:
        with guard():
            illustrator = Illustrator(run, set_name, cfg or tested_config(run, set_name), device)
    except UserError as error:
        run.note("The mistakes have no pictures: the weights or videos were not at hand.", error)
        return
    for place, (mistake, _) in enumerate(panel.mistakes):
        try:
            with guard():
                panel.mistakes[place] = mistake, illustrator.picture(mistake)
        except UserError as error:
            run.note(f"{public(mistake.video)} has no picture.", error)


def _summary(run: SavedRun) -> dict[str, Any]:
    rows: dict[str, Any] = {}
    for kind, title in (("test_final", "test"), ("val_epoch", "last val")):
        for set_name, record in run.latest(kind).items():
            scores = {name: value for name, value in record.items() if charts.is_score(name, value)}
            scores = _with_classes_named(scores, record, run)
            scores |= {
                "videos": record.get("num_videos"),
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
