"""Reads delimited text files, such as CSV, and reports their mistakes by line."""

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
