"""The console's table of epochs, which is printed one row at a time."""

from collections.abc import Mapping, Sequence

from slowvid.utils.console import console_width, show, styled

_GAP = "  "
_MIN_WIDTH = 8
_SPEED = "samples/s"


class EpochTable:
    """Prints aligned rows, and a header whenever the columns change.

    The scores of training and validation stand side by side. If the console is too narrow for
    that, each split gets a line of its own.

    Args:
        splits: The titles of the splits, such as "train" and "val". The first is training.
    """

    def __init__(self, splits: Sequence[str]) -> None:
        self._splits = splits
        #: The names of each split's scores so far.
        self._names: dict[str, list[str]] = {}
        self._header: list[str] = []

    def print_row(
        self, position: Mapping[str, str], scores: Mapping[str, Mapping[str, str]], speed: str
    ) -> None:
        """Print the results of one epoch, or of one validation within an epoch.

        Args:
            position: The first cells by column, such as `{"epoch": "3/10"}`.
            scores: For each split that has results, its formatted scores by name.
            speed: The training throughput.
        """
        for split, own_scores in scores.items():
            self._names[split] = list(dict.fromkeys([*self._names.get(split, []), *own_scores]))
        header, lines = self._side_by_side(position, scores, speed)
        if max(map(len, header)) > console_width():
            header, lines = self._line_per_split(position, scores, speed)
        if header != self._header:
            self._header = header
            show("\n".join(["", *(styled(line, "bold") for line in header)]))
        show("\n".join(line.rstrip() for line in lines if line.strip()))

    def _side_by_side(
        self, position: Mapping[str, str], scores: Mapping[str, Mapping[str, str]], speed: str
    ) -> tuple[list[str], list[str]]:
        names, cells = list(position), list(position.values())
        titles = [" " * _width(name) for name in position]
        for split in self._splits:
            # Until a split has been evaluated, it is expected to have the training's scores.
            if own_names := self._names.get(split, self._names.get(self._splits[0], [])):
                names += own_names
                cells += [scores.get(split, {}).get(name, "") for name in own_names]
                titles.append(f" {split} ".center(len(_aligned(own_names, own_names)), "-"))
        names, cells = [*names, _SPEED], [*cells, speed]
        return [_GAP.join(titles), _aligned(names, names)], [_aligned(names, cells)]

    def _line_per_split(
        self, position: Mapping[str, str], scores: Mapping[str, Mapping[str, str]], speed: str
    ) -> tuple[list[str], list[str]]:
        first_names = [*position, "split".rjust(max(map(len, self._splits)))]
        names = list(dict.fromkeys(name for own in self._names.values() for name in own))
        names.append(_SPEED)

        def lines_of(first_cells: Sequence[str], cells: Sequence[str]) -> list[str]:
            """Continue on an indented line where the console ends."""
            lines = [_aligned(first_names, first_cells)]
            indent = len(lines[0])
            for name, cell in zip(names, cells, strict=True):
                if len(lines[-1]) + len(_GAP) + _width(name) > console_width():
                    lines.append(" " * indent)
                lines[-1] += _GAP + cell.rjust(_width(name))
            return lines

        rows = []
        for split, own_scores in scores.items():
            cells = {_SPEED: speed if split == self._splits[0] else "", **own_scores}
            rows += lines_of([*position.values(), split], [cells.get(name, "") for name in names])
        return lines_of(first_names, names), rows


def _width(name: str) -> int:
    return max(len(name), _MIN_WIDTH)


def _aligned(names: Sequence[str], cells: Sequence[str]) -> str:
    return _GAP.join(cell.rjust(_width(name)) for name, cell in zip(names, cells, strict=True))
