"""Turns annotations into the rows of slowvid's own table, as the task at hand needs them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from slowvid.config.defaults.heads import label_columns
from slowvid.config.defaults.lists import ColumnRole
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.datasets.catalog.lists.cells import (
    TO_THE_END,
    WHOLE_VIDEO,
    columns_option,
    roles_of,
)
from slowvid.datasets.catalog.lists.label_cells import labels_cell
from slowvid.datasets.tables.columns import column_name
from slowvid.datasets.tables.table import Table, csv_line
from slowvid.utils.errors import UserError, some_of

_OWN_ROLES = {
    "path": ColumnRole("path"),
    "start": ColumnRole("start", "seconds"),
    "end": ColumnRole("end", "seconds"),
    "label": ColumnRole("label"),
}


class AnnotationTable(Table):
    """Presents annotations as comma-separated rows under the header `path,start,end,label`.

    Tiers that do not hold the labels become further columns.

    Args:
        path: The annotation file, or a folder of such files.
        annotations: What the file's reader has yielded.
        source: What that reader was given.
    """

    separators = (",",)

    def __init__(
        self, path: str, annotations: Sequence[Annotation], source: AnnotationSource
    ) -> None:
        self.path = path
        self._source = source
        cfg = source.cfg
        self._target_columns = {*map(column_name, label_columns(cfg) or cfg.DATA.TARGET_COLUMNS)}
        self._is_multi_label = task_traits(cfg).target_kind == "several labels"
        #: The folder at which the rows' paths start.
        self.root = source.root
        #: The normalised names of all tiers, and of those that hold the labels.
        self.tiers = {column_name(item.tier) for item in annotations if item.tier}
        self.label_tiers = self._choose_label_tiers(annotations)

        annotations_of_video = defaultdict(list)
        for item in annotations:
            annotations_of_video[source.listed_name(item.video)].append(item)
        self._rows = [
            row for video, own in annotations_of_video.items() for row in self._rows_of(video, own)
        ]
        cell_names = (name for _, cells in self._rows for name in cells)
        self._names = list(dict.fromkeys(itertools.chain(_OWN_ROLES, cell_names)))
        #: What the user should know of the annotations that were left out.
        self.warnings = [
            f"{path}: left out {len(names)} {reason}: {some_of(names)}."
            for reason, names in source.left_out.items()
        ]

    @property
    def roles(self) -> dict[str, ColumnRole]:
        """The role of each column that has one. `DATA.COLUMNS` may give a role to another."""
        given = {
            name: role for name, role in roles_of(self._source.cfg).items() if name in self._names
        }
        taken = {role.name for role in given.values()}
        return {name: role for name, role in _OWN_ROLES.items() if role.name not in taken} | given

    def lines(self) -> Iterator[tuple[int, str]]:
        yield 0, csv_line(self._names)
        for number, (_, cells) in enumerate(self._rows, start=1):
            yield number, csv_line(cells.get(name) for name in self._names)

    def at(self, line: int) -> str:
        return self._rows[line - 1][0] if line else self.path

    def _choose_label_tiers(self, annotations: Sequence[Annotation]) -> set[str]:
        cfg = self._source.cfg
        roles = roles_of(cfg)
        named = {name for name, role in roles.items() if role.name == "label"}
        if chosen := self.tiers & (self._target_columns or named):
            return chosen
        has_other_use = {*roles, *map(column_name, [cfg.DATA.GROUP_COLUMN, *cfg.METRICS_BY])}
        has_other_use |= {"split", "subset"}
        type_of_tier = {
            column_name(item.tier): item.tier_type
            for item in annotations
            if item.tier and item.tier_type is not None
        }
        candidates = [tier for tier in type_of_tier if tier not in has_other_use]
        if len({type_of_tier[tier] for tier in candidates}) > 1:
            raise UserError(
                f"{self.path} has different kinds of labels in {', '.join(candidates)}. Choose "
                f"one or more of them, as in {columns_option({candidates[0]: 'label'})}. To "
                "predict several with a head for each, set DATA.LABEL_COLUMNS."
            )
        return set(candidates)

    def _rows_of(
        self, video: str, annotations: Sequence[Annotation]
    ) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the place and the cells of each row of one video."""
        events, tier_values = [], defaultdict[tuple[float, float], dict[str, str]](dict)
        for item in annotations:
            tier = column_name(item.tier)
            is_label = not tier or tier in self.label_tiers
            if is_label and (item.label or item.span != WHOLE_VIDEO):
                events.append(item)
            if tier and (self._target_columns or not is_label):
                earlier = tier_values[item.span].get(tier)
                tier_values[item.span][tier] = f"{earlier}|{item.label}" if earlier else item.label

        def row(item: Annotation, label: str) -> tuple[str, dict[str, str]]:
            cells = {column_name(name): cell for name, cell in item.columns.items()}
            cells |= {"label": label} | tier_values[WHOLE_VIDEO] | tier_values[item.span]
            if not self._target_columns:
                cells["label"] = label
            start, end = (_time_cell(seconds) for seconds in item.span)
            return item.place, cells | {"path": video, "start": start, "end": end}

        if not events:
            if self._source.localises or self._is_multi_label:
                yield row(annotations[0]._replace(span=WHOLE_VIDEO), "")
            else:
                self._source.left_out["video(s) without a label"].append(video)
        elif self._source.localises:
            yield from (row(event, event.label) for event in events)
        else:
            yield from (row(event, label) for event, label in self._samples(events))

    def _samples(self, events: Sequence[Annotation]) -> Iterator[tuple[Annotation, str]]:
        """Yield each distinct span of one video with its label cell, for classification."""
        events_of_span = defaultdict(list)
        for event in events:
            events_of_span[event.span].append(event)
        for (start, end), own in events_of_span.items():
            if self._is_multi_label:
                # A class that fills half of the span is present in it.
                own += [
                    event
                    for event in events
                    if 2 * (min(end, event.span[1]) - max(start, event.span[0])) >= end - start > 0
                ]
            labels = list(dict.fromkeys(event.label for event in own if event.label))
            # Where one label is needed, several are refused when the classes are found.
            yield own[0], labels_cell(labels) if self._is_multi_label else "|".join(labels)


def _time_cell(seconds: float) -> str:
    if seconds == WHOLE_VIDEO[1]:
        return TO_THE_END
    return f"{seconds:.6f}".rstrip("0").rstrip(".")
