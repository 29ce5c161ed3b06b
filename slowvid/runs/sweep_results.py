"""The results of a sweep's runs, as the engine collects them and the sweep's table shows them."""

from typing import NamedTuple

from slowvid.utils.types import Record

#: A run's final records, under "val" and "test", or under "NAME val" for a named set.
RunResults = dict[str, Record]


class SettingResults(NamedTuple):
    """One combination of the grid's values, with its runs."""

    #: The value of each of the grid's options, as text.
    setting: dict[str, str]
    #: The folder of its runs, relative to the sweep's.
    folder: str
    #: The results of its finished runs.
    runs: list[RunResults]
    #: How many runs it should have.
    num_seeds: int


def column_name(split: str, field: str) -> str:
    """Return a score's name in the table, such as "val_auc" or "night_test_auc"."""
    return f"{split.replace(' ', '_')}_{field}"
