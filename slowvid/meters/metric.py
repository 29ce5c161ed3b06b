"""What a metric is: a pure function of a table with one row per sample."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from slowvid.config import CfgNode
from slowvid.meters.statistics import Statistic
from slowvid.utils.types import Batch, Output

#: Columns by name. Each is a CPU tensor, or a list if `rows` gave one, with an entry per sample.
Table = dict[str, Any]


class Metric:
    """Has no state and knows nothing of ranks. Only `rows` and `compute` need writing."""

    #: What iteration records show: nothing, the value over the steps since the last record
    #: ("window"), or over this rank's samples so far ("running", as `<field>_this_rank`).
    in_iterations: Literal["window", "running"] | None = None

    #: Which way its fields improve, for `TRAIN.BEST_METRIC`. Usual names, such as `top1_err`,
    #: `mae` and `mean_class_acc`, speak for themselves.
    lower_is_better: Sequence[str] = ()
    higher_is_better: Sequence[str] = ()

    #: The fields of a metric that only tests use. No other metric may log them, even in training.
    field_names: Sequence[str] = ()

    def configure(self, cfg: CfgNode) -> None:
        """Learn what is needed of the config, such as the classes, before any rows are taken."""

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        """Return a small record of each of the N samples: tensors N x ..., or lists of N items.

        Items are tensors or plain Python values, since a checkpoint may have to hold them.
        This runs on the device at every step, so avoid `.item()` and the like.
        """
        raise NotImplementedError

    def compute(self, table: Table) -> Mapping[str, Any]:
        """Return log fields from the rows of all ranks: each sample once, in a fixed order."""
        raise NotImplementedError

    def compute_partial(self, table: Table) -> Mapping[str, Any]:
        """Like `compute`, for an iteration record, where a lack of data is no cause to warn."""
        return self.compute(table)

    def with_intervals(self, table: Table) -> Mapping[str, Statistic]:
        """Return those of its fields that get an interval in a test. See `statistics.py`."""
        return {}

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        """Return columns for test_predictions.csv, each with a value per row of the table."""
        return {}

    def save(self, table: Table, folder: str) -> None:
        """Write any further files after a test. It is called on the master only.

        `folder` is a temporary local folder, whose files are then copied into `OUTPUT_DIR`.
        """
