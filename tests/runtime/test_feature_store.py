import os

import numpy as np
import pytest

from slowvid.runtime.feature_store import FeatureKey, FeatureStore, InvalidFeaturesError

KEY = FeatureKey("videos/a.npz", "the origin")
ARRAYS = {"features": np.arange(6, dtype=np.float32).reshape(3, 2), "end": np.array([1.0, 2, 3])}


@pytest.fixture
def store(tmp_path):
    store = FeatureStore(str(tmp_path))
    store.write(KEY, ARRAYS)
    return store


@pytest.mark.parametrize("memory_map", [False, True])
def test_arrays_come_back_and_numpy_reads_them_too(store, memory_map):
    arrays = store.read(KEY, memory_map)
    np.testing.assert_equal(arrays, ARRAYS)
    assert isinstance(arrays["features"], np.memmap) == memory_map
    with np.load(store.path(KEY)) as stored:
        np.testing.assert_equal(stored["features"], ARRAYS["features"])


def test_features_of_another_origin_are_never_served(store):
    other = KEY._replace(origin="another origin")
    assert store.has(KEY) and not store.has(other)
    with pytest.raises(InvalidFeaturesError):
        store.read(other, memory_map=True)
    os.remove(store.path(KEY))
    assert not store.has(KEY)


def test_no_damaged_byte_gives_other_arrays(store, tmp_path):
    path = tmp_path / KEY.file
    content = path.read_bytes()
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 0xFF
        path.write_bytes(damaged)
        if store.has(KEY):  # Some bytes, such as a member's date, do not matter.
            np.testing.assert_equal(store.read(KEY), ARRAYS)
            np.testing.assert_equal(store.read(KEY, memory_map=True), ARRAYS)
