"""Recovers the training videos of a checkpoint that lists none, from its run's saved split."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from slowvid.datasets.catalog.splitting import read_split, split_path
from slowvid.datasets.catalog.stratified_split import SplitRule
from slowvid.datasets.identity.content import identify_many, known_hashes


def training_videos_of(run: str, values: Mapping[str, Any]) -> np.ndarray:
    """Return the hashes of a run's training videos. There are none if the videos have moved.

    `run` is the run's folder, and `values` is its config by dotted option name.
    """
    root = os.path.abspath(os.path.expanduser(str(values.get("DATA.PATH_TO_DATA_DIR"))))
    options = ("DATA.VAL_FRACTION", "DATA.TEST_FRACTION", "DATA.SPLIT_SEED")
    path = split_path(run, root, SplitRule._make(values.get(option) for option in options))
    names = read_split(path).splits["train"] if run and os.path.isfile(path) else []
    paths = [os.path.join(root, name) for name in names]
    return known_hashes(identify_many(lambda index: [paths[index]], range(len(paths))))
