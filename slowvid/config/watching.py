"""Learning which of a user's own keys shape a model, from those that are read as it is built."""

from collections.abc import Iterable, Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.loading import users_keys
from slowvid.config.schema import flatten


class _Watched(CfgNode):
    def __getitem__(self, name: str) -> Any:
        self._note([name])
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Makes `**node` go through `__getitem__`.

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        self._note(self)
        return super().items()

    def values(self) -> Any:
        self._note(self)
        return super().values()

    def _note(self, names: Iterable[str]) -> None:
        if "read" in vars(self):  # A copy has its items before it has this.
            vars(self)["read"].update(vars(self)["prefix"] + name for name in names)


def with_read_tracking(cfg: CfgNode) -> CfgNode:
    """Return a copy that notes what is read of it, if the user has keys of their own."""
    read: set[str] = set()

    def copy(node: CfgNode, prefix: str) -> CfgNode:
        result = _Watched()
        for name, value in node.items():
            result[name] = copy(value, f"{prefix}{name}.") if isinstance(value, CfgNode) else value
        result.__dict__.update(vars(node), read=read, prefix=prefix)
        return result

    return copy(cfg, "") if users_keys(cfg) else cfg


def users_keys_read(cfg: CfgNode, attributes: Iterable[Any]) -> list[str]:
    """A section among a model's `attributes` counts whole, as the model may read it later."""
    if not isinstance(cfg, _Watched):
        return []
    read = set(vars(cfg)["read"])
    for node in (it for it in attributes if isinstance(it, _Watched)):
        read.update(key for key, _ in flatten(node, vars(node)["prefix"]))
    return sorted(read & users_keys(cfg))
