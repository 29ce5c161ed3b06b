"""The cache of views changes speed, and never a result."""

import errno
import shutil
from types import SimpleNamespace

import pytest
import torch

from slowvid.models.pretrained.reuse import compute_once
from slowvid.runtime.feature_store import FeatureStore
from slowvid.runtime.view_cache import ViewCache, view_cache_limit
from slowvid.utils.errors import UserError

VIEWS = torch.rand(4, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Network:
    def __init__(self):
        self.views_seen = 0

    def __call__(self, views):
        self.views_seen += len(views)
        return {"features": views.sum(1), "half": views[:, 0].bfloat16()}

    def check(self, cache, views=VIEWS):
        """Return how many views were computed for the right result."""
        before = self.views_seen
        results = compute_once(self, views, cache)
        torch.testing.assert_close(results, Network()(views), rtol=0, atol=0, equal_nan=True)
        return self.views_seen - before


def cache_in(folder, limit=10**9, backbone="one"):
    return ViewCache(str(folder), limit, lambda: [backbone])


def test_only_new_and_distinct_views_are_computed(tmp_path):
    assert Network().check(cache_in(tmp_path), VIEWS[[1, 1, 3]]) == 2
    assert Network().check(cache_in(tmp_path)) == 2
    assert Network().check(cache_in(tmp_path)) == 0


def test_other_settings_dtypes_and_shapes_share_nothing(tmp_path):
    Network().check(cache_in(tmp_path))
    assert Network().check(cache_in(tmp_path, backbone="two")) == 4
    with torch.autocast("cpu", torch.bfloat16):
        assert Network().check(cache_in(tmp_path)) == 4
    same_bytes = VIEWS.movedim(2, -1).reshape(4, 4, 4, 8, 3).movedim(-1, 2)
    assert Network().check(cache_in(tmp_path), same_bytes) == 4


def test_damaged_and_misplaced_entries_are_computed_again(tmp_path):
    Network().check(cache_in(tmp_path))
    first, second, third, _ = tmp_path.glob("*/*.npz")
    content = first.read_bytes()
    first.write_bytes(content[:300] + bytes(8) + content[308:])
    shutil.copy(third, second)
    assert Network().check(cache_in(tmp_path)) == 2


def test_results_that_are_not_finite_are_not_kept(tmp_path):
    Network().check(cache_in(tmp_path), VIEWS / 0)
    assert not list(tmp_path.glob("*/*.npz"))


def test_the_size_limit_holds(tmp_path):
    limit = 256 * 4096  # Room for one entry in each subfolder.
    Network().check(cache_in(tmp_path, limit), torch.rand(100, 1, 3, 2, 2))
    counts = [len(list(subfolder.iterdir())) for subfolder in tmp_path.iterdir()]
    assert set(counts) == {1} and len(counts) < 100


def test_making_room_spares_files_that_are_not_entries(tmp_path):
    Network().check(cache_in(tmp_path))
    for entry in list(tmp_path.glob("*/*.npz")):
        entry.rename(entry.with_name("mine.npz"))
    before = set(tmp_path.glob("*/*"))
    Network().check(cache_in(tmp_path, limit=1))
    assert set(tmp_path.glob("*/*")) == before


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC, None])
def test_a_folder_that_cannot_be_written_is_still_read(tmp_path, monkeypatch, caplog, code):
    Network().check(cache_in(tmp_path), VIEWS[:1])

    def refuse(*_):
        raise OSError(code, "refused")

    if code is None:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    else:
        monkeypatch.setattr(FeatureStore, "write", refuse)
    assert Network().check(cache_in(tmp_path)) == 3
    assert caplog.text.count("not cached") == 1 and len(list(tmp_path.glob("*/*.npz"))) == 1


@pytest.mark.parametrize("text", ["5GB", "-1", "nan"])
def test_a_wrong_limit_is_an_error(monkeypatch, text):
    monkeypatch.setenv("SLOWVID_VIEW_CACHE_GB", text)
    with pytest.raises(UserError, match="SLOWVID_VIEW_CACHE_GB"):
        view_cache_limit()
