"""The training videos of weights that record none, from the split that their run saved."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from slowvid.datasets.catalog.division import SplitRule
from slowvid.datasets.catalog.splitting import read_split, split_path
from slowvid.datasets.identity.content import identify_many, known_hashes


def training_videos_of(run: str, values: Mapping[str, Any]) -> np.ndarray:
    """Return their digests, or none if the videos have moved. `values` are the run's config."""
    root = os.path.abspath(os.path.expanduser(str(values.get("DATA.PATH_TO_DATA_DIR"))))
    keys = ("DATA.VAL_FRACTION", "DATA.TEST_FRACTION", "DATA.SPLIT_SEED")
    path = split_path(run, root, SplitRule._make(values.get(key) for key in keys))
    names = read_split(path).splits["train"] if run and os.path.isfile(path) else []
    return known_hashes(identify_many(lambda i: [os.path.join(root, names[i])], range(len(names))))
