"""Detects name clashes among log fields, so that no metric overwrites another field."""

import re
from collections.abc import Iterable

from slowvid.utils.errors import UserError

#: The log fields that slowvid itself writes, beside the fields of the metrics.
ENGINE_FIELDS = frozenset(
    {
        *("_type", "step", "epoch", "samples_seen", "num_epochs", "iter", "num_iters", "lr"),
        *("set", "split", "scope", "checkpoint", "videos_digest", "kept_apart"),
        *("target_kind", "predicts", "metrics_by"),
        *("num_videos", "num_skipped", "num_groups", "num_folds"),
        *("samples_per_sec", "samples_per_sec_by_rank", "samples_per_sec_worker"),
        *("dt", "dt_data", "dt_net", "eta", "time_diff", "gpu_mem", "RAM"),
    }
)
# Several metrics repeat this config option.
_SHARED_FIELD = "positive_class"
# Matches a field that is derived from another field: an end of a confidence interval (`auc_low`),
# or the lowest error so far (`min_top1_err`).
_DERIVED_FIELD = re.compile(r"(.+)_(?:low|high)|min_(.+_err)")


class FieldOwners:
    """Tracks who writes each name in one log entry or table, and raises `UserError` on a clash.

    Args:
        task_scalars: The names of the scalars that the task's step returns, such as `loss`.
        reserved: The names that slowvid itself writes.
        kind: What the names are called in the error message.
    """

    def __init__(
        self,
        task_scalars: Iterable[str] = (),
        reserved: Iterable[str] = ENGINE_FIELDS,
        kind: str = "log field",
    ) -> None:
        self._kind = kind
        self._owners: dict[str, object] = dict.fromkeys(reserved, "slowvid itself")
        for name in task_scalars:
            if name in ENGINE_FIELDS:
                raise self._clash(name, "the task's step", self._owners[name])
            self._owners[name] = "the task's step"
            if name.startswith("grad_norm_"):  # Each further network also logs a learning rate.
                self._owners[name.replace("grad_norm", "lr", 1)] = "slowvid itself"

    def add(self, metric: object, names: Iterable[str]) -> None:
        """Record that `metric` writes `names`."""
        for name in names:
            owner = self._owners.setdefault(name, metric)
            # `METRICS` may list a built-in metric that the task has too.
            if type(owner) is not type(metric) and name != _SHARED_FIELD:
                raise self._clash(name, metric, owner)

    def check_derived_fields(self, metrics_with_intervals: Iterable[object]) -> None:
        """Check that no field has the name of a derived field. Call this after the last `add`."""
        classes_with_intervals = {type(metric) for metric in metrics_with_intervals}
        for name, owner in self._owners.items():
            match = _DERIVED_FIELD.fullmatch(name)
            if not match:
                continue
            field_with_interval, error_field = match.groups()
            base_owner = self._owners.get(field_with_interval or error_field)
            if base_owner and (error_field or type(base_owner) in classes_with_intervals):
                raise self._clash(name, owner, base_owner)

    def _clash(self, name: str, owner: object, other_owner: object) -> UserError:
        first, second = (
            source if isinstance(source, str) else f"the metric {_class_path(source)}"
            for source in (owner, other_owner)
        )
        return UserError(
            f"The {self._kind} {name!r} is written both by {first} and by {second}, so one would "
            "overwrite the other. Give yours another name."
        )


def _class_path(metric: object) -> str:
    return f"{type(metric).__module__}.{type(metric).__qualname__}"
