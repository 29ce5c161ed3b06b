"""The report's charts, drawn by Matplotlib as SVG images that are embedded in the page."""

import base64
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slowvid.meters.per_class import POSITIVE_CLASS_FIELDS
from slowvid.report.class_metrics import Curve
from slowvid.results.runs import SavedRun
from slowvid.utils.types import Record

# Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_MARKERS = ("o", "s", "D", "^", "v")
_MAX_POINTS = 400
# With many runs on a chart, each line gets fewer points, so that the page stays small.
_MAX_POINTS_IN_CHART = 1600
_FIELD_TITLES = {
    "top1_err": "top-1 error, %",
    "top5_err": "top-5 error, %",
    "auc": "AUC",
    "map": "mAP",
    "mae": "mean absolute error",
    "rmse": "root mean square error",
    "spearman": "Spearman correlation",
    "lr": "learning rate",
    "grad_norm": "gradient norm",
}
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


def run_colours(settings: Sequence[Sequence[int]]) -> dict[int, str]:
    """Return each run's colour by its position. If settings are compared, their seeds share one."""
    groups = settings if len(settings) > 1 else [[number] for number in settings[0]]
    return {number: colour(place) for place, group in enumerate(groups) for number in group}


def binary_class_values(record: Record, name: str) -> list[Any] | None:
    """Return both classes' values of a field such as `recall`, if the classifier is binary."""
    values = record.get(f"class_{name}") if name in POSITIVE_CLASS_FIELDS else None
    return values if isinstance(values, list) and len(values) == 2 else None


def learning_curves(runs: Sequence[SavedRun], colours: Mapping[int, str]) -> Iterator[Chart]:
    """Yield a chart for each number that training or validation logged, including the user's."""
    field_names = set()
    for run in runs:
        for record in run.of_type("train_epoch") + run.of_type("val_epoch"):
            field_names |= {name for name in record if run.is_worth_showing(name, record[name])}
    for name in sorted(field_names, key=_chart_order):
        lines = []
        for number, run in enumerate(runs):
            own_lines = _learning_lines(run, name, colours[number], _points_per_line(runs))
            # The legend explains the kinds of line once. The page says which colour is which run.
            lines += [line._replace(name="") if number else line for line in own_lines]
        title = _FIELD_TITLES.get(name) or _title_with_positive_class(name, runs)
        if _has_a_curve(lines):
            yield line_chart(title, lines, "step")


def speed_curves(runs: Sequence[SavedRun], colours: Mapping[int, str]) -> Iterator[Chart]:
    """Yield charts of the training throughput, and of the time spent waiting for the loader."""
    titles = {"samples_per_sec": "samples per second", "wait": "waiting for data, % of a step"}
    for name, title in titles.items():
        lines = []
        for number, run in enumerate(runs):
            records = [{**record, "wait": data_wait([record])} for record in run.training_records()]
            steps, values = _points(records, name, _points_per_line(runs))
            lines.append(Line("", steps, values, {"color": colours[number], "linewidth": 1.2}))
        if _has_a_curve(lines):
            yield line_chart(title, lines, "step", ylim=(0, None))


def data_wait(records: Sequence[Record]) -> float | None:
    """Return the percentage of these steps' time that was spent waiting for the loader."""
    total_seconds = sum(record.get("dt") or 0 for record in records)
    waiting_seconds = sum(record.get("dt_data") or 0 for record in records)
    return 100 * waiting_seconds / total_seconds if total_seconds else None


def roc_chart(title: str, curves: Sequence[Curve]) -> Chart | None:
    """Plot ROC curves. Like the next three functions, it returns None if there is no curve."""
    if not _has_a_curve(lines := _curve_lines(curves)):
        return None
    lines.append(_diagonal(0, 1))
    return line_chart(title, lines, "false positive rate", ylabel="true positive rate")


def precision_chart(curves: Sequence[Curve]) -> Chart | None:
    """Plot precision against recall."""
    if not _has_a_curve(lines := _curve_lines(curves, drawstyle="steps-post")):
        return None
    return line_chart("Precision and recall", lines, "recall", ylabel="precision", ylim=(0, 1.02))


def calibration_chart(curves: Sequence[Curve]) -> Chart | None:
    """Plot how often a class is the true one, against the score that it got."""
    if not _has_a_curve(lines := _curve_lines(curves, marker="o", ms=4)):
        return None
    lines.append(_diagonal(0, 1))
    return line_chart("Calibration", lines, "score", ylabel="share of the class")


def scatter_chart(name: str, truth: np.ndarray, predicted: np.ndarray) -> Chart | None:
    """Plot a regression target's predictions against its labels, thinned out if they are many."""
    stride = max(len(truth) // _MAX_POINTS, 1)
    style = {"color": colour(0), "marker": "o", "ms": 3, "linestyle": "", "alpha": 0.6}
    dots = Line("", truth[::stride], predicted[::stride], style)
    if not _has_a_curve([dots]):
        return None
    lines = [dots, _diagonal(truth.min(), truth.max())]
    title = f"{name}: predictions against labels"
    return line_chart(title, lines, "label", ylabel="prediction")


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


def _has_a_curve(lines: Sequence[Line]) -> bool:
    """Return whether the lines are worth a chart. Single points are not."""
    return any(len(line.x) > 1 for line in lines)


def _points_per_line(runs: Sequence[SavedRun]) -> int:
    return min(_MAX_POINTS, max(_MAX_POINTS_IN_CHART // len(runs), 5))


def _learning_lines(run: SavedRun, name: str, run_colour: str, max_points: int) -> list[Line]:
    """Return one run's lines for the field `name`: one for training, one per validation set."""
    steps, values = _points(run.of_type("train_iter"), name, max_points)
    if len(steps) < 2:
        steps, values = _points(run.of_type("train_epoch"), name, max_points)
    lines = [Line("training", steps, values, {"color": run_colour, "linewidth": 1, "alpha": 0.6})]
    for set_name, marker in zip(run.latest("val_epoch"), itertools.cycle(_MARKERS)):
        records = [
            record for record in run.of_type("val_epoch") if record.get("set", "") == set_name
        ]
        steps, values = _points(records, name, max_points)
        # Each marker is an element of the SVG, so a long line gets only some.
        style = {"color": run_colour, "marker": marker, "ms": 4, "markevery": len(steps) // 20 + 1}
        lines.append(Line(f"validation {set_name}".strip(), steps, values, style))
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


def _curve_lines(curves: Sequence[Curve], **style: Any) -> list[Line]:
    return [Line(*curve, {"color": colour(number), **style}) for number, curve in enumerate(curves)]


def _diagonal(low: float, high: float) -> Line:
    return Line("", [low, high], [low, high], {"color": "#bbbbbb", "linestyle": ":"})


def _points(records: Sequence[Record], name: str, max_points: int) -> np.ndarray:
    """Return a 2 x N array of steps and values. In a long run, neighbours are averaged."""
    pairs = [(record["step"], record[name]) for record in records if _is_number(record.get(name))]
    points = np.array(pairs, float).reshape(-1, 2)
    if len(points) > max_points:
        points = np.stack([chunk.mean(0) for chunk in np.array_split(points, max_points)])
    return points.T


def _legend_text(name: str) -> str:
    """Replace control characters, which SVG forbids, and shorten a long name in the middle."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= 48 else f"{name[:24]}…{name[-23:]}"
