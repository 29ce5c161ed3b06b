"""Keys that say where videos and labels are. docs/data.md describes the layouts."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import class_names
from slowvid.config.rules import between
from slowvid.config.tasks import is_task_known, task_traits
from slowvid.utils.errors import some_of

CONFIG_DEFAULTS: dict[str, Any] = {
    "DATA": {
        # Holds train.csv, val.csv and test.csv, or a folder per class.
        "PATH_TO_DATA_DIR": "",
        # Lists under other names. Relative ones are looked for in PATH_TO_DATA_DIR first.
        "TRAIN_LIST": "",
        "VAL_LIST": "",
        "TEST_LIST": "",
        # Class names, as lines or JSON. By default classInd.txt or classes.txt, if there is one.
        "CLASS_FILE": "",
        # Where the relative paths in a list start.
        "PATH_PREFIX": "",
        # One space stands for any usual separator: spaces, a tab, a comma, a semicolon or a bar.
        "PATH_LABEL_SEPARATOR": " ",
        # Let a list name videos by URL, or in another bucket than the one where its paths start.
        "ALLOW_URLS": False,
        # Leave out listed videos that do not exist, with a warning, instead of stopping.
        "SKIP_MISSING": False,
        # Take class folders for the labels, whatever lists or label files lie beside them.
        "LABELS_FROM_FOLDERS": False,
        # How to divide class folders, or one list, that come without splits.
        "VAL_FRACTION": 0.1,
        "TEST_FRACTION": 0.1,
        "SPLIT_SEED": 0,
        # Videos of one group stay in one split. A list's column that names it, if it has that;
        # or a regular expression whose brackets find it in the path.
        "GROUP_COLUMN": "group",
        "GROUP_PATTERN": "",
        # Without those, sub-folders of classes tell the groups, and so do the names that UCF101,
        # Kinetics and `predict --cut` give to clips.
        "AUTO_GROUPS": True,
        # The columns that regression predicts. By default, the label.
        "TARGET_COLUMNS": [],
        # A run whose division to keep. By default, the run of the weights that a job loads.
        "SPLIT_RUN_DIR": "",
        # Validate and test even on videos that the weights are trained on.
        "ALLOW_OVERLAP": False,
    },
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    yield from between(cfg, 0, 1, "DATA.VAL_FRACTION", "DATA.TEST_FRACTION")
    if cfg.DATA.VAL_FRACTION + cfg.DATA.TEST_FRACTION >= 1:
        yield "DATA.VAL_FRACTION and DATA.TEST_FRACTION leave nothing to train on."
    try:
        re.compile(cfg.DATA.GROUP_PATTERN)
    except re.error as error:
        yield f"DATA.GROUP_PATTERN is no regular expression: {error}."
    if cfg.DATA.GROUP_PATTERN and cfg.DATA.GROUP_COLUMN not in ("", "group"):
        yield "Set DATA.GROUP_COLUMN or DATA.GROUP_PATTERN, not both."
    predicts_numbers = task_traits(cfg).target_kind == "numbers"
    if cfg.DATA.TARGET_COLUMNS and is_task_known(cfg) and not predicts_numbers:
        yield "DATA.TARGET_COLUMNS needs TASK_NAME regression."
    if predicts_numbers and (cfg.MODEL.HEAD_ACT, cfg.DATA.ENSEMBLE_METHOD) != ("none", "sum"):
        yield "For regression, leave MODEL.HEAD_ACT and DATA.ENSEMBLE_METHOD unset."
    if not cfg.DATA.PATH_LABEL_SEPARATOR:
        yield 'DATA.PATH_LABEL_SEPARATOR is empty. Put it in quotes: " " or ",".'
    names, count = class_names(cfg), cfg.MODEL.NUM_CLASSES
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        yield f"MODEL.CLASS_NAMES repeats {some_of(repeated)}."
    if names and count and len(names) != count:
        yield f"MODEL.CLASS_NAMES has {len(names)} names, but MODEL.NUM_CLASSES is {count}."
