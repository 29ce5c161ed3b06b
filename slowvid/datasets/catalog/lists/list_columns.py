"""Decides what each column of a list holds, and refuses a list that leaves this in doubt."""

import functools
from collections.abc import Callable, Iterator, Sequence

from slowvid.config import CfgNode
from slowvid.config.defaults.heads import label_columns
from slowvid.config.defaults.lists import TIME_ROLES
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.annotations.table import AnnotationTable
from slowvid.datasets.catalog.lists.ambiguity import other_time_unit, suspicious_columns
from slowvid.datasets.catalog.lists.cells import (
    KEPT_COLUMN_PREFIX,
    columns_option,
    further_columns,
    is_kinetics,
    list_header,
    roles_of,
    time_units,
)
from slowvid.datasets.catalog.lists.predictions import predicted_label_column
from slowvid.datasets.catalog.lists.times import SpanReader, read_seconds, split_range
from slowvid.datasets.tables.columns import column_name
from slowvid.datasets.tables.numbers import EITHER_MARK, decimal_mark
from slowvid.datasets.tables.sheets import SheetTable
from slowvid.datasets.tables.table import Table, cell_at, split_cells
from slowvid.utils.errors import UserError

_UNIT_WORDS = {"minutes": "minutes", "minutes_seconds": "minutes and seconds"}


class ListColumns:
    """The columns of one list. Those that a row needs are in `header.indices`, under their keys.

    Args:
        table: The list.
        separators: The separators that it may have.
        cfg: The config, whose `DATA` options give columns their roles.

    Raises:
        UserError: The list lacks a column that the config names, or has an unused column that
            seems to change what its rows mean.
    """

    def __init__(self, table: Table, separators: Sequence[str], cfg: CfgNode) -> None:
        self._table, self._cfg = table, cfg
        self._roles = table.roles if isinstance(table, AnnotationTable) else roles_of(cfg)
        heads = label_columns(cfg)
        #: None if the list has no header.
        self.header = list_header(table, separators, self._roles, heads or cfg.DATA.TARGET_COLUMNS)
        #: The keys of the regression targets' columns.
        self.target_keys = [f"target {name}" for name in cfg.DATA.TARGET_COLUMNS]
        for key, name in zip(self.target_keys, cfg.DATA.TARGET_COLUMNS, strict=True):
            self._add_column(key, str(name), required_by="DATA.TARGET_COLUMNS")
        for name in heads:
            column = self._predicted_column(f"{column_name(name)}_", unless=name) or name
            self._add_column(f"head {name}", column, required_by="DATA.LABEL_COLUMNS")
        if self.header and "label" not in self.header.indices:
            self._add_column("label", self._predicted_column(""))
        group_column = cfg.DATA.GROUP_COLUMN
        if group_column not in ("", "group"):
            self._add_column("group", group_column, required_by="DATA.GROUP_COLUMN")
        elif group_column and group_column not in self._roles:  # The default column is optional.
            self._add_column("group", group_column)

        #: The index of each column that metrics can read, by its name.
        self.further: dict[str, int] = {}
        #: The decimal separator of the times and targets, as `decimal_mark` gives it.
        self.decimal_mark = EITHER_MARK
        #: Reads the rows' spans. None if the list has no times.
        self.spans: SpanReader | None = None
        if self.header is None:
            return
        self._used = set(self.header.indices.values())
        self.further = further_columns(self.header)
        units = time_units(self.header, self._roles)
        if cfg.DATA.STRICT_TABLES:
            self._refuse_suspicious_columns(has_spans=bool(units) or is_kinetics(self.header))
            if not isinstance(table, AnnotationTable):
                self.decimal_mark = decimal_mark(self._numeric_cells(), self.header.separator)
        if units:
            self.spans = SpanReader(units, self.decimal_mark, cfg)
        self.header.indices.update({f"column {name}": i for name, i in self.further.items()})

    @property
    def names(self) -> set[str]:
        """The normalised names of all columns and tiers to which `DATA.COLUMNS` can give a role."""
        tiers = self._table.tiers if isinstance(self._table, AnnotationTable) else set()
        return tiers.union(self.header.names if self.header else ())

    def describe(self) -> str:
        """Say which column has which role, or return "" for a list without a header."""
        header = self.header
        if not (header and header.text):
            return ""
        if isinstance(self._table, AnnotationTable):
            tiers = ", ".join(sorted(self._table.label_tiers))
            label_index = header.indices.get("label")
            column = "" if label_index is None else header.names[label_index]
            origin = tiers if column in ("", "label") else column
            return f"the labels of {origin}" if origin else "its own labels"
        parts = []
        for key, index in header.indices.items():
            if not key.startswith("column "):
                unit = self.spans.units.get(key) if self.spans else ""
                role = key.partition(" ")[0] + (f"_{unit}" if unit else "")
                parts.append(f"{header.names[index]}={role}")
        unused = [name for name, index in self.further.items() if index not in self._used]
        unused_text = f" (no role: {', '.join(unused)})" if unused else ""
        return f"the columns {', '.join(parts)}{unused_text}"

    def row_lines(self) -> Iterator[tuple[int, str]]:
        """Return the line number and the text of each row."""
        header, lines = self.header, self._table.lines()
        if header is None:
            return lines
        # Concatenated files repeat their header.
        return ((line, text) for line, text in lines if line > header.line and text != header.text)

    def cells_at(self, index: int) -> list[str]:
        """Return each row's cell in the column `index`. The list must have a header."""
        assert self.header
        if index <= self.header.indices["path"]:
            return [cell_at(cells, index) for cells in self._rows]
        # A path may contain the separator, which shifts the cells after it.
        width = len(self.header.names)
        return [cell_at(cells, index + max(len(cells) - width, 0)) for cells in self._rows]

    def refuse_ambiguous_times(self, video_of: Callable[[str], str]) -> None:
        """Raise an error if times without a unit would fit their videos as minutes too.

        Args:
            video_of: Takes a row's text, and returns its video's path, or "" if there is none.
        """
        header, spans = self.header, self.spans
        assert header and spans
        is_prediction = any(name.startswith("score") for name in header.names)
        if not self._cfg.DATA.STRICT_TABLES or any(spans.units.values()) or is_prediction:
            return
        columns = [self.cells_at(header.indices[role]) for role in spans.units]
        rows = [dict(zip(spans.units, cells, strict=True)) for cells in zip(*columns, strict=True)]
        cells = [spans.cells_of(row) for row in rows]
        timed = [span for span in cells if any(span)]
        unit = other_time_unit(timed, is_from_sheet=isinstance(self._table, SheetTable))
        if not unit:
            return
        ends = (
            (video_of(text), max(_finite_seconds(cell, unit) for cell in span))
            for (_, text), span in zip(self.row_lines(), cells, strict=True)
            if any(span)
        )
        if spans.clock.all_last_until((path, end) for path, end in ends if path):
            names = {header.names[header.indices[role]]: role for role in spans.units}
            as_other, as_written = (
                self._option_with({name: f"{role}_{chosen}" for name, role in names.items()})
                for chosen in (unit, "seconds")
            )
            raise UserError(
                f"{self._table.path}: times such as {timed[0][0]} and {timed[0][1]} would also fit "
                f"their videos as {_UNIT_WORDS[unit]}. If that is what they are, set {as_other}. "
                f"If they are right as they stand, set {as_written}."
            )

    @functools.cached_property
    def _rows(self) -> list[list[str]]:
        assert self.header
        return [split_cells(text, self.header.separator) for _, text in self.row_lines()]

    def _add_column(self, key: str, name: str, required_by: str = "") -> None:
        """Let the header find the column `name` under `key`. `required_by` is a config option."""
        names = self.header.names if self.header else []
        if self.header and name and column_name(name) in names:
            self.header.indices.setdefault(key, names.index(column_name(name)))
        elif required_by:
            hint = f"Its columns are {', '.join(names)}" if names else "Give it a header"
            raise UserError(f"{required_by}: {self._table.path} has no column {name}. {hint}.")

    def _predicted_column(self, prefix: str, unless: str = "") -> str:
        """Return the column of predicted classes, unless the list has the column `unless`."""
        names = self.header.names if self.header else []
        if not any(name.startswith(f"{prefix}prediction") for name in names):
            return ""
        if unless and column_name(unless) in names:
            return ""
        columns = {
            name: self.cells_at(i) for i, name in enumerate(names) if name not in self._roles
        }
        return predicted_label_column(columns, prefix, self._table.path)

    def _numeric_cells(self) -> Iterator[str]:
        """Yield the times and regression targets of all rows, whichever split they are in."""
        assert self.header
        keys = list(TIME_ROLES)
        if task_traits(self._cfg).target_kind == "numbers":
            keys += self.target_keys or ["label"]
        for key in keys:
            if key in self.header.indices:
                for cell in self.cells_at(self.header.indices[key]):
                    yield from (key == "span" and split_range(cell)) or [cell]

    def _refuse_suspicious_columns(self, has_spans: bool) -> None:
        header = self.header
        assert header
        has_a_use = {*self._roles, *map(column_name, self._cfg.METRICS_BY)}
        unused = {
            name: self.cells_at(index)
            for name, index in self.further.items()
            if index not in self._used
            and name not in has_a_use
            and not header.names[index].startswith(KEPT_COLUMN_PREFIX)
        }
        if not unused:
            return
        paths = self.cells_at(header.indices["path"])
        suspicions = list(suspicious_columns(unused, paths, has_spans))
        if not suspicions:
            return
        used: dict[str, str] = {}
        taken = {role for role in ("split",) if role in header.indices}
        for suspicion in suspicions:
            kind = "split" if "split" in suspicion.roles.values() else "span"
            used |= dict.fromkeys(suspicion.roles, "ignore") if kind in taken else suspicion.roles
            taken.add(kind)
        findings = "; ".join(
            f"{' and '.join(suspicion.roles)} ({suspicion.content})" for suspicion in suspicions
        )
        message = (
            f"{self._table.at(header.line)}: these columns would be ignored, although they seem "
            f"to change what the rows mean: {findings}."
        )
        if set(used.values()) != {"ignore"}:
            message += f"\nTo use them, set {self._option_with(used)}"
        if "start" in used.values() and not {"end", "duration"} & set(used.values()):
            message += ", and give another column the role end or duration"
        ignoring = self._option_with(dict.fromkeys(used, "ignore"))
        raise UserError(f"{message}\nTo ignore them, set {ignoring}")

    def _option_with(self, roles: dict[str, str]) -> str:
        """Return the override that adds these roles to those that the config gives."""
        given = {name: "_".join(filter(None, role)) for name, role in roles_of(self._cfg).items()}
        return columns_option(given | roles)


def _finite_seconds(cell: str, unit: str) -> float:
    seconds = read_seconds(cell, unit, EITHER_MARK)
    return seconds if seconds is not None and seconds < float("inf") else 0
