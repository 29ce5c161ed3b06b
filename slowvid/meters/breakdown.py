"""Breaking the metrics of an evaluation down by columns of its list, as `METRICS_BY` asks."""

from collections.abc import Mapping, Sequence

from slowvid.meters.meter import Meter
from slowvid.meters.state import MeterState
from slowvid.utils.types import Record


def breakdown_fields(
    meter: Meter,
    total: MeterState,
    columns: Mapping[str, Sequence[str]],
    groups: Sequence[str] | None = None,
    variance_factor: float = 1.0,
) -> Record:
    """Compute every metric separately for the samples that share a value of a column.

    Args:
        meter: Holds the metrics.
        total: The gathered state of a whole evaluation.
        columns: By the name of a column, its value for each sample of `total`.
        groups: The group of each sample. If given, the metrics get confidence intervals.
        variance_factor: See `intervals`.

    Returns:
        The log field `metrics_by`, a nested dict of column, value and metric. Without columns, no
        field.
    """
    metrics_by: dict[str, dict[str, Record]] = {}
    for column, values in columns.items():
        rows_by_value: dict[str, list[int]] = {}
        for row, value in enumerate(values):
            rows_by_value.setdefault(value, []).append(row)
        metrics_by[column] = {}
        for value, rows in sorted(rows_by_value.items()):
            subset = total.select(rows)
            fields = meter.subset_fields(subset)
            if groups is not None:
                subset_groups = [groups[row] for row in rows]
                fields |= meter.interval_fields(subset, subset_groups, variance_factor)
            metrics_by[column][value] = fields
    return {"metrics_by": metrics_by} if metrics_by else {}
