"""Dividing all of a data set into folds, each a folder of lists."""

import filecmp
import json
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.config import CfgNode, with_classes, with_keys
from slowvid.config.defaults.models import class_names
from slowvid.config.fingerprint import values_in
from slowvid.config.origins import CONFIG_FILE
from slowvid.data_tools.prepare import ORIGINAL_DATA_KEYS
from slowvid.datasets import Kinetics, VideoDataset, build_dataset, dataset_class
from slowvid.datasets.catalog.catalog import Catalog
from slowvid.datasets.catalog.classes import with_classes_of_run
from slowvid.datasets.catalog.division import SPLITS, SplitRule, split_videos
from slowvid.datasets.catalog.groups import group_key, merge_groups
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.lists.writer import ListRow, write_list
from slowvid.datasets.catalog.splitting import copy_links
from slowvid.runs.files import fold_folder
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import inert_path, is_local, read_text


class Videos(NamedTuple):
    #: Their paths start at `root`, and their groups are whole: spans and copies are joined in.
    rows: list[ListRow]
    root: str
    class_names: list[str]
    #: Whether the data names groups, all by the same rule. If not, each video is its own.
    has_groups: bool


def all_videos(cfg: CfgNode) -> Videos:
    """Return the videos of every split, each once."""
    kind = dataset_class(cfg, "train")
    parts = ("open", "__getitem__", "label_of", "build_pipeline")
    own = [it for it in getattr(kind, "__mro__", [kind]) if it not in VideoDataset.__mro__]
    is_plain = issubclass(kind, VideoDataset) and not any(
        p in vars(it) for it in own for p in parts
    )
    if not is_plain or cfg.SETS or {cfg.VAL.DATASET, cfg.TEST.DATASET} - {None, cfg.TRAIN.DATASET}:
        raise UserError(
            "crossval takes one list or folder of labelled videos: no SETS or frame lists."
        )
    whole = {"DATA.VAL_FRACTION": 0.0, "DATA.TEST_FRACTION": 0.0, "DATA.ALLOW_OVERLAP": True}
    cfg = with_keys(cfg, whole | {"TRAIN.EVAL_PERIOD": 0, "TEST.ENABLE": False})
    cfg = with_classes_of_run(cfg, _classes_of_first_fold(cfg))
    catalogs = []
    for split in SPLITS:
        if (
            split == "train"
            or kind is not Kinetics
            or ((it := DatasetLayout(cfg).find(split)) and it.names)
        ):
            dataset: Any = build_dataset(cfg, split)
            cfg = with_classes(cfg, dataset.class_names)
            catalogs.append(dataset.catalog)
    Catalog.pool_groups(catalogs)
    found: dict[Any, ListRow] = {}
    for catalog in catalogs:
        for index in range(len(catalog)):
            row = ListRow(catalog.path(index), catalog, index, catalog.group(index))
            found.setdefault((row.path, catalog.span(index)), row)
    rows = list(found.values())
    if not all(is_local(row.path) for row in rows):
        raise UserError("crossval takes local videos alone. `slowvid prepare` makes a local copy.")
    root = os.path.commonpath([row.catalog.root for row in rows])
    paths = list(dict.fromkeys(row.path for row in rows))
    links = [(row.path, group_key(row.group or "")) for row in rows]
    groups = merge_groups(paths, [*links, *copy_links(paths, paths)])
    titles = {row.path: row.group for row in rows}
    rows = [
        row._replace(
            path=inert_path(os.path.relpath(row.path, root)), group=titles[groups[row.path]]
        )
        for row in rows
    ]
    return Videos(rows, root, class_names(cfg), _has_groups(catalogs))


def _has_groups(catalogs: Sequence[Catalog]) -> bool:
    named = [catalog.named_groups() for catalog in catalogs]
    kinds = {kind for own in named for _, kind in own.groups} - {"videos"}
    return bool(kinds) and all(kinds <= own.rules.keys() for own in named)


def _classes_of_first_fold(cfg: CfgNode) -> list[str]:
    path = os.path.join(fold_folder(cfg.OUTPUT_DIR, 1), CONFIG_FILE)
    values = values_in(read_text(path), path) if os.path.isfile(path) else {}
    return [str(name) for name in values.get("MODEL.CLASS_NAMES", [])]


def test_folds(rows: Sequence[ListRow], count: int, seed: int) -> list[set[int]]:
    """Return the rows that each fold tests."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    labels, groups = [row.catalog.label(row.number) for row in rows], [row.group for row in rows]
    by_class = Counter(label for label, _ in set(zip(labels, groups, strict=True)))
    if len(set(groups)) < count or min(by_class.values()) < 2:
        names = [rows[0].catalog.class_names[it] for it, size in by_class.items() if size < 2]
        lone = f", and one of {some_of(names)}" * bool(names)
        raise UserError(
            f"{count} folds need as many groups, and two for each class. There are "
            f"{len(set(groups))}{lone}. Lower --folds or, if sub-folders and names do not tell "
            "recordings, set DATA.AUTO_GROUPS False."
        )
    # It refuses classes that all have fewer videos than there are folds.
    kind = StratifiedGroupKFold if max(Counter(labels).values()) >= count else GroupKFold
    with warnings.catch_warnings(action="ignore"):
        folds = kind(count, shuffle=True, random_state=seed).split(labels, labels, groups)
        return [set(test.tolist()) for _, test in folds]


def write_fold(folder: str, videos: Videos, tested: set[int], rule: SplitRule) -> list[Any]:
    """Write the lists of a run, and return its overrides. Validation comes from the other rows."""
    rows = videos.rows
    rest = {f"{row.path} {n}/": row for n, row in enumerate(rows) if n not in tested}
    labels = {name: str(row.catalog.label(row.number)) for name, row in rest.items()}
    groups = {name: f"{row.group}/" for name, row in rest.items()}
    parts = split_videos(list(rest), rule._replace(test_fraction=0), labels.__getitem__, groups)
    splits = {split: [rest[name] for name in parts[split]] for split in ("train", "val")}
    lists = os.path.join(folder, "lists")
    for split, own in (splits | {"test": [rows[n] for n in sorted(tested)]}).items():
        if own:
            _write_once(os.path.join(lists, f"{split}.csv"), own, videos.class_names)
    keys = {f"DATA.{key}": value for key, value in ORIGINAL_DATA_KEYS.items()}
    keys |= {"DATA.PATH_TO_DATA_DIR": lists, "DATA.PATH_PREFIX": videos.root, "OUTPUT_DIR": folder}
    keys |= {f"{split}.DATASET": "kinetics" for split in ("TRAIN", "VAL", "TEST")}
    keys["MODEL.CLASS_NAMES"] = json.dumps(videos.class_names, ensure_ascii=False)
    return [str(word) for pair in keys.items() for word in pair]


def _write_once(path: str, rows: Sequence[ListRow], names: Sequence[str]) -> None:
    if not os.path.isfile(path):
        write_list(path, rows, names)
        return
    with tempfile.TemporaryDirectory() as scratch:
        write_list(fresh := os.path.join(scratch, "list.csv"), rows, names)
        if not filecmp.cmp(fresh, path, shallow=False):
            raise UserError(
                f"{path} is of other videos, groups or folds. Choose another OUTPUT_DIR."
            )
