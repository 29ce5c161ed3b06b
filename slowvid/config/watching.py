"""Finding which of a user's custom options define a model, by tracking reads as it is built.

A checkpoint records those options, so that loading it with other values can be caught.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.loading import users_keys
from slowvid.config.schema import flatten


class _ReadTrackingNode(CfgNode):
    """A config section that adds the dotted key of each option that is read to a shared set.

    The set and the section's prefix are kept in `vars(self)`, because yacs would turn ordinary
    attributes into config options.
    """

    def __getitem__(self, name: str) -> Any:
        self._record_reads([name])
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Overriding this makes `**node` go through `__getitem__`.

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        self._record_reads(self)
        return super().items()

    def values(self) -> Any:
        self._record_reads(self)
        return super().values()

    def _record_reads(self, names: Iterable[str]) -> None:
        state = vars(self)
        if "read" in state:  # A node that is being copied gets its items before its state.
            state["read"].update(state["prefix"] + name for name in names)


def with_read_tracking(cfg: CfgNode) -> CfgNode:
    """Return a copy of `cfg` that records reads, or `cfg` itself if it has no custom options."""
    read: set[str] = set()

    def copy(node: CfgNode, prefix: str) -> CfgNode:
        result = _ReadTrackingNode()
        for name, value in node.items():
            result[name] = copy(value, f"{prefix}{name}.") if isinstance(value, CfgNode) else value
        result.__dict__.update(vars(node), read=read, prefix=prefix)
        return result

    return copy(cfg, "") if users_keys(cfg) else cfg


def users_keys_read(cfg: CfgNode, attributes: Iterable[Any]) -> list[str]:
    """Return the custom options that were read from `cfg`, a result of `with_read_tracking`.

    `attributes` are the values of the model's attributes. If a config section is among them, all
    of its options count as read, because the model may read them later.
    """
    if not isinstance(cfg, _ReadTrackingNode):
        return []
    read = set(vars(cfg)["read"])
    for attribute in attributes:
        if isinstance(attribute, _ReadTrackingNode):
            read.update(key for key, _ in flatten(attribute, vars(attribute)["prefix"]))
    return sorted(read & users_keys(cfg))
