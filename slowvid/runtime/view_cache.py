"""The disk cache of single views that zero-shot tests, `extract`, `run` and `predict` share."""

import contextlib
import functools
import hashlib
import json
import logging
import math
import os
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slowvid.models.pretrained.reuse import NamedTensors
from slowvid.runtime.feature_store import FeatureKey, FeatureStore, InvalidFeaturesError
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local
from slowvid.utils.stores.disk_cache import cache_home, make_room

logger = logging.getLogger(__name__)

#: The environment variable that limits the cache's size. A limit belongs to a machine, not a run.
LIMIT_VARIABLE = "SLOWVID_VIEW_CACHE_GB"
_DEFAULT_GIGABYTES = "5"
# Two hexadecimal digits of an entry's hash name its subfolder, which has an equal share of the
# limit. So any number of processes keep to the limit without a lock or an index.
_SUBFOLDERS = 256
# Only such files are ever deleted, as `PROBE.CACHE_DIR` may name a folder with other content.
_ENTRY_NAME = r"[0-9a-f]{32}\.npz"
# The cache must not take the last space from a command's real outputs.
_MIN_FREE_BYTES = 1 << 30


def feature_cache_folder(cache_dir: str) -> str:
    """Return the folder that a value of `PROBE.CACHE_DIR` stands for."""
    if not is_local(cache_dir):
        raise UserError(f"PROBE.CACHE_DIR {cache_dir} is not a local folder.")
    return os.path.expanduser(cache_dir or os.path.join(cache_home(), "features"))


def view_cache_limit() -> int:
    """Return the most bytes that the cache may hold. With 0, it is neither read nor written."""
    text = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise UserError(f"{LIMIT_VARIABLE} is {text!r}; it must be a number, 0 or more.")


class ViewCache:
    """A `ResultCache` in a `FeatureStore`, which drops its oldest entries to keep to a size.

    It changes only speed. A damaged entry counts as missing, and if the folder cannot be written,
    the entries that it has are still read.

    Args:
        folder: The folder of the entries, which all backbones share.
        limit: The most bytes in the folder.
        settings: Returns, as JSON values, all that decides the results besides their keys.
    """

    def __init__(self, folder: str, limit: int, settings: Callable[[], Any]) -> None:
        self._store = FeatureStore(folder)
        self._subfolder_bytes = limit // _SUBFOLDERS
        self._settings = settings
        self._is_writable = True

    def get(self, key: str) -> NamedTensors | None:
        try:
            arrays = self._store.read(self._feature_key(key))
        except InvalidFeaturesError:
            return None
        return {name: _to_tensor(array) for name, array in arrays.items()}

    def put(self, key: str, results: NamedTensors) -> None:
        if not self._is_writable:
            return
        feature_key = self._feature_key(key)
        subfolder = os.path.dirname(self._store.path(feature_key))
        try:
            os.makedirs(subfolder, exist_ok=True)
            if shutil.disk_usage(subfolder).free < _MIN_FREE_BYTES:
                raise OSError("Its disk is nearly full")
            self._store.write(feature_key, {name: _to_array(row) for name, row in results.items()})
            make_room(subfolder, self._subfolder_bytes, _ENTRY_NAME)
        except OSError as error:
            self._is_writable = False
            logger.warning(
                f"Features are not cached in {self._store.folder}: {error.strerror or error}. The "
                "results are the same. PROBE.CACHE_DIR names another folder."
            )

    @functools.cached_property
    def _settings_json(self) -> str:
        return json.dumps(self._settings())

    def _feature_key(self, key: str) -> FeatureKey:
        origin = hashlib.blake2b(f"{self._settings_json} {key}".encode(), digest_size=16)
        name = origin.hexdigest()
        return FeatureKey(f"{name[:2]}/{name}.npz", name)


def _to_array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so its bits are stored as int16."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _to_tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
