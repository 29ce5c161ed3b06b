"""Turning a test's prediction table into the results of its kind of task."""

from collections.abc import Sequence
from typing import Literal

from slowvid.results.classification import ClassificationResults, read_classification
from slowvid.results.regression import RegressionResults, read_regression
from slowvid.results.runs import SavedRun
from slowvid.results.timelines import Timeline, read_timelines
from slowvid.utils.heads import LabelHead, heads_in
from slowvid.utils.types import Record

#: What a prediction table holds. A localisation test has a timeline for each video.
Predictions = ClassificationResults | RegressionResults | list[Timeline]

_TableKind = Literal["single-label", "multi-label", "regression", "localisation"]

# The columns that each kind of table has, beside "video".
_REQUIRED_COLUMNS: dict[_TableKind, set[str]] = {
    "regression": {"label_0"},
    "multi-label": {"labels", "predictions"},
    "single-label": {"label", "prediction"},
    "localisation": {"true_events"},
}
# For a task that predicts scores, the kind of table by the task's `target_kind`.
_KIND_BY_TARGET: dict[str, _TableKind] = {
    "one label": "single-label",
    "several labels": "multi-label",
    "numbers": "regression",
}


def tested_heads(run: SavedRun, set_name: str) -> list[LabelHead]:
    """Return the heads of a tested model that has several, and otherwise none."""
    target_kind = run.latest("test_final").get(set_name, {}).get("target_kind")
    return heads_in(run.configured_class_names()) if target_kind == "one label per head" else []


def read_predictions(
    run: SavedRun, set_name: str, head: LabelHead | None = None
) -> Predictions | None:
    """Return a test set's results, or None if the task's table is of no known kind.

    Of a model with several heads, these are the results of `head`.

    Raises:
        UnreadableTable: The table is missing or damaged.
    """
    table = run.folder.predictions(set_name)
    if head:
        names = ["label", "prediction", f"score_{len(head.class_names) - 1}"]
        if not {f"{head.name}_{name}" for name in names}.issubset(table.columns):
            return None
        return read_classification(run, set_name, table, multi_label=False, head=head)
    kind = _table_kind(run.latest("test_final").get(set_name, {}), table.columns)
    # A subclass of a task may have replaced the metric that writes the usual columns.
    if kind is None or not _REQUIRED_COLUMNS[kind].issubset(table.columns):
        return None
    if kind == "localisation":
        return read_timelines(table)
    if kind == "regression":
        return read_regression(run, table)
    return read_classification(run, set_name, table, multi_label=kind == "multi-label")


def _table_kind(test_record: Record, columns: Sequence[str]) -> _TableKind | None:
    predicts = test_record.get("predicts")
    if predicts == "segments":
        return "localisation"
    if predicts == "boxes":
        return None
    if predicts == "scores" and str(test_record.get("target_kind")) in _KIND_BY_TARGET:
        return _KIND_BY_TARGET[test_record["target_kind"]]
    # Older runs did not record their kind, and a task need not declare one: a pre-training task
    # may still test by k-NN classification. Only the columns can tell then.
    for kind, required in _REQUIRED_COLUMNS.items():
        if required.issubset(columns):
            return kind
    return None
