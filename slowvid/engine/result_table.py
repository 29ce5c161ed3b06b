"""Printing the scores of a test or of a cross-validation as a table."""

import contextlib
from collections.abc import Iterator, Sequence

from slowvid.config import CfgNode
from slowvid.engine.job.claims import kept_apart_note, leak_notes
from slowvid.engine.shown_scores import format_score, shown_scores
from slowvid.meters.per_class import POSITIVE_CLASS_FIELDS
from slowvid.utils.console import show, show_paragraph, show_table, styled
from slowvid.utils.types import Record

_MAX_BREAKDOWN_ROWS = 20
_SCORES_PER_BREAKDOWN_TABLE = 3
_shows_leak_notes = True


@contextlib.contextmanager
def without_leak_notes() -> Iterator[None]:
    """Print results without their notes on data leakage, as the command's conclusion has those."""
    global _shows_leak_notes
    before, _shows_leak_notes = _shows_leak_notes, False
    try:
        yield
    finally:
        _shows_leak_notes = before


def show_result(cfg: CfgNode, title: str, fields: Record) -> None:
    """Print a test's scores with their confidence intervals, and any `METRICS_BY` tables.

    Args:
        cfg: The config, with its class names filled in.
        title: What was tested, such as "Result on 96 test videos".
        fields: The fields of the `test_final` record.
    """
    show(styled(f"{title}.", "bold") + kept_apart_note(fields))
    if _shows_leak_notes:
        for note in leak_notes(fields):
            show_paragraph("  ", note)
    scores = shown_scores(fields, cfg)
    rows = [
        [_label(name, fields), format_score(name, value), _interval(name, fields)]
        for name, value in scores.items()
    ]
    has_groups = _has_groups(fields)
    if any(interval for _, _, interval in rows):
        source = f", from {fields['num_groups']} groups" if has_groups else ""
        interval_title = f"95% confidence interval{source}"
    elif "num_groups" in fields:
        units = "groups" if has_groups else "videos"
        interval_title = f"(too few {units} for a confidence interval)"
    else:
        interval_title = ""
    show_table(["metric", "value", interval_title], rows, "<><")
    if "positive_class" in fields:
        _show_negative_class(fields, cfg.MODEL.CLASS_NAMES or (0, 1))
    for column, fields_by_value in fields.get("metrics_by", {}).items():
        _show_breakdown(column, fields_by_value, list(scores))


def _has_groups(fields: Record) -> bool:
    """Tell whether the data groups its videos. The spans of one video are no such group."""
    shares_groups = fields.get("num_groups", 0) < fields.get("num_videos", 0)
    return bool(shares_groups and fields.get("kept_apart") != "videos")


def _label(name: str, fields: Record) -> str:
    is_of_one_class = name in POSITIVE_CLASS_FIELDS and "positive_class" in fields
    return f"{name} of {fields['positive_class']}" if is_of_one_class else name


def _interval(name: str, fields: Record) -> str:
    low, high = fields.get(f"{name}_low"), fields.get(f"{name}_high")
    if low is None or high is None:
        return ""
    return f"{format_score(name, float(low))} to {format_score(name, float(high))}"


def _show_negative_class(fields: Record, class_names: Sequence[object]) -> None:
    """With two classes, the table has the precision and recall of only the positive one."""
    for label, class_name in enumerate(map(str, class_names)):
        scores = [
            f"{name} {format_score(name, fields[f'class_{name}'][label])}"
            for name in POSITIVE_CLASS_FIELDS
            if f"class_{name}" in fields
        ]
        if scores and class_name != fields["positive_class"]:
            show_paragraph("  ", f"The other class, {class_name}, has {', '.join(scores)}.")


def _show_breakdown(column: str, fields_by_value: dict[str, Record], names: list[str]) -> None:
    """Print the scores for each value of a column, in as many tables as their number needs."""
    shown = dict(list(fields_by_value.items())[:_MAX_BREAKDOWN_ROWS])
    names = [name for name in names if any(name in fields for fields in shown.values())]

    def cell(name: str, fields: Record) -> str:
        score, interval = format_score(name, fields.get(name)), _interval(name, fields)
        return f"{score} ({interval})" if interval else score

    for start in range(0, len(names), _SCORES_PER_BREAKDOWN_TABLE):
        own_names = names[start : start + _SCORES_PER_BREAKDOWN_TABLE]
        rows = [
            [value, str(fields["num_videos"]), *(cell(name, fields) for name in own_names)]
            for value, fields in shown.items()
        ]
        show()
        show_table([column, "videos", *own_names], rows, "<>" + "<" * len(own_names))
    if len(fields_by_value) > len(shown):
        show(f"  metrics.jsonl has all {len(fields_by_value)} values of {column}.")
