"""Records how the groups in the lists of a prepared copy or of a fold were first found.

Such a list has a `group` column even if its groups are sub-folders or lone videos. Without this
record, the column would be taken for the user's, and results would claim too much about it.
"""

import json
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slowvid.datasets.catalog.groups import DECLARED_BY_COLUMN, group_key
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, is_file, read_json

#: This file lies beside the lists that it describes.
GROUP_ORIGINS_FILE = "group_origins.json"


class GroupOrigins(NamedTuple):
    """The origin of the groups in one list that slowvid wrote."""

    #: The kind of each group, such as "sub-folders" or "videos", by its `group_key`.
    kinds: Mapping[str, str]
    #: The kinds of group that were all found, each with the column or pattern that found them.
    rules: Mapping[str, str]

    @classmethod
    def of(cls, groups: Iterable[tuple[str, str]], rules: Mapping[str, str]) -> "GroupOrigins":
        """Describe `groups`, which are pairs of a name and a kind."""
        kinds: dict[str, str] = {}
        for group, kind in groups:
            # A lone video may have been merged into a larger group, whose kind then counts.
            if kinds.get(group_key(group), "videos") == "videos":
                kinds[group_key(group)] = kind
        return cls(kinds, dict(rules))

    def kind_of(self, group: str) -> str:
        """Return a group's kind. A group that the user has added to the list is a listed group."""
        return self.kinds.get(group_key(group), DECLARED_BY_COLUMN)


def write_group_origins(folder: str, origins_by_list: Mapping[str, GroupOrigins]) -> None:
    """Save the origins of the groups of the lists in `folder`, which are given by file name."""
    content = {name: origins._asdict() for name, origins in origins_by_list.items()}
    with atomic_write(os.path.join(folder, GROUP_ORIGINS_FILE), "w") as file:
        json.dump(content, file, indent=1)


def read_group_origins(list_path: str) -> GroupOrigins | None:
    """Return the origin of a list's groups, or None if slowvid did not write its group column."""
    folder, list_name = os.path.split(list_path)
    path = os.path.join(folder, GROUP_ORIGINS_FILE)
    if not is_file(path):
        return None
    try:
        entry = read_json(path).get(list_name)
        return GroupOrigins(dict(entry["kinds"]), dict(entry["rules"])) if entry else None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path} is damaged. Repeat the `prepare` or `crossval` command that wrote it."
        ) from None
