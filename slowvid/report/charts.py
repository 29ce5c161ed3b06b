"""The report's charts, drawn by Matplotlib as SVG images that are embedded in the page."""

import base64
import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slowvid.meters.per_class import POSITIVE_CLASS_FIELDS
from slowvid.report.class_metrics import Curve
from slowvid.results.runs import SavedRun
from slowvid.runs.scores import is_score
from slowvid.utils.types import Record

# Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_MARKERS = ("o", "s", "D", "^", "v")
_MAX_POINTS = 400
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,  # A class may be named $5.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
}


class Line(NamedTuple):
    """A line of a chart. `name` is for the legend, and `style` has Matplotlib's `plot` options."""

    name: str
    x: Any
    y: Any
    style: dict[str, Any]


class Chart(NamedTuple):
    """A finished chart. `image` is the data URL of an SVG."""

    title: str
    image: str


def colour(number: int) -> str:
    """Return the colour of the run or the curve with this number."""
    return COLOURS[number % len(COLOURS)]


def binary_class_values(record: Record, name: str) -> list[Any] | None:
    """Return both classes' values of a field such as `recall`, if the classifier is binary."""
    values = record.get(f"class_{name}") if name in POSITIVE_CLASS_FIELDS else None
    return values if isinstance(values, list) and len(values) == 2 else None


def learning_curves(runs: Sequence[SavedRun]) -> Iterator[Chart]:
    """Yield a chart for each number that training or validation logged, including the user's."""
    field_names = set()
    for run in runs:
        for record in run.of_type("train_epoch") + run.of_type("val_epoch"):
            field_names |= {name for name, value in record.items() if is_score(name, value)}
    for name in sorted(field_names, key=_chart_order):
        lines = []
        for run_number in range(len(runs)):
            lines += _learning_lines(runs, run_number, name)
        yield line_chart(_title_with_positive_class(name, runs), lines, "step")


def speed_curves(runs: Sequence[SavedRun]) -> Iterator[Chart]:
    """Yield charts of the training throughput, and of the time spent waiting for the loader."""
    titles = {"samples_per_sec": "samples a second", "wait": "data wait, % of a step"}
    for name, title in titles.items():
        lines = []
        for run_number, run in enumerate(runs):
            records = [{**record, "wait": data_wait([record])} for record in run.training_records()]
            points = _points(records, name)
            lines.append(_line_of_run(runs, run_number, "train", points, linewidth=1.2))
        if any(len(line.x) for line in lines):
            yield line_chart(title, lines, "step", ylim=(0, None))


def data_wait(records: Sequence[Record]) -> float | None:
    """Return the percentage of these steps' time that was spent waiting for the loader."""
    total_seconds = sum(record.get("dt") or 0 for record in records)
    waiting_seconds = sum(record.get("dt_data") or 0 for record in records)
    return 100 * waiting_seconds / total_seconds if total_seconds else None


def roc_chart(curves: Sequence[Curve]) -> Chart:
    lines = [*_curve_lines(curves), _diagonal(0, 1)]
    return line_chart("ROC", lines, "false positive rate", ylabel="true positive rate")


def precision_chart(curves: Sequence[Curve]) -> Chart:
    lines = _curve_lines(curves, drawstyle="steps-post")
    return line_chart("Precision and recall", lines, "recall", ylabel="precision", ylim=(0, 1.02))


def calibration_chart(curves: Sequence[Curve]) -> Chart:
    lines = [*_curve_lines(curves, marker="o", ms=4), _diagonal(0, 1)]
    return line_chart("Calibration", lines, "score", ylabel="share of the class")


def scatter_chart(name: str, truth: np.ndarray, predicted: np.ndarray) -> Chart:
    """Plot a regression target's predictions against its labels, thinned out if they are many."""
    stride = max(len(truth) // (5 * _MAX_POINTS), 1)
    style = {"color": colour(0), "marker": "o", "ms": 3, "linestyle": "", "alpha": 0.6}
    dots = Line("", truth[::stride], predicted[::stride], style)
    lines = [dots, _diagonal(truth.min(), truth.max())]
    return line_chart(name, lines, "label", ylabel="prediction")


def line_chart(title: str, lines: Sequence[Line], x_name: str, **settings: Any) -> Chart:
    """Draw the lines. `settings` are options of Matplotlib's `Axes.set`, such as `ylabel`."""
    # The browser draws the text, so it does not matter what letters Matplotlib's font lacks.
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((4.2, 2.9), layout="constrained")
        axes = figure.subplots()
        handles, names = [], []
        for line in lines:
            if len(line.x) == 0:
                continue
            # A line of one point is invisible without a marker.
            style = {"marker": "o", **line.style} if len(line.x) == 1 else line.style
            [handle] = axes.plot(line.x, line.y, **style)
            if line.name:
                handles.append(handle)
                names.append(_legend_text(line.name))
        axes.set(xlabel=x_name, **settings)
        if x_name == "step":
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if handles:
            axes.legend(handles, names, fontsize=8, framealpha=0.7, edgecolor="none")
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return Chart(title, data_url("image/svg+xml", svg.getvalue()))


def data_url(media_type: str, content: bytes) -> str:
    """Return a URL that holds `content` itself, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _chart_order(name: str) -> tuple[int, str]:
    """Sort the loss first, and learning rates and gradient norms last."""
    if name == "loss":
        return 0, name
    if name.startswith(("lr", "grad")):
        return 2, name
    return 1, name


def _learning_lines(runs: Sequence[SavedRun], run_number: int, name: str) -> list[Line]:
    """Return one run's lines for the field `name`: one for training, one per validation set."""
    run = runs[run_number]
    points = _points(run.of_type("train_iter"), name)
    if points.shape[1] < 2:
        points = _points(run.of_type("train_epoch"), name)
    lines = [_line_of_run(runs, run_number, "train", points, linewidth=1, alpha=0.6)]
    for set_name, marker in zip(run.latest("val_epoch"), itertools.cycle(_MARKERS)):
        records = [
            record for record in run.of_type("val_epoch") if record.get("set", "") == set_name
        ]
        title = f"val {set_name}".strip()
        points = _points(records, name)
        lines.append(_line_of_run(runs, run_number, title, points, marker=marker, ms=4))
    return lines


def _title_with_positive_class(name: str, runs: Sequence[SavedRun]) -> str:
    """Return a title such as "recall of fight", if the field is of a binary classifier's class."""
    classes = []
    for run in runs:
        for record in run.records:
            if binary_class_values(record, name):
                # In a record that names no positive class, the positive class has the label 1.
                classes.append(str(record.get("positive_class", run.class_names(2)[1])))
    return f"{name} of {' / '.join(dict.fromkeys(classes))}" if classes else name


def _line_of_run(
    runs: Sequence[SavedRun], run_number: int, split: str, points: np.ndarray, **style: Any
) -> Line:
    name = f"{runs[run_number].name}, {split}" if len(runs) > 1 else split
    steps, values = points
    return Line(name, steps, values, {"color": colour(run_number), **style})


def _curve_lines(curves: Sequence[Curve], **style: Any) -> list[Line]:
    return [Line(*curve, {"color": colour(number), **style}) for number, curve in enumerate(curves)]


def _diagonal(low: float, high: float) -> Line:
    return Line("", [low, high], [low, high], {"color": "#bbbbbb", "linestyle": ":"})


def _points(records: Sequence[Record], name: str) -> np.ndarray:
    """Return a 2 x N array of steps and values. In a long run, neighbours are averaged."""
    pairs = [(record["step"], record[name]) for record in records if _is_number(record.get(name))]
    points = np.array(pairs, float).reshape(-1, 2)
    if len(points) > _MAX_POINTS:
        points = np.stack([chunk.mean(0) for chunk in np.array_split(points, _MAX_POINTS)])
    return points.T


def _legend_text(name: str) -> str:
    """Replace control characters, which SVG forbids, and shorten a long name in the middle."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= 48 else f"{name[:24]}…{name[-23:]}"
