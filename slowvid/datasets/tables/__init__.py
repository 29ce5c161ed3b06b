"""Reading delimited text files, whatever they list."""

from slowvid.datasets.tables.columns import read_columns
from slowvid.datasets.tables.table import (
    Problems,
    Table,
    raise_problems,
    split_cells,
    take_cell,
    take_quoted,
    whole_number,
)

__all__ = [
    "Problems",
    "Table",
    "raise_problems",
    "read_columns",
    "split_cells",
    "take_cell",
    "take_quoted",
    "whole_number",
]
