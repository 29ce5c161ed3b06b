"""The table of a test's scores."""

import pytest

from slowvid.engine.result_table import show_result
from tests.support import make_config


@pytest.mark.parametrize(
    ("num_groups", "kept_apart", "ending"),
    [(40, "", "interval"), (8, "videos", "interval"), (8, "groups", "interval, from 8 groups")],
)
def test_groups_are_named_only_if_the_data_has_some(capfd, num_groups, kept_apart, ending):
    fields = {"num_videos": 40, "num_groups": num_groups, "kept_apart": kept_apart}
    show_result(make_config(), "Result", fields | {"auc": 0.8, "auc_low": 0.7, "auc_high": 0.9})
    assert f"95% confidence {ending}\n" in capfd.readouterr().out
