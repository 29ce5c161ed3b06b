"""The tiny configs that every task and project has, and how their runs are compared."""

import pytest

from tests.engine.runs import TINY
from tests.support import ROOT

CONFIGS = sorted(set((ROOT / "tests").rglob("tiny*.yaml")) - {TINY})


def name_of(config):
    return str(config.relative_to(ROOT / "tests").with_suffix(""))


def assert_close_records(found, expected, **tolerance):
    for record, wanted in zip(found, expected, strict=True):
        assert record.keys() == wanted.keys()
        for name, value in wanted.items():
            is_by_target = name.startswith("target_") and isinstance(value, list)
            is_number = isinstance(value, float) or is_by_target
            close = pytest.approx(value, **tolerance) if is_number else value
            assert record[name] == close, name
