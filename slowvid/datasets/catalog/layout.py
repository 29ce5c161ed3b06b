"""Where each split of a data set is: in a list, in a folder of its own, or still to be divided."""

import functools
import os
from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.datasets.catalog.classes import Classes, read_class_file
from slowvid.datasets.catalog.folders import class_of, find_videos, folder_listing
from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.lists import read_list
from slowvid.datasets.catalog.splitting import SPLITS, SplitRule, split_listings
from slowvid.datasets.table import whole_number
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local, pathmgr

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_LIST_NAMES = {
    split: [f"{name}.{kind}" for name in names for kind in ("csv", "tsv", "txt")]
    + [f"{split}list01.txt"]  # UCF101's first split.
    for split, names in _SPLIT_NAMES.items()
}
_UCF_CLASS_FILE = "classInd.txt"
_WITHOUT = {
    "train": "To test only, set TRAIN.ENABLE False.",
    "val": "To train without validation, set TRAIN.EVAL_PERIOD 0.",
    "test": "To leave out the test, set TEST.ENABLE False.",
}


class Layout:
    def __init__(self, cfg: CfgNode) -> None:
        self._data = cfg.DATA
        self._output_dir = cfg.OUTPUT_DIR
        self._training = cfg.TRAIN.ENABLE
        self._folder = _absolute(cfg.DATA.PATH_TO_DATA_DIR)
        self._listings: dict[str, Listing | None] = {}
        if self._folder and is_local(self._folder) and not os.path.isdir(self._folder):
            raise UserError(
                f"DATA.PATH_TO_DATA_DIR: {self._folder} is not a folder. Give the folder that "
                "holds train.csv or a folder per class; DATA.TRAIN_LIST takes a single list."
            )

    def find(self, split: str) -> Listing | None:
        """Return a split's rows, or None if the data has no such split."""
        if split not in self._listings:
            if path := self._list_path(split):
                self._listings[split] = self._read_list(path, split)
            elif folder := self._split_folders.get(split):
                self._listings[split] = folder_listing(folder, find_videos(folder))
            else:
                self._listings[split] = self._divided.get(split)
        return self._listings[split]

    def require(self, split: str) -> Listing:
        listing = self.find(split)
        if listing and (listing.names or listing.row_problems):
            return listing
        if self._divided and split != "train":
            what = f"DATA.{split.upper()}_FRACTION leaves no video of {self._folder} for {split}."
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
    def class_file(self) -> Classes | None:
        path = self._named_file("CLASS_FILE")
        lists = [self._data[f"{s.upper()}_LIST"] for s in SPLITS]
        beside = [os.path.dirname(self._in_folder(name)) for name in lists if name]
        for folder in [*beside, self._folder]:
            path = path or _first_file(folder, (_UCF_CLASS_FILE, "classes.txt"))
        return read_class_file(path) if path else None

    def _list_path(self, split: str) -> str:
        named = self._named_file(f"{split.upper()}_LIST")
        return named or _first_file(self._folder, _LIST_NAMES[split])

    def _named_file(self, key: str) -> str:
        path = self._data[key] and self._in_folder(self._data[key])
        if path and is_local(path) and not os.path.isfile(path):
            elsewhere = f", nor is it in {self._folder}" if self._folder else ""
            raise UserError(f"DATA.{key}: there is no file {path}{elsewhere}.")
        return path

    def _in_folder(self, name: str) -> str:
        inside = os.path.join(self._folder, name)
        return _absolute(inside if is_local(name) and _is_file(inside) else name)

    def _read_list(self, path: str, split: str) -> Listing:
        if prefix := self._data.PATH_PREFIX:
            roots = [prefix, *([os.path.join(self._folder, prefix)] if is_local(prefix) else [])]
        else:
            roots = [os.path.dirname(path), self._folder, _first_folder(self._folder, split), "."]
        roots = list(dict.fromkeys(_absolute(root) for root in roots if root))
        listing = read_list(path, roots, self._data.PATH_LABEL_SEPARATOR, self._data.ALLOW_URLS)
        classes = self.class_file
        if classes and classes.origin.lower().endswith(_UCF_CLASS_FILE.lower()):
            _label_by_folder(listing, set(classes.names))
        return listing

    @functools.cached_property
    def _split_folders(self) -> dict[str, str]:
        """The folders train, val and test, unless they are classes, as in `train/` and `car/`."""
        folders = {split: path for split in SPLITS if (path := _first_folder(self._folder, split))}
        if len(folders) != 1:
            return folders
        [folder] = folders.values()
        if class_of(next(find_videos(folder), "/")):
            return folders
        others = (class_of(name) for name in find_videos(self._folder, self._output_dir))
        return {} if any(c not in ("", os.path.basename(folder)) for c in others) else folders

    @functools.cached_property
    def _divided(self) -> dict[str, Listing]:
        if not self._folder or not is_local(self._folder):
            return {}
        if self._split_folders or any(self._list_path(split) for split in SPLITS):
            return {}
        names = list(find_videos(self._folder, self._output_dir))
        if not names:
            raise UserError(
                f"DATA.PATH_TO_DATA_DIR: {self._folder} has no train.csv and no videos."
            )
        rule = SplitRule(self._data.VAL_FRACTION, self._data.TEST_FRACTION, self._data.SPLIT_SEED)
        earlier_run = os.path.expanduser(self._data.SPLIT_RUN_DIR)
        return split_listings(
            self._folder, names, rule, self._output_dir, earlier_run, self._training
        )


def _label_by_folder(listing: Listing, class_names: set[str]) -> None:
    """UCF101's training lists count from 1 and its test lists have no labels. Folders agree."""
    replaceable = [not label or whole_number(label) is not None for label in listing.label_codes]
    for row, name in enumerate(listing.names):
        folder = os.path.basename(os.path.dirname(name))
        if folder in class_names and replaceable[listing.codes[row]]:
            listing.codes[row] = listing.code(folder)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if path and is_local(path) else path


def _is_file(path: str) -> bool:
    try:
        return pathmgr.isfile(path)
    except NotImplementedError:  # A web server's folders cannot be looked into.
        return False


def _first_file(folder: str, names: Sequence[str]) -> str:
    return next((path for path in _named(folder, names) if _is_file(path)), "")


def _first_folder(folder: str, split: str) -> str:
    return next((path for path in _named(folder, _SPLIT_NAMES[split]) if os.path.isdir(path)), "")


def _named(folder: str, names: Sequence[str]) -> list[str]:
    """Return the paths in `folder` that may have these names, in any letter case."""
    spelt = {name.lower(): name for name in names}
    if os.access(folder, os.R_OK):
        spelt |= {entry.lower(): entry for entry in sorted(os.listdir(folder))}
    return [os.path.join(folder, spelt[name.lower()]) for name in names] if folder else []
