"""Gives the columns of a video list their roles, by `DATA.COLUMNS` or else by their names."""

import math
import re
from collections.abc import Mapping, Sequence

from slowvid.config import CfgNode
from slowvid.config.defaults.lists import TIME_ROLES, ColumnRole, column_roles
from slowvid.datasets.tables.columns import Header, column_name, find_header
from slowvid.datasets.tables.table import Table, split_cells
from slowvid.utils.errors import UserError

#: What files, folders and cells may call each split.
SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validate", "validation"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names} | {"dev": "val"}

#: The start and end, in seconds, of a row that gives no times.
WHOLE_VIDEO: tuple[float, float] = (0, math.inf)
#: The `end` cell of a span that lasts to the video's end. An empty cell may have been forgotten.
TO_THE_END = "end"


def _name_patterns(names: str) -> list[str]:
    """Turn space-separated column names into patterns in which each underscore is optional."""
    return [name.replace("_", "_?") for name in names.split()]


def _time_patterns(edge: str) -> list[str]:
    """Return patterns for the names of a time column. `edge` matches the words for start or end."""
    unit, prefix = "_(s|secs?|seconds?)", "((clip|segment|action|event)_)?"
    names = [
        f"{prefix}{edge}_time(stamp)?({unit})?",
        f"{prefix}{edge}{unit}",
        f"(t|time|timestamp)_{edge}",
        f"{prefix}{edge}",  # This comes last, because a bare `start` may count frames.
    ]
    return _name_patterns(" ".join(names))


_STARTS, _ENDS = "(start|begin|onset)", "(end|stop|offset)"
# If a header has several names for one column, the first name here is used.
_COLUMNS = {
    "path": _name_patterns(
        "path file_path video_path clip_path frame_dir file_name file video_file f_name "
        "video_name clip_name video clip url youtube_id video_id clip_id name id"
    ),
    "label": _name_patterns(
        "label labels class class_name label_name class_id label_id class_index category target "
        "action tag y"
    ),
    "start": _time_patterns(_STARTS),
    "end": _time_patterns(_ENDS),
    "split": _name_patterns("split subset (data|dataset)_split split_name"),
}
# These names have other uses too, so such a column counts only if it holds a split's name.
_MAYBE_SPLIT = re.compile("set|partition|phase|stage|mode|usage|fold|(data_?)?set(_?type)?|type")
_EDGE, _UNIT = f"({_STARTS}|{_ENDS}|first|last)", "(frames?|ms|msec|milliseconds|idx|index|pts)"
# Time columns in another unit than seconds, such as `start_frame`.
_OTHER_TIMES = re.compile(rf"(\w+_)?({_EDGE}_?(time_?)?{_UNIT}|{_UNIT}_?{_EDGE})(_\w+)?")
_NUMBERED_LABEL = re.compile(r"(label|class|action|tag)s?_?\d+")
# slowvid writes this before a further column whose name would give it a meaning in the new list.
KEPT_COLUMN_PREFIX = "list_column_"
# The ends of the names of time columns that say their unit.
_UNIT_NAMES = {
    "frame": re.compile(r".*frames?(_?(idx|index|number|num|no))?|frames?_?[a-z]+"),
    "ms": re.compile(r".*(ms|msec|milliseconds)"),
    "seconds": re.compile(r".*_(s|secs?|seconds?)|.*(secs?|seconds?)"),
}


class BadRow(Exception):
    """A row cannot be read. The two arguments are what is wrong and how to fix it."""


def roles_of(cfg: CfgNode) -> dict[str, ColumnRole]:
    """Return the roles that `DATA.COLUMNS` gives, by the normalised names of the columns."""
    return {column_name(header): role for header, role in column_roles(cfg).items()}


def list_header(
    table: Table,
    separators: Sequence[str],
    roles: Mapping[str, ColumnRole],
    label_columns: Sequence[str] = (),
) -> Header | None:
    """Return a video list's header, or None if the list has none.

    Args:
        table: The list.
        separators: The separators that it may have.
        roles: The roles that are given to columns, by their normalised names.
        label_columns: The columns from which the config takes its labels or targets, if any.

    Raises:
        UserError: A column would change what the rows mean, but cannot be read.
    """
    line, text = next(table.lines(), (0, ""))
    for separator in separators:
        # pandas writes this header for columns without names, perhaps after its index column.
        cells = split_cells(text, separator)
        if line == 1 and separator != " " and cells in (["0", "1"], ["", "0", "1"]):
            return assumed_header([*cells[:-2], "path", "label"], separator, line, text)
    header = find_header(table, _patterns_with(roles), ["path"], separators)
    if header is None:
        return None
    where, indices = table.at(header.line), header.indices
    given = _given_roles(header, roles, where)
    if "span" in given or (is_kinetics(header) and "start" not in given):
        # Kinetics' files are already cut at the times that its tables give.
        indices.pop("start", None)
        indices.pop("end", None)
    if "duration" in given:
        indices.pop("end", None)
    free_names = [
        name for name in header.names if not (name in roles or name.startswith(KEPT_COLUMN_PREFIX))
    ]
    if "split" not in indices:
        first_row = next((text for line, text in table.lines() if line > header.line), "")
        cells = split_cells(first_row, header.separator)
        for index, (name, cell) in enumerate(zip(header.names, cells, strict=False)):
            if name in free_names and _MAYBE_SPLIT.fullmatch(name) and split_named(cell):
                indices.setdefault("split", index)
    if not is_kinetics(header):
        _complete_time_columns(header, free_names, where)
    if not label_columns and "label" not in given:
        _check_label_columns(header, free_names, where)
    return header


def time_units(header: Header, roles: Mapping[str, ColumnRole]) -> dict[str, str]:
    """Return the unit of each of the `TIME_ROLES` that a list has, or "" where nothing says it."""
    units = {}
    for role in TIME_ROLES:
        if role in header.indices:
            name = header.names[header.indices[role]]
            if name in roles:
                units[role] = roles[name].unit
            else:
                named = (unit for unit, pattern in _UNIT_NAMES.items() if pattern.fullmatch(name))
                units[role] = next(named, "")
    return units


def columns_option(roles: Mapping[str, str]) -> str:
    """Return the override that gives these roles to columns, as it is typed in a shell."""
    return f"DATA.COLUMNS '[{', '.join(f'{name}={role}' for name, role in roles.items())}]'"


def assumed_header(names: list[str], separator: str, line: int = 0, text: str = "") -> Header:
    """Return a header for a list whose columns are known but are not named in the file."""
    indices = {name: index for index, name in enumerate(names) if name in _COLUMNS}
    return Header(line, text, separator, names, indices)


def further_columns(header: Header) -> dict[str, int]:
    """Return the index of each named column beside the path, the span, the split and `group`."""
    if not header.text:  # The names were assumed.
        return {}
    taken = {header.indices.get(column) for column in ("path", "split", *TIME_ROLES)}
    columns: dict[str, int] = {}
    for index, name in enumerate(header.names):
        is_group = name == "group" and index == header.indices.get("group")
        if name and index not in taken and not is_group:
            columns.setdefault(name.removeprefix(KEPT_COLUMN_PREFIX), index)
    return columns


def header_cell_for(name: str) -> str:
    """Return the header cell under which a further column reads back as `name`, and as no other."""
    patterns = [pattern for patterns in _COLUMNS.values() for pattern in patterns]
    patterns += [_MAYBE_SPLIT.pattern, _OTHER_TIMES.pattern, _NUMBERED_LABEL.pattern]
    patterns += ["group", r"\d+"]
    has_meaning = any(re.fullmatch(pattern, name) for pattern in patterns)
    return KEPT_COLUMN_PREFIX + name if has_meaning else name


def is_kinetics(header: Header) -> bool:
    """Whether this is the header of Kinetics' published annotation tables."""
    names = {name.replace("_", "") for name in header.names}
    return names >= {"youtubeid", "timestart", "timeend"}


def split_named(word: str) -> str:
    """Return "train", "val" or "test" if `word` names that split, and else an empty string."""
    return _SPLIT_OF.get(word.strip().lower(), "")


def _patterns_with(roles: Mapping[str, ColumnRole]) -> dict[str, list[str]]:
    """Return the patterns for each role's name. A column that is given a role can have no other."""
    not_given = f"(?!(?:{'|'.join(map(re.escape, roles))})$)" if roles else ""
    patterns = {role: [not_given + name for name in names] for role, names in _COLUMNS.items()}
    for name, (role, _) in roles.items():
        if role != "ignore":
            patterns.setdefault(role, []).insert(0, re.escape(name))
    return patterns


def _given_roles(header: Header, roles: Mapping[str, ColumnRole], where: str) -> set[str]:
    """Return the roles that are given to columns of this header. Each may have one column."""
    name_of_role: dict[str, str] = {}
    for name in header.names:
        if name in roles and roles[name].name != "ignore":
            role = roles[name].name
            if name_of_role.setdefault(role, name) != name:
                raise UserError(
                    f"{where}: DATA.COLUMNS gives both {name_of_role[role]} and {name} the role "
                    f"{role}, which one column can have."
                )
    return set(name_of_role)


def _complete_time_columns(header: Header, free_names: Sequence[str], where: str) -> None:
    """Take frames or milliseconds if there are no other times, and refuse half of a span."""
    names, indices = header.names, header.indices
    other_times = [name for name in free_names if _OTHER_TIMES.fullmatch(name)]
    if "span" in indices or ("start" in indices and indices.keys() & {"end", "duration"}):
        return
    time_columns = [names[indices[role]] for role in TIME_ROLES if role in indices]
    if not time_columns and len(other_times) == 2:
        starts = [name for name in other_times if re.search(f"{_STARTS}|first", name)]
        ends = [name for name in other_times if re.search(f"{_ENDS}|last", name)]
        has_units = any(
            all(_UNIT_NAMES[unit].fullmatch(name) for name in other_times)
            for unit in ("frame", "ms")
        )
        if has_units and len(starts) == len(ends) == 1 and starts != ends:
            indices.update(start=names.index(starts[0]), end=names.index(ends[0]))
            return
    if time_columns := time_columns + other_times:
        ignored = columns_option(dict.fromkeys(time_columns, "ignore"))
        raise UserError(
            f"{where}: cannot tell the part of a video from {' and '.join(time_columns)}. A span "
            "needs a start, and an end or a duration. Give two columns these roles, as in "
            f"{columns_option({'NAME': 'start', 'OTHER_NAME': 'duration'})}, or the roles "
            f"start_frame and end_frame. If the files are already cut, set {ignored}."
        )


def _check_label_columns(header: Header, free_names: Sequence[str], where: str) -> None:
    """Raise an error for label columns that would otherwise be ignored."""
    names, indices = header.names, header.indices
    label_columns = [names[indices["label"]]] if "label" in indices else []
    label_columns += [name for name in free_names if _NUMBERED_LABEL.fullmatch(name)]
    if len(label_columns) > 1:
        raise UserError(
            f"{where}: the columns {' and '.join(label_columns)} give a row several labels, and a "
            f"list has one. Choose one, as in {columns_option({label_columns[0]: 'label'})}. For "
            "multi-label data, write all labels of a row into one column, as in run|jump."
        )
