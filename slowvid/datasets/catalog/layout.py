"""Where each split of a data set is: in a list, in a folder of its own, or still to be divided."""

import functools
import os
from collections import Counter
from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.config.defaults.models import is_self_supervised_model
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.class_files import ClassFile
from slowvid.datasets.catalog.division import SPLITS, SplitRule
from slowvid.datasets.catalog.folders import class_of, find_videos, folder_listing
from slowvid.datasets.catalog.groups import Grouping
from slowvid.datasets.catalog.label_files import refuse_label_files
from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.lists.cells import SPLIT_NAMES
from slowvid.datasets.catalog.lists.hmdb import HmdbList, find_split_file, is_split_file
from slowvid.datasets.catalog.lists.reader import VideoList
from slowvid.datasets.catalog.paths import Lookup, is_file
from slowvid.datasets.catalog.splitting import Splitter, is_evaluated
from slowvid.datasets.tables.table import whole_number
from slowvid.utils.errors import UserError, ignoring_user_errors
from slowvid.utils.files import absolute, is_folder, is_local, is_missing, is_store

_LIST_NAMES = {
    split: [f"{name}.{kind}" for name in names for kind in ("csv", "tsv", "txt")]
    + [f"{split}list01.txt"]  # UCF101's first split.
    for split, names in SPLIT_NAMES.items()
}
_METADATA = ("metadata.csv", "metadata.jsonl")  # Hugging Face's `videofolder`.
_UCF_CLASS_FILE = "classInd.txt"
_WITHOUT = {
    "train": "To test only, set TRAIN.ENABLE False.",
    "val": "To train without validation, set TRAIN.EVAL_PERIOD 0.",
    "test": "To leave out the test, set TEST.ENABLE False.",
}


class DatasetLayout:
    def __init__(self, cfg: CfgNode) -> None:
        self._cfg, self._data = cfg, cfg.DATA
        self._output_dir = cfg.OUTPUT_DIR
        self._folder = absolute(cfg.DATA.PATH_TO_DATA_DIR)
        self.grouping = Grouping(
            cfg.DATA.GROUP_PATTERN, automatic=cfg.DATA.AUTO_GROUPS, column=cfg.DATA.GROUP_COLUMN
        )
        self._lookup = Lookup()
        self._listings: dict[str, Listing | None] = {}
        self._lists: dict[str, VideoList | HmdbList] = {}
        self._can_be_listed = is_folder(self._folder)
        if self._folder and _can_be_checked(self._folder) and not self._can_be_listed:
            raise UserError(
                f"DATA.PATH_TO_DATA_DIR: {self._folder} is not a folder. Give the folder that "
                "holds train.csv or a folder per class; DATA.TRAIN_LIST takes a single list."
            )

    @property
    def is_divided(self) -> bool:
        """Whether slowvid made the splits, because the data came without any."""
        return bool(self._divided)

    def find(self, split: str) -> Listing | None:
        """Return a split's rows, or None if the data has no such split."""
        if split not in self._listings:
            self._listings[split] = self._find(split)
        return self._listings[split]

    def require(self, split: str) -> Listing:
        listing = self.find(split)
        if listing and (listing.names or listing.row_problems):
            return listing
        if self._divided and split != "train":
            source = self._divided[split].source
            what = f"DATA.{split.upper()}_FRACTION leaves no video of {source} for {split}."
            if run := self._data.SPLIT_RUN_DIR:
                what += (
                    f" This job keeps any split of {run}. To divide anew, though its weights have "
                    "seen the videos, set DATA.SPLIT_RUN_DIR '' DATA.ALLOW_OVERLAP True."
                )
        elif listing and self._list_path(split) and self._list(split).splits:
            what = f"{listing.source} marks no row as {split}."
        elif listing:
            what = f"{listing.source} holds no videos."
        elif self._folder:
            what = (
                f"{self._folder} has no {split}.csv and no folder named {split}. Add one, or name "
                f"a list with DATA.{split.upper()}_LIST."
            )
        else:
            what = "Set DATA.PATH_TO_DATA_DIR to the folder that holds your lists or class folders."
            what += f" Or name a list with DATA.{split.upper()}_LIST."
        raise UserError(f"{what} {_WITHOUT[split]}")

    @functools.cached_property
    def class_file(self) -> ClassFile | None:
        path = self._named_file("CLASS_FILE")
        lists = [self._data[f"{s.upper()}_LIST"] for s in SPLITS]
        beside = [os.path.dirname(self._in_folder(name)) for name in lists if name]
        below = map(os.path.dirname, self._found_lists.values())
        for folder in dict.fromkeys([*beside, self._folder, *below]):
            path = path or self._lookup.first_file(folder, (_UCF_CLASS_FILE, "classes.txt"))
        return ClassFile(path) if path else None

    def _find(self, split: str) -> Listing | None:
        if self._divided:
            return self._divided[split]
        if self._list_path(split):
            return self._read_own_list(split)
        for other in SPLITS:
            if split in self._marked_in(other):
                return self._read(self._list(other), split, split)
        if folder := self._split_folders.get(split):
            names = list(find_videos(folder))
            # Beside lists that are in use, other tables are to be expected.
            has_lists = any(map(self._has_list, SPLITS))
            self._refuse_label_files(folder if has_lists else self._folder, folder, names)
            return folder_listing(folder, names)
        return None

    def _read_own_list(self, split: str) -> Listing:
        own = self._list(split)
        marks = own.splits
        # A validation list may be tested on, and any of Kinetics' tables be used for any split.
        is_whole = len(marks) == 1 and (own.is_kinetics or "train" not in {split, *marks})
        listing = self._read(own, split, "" if is_whole else split)
        for other in () if is_whole else sorted(marks - {split}):
            if self._has_list(other) and self._list_path(other) != own.path:
                listing.warnings.append(
                    f"The rows that {own.path} marks as {other} are left out, as that split is "
                    f"{self._list_path(other)}."
                )
        return listing

    def _marked_in(self, split: str) -> frozenset[str] | set[str]:
        """Return the splits that this one's list marks rows for."""
        return self._list(split).splits if self._has_list(split) else set()

    def _has_list(self, split: str) -> bool:
        with ignoring_user_errors():  # A test needs no training list, even if one is named.
            return bool(self._list_path(split))
        return False

    def _list(self, split: str) -> VideoList | HmdbList:
        if (path := self._list_path(split)) not in self._lists:
            data = self._data
            self._lists[path] = (
                HmdbList(path)
                if is_split_file(path)
                else VideoList(
                    path,
                    data.PATH_LABEL_SEPARATOR,
                    data.ALLOW_URLS,
                    self._folders_are_splits(path),
                    data.GROUP_COLUMN,
                    [str(name) for name in data.TARGET_COLUMNS],
                )
            )
        return self._lists[path]

    def _folders_are_splits(self, path: str) -> bool:
        return path == self._lookup.first_file(self._folder, _METADATA)

    @property
    def _has_held_out_list(self) -> bool:
        return any(self._data[f"{s.upper()}_LIST"] or self._found_lists[s] for s in ("val", "test"))

    def _list_path(self, split: str) -> str:
        named = self._named_file(f"{split.upper()}_LIST")
        return named or self._found_lists[split]

    @functools.cached_property
    def _found_lists(self) -> dict[str, str]:
        if self._data.LABELS_FROM_FOLDERS:
            return dict.fromkeys(SPLITS, "")
        lists = {
            split: self._lookup.first_file(self._folder, _LIST_NAMES[split]) for split in SPLITS
        }
        if self._can_be_listed:
            folders = {split: self._lookup.first_folder(self._folder, split) for split in SPLITS}
            lists = {
                s: path or self._lookup.first_file(folders[s], _METADATA)
                for s, path in lists.items()
            }
            if not any(lists.values()):
                lists["train"] = self._lookup.first_file(self._folder, _METADATA) or (
                    "" if self._split_folders else find_split_file(self._folder)
                )
        return lists

    def _named_file(self, key: str) -> str:
        path = self._data[key] and self._in_folder(self._data[key])
        if path and is_missing(path):
            elsewhere = f", nor is it in {self._folder}" if self._folder else ""
            raise UserError(f"DATA.{key}: there is no file {path}{elsewhere}.")
        return path

    def _in_folder(self, name: str) -> str:
        inside = os.path.join(self._folder, name)
        return absolute(inside if is_local(name) and is_file(inside) else name)

    def _read(self, source: VideoList | HmdbList, split: str, mark: str) -> Listing:
        """Read a list for `split`: the rows with this mark, or all of them."""
        if prefix := self._data.PATH_PREFIX:
            roots = [prefix, *([os.path.join(self._folder, prefix)] if is_local(prefix) else [])]
        else:
            beside, name = os.path.split(source.path)
            named_alike = self._lookup.paths_named(beside, [os.path.splitext(name)[0]])
            roots = [beside, self._folder, self._lookup.first_folder(self._folder, split)]
            roots += [*filter(is_folder, named_alike), "" if is_store(beside) else "."]
        listing = source.read(list(dict.fromkeys(absolute(r) for r in roots if r)), mark)
        classes = self.class_file
        if classes and classes.path.lower().endswith(_UCF_CLASS_FILE.lower()):
            _label_by_folder(listing, set(classes.readings[0].names.values()))
        return listing

    def _refuse_label_files(self, searched: str, root: str, names: Sequence[str]) -> None:
        if not self._data.LABELS_FROM_FOLDERS:
            below = os.path.relpath(root, searched)
            videos = [os.path.normpath(os.path.join(below, name)) for name in names]
            refuse_label_files(searched, videos, self._output_dir)

    @functools.cached_property
    def _split_folders(self) -> dict[str, str]:
        """The folders train, val and test, unless they are classes, as in `train/` and `car/`."""
        folders = {
            split: path
            for split in SPLITS
            if (path := self._lookup.first_folder(self._folder, split))
        }
        if len(folders) != 1:
            return folders
        [folder] = folders.values()
        if class_of(next(find_videos(folder), "/")):
            return folders
        others = (class_of(name) for name in find_videos(self._folder, self._output_dir))
        return {} if any(c not in ("", os.path.basename(folder)) for c in others) else folders

    @functools.cached_property
    def _divided(self) -> dict[str, Listing]:
        """The splits of class folders alone, or of a training list alone."""
        data, training = self._data, self._cfg.TRAIN.ENABLE
        rule = SplitRule(data.VAL_FRACTION, data.TEST_FRACTION, data.SPLIT_SEED)
        earlier = os.path.expanduser(data.SPLIT_RUN_DIR)
        by_class = task_traits(self._cfg).target_kind != "numbers"
        divider = Splitter(rule, self._output_dir, earlier, training, self.grouping, by_class)
        if self._has_held_out_list:
            return {}
        if self._list_path("train") if training else self._has_list("train"):
            if not is_evaluated(self._cfg) or self._list("train").splits:
                return {}
            if self._split_folders.keys() - {"train"}:
                return {}
            whole = self._read(self._list("train"), "train", "")
            # A division would be saved, and outlast the correction of these.
            if whole.row_problems or (training and whole.missing and not data.SKIP_MISSING):
                return dict.fromkeys(SPLITS, whole)  # Loading any of them reports these.
            return divider.split_list(whole) if whole.names else {}
        if data.TRAIN_LIST or not self._can_be_listed or self._split_folders:
            return {}
        names = list(find_videos(self._folder, self._output_dir))
        if not names:
            raise UserError(
                f"DATA.PATH_TO_DATA_DIR: {self._folder} has no train.csv and no videos."
            )
        self._refuse_label_files(self._folder, self._folder, names)
        if is_self_supervised_model(self._cfg) and not _could_be_classes(names, self.grouping):
            divider = divider._replace(by_class=False)
        return divider.split_folders(self._folder, names)


def _could_be_classes(names: Sequence[str], grouping: Grouping) -> bool:
    """Whether each top folder has a group for every split. Footage may have one per recording."""
    group = grouping.among(names, in_class_folders=True)
    groups = Counter(top for top, _ in {(class_of(name), group(name)[0]) for name in names})
    return min(groups.values()) >= len(SPLITS)


def _can_be_checked(path: str) -> bool:
    return is_local(path) or is_store(path)


def _label_by_folder(listing: Listing, class_names: set[str]) -> None:
    """UCF101's training lists count from 1 and its test lists have no labels. Folders agree."""
    replaceable = [not label or whole_number(label) is not None for label in listing.label_codes]
    for row, name in enumerate(listing.names):
        folder = os.path.basename(os.path.dirname(name))
        if folder in class_names and replaceable[listing.codes[row]]:
            listing.codes[row] = listing.code(folder)
