"""Video and label file options. docs/data.md describes the folder layouts."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from yacs.config import CfgNode

from slowvid.config.defaults.models import class_names
from slowvid.config.origins import is_from_stored_run
from slowvid.config.rules import between
from slowvid.config.schema import optional
from slowvid.config.tasks import is_task_known, task_traits
from slowvid.utils.errors import some_of

#: The roles of columns that hold times. A `span` has both times in one cell, as in 0:05-0:09.
TIME_ROLES = ("start", "end", "duration", "span")
#: The units that may follow one of `TIME_ROLES`, as in `start_frame`.
TIME_UNITS = ("seconds", "ms", "minutes", "minutes_seconds", "frame")
_OTHER_ROLES = ("path", "label", "split", "group", "ignore")

CONFIG_DEFAULTS: dict[str, Any] = {
    "DATA": {
        # The data set's folder. It holds train.csv, val.csv and test.csv, or a folder for each
        # class.
        "PATH_TO_DATA_DIR": "",
        # The list of the training split, if it is not train.csv. It may be a spreadsheet, an
        # annotation tool's export or a folder of such exports. A relative path is looked for in
        # PATH_TO_DATA_DIR first.
        "TRAIN_LIST": "",
        # The list of the validation split, in the same forms as TRAIN_LIST.
        "VAL_LIST": "",
        # The list of the test split, in the same forms as TRAIN_LIST.
        "TEST_LIST": "",
        # A table, or a list of tables, whose rows are added to the training split, such as the
        # corrected output of `predict`. Validation and the test stay as they are. Where two tables
        # label the same part of a video, the later one holds.
        "EXTRA_TRAIN_LIST": [],
        # A file of class names, one on each line or as JSON. By default, classInd.txt or
        # classes.txt is read if it exists.
        "CLASS_FILE": "",
        # The folder that the video paths in a list are relative to.
        "PATH_PREFIX": "",
        # The separator between the path and the label in a list. A single space accepts any usual
        # separator: spaces, a tab, a comma, a semicolon or a bar.
        "PATH_LABEL_SEPARATOR": " ",
        # The roles of a list's columns, or of an annotation tool's tiers, such as [from=start,
        # to=end, notes=ignore]. A role is path, label, start, end, duration, span, split, group or
        # ignore. The role of a time may end in its unit: _seconds, _ms, _minutes, _minutes_seconds
        # or _frame.
        "COLUMNS": [],
        # The frame rate at which annotations count frames. With 0, each video's own frames are
        # counted. Label Studio's timeline labels need it, unless their tasks have a field `fps`.
        "ANNOTATION_FPS": 0.0,
        # The length in seconds of the span that a point event stands for, with the event in its
        # middle. With 0, point events are left out. With None, they are an error.
        "POINT_EVENT_SECONDS": optional(float),
        # Raise an error for unused columns that look like spans or splits, for times that may be in
        # another unit, and for spreadsheets or XML files that label the videos in class folders.
        # Runs from before version 0.2.0 have False, so that they read their data as they did.
        "STRICT_TABLES": True,
        # Allow a list to name videos by URL, or in another bucket than the one that its paths are
        # relative to.
        "ALLOW_URLS": False,
        # Leave out listed videos that do not exist, with a warning, instead of stopping.
        "SKIP_MISSING": False,
        # Use the names of the class folders as labels, even if lists or label files lie beside
        # them.
        "LABELS_FROM_FOLDERS": False,
        # The fraction of the videos to hold out for validation, if the data comes without splits.
        "VAL_FRACTION": 0.1,
        # The fraction of the videos to hold out for the test, if the data comes without splits.
        "TEST_FRACTION": 0.1,
        # The random seed of that automatic split.
        "SPLIT_SEED": 0,
        # The list's column that names each video's group, such as its person or recording. The
        # videos of a group stay in the same split, to prevent leakage.
        "GROUP_COLUMN": "group",
        # A regular expression that captures the group from a video's path, instead of a column.
        "GROUP_PATTERN": "",
        # Without a group column or pattern, infer groups from the sub-folders of each class, and
        # from the names that UCF101, Kinetics and `predict --cut` give to clips.
        "AUTO_GROUPS": True,
        # The columns of the list that regression predicts. By default, it predicts the label
        # column.
        "TARGET_COLUMNS": [],
        # The folder of an earlier run whose split to reuse. By default, this is the run whose
        # checkpoint the job loads.
        "SPLIT_RUN_DIR": "",
        # A file through which several runs make sure that they use the same videos. The first run
        # writes a summary of its data sets there. `slowvid sweep` sets this option.
        "SUMMARY_FILE": "",
        # Allow validating and testing on videos that the model was trained on. This inflates the
        # scores.
        "ALLOW_OVERLAP": False,
    },
}


class ColumnRole(NamedTuple):
    """What a column of a list holds."""

    #: "path", "label", "split", "group", "ignore" or one of `TIME_ROLES`.
    name: str
    #: One of `TIME_UNITS`, or "" if none is given.
    unit: str = ""


def column_roles(cfg: CfgNode) -> dict[str, ColumnRole]:
    """Return the role that `DATA.COLUMNS` gives to each header."""
    roles = {}
    for entry in cfg.DATA.COLUMNS:
        header, _, role = str(entry).rpartition("=")
        name, _, unit = role.strip().lower().partition("_")
        roles[header.strip()] = ColumnRole(name, unit)
    return roles


def _check_columns(cfg: CfgNode) -> Iterator[str]:
    roles = column_roles(cfg)
    if "" in roles or len(roles) < len(cfg.DATA.COLUMNS):
        yield "In DATA.COLUMNS, name each header once as HEADER=ROLE: '[from=start, to=end]'."
        return
    for header, (name, unit) in roles.items():
        is_time = name in TIME_ROLES and unit in ("", *TIME_UNITS)
        if not (is_time or (name in _OTHER_ROLES and not unit)):
            yield (
                f"DATA.COLUMNS gives {header} an unknown role. The roles are "
                f"{', '.join(_OTHER_ROLES + TIME_ROLES)}. The last four may end in a unit: "
                f"_{', _'.join(TIME_UNITS)}."
            )
    has_group = any(role.name == "group" for role in roles.values())
    if has_group and cfg.DATA.GROUP_COLUMN != "group":
        yield "Name the group column in DATA.COLUMNS or with DATA.GROUP_COLUMN, not both."


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option about lists, splits and class names."""
    yield from _check_columns(cfg)
    for option in ("ANNOTATION_FPS", "POINT_EVENT_SECONDS"):
        if not 0 <= (cfg.DATA[option] or 0) < math.inf:
            yield f"DATA.{option} must be a number from 0."
    yield from between(cfg, 0, 1, "DATA.VAL_FRACTION", "DATA.TEST_FRACTION")
    if cfg.DATA.VAL_FRACTION + cfg.DATA.TEST_FRACTION >= 1:
        yield "DATA.VAL_FRACTION and DATA.TEST_FRACTION leave nothing to train on."
    try:
        re.compile(cfg.DATA.GROUP_PATTERN)
    except re.error as error:
        yield f"DATA.GROUP_PATTERN is not a regular expression: {error}."
    if cfg.DATA.GROUP_PATTERN and cfg.DATA.GROUP_COLUMN not in ("", "group"):
        yield "Set DATA.GROUP_COLUMN or DATA.GROUP_PATTERN, not both."
    predicts_numbers = task_traits(cfg).target_kind == "numbers"
    if cfg.DATA.TARGET_COLUMNS and is_task_known(cfg) and not predicts_numbers:
        yield "DATA.TARGET_COLUMNS needs TASK_NAME regression."
    plain_outputs = cfg.MODEL.HEAD_ACT == "none" and cfg.DATA.ENSEMBLE_METHOD == "sum"
    if predicts_numbers and not plain_outputs and not _has_outputs_of_stored_run(cfg):
        yield "For regression, leave MODEL.HEAD_ACT and DATA.ENSEMBLE_METHOD unset."
    if not cfg.DATA.PATH_LABEL_SEPARATOR:
        yield 'DATA.PATH_LABEL_SEPARATOR is empty. Put it in quotes: " " or ",".'
    names, count = class_names(cfg), cfg.MODEL.NUM_CLASSES
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        yield f"MODEL.CLASS_NAMES repeats {some_of(repeated)}."
    if names and count and len(names) != count:
        yield f"MODEL.CLASS_NAMES has {len(names)} names, but MODEL.NUM_CLASSES is {count}."


def _has_outputs_of_stored_run(cfg: CfgNode) -> bool:
    """A stored run of a user's regression task keeps the outputs that it was trained with."""
    return all(is_from_stored_run(cfg, key) for key in ("MODEL.HEAD_ACT", "DATA.ENSEMBLE_METHOD"))
