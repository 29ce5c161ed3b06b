"""Finds the lists, split folders and class file of a dataset by their usual names."""

import contextlib
import functools
import os
from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.datasets.catalog.folders import class_of, find_videos
from slowvid.datasets.catalog.lists.cells import SPLIT_NAMES
from slowvid.datasets.catalog.lists.hmdb import find_hmdb_file
from slowvid.datasets.catalog.stratified_split import SPLITS
from slowvid.utils.errors import UserError
from slowvid.utils.files import absolute, is_folder, is_local, is_missing, is_store, pathmgr

UCF101_CLASS_FILE = "classInd.txt"
_METADATA_FILES = ("metadata.csv", "metadata.jsonl")  # Hugging Face's `videofolder`.


def list_option(split: str) -> str:
    """Return the option under `DATA` that names a split's list, such as "TRAIN_LIST"."""
    return f"{split.upper()}_LIST"


class DataFolder:
    """The folder `DATA.PATH_TO_DATA_DIR`, and the files that the `DATA` options name.

    Usual names match in any letter case. A path is an empty string where nothing was found, and so
    is `path` if the config names no folder. Without `uses_split_folders`, `split_folders` is empty.
    """

    def __init__(self, cfg: CfgNode, uses_split_folders: bool = True) -> None:
        self.path = absolute(cfg.DATA.PATH_TO_DATA_DIR)
        #: False on a web server, for example, where files can only be opened by name.
        self.can_be_listed = is_folder(self.path)
        if self.path and (is_local(self.path) or is_store(self.path)) and not self.can_be_listed:
            raise UserError(
                f"DATA.PATH_TO_DATA_DIR: {self.path} is not a folder. Give the folder that "
                "holds train.csv or a folder per class; DATA.TRAIN_LIST takes a single list."
            )
        self._data = cfg.DATA
        self._output_dir = cfg.OUTPUT_DIR
        self._uses_split_folders = uses_split_folders
        # Each folder is listed once, as object storage takes a request for every thousand names.
        self._spellings_by_folder: dict[str, dict[str, str]] = {}

    def find_file(self, names: Sequence[str]) -> str:
        """Return the first of these files that is in the data folder."""
        return self._first_file(self.path, names)

    def named_file(self, option: str) -> str:
        """Return the file that an option under `DATA` names. A missing file is an error.

        The option of a list may also name a folder of annotation files.
        """
        return self._existing_file(option, self._data[option]) if self._data[option] else ""

    @property
    def extra_lists(self) -> list[str]:
        """The files of `DATA.EXTRA_TRAIN_LIST`, which are found as in `named_file`."""
        names = self._data.EXTRA_TRAIN_LIST
        return [self._existing_file("EXTRA_TRAIN_LIST", str(name)) for name in names]

    def _existing_file(self, option: str, name: str) -> str:
        if option != "CLASS_FILE" and (folder := self._locate_folder(name)):
            return folder
        path = self._locate(name)
        if is_missing(path):
            elsewhere = f", nor is it in {self.path}" if self.path else ""
            raise UserError(f"DATA.{option}: there is no file {path}{elsewhere}.")
        return path

    @property
    def metadata_file(self) -> str:
        return self.find_file(_METADATA_FILES)

    @functools.cached_property
    def found_lists(self) -> dict[str, str]:
        """Each split's list with a usual name, such as train.csv, whatever the options name."""
        lists = dict.fromkeys(SPLITS, "")
        if self._data.LABELS_FROM_FOLDERS:
            return lists
        for split in SPLITS:
            lists[split] = self.find_file(_usual_list_names(split, self._data.STRICT_TABLES))
        if not self.can_be_listed:
            return lists
        for split in SPLITS:
            if not lists[split]:
                lists[split] = self._first_file(self._folder_named_for(split), _METADATA_FILES)
        if not any(lists.values()):
            lists["train"] = self.metadata_file
            if not lists["train"] and not self.split_folders:
                lists["train"] = find_hmdb_file(self.path)
        return lists

    @property
    def has_val_or_test_list(self) -> bool:
        splits = ("val", "test")
        return any(self._data[list_option(split)] or self.found_lists[split] for split in splits)

    @functools.cached_property
    def split_folders(self) -> dict[str, str]:
        """The folders train, val and test, unless one is a class, as `train/` beside `car/` is."""
        if not self._uses_split_folders:
            return {}
        candidates = {split: self._folder_named_for(split) for split in SPLITS}
        folders = {split: path for split, path in candidates.items() if path}
        if len(folders) != 1:
            return folders
        [folder] = folders.values()
        first_video = next(find_videos(folder), "")
        if class_of(first_video):  # The folder holds class folders, so it is no class itself.
            return folders
        top_folders = (class_of(name) for name in find_videos(self.path, self._output_dir))
        has_other_classes = any(top not in ("", os.path.basename(folder)) for top in top_folders)
        return {} if has_other_classes else folders

    def find_class_file(self) -> str:
        """Return `DATA.CLASS_FILE`, or else a class file beside a list or in the data folder."""
        if named := self.named_file("CLASS_FILE"):
            return named
        named_lists = [self._data[list_option(split)] for split in SPLITS]
        folders = [os.path.dirname(self._locate(name)) for name in named_lists if name]
        folders.append(self.path)
        folders += [os.path.dirname(path) for path in self.found_lists.values()]
        for folder in dict.fromkeys(folders):
            if path := self._first_file(folder, (UCF101_CLASS_FILE, "classes.txt")):
                return path
        return ""

    def video_roots(self, list_path: str, split: str) -> list[str]:
        """Return the folders at which a list's relative paths may start, the likeliest first."""
        if prefix := self._data.PATH_PREFIX:
            roots = [prefix]
            if is_local(prefix):
                roots.append(os.path.join(self.path, prefix))
        else:
            list_folder, list_name = os.path.split(list_path)
            roots = [list_folder, self.path, self._folder_named_for(split)]
            named_like_list = self._paths_named(list_folder, [os.path.splitext(list_name)[0]])
            roots += [path for path in named_like_list if is_folder(path)]
            if not is_store(list_folder):
                roots.append(".")
        return list(dict.fromkeys(absolute(root) for root in roots if root))

    def _locate(self, name: str) -> str:
        """Return the absolute path of `name` in the data folder, or else of `name` as it is."""
        inside = os.path.join(self.path, name)
        return absolute(inside if is_local(name) and _handler_has_file(inside) else name)

    def _locate_folder(self, name: str) -> str:
        """Like `_locate`, for a folder. The result is empty if there is no such folder."""
        name = os.path.expanduser(name)
        paths = [os.path.join(self.path, name), name] if is_local(name) else [name]
        return next((absolute(path) for path in paths if is_folder(path)), "")

    def _first_file(self, folder: str, names: Sequence[str]) -> str:
        paths = self._paths_named(folder, names)
        return next((path for path in paths if _handler_has_file(path)), "")

    def _folder_named_for(self, split: str) -> str:
        paths = self._paths_named(self.path, SPLIT_NAMES[split])
        return next((path for path in paths if is_folder(path)), "")

    def _paths_named(self, folder: str, names: Sequence[str]) -> list[str]:
        """Return the paths in `folder` that may have these names, in any letter case."""
        if not folder:
            return []
        if folder not in self._spellings_by_folder and (is_local(folder) or is_store(folder)):
            with contextlib.suppress(OSError):
                entries = sorted(pathmgr.ls(folder))
                self._spellings_by_folder[folder] = {entry.lower(): entry for entry in entries}
        spellings = self._spellings_by_folder.get(folder)
        if spellings is None:  # The folder cannot be listed, so only these spellings are tried.
            return [os.path.join(folder, name) for name in names]
        found = [spellings[name.lower()] for name in names if name.lower() in spellings]
        return [os.path.join(folder, name) for name in found]


def _usual_list_names(split: str, with_sheets: bool) -> list[str]:
    extensions = ("csv", "tsv", "txt", "xlsx", "ods") if with_sheets else ("csv", "tsv", "txt")
    names = [f"{name}.{extension}" for name in SPLIT_NAMES[split] for extension in extensions]
    return [*names, f"{split}list01.txt"]  # The last is the first fold of UCF101.


def _handler_has_file(path: str) -> bool:
    """Unlike `is_file`, this also asks the iopath handlers that users register for their lists."""
    try:
        return pathmgr.isfile(path)
    except NotImplementedError:  # The handler for web servers cannot tell.
        return False
