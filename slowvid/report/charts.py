"""Line charts, as SVG images that a page can hold."""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slowvid.meters.per_class import OF_ONE_CLASS
from slowvid.report.runs import SavedRun
from slowvid.utils.types import Record

# Okabe and Ito's, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
# Fields that say where, how fast or on what a record was taken, and not how well it went.
_BOOKKEEPING = re.compile(
    r"step|epoch|iter|num_(epochs|iters|videos|skipped)|samples_(seen|per_sec(_worker)?)"
    r"|dt(_data|_net)?|eta|time_diff|gpu_mem|RAM|min_.*_err|num_(groups|folds)|.*_(low|high)"
    r"|num_(in_validation|chose_weights|chose_thresholds)"
)
_MOST_POINTS = 400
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
    name: str
    x: Any
    y: Any
    style: dict[str, Any]


class Chart(NamedTuple):
    title: str
    #: A data URL.
    image: str


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def is_score(name: str, value: Any) -> bool:
    return type(value) in (int, float) and not _BOOKKEEPING.fullmatch(name)


def of_two_classes(record: Record, name: str) -> list[Any] | None:
    """Return each class's value of a field such as `recall`, if the classes are two."""
    values = record.get(f"class_{name}") if name in OF_ONE_CLASS else None
    return values if isinstance(values, list) and len(values) == 2 else None


def learning_curves(runs: Sequence[SavedRun]) -> Iterator[Chart]:
    """Yield a chart for every number that training or validation logged, a user's own too."""
    records = [it for run in runs for it in run.of_type("train_epoch") + run.of_type("val_epoch")]
    fields = {name for record in records for name, value in record.items() if is_score(name, value)}
    for name in sorted(fields, key=lambda n: (n.startswith(("lr", "grad")), n != "loss", n)):
        lines = []
        for number, run in enumerate(runs):
            training = _points(run.of_type("train_iter"), name)
            training = (
                training if len(training[0]) > 1 else _points(run.of_type("train_epoch"), name)
            )
            lines.append(_line(runs, number, "train", training, linewidth=1, alpha=0.6))
            for set_name, marker in zip(run.latest("val_epoch"), "osD^v" * 99, strict=False):
                own = [it for it in run.of_type("val_epoch") if it.get("set", "") == set_name]
                title = f"val {set_name}".strip()
                lines.append(_line(runs, number, title, _points(own, name), marker=marker, ms=4))
        yield line_chart(_with_positive_class(name, runs), lines, "step")


def speed_curves(runs: Sequence[SavedRun]) -> Iterator[Chart]:
    for title, name in (
        ("samples a second", "samples_per_sec"),
        ("data wait, % of a step", "wait"),
    ):
        lines = []
        for number, run in enumerate(runs):
            records = run.of_type("train_iter") or run.of_type("train_epoch")
            points = _points([{**it, "wait": data_wait([it])} for it in records], name)
            lines.append(_line(runs, number, "train", points, linewidth=1.2))
        if any(len(line.x) for line in lines):
            yield line_chart(title, lines, "step", ylim=(0, None))


def data_wait(records: Sequence[Record]) -> float | None:
    """Return the percentage of the steps' time that went on waiting for the loader."""
    total = sum(record.get("dt") or 0 for record in records)
    return 100 * sum(record.get("dt_data") or 0 for record in records) / total if total else None


def roc_chart(curves: Sequence[tuple[str, np.ndarray, np.ndarray]]) -> Chart:
    lines = [Line(*curve, {"color": colour(number)}) for number, curve in enumerate(curves)]
    return line_chart(
        "ROC", [*lines, _diagonal(0, 1)], "false positive rate", ylabel="true positive rate"
    )


def precision_chart(curves: Sequence[tuple[str, np.ndarray, np.ndarray]]) -> Chart:
    style = {"drawstyle": "steps-post"}
    lines = [Line(*curve, {"color": colour(n), **style}) for n, curve in enumerate(curves)]
    return line_chart("Precision and recall", lines, "recall", ylabel="precision", ylim=(0, 1.02))


def calibration_chart(curves: Sequence[tuple[str, np.ndarray, np.ndarray]]) -> Chart:
    lines = [
        Line(*curve, {"color": colour(n), "marker": "o", "ms": 4}) for n, curve in enumerate(curves)
    ]
    return line_chart(
        "Calibration", [*lines, _diagonal(0, 1)], "score", ylabel="share of the class"
    )


def scatter_chart(name: str, truth: np.ndarray, scores: np.ndarray) -> Chart:
    every = max(len(truth) // (5 * _MOST_POINTS), 1)
    style = {"color": colour(0), "marker": "o", "ms": 3, "linestyle": "", "alpha": 0.6}
    lines = [Line("", truth[::every], scores[::every], style), _diagonal(truth.min(), truth.max())]
    return line_chart(name, lines, "label", ylabel="prediction")


def _diagonal(low: float, high: float) -> Line:
    return Line("", [low, high], [low, high], {"color": "#bbbbbb", "linestyle": ":"})


def line_chart(title: str, lines: Sequence[Line], x_name: str, **settings: Any) -> Chart:
    # The browser draws the text, so it does not matter what letters Matplotlib's font lacks.
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((4.2, 2.9), layout="constrained")
        axes = figure.subplots()
        handles, names = [], []
        for line in (line for line in lines if len(line.x)):
            style = {"marker": "o", **line.style} if len(line.x) == 1 else line.style
            [handle] = axes.plot(line.x, line.y, **style)
            if line.name:
                handles.append(handle)
                names.append(_printable(line.name))
        axes.set(xlabel=x_name, **settings)
        if x_name == "step":
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if handles:
            axes.legend(handles, names, fontsize=8, framealpha=0.7, edgecolor="none")
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return Chart(title, data_url("image/svg+xml", svg.getvalue()))


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _with_positive_class(name: str, runs: Sequence[SavedRun]) -> str:
    """Records that name no class are of label 1."""
    classes = dict.fromkeys(
        str(record.get("positive_class", run.two_classes()[1]))
        for run in runs
        for record in run.records
        if of_two_classes(record, name)
    )
    return f"{name} of {' / '.join(classes)}" if classes else name


def _line(
    runs: Sequence[SavedRun], number: int, split: str, points: np.ndarray, **style: Any
) -> Line:
    name = f"{runs[number].name}, {split}" if len(runs) > 1 else split
    return Line(name, points[0], points[1], {"color": colour(number), **style})


def _points(records: Sequence[Record], name: str) -> np.ndarray:
    """Return 2 x N steps and values. Neighbours in a long run are averaged."""
    pairs = [(it["step"], it[name]) for it in records if type(it.get(name)) in (int, float)]
    points = np.array(pairs, float).reshape(-1, 2)
    if len(points) > _MOST_POINTS:
        points = np.stack([part.mean(0) for part in np.array_split(points, _MOST_POINTS)])
    return points.T


def _printable(name: str) -> str:
    """XML has no control characters, and a legend little room."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= 48 else f"{name[:24]}…{name[-23:]}"
