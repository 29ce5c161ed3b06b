"""The base class of metrics. A metric is a pure function of a table with one row per sample."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from slowvid.config import CfgNode
from slowvid.meters.statistics import Statistic
from slowvid.utils.types import Batch, Output

#: Maps a column's name to one entry per sample. A column is a CPU tensor with the samples along its
#: first dimension, or a list if `Metric.rows` returned a list.
Table = dict[str, Any]


class Metric:
    """Base class of metrics. A subclass needs to implement only `rows` and `compute`.

    A metric keeps no state and does no distributed communication. The meter calls `rows` on every
    batch, concatenates the results of all batches and ranks into one table, and passes the table to
    `compute`. So the result does not depend on the batch size or the number of ranks.

    Example:
        class Confidence(Metric):
            higher_is_better = ["confidence"]

            def rows(self, out, batch):
                return {"top_score": out.values["scores"].amax(dim=1)}

            def compute(self, table):
                return {"confidence": table["top_score"].mean()}
    """

    #: The splits on which the metric is computed. ["val", "test"] keeps it out of training.
    splits: Sequence[str] = ("train", "val", "test")

    #: Whether, when `METRICS` lists it for a model with several heads, the metric is computed for
    #: each head as for a single-label classifier. Otherwise it gets the scores of all heads.
    for_each_head = False

    #: How the metric appears in the log entries written during an epoch. None leaves it out.
    #: "window" logs its value over the steps since the previous entry. "running" logs its value
    #: over this rank's samples so far, as `<field>_this_rank`.
    in_iterations: Literal["window", "running"] | None = None

    #: The names of the log fields that improve downwards or upwards, for `TRAIN.BEST_METRIC`.
    #: Common names, such as `top1_err`, `mae` and `mean_class_acc`, need not be listed.
    lower_is_better: Sequence[str] = ()
    higher_is_better: Sequence[str] = ()

    #: The log fields of a metric that is used only for testing. They are reserved from the start of
    #: training, so that a name clash with another metric is reported early.
    field_names: Sequence[str] = ()

    def configure(self, cfg: CfgNode) -> None:
        """Read any settings that the metric needs. This is called before the first `rows`.

        Args:
            cfg: The run's config, with the class names filled in.
        """

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        """Extract from one batch the per-sample values that `compute` needs.

        This runs at every step, so avoid calls that wait for the GPU, such as `.item()`.

        Args:
            out: The output of the task's step. For classification, `out.values["scores"]` is
                N x classes.
            batch: The batch of N samples. For classification, `batch["label"]` has the shape N.
                `batch["sample_info"]` is a list of N dicts that say what each sample is. Each has
                the keys of `Dataset.sample_info`, such as "video", "group" and "columns", and
                "split", which is "train", "val" or "test".

        Returns:
            A mapping from column names to tensors of N x ..., or to lists of N items. The items
            must be tensors or plain Python values, because they may be saved in a checkpoint.
        """
        raise NotImplementedError

    def compute(self, table: Table) -> Mapping[str, Any]:
        """Compute the metric over a whole epoch or test.

        Args:
            table: The columns that `rows` returned, concatenated over all batches and ranks, on the
                CPU. Each sample appears once, in a fixed order.

        Returns:
            A mapping from log field names to values. Tensors and arrays are logged as plain numbers
            or lists. Use None for an undefined value.
        """
        raise NotImplementedError

    def compute_partial(self, table: Table) -> Mapping[str, Any]:
        """Compute the metric over a part of the samples.

        This is called for log entries during an epoch (see `in_iterations`), and for each value of
        a column in `METRICS_BY`. The default calls `compute`. Override this if `compute` warns
        about too little data.

        Args:
            table: As for `compute`, but with only some of the epoch's samples.

        Returns:
            A mapping from log field names to values.
        """
        return self.compute(table)

    def with_intervals(self, table: Table) -> Mapping[str, Statistic]:
        """Say which log fields get a 95% confidence interval in a test. By default, none does.

        Args:
            table: As for `compute`, with S samples.

        Returns:
            A mapping from log field names to functions. Each function takes a NumPy array of
            bootstrap sample weights, draws x S, and returns the field's value for each draw.
            `slowvid/meters/statistics.py` has such functions for common metrics.
        """
        return {}

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        """Return further columns for test_predictions.csv. By default there are none.

        Args:
            table: As for `compute`.

        Returns:
            A mapping from column names to sequences with one value per sample of the table.
        """
        return {}

    def save(self, table: Table, folder: str) -> None:
        """Write any further files after a test. This is called on rank 0 only.

        Args:
            table: As for `compute`.
            folder: A temporary local folder. Its files are then copied into `OUTPUT_DIR`.
        """
