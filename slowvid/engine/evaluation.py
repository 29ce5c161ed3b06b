"""One validation or test set, ready to be evaluated any number of times."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from slowvid.config import CfgNode, label_heads
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.datasets import Dataset
from slowvid.datasets.identity.content import identify_on_all_ranks
from slowvid.datasets.loading.loader import Loader
from slowvid.datasets.loading.requests import eval_items, eval_requests
from slowvid.datasets.tables.columns import column_name
from slowvid.meters import Metric, PerHead
from slowvid.meters.fields import FieldOwners
from slowvid.meters.meter import Meter
from slowvid.meters.state import MeterState
from slowvid.models.precision import Precision
from slowvid.runs.files import predictions_path
from slowvid.tasks import Task, build_task
from slowvid.tasks.base import thresholds_of
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, public_name, some_of
from slowvid.utils.files import inert_path, write_csv
from slowvid.utils.plugins import import_class


def build_metrics(task: Task, cfg: CfgNode, split: str) -> list[Metric]:
    """Return the task's metrics for a split, and the metrics that the option `METRICS` names."""
    metrics = [*task.metrics(split), *(_listed_metric(name, cfg) for name in cfg.METRICS)]
    for metric in metrics:
        if isinstance(metric, Metric):
            metric.configure(cfg)
    return metrics


def _listed_metric(name: str, cfg: CfgNode) -> Metric:
    metric_class, heads = import_class(name, "METRICS"), label_heads(cfg)
    if heads and getattr(metric_class, "for_each_head", False):
        return PerHead(heads, lambda head: metric_class())
    return metric_class()


class Evaluation:
    """A data set with the loader, task and meter that `eval_epoch` evaluates it with.

    Args:
        cfg: The config, with this set's overrides from `SETS` applied.
        split: "val" or "test".
        name: The set's name in `VAL.SETS` or `TEST.SETS`, or "" for the only set.
        dataset: The samples.
        precision: The device and the autocast dtype.
    """

    def __init__(
        self, cfg: CfgNode, split: str, name: str, dataset: Dataset, precision: Precision
    ) -> None:
        self.split, self.name, self.dataset, self.precision = split, name, dataset, precision
        self._clips = cfg.VAL.NUM_ENSEMBLE_VIEWS if split == "val" else 1
        if self._clips not in (1, dataset.views):
            raise UserError(
                f"VAL.NUM_ENSEMBLE_VIEWS is {self._clips}, but this task's {self.title} set "
                "chooses its own clips. Leave it unset."
            )
        self.task = build_task(cfg)
        self.thresholds = thresholds_of(self.task)
        self.meter = Meter(build_metrics(self.task, cfg, split), dataset.views, split=split)
        self.loader = Loader([dataset], cfg, split, precision.device)
        self.log_every = cfg.LOG_PERIOD if split == "val" and cfg.LOG_UNIT == "step" else 0
        self.allows_overlap = cfg.DATA.ALLOW_OVERLAP

        def option(key: str) -> Any:
            return split_option(cfg, split, key)

        # BATCH_SIZE counts a machine's clips, and all views of a video go into the same batch.
        videos_per_machine = max(option("BATCH_SIZE") // dataset.views, 1)
        multiple = videos_per_machine * cfg.NUM_SHARDS if option("DROP_LAST") else 1
        #: The indices of the samples that are evaluated, by all ranks together.
        self.items = eval_items(
            len(dataset), cfg.RNG_SEED, option("SHUFFLE"), option("MAX_SAMPLES"), multiple
        )
        if not self.items:
            raise UserError(
                f"The {self.title} set has {len(dataset)} samples, and a batch needs {multiple}."
            )
        videos_per_rank = max(videos_per_machine // procs_per_machine(cfg), 1)
        #: For each of this rank's batches, the samples that the loader is to read.
        self.requests = list(
            eval_requests(self.items, videos_per_rank, du.get_rank(), du.get_world_size())
        )
        #: The columns by which the metrics are broken down.
        self.metrics_by = [column_name(str(name)) for name in cfg.METRICS_BY]
        self._check_metrics_by()

    @property
    def title(self) -> str:
        """The set's name in messages, such as "val" or "night test"."""
        return f"{self.name} {self.split}".strip()

    @property
    def labels(self) -> dict[str, str]:
        """The fields that mark a log record as belonging to this set."""
        return {"set": self.name} if self.name else {}

    @functools.cached_property
    def identities(self) -> np.ndarray:
        """The content hashes of the evaluated videos, with a row for each of `items`.

        The ranks share the work of hashing, so all ranks must take part in the first access.
        """

        def files_of(position: int) -> Sequence[str]:
            return self.dataset.media(self.items[position])

        return identify_on_all_ranks(files_of, len(self.items))

    def content_hash(self) -> str:
        """Return a hash of the set's videos, their labels and the number of validation clips."""
        content = self.dataset.fingerprint().encode() + self.identities[:, 0].tobytes()
        content += bytes(self._clips - 1)  # One zero byte for each clip after the first.
        return hashlib.sha256(content).hexdigest()[:12]

    def groups(self, total: MeterState) -> list[str]:
        """Return the group, such as the subject or recording, of each video in `total`."""
        return [self.dataset.group_of(index) for index in total.ids]

    def breakdown_columns(self, total: MeterState) -> dict[str, list[str]]:
        """Return, for each column in `METRICS_BY`, its value for each video in `total`."""
        if not self.metrics_by:
            return {}
        rows = [self._cells_of(index) for index in total.ids]
        return {name: [cells.get(name, "") for cells in rows] for name in self.metrics_by}

    def _cells_of(self, index: int) -> dict[str, str]:
        """Return what an item can be broken down by: its group, and the columns of its list."""
        info = self.dataset.sample_info(index)
        columns = {column_name(name): str(cell) for name, cell in info["columns"].items()}
        return {"group": public_name(info["group"]), **columns}

    def _check_metrics_by(self) -> None:
        if not self.metrics_by:
            return
        if not self.meter.metrics:
            raise UserError(f"METRICS_BY has no effect: the {self.title} set has no metrics.")
        known = self._cells_of(self.items[0])
        if unknown := [name for name in self.metrics_by if name not in known]:
            raise UserError(
                f"METRICS_BY: the {self.title} set has no column {some_of(unknown)}. Choose from "
                f"{', '.join(known)}, or add the column to a list that has a header."
            )

    def save_results(self, total: MeterState, folder: str) -> None:
        """Write the predictions table, with a row per video, and let each metric save its files."""
        names = [self.dataset.name(index) for index in total.ids]
        columns: dict[str, Any] = {"video": [inert_path(public_name(name)) for name in names]}
        groups = self.groups(total)
        if groups != names:
            columns["group"] = [public_name(group) for group in groups]
        for name, values in self.breakdown_columns(total).items():
            columns[f"by_{name}"] = values
        owners = FieldOwners(reserved=(*columns, "group", "fold"), kind="table column")
        for metric, table in zip(self.meter.metrics, total.tables, strict=True):
            if isinstance(metric, Metric) and table is not None:
                metric_columns = metric.columns(table)
                owners.add(metric, metric_columns)  # Raises if two metrics name a column alike.
                columns.update(metric_columns)
                metric.save(table, folder)
        path = predictions_path(folder, self.name)
        write_csv(path, list(columns), zip(*columns.values(), strict=True))
