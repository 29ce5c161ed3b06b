import csv
import random

import pytest

from slowvid.datasets.tables import table
from slowvid.datasets.tables.table import Table, split_cells
from slowvid.utils.errors import UserError


def rows_of(path, separator):
    return [(number, split_cells(line, separator)) for number, line in Table(str(path)).lines()]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_rows_equal_what_the_csv_module_wrote(tmp_path, separator):
    rng = random.Random(0)
    rows = [
        [f"a{''.join(rng.choices([separator, ' ', chr(34), 'é'], k=2))}z", "", str(number)]
        for number in range(100)
    ]
    with open(tmp_path / "t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    assert rows_of(tmp_path / "t.csv", separator) == list(enumerate(rows, start=1))


def test_line_numbers_are_an_editors(tmp_path):
    (tmp_path / "t.csv").write_bytes(b'a,1\r\n\r\n,,\nb,"2\n\n3"\rc,"4\nd,5,,\n')
    assert rows_of(tmp_path / "t.csv", ",") == [
        (1, ["a", "1"]),
        (4, ["b", "2\n\n3"]),
        (7, ["c", '"4']),
        (8, ["d", "5"]),
    ]


def test_an_oversized_file_is_refused_unread(tmp_path):
    with open(tmp_path / "t.csv", "wb") as file:
        file.truncate(table.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="above the limit"):
        Table(str(tmp_path / "t.csv"))
