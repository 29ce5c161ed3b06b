"""The tables of a test's metrics for each value of a column in `METRICS_BY`."""

from typing import Any, NamedTuple

from slowvid.report.tables import format_value
from slowvid.results.runs import SavedRun
from slowvid.utils.types import Record

_MAX_ROWS = 200


class BreakdownTable(NamedTuple):
    """A table with a row for each value of a column, and a column for each metric."""

    title: str
    header: list[str]
    rows: list[list[Any]]


def breakdown_tables(
    run: SavedRun, test_record: Record, prefixes: tuple[str, ...]
) -> list[BreakdownTable]:
    """Return a table for each column, with the metrics whose names start with one of `prefixes`."""
    tables = []
    for column, fields_by_value in test_record.get("metrics_by", {}).items():
        names = {
            name
            for fields in fields_by_value.values()
            for name, value in fields.items()
            if run.is_worth_showing(name, value) and name.startswith(prefixes)
        }
        # An error says nothing that its accuracy does not.
        shown = sorted(name for name in names if f"{name.removesuffix('_err')}_acc" not in names)
        rows = [
            [value, fields.get("num_videos"), *(_with_interval(fields, name) for name in shown)]
            for value, fields in fields_by_value.items()
        ]
        title = f"By {column}, with 95% confidence intervals"
        if len(rows) > _MAX_ROWS:
            title += f": the first {_MAX_ROWS} of {len(rows)} values"
        tables.append(BreakdownTable(title, [column, "videos", *shown], rows[:_MAX_ROWS]))
    return tables


def _with_interval(fields: Record, name: str) -> str:
    text = format_value(fields.get(name))
    if f"{name}_low" not in fields:
        return text
    low, high = fields[f"{name}_low"], fields.get(f"{name}_high")
    return f"{text} ({format_value(low)} to {format_value(high)})"
