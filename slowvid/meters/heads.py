"""Metrics of a model with several heads.

They read `out.values["scores"]` and `batch["label"]`, both N x classes of all heads. A label has
a 1 at the true class of each head.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.config import CfgNode, LabelHead, with_keys
from slowvid.meters.classification import TopK
from slowvid.meters.metric import Metric, Table
from slowvid.meters.statistics import Statistic
from slowvid.utils.types import Batch, Output


class PerHead(Metric):
    """Computes a metric of single-label classification for each head.

    Each copy of the metric sees only its head's scores, N x the head's classes, and N class indices
    as the labels. Its log fields, table columns and files get the head's name in front, as in
    `verb_top1_acc`.

    Args:
        heads: The heads to compute the metric for. There must be at least one.
        build_metric: Returns a new metric for a head.
    """

    def __init__(
        self, heads: Sequence[LabelHead], build_metric: Callable[[LabelHead], Metric]
    ) -> None:
        self._parts = [(head, build_metric(head)) for head in heads]
        #: The first head's copy of the metric.
        self.wrapped = self._parts[0][1]
        self.splits, self.in_iterations = self.wrapped.splits, self.wrapped.in_iterations
        self.field_names = self._names(lambda metric: metric.field_names)
        self.lower_is_better = self._names(lambda metric: metric.lower_is_better)
        self.higher_is_better = self._names(lambda metric: metric.higher_is_better)

    def configure(self, cfg: CfgNode) -> None:
        """Give each copy a config whose classes are those of its head."""
        for head, metric in self._parts:
            names = list(head.class_names)
            metric.configure(
                with_keys(cfg, {"MODEL.CLASS_NAMES": names, "MODEL.NUM_CLASSES": len(names)})
            )

    def rows(self, out: Output, batch: Batch) -> dict[str, Any]:
        """Return the columns of all copies, each named "HEAD=COLUMN"."""
        columns = {}
        for head, metric in self._parts:
            values = {**out.values, "scores": out.values["scores"][:, head.outputs]}
            head_batch = {**batch, "label": batch["label"][:, head.outputs].argmax(1)}
            for name, column in metric.rows(Output(out.scalars, values), head_batch).items():
                columns[f"{head.name}={name}"] = column
        return columns

    def compute(self, table: Table) -> dict[str, Any]:
        """Return the log fields of all heads."""
        return self._merged(table, lambda metric, own: metric.compute(own))

    def compute_partial(self, table: Table) -> dict[str, Any]:
        """Return the log fields of all heads, for a part of the samples."""
        return self._merged(table, lambda metric, own: metric.compute_partial(own))

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        """Return the bootstrap statistics of all heads."""
        return self._merged(table, lambda metric, own: metric.with_intervals(own))

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        """Return the columns that all heads add to test_predictions.csv."""
        return self._merged(table, lambda metric, own: metric.columns(own))

    def save(self, table: Table, folder: str) -> None:
        """Let each copy write its files, and put the head's name in front of theirs."""
        for head, metric in self._parts:
            earlier_files = set(os.listdir(folder))
            metric.save(_table_of(head, table), folder)
            for name in set(os.listdir(folder)) - earlier_files:
                os.rename(os.path.join(folder, name), os.path.join(folder, f"{head.name}_{name}"))

    def _names(self, names_of: Callable[[Metric], Iterable[str]]) -> list[str]:
        return [f"{head.name}_{name}" for head, metric in self._parts for name in names_of(metric)]

    def _merged(
        self, table: Table, method: Callable[[Metric, Table], Mapping[str, Any]]
    ) -> dict[str, Any]:
        return {
            f"{head.name}_{name}": value
            for head, metric in self._parts
            for name, value in method(metric, _table_of(head, table)).items()
        }


class JointAccuracy(Metric):
    """Logs how often all heads are right at once, in percent.

    The error is `joint_top1_err`, and the accuracy `joint_top1_acc`.

    Args:
        heads: The model's heads.
        accuracy: Whether to log the accuracy, with its confidence interval, beside the error.
    """

    in_iterations = "window"

    def __init__(self, heads: Sequence[LabelHead], accuracy: bool = False) -> None:
        self._top1 = TopK([1], accuracy)
        self._top1_by_head = PerHead(heads, lambda head: self._top1)
        self.field_names = [f"joint_{name}" for name in self._top1.field_names]

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        """Return the column `place`, of shape N, which is 0 only where every head is right."""
        places_by_head = self._top1_by_head.rows(out, batch).values()
        return {"place": torch.stack(list(places_by_head)).amax(0)}

    def compute(self, table: Table) -> dict[str, float]:
        """Return `joint_top1_err`, and `joint_top1_acc` if `accuracy` is set."""
        return {f"joint_{name}": value for name, value in self._top1.compute(table).items()}

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        """Return the bootstrap statistic of the accuracy."""
        return {f"joint_{name}": value for name, value in self._top1.with_intervals(table).items()}


def _table_of(head: LabelHead, table: Table) -> Table:
    """Return the columns that `PerHead.rows` gave for one head, under their own names."""
    prefix = f"{head.name}="
    return {
        name.removeprefix(prefix): column
        for name, column in table.items()
        if name.startswith(prefix)
    }
