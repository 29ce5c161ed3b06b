"""Finds the rows of each split: in a list, in the split's folder, or by splitting the data."""

import functools
import os
from collections import Counter
from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.config.defaults.models import is_self_supervised_model
from slowvid.config.fingerprint import SPLIT_KEYS
from slowvid.config.no_effect.check import switched_on
from slowvid.config.origins import is_from_stored_run, is_on_command_line
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.annotations.formats import files_of_list
from slowvid.datasets.catalog.class_files import ClassFile
from slowvid.datasets.catalog.data_folder import UCF101_CLASS_FILE, DataFolder, list_option
from slowvid.datasets.catalog.extra_lists import (
    read_extra_lists,
    use_paths_of_data,
    with_corrections_as_extra_list,
    with_extra_rows,
)
from slowvid.datasets.catalog.folders import class_of, find_videos, folder_listing
from slowvid.datasets.catalog.group_origins import read_group_origins
from slowvid.datasets.catalog.groups import Grouping
from slowvid.datasets.catalog.label_files import refuse_label_files
from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.lists.base import ListReader
from slowvid.datasets.catalog.lists.cells import roles_of
from slowvid.datasets.catalog.lists.hmdb import HmdbList, is_hmdb_file
from slowvid.datasets.catalog.lists.reader import VideoList
from slowvid.datasets.catalog.lists.times import VideoClock
from slowvid.datasets.catalog.splitting import Splitter, is_evaluated
from slowvid.datasets.catalog.stratified_split import SPLITS, SplitRule
from slowvid.datasets.tables.table import whole_number
from slowvid.runs.files import FOLD_LISTS_FOLDER
from slowvid.utils.errors import MissingSplitError, UserError, ignoring_user_errors
from slowvid.utils.files import absolute

_HOW_TO_GO_WITHOUT = {
    "train": "To test only, set TRAIN.ENABLE False.",
    "val": "To train without validation, set TRAIN.EVAL_PERIOD 0.",
    "test": "To leave out the test, set TEST.ENABLE False.",
}


class DatasetLayout:
    """Gives the rows of "train", "val" and "test" for the data that a config names.

    A split comes from its list, else from the rows that another split's list assigns to it, else
    from its folder. Class folders alone, or a training list alone, are split automatically.
    The rows of `DATA.EXTRA_TRAIN_LIST` then join the training split.

    A subclass for another kind of annotation may override `uses_split_folders`, `list_path`,
    `open_list` and `read_list`.
    """

    #: Whether folders named train, val and test can be splits, without any list.
    uses_split_folders = True

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg = with_corrections_as_extra_list(cfg)
        self.folder = DataFolder(cfg, self.uses_split_folders)
        self.grouping = Grouping(
            cfg.DATA.GROUP_PATTERN, automatic=cfg.DATA.AUTO_GROUPS, column=cfg.DATA.GROUP_COLUMN
        )
        self._listings: dict[str, Listing | None] = {}
        self._readers: dict[str, ListReader] = {}

    def find(self, split: str) -> Listing | None:
        """Return a split's rows, or None if the data has no such split."""
        if split not in self._listings:
            listing = self._find(split)
            if split == "train" and listing and self._extra_readers:
                has_labels = bool(listing.targets) or any(listing.label_codes)
                needs_labels = has_labels and task_traits(self.cfg).target_kind is not None
                extra_lists = read_extra_lists(self._extra_readers, self.folder, needs_labels)
                use_paths_of_data(extra_lists, [listing, *self._evaluated_splits()])
                listing = with_extra_rows(listing, extra_lists, VideoClock(self.cfg))
            self._listings[split] = listing
        return self._listings[split]

    def require(self, split: str) -> Listing:
        """Return a split's rows, or raise a `UserError` that says why there are none."""
        listing = self.find(split)
        if listing and (listing.names or listing.row_problems):
            self._refuse_unused_split_options()
            self._refuse_roles_of_absent_columns()
            return listing
        # An empty list or folder that is meant for the split is a mistake.
        is_missing = listing is None or self.is_auto_split
        error_class = MissingSplitError if is_missing else UserError
        raise error_class(f"{self._why_empty(split, listing)} {_HOW_TO_GO_WITHOUT[split]}")

    @property
    def is_auto_split(self) -> bool:
        """Whether slowvid made the splits, because the data came without any."""
        return bool(self._auto_splits)

    @functools.cached_property
    def class_file(self) -> ClassFile | None:
        path = self.folder.find_class_file()
        return ClassFile(path) if path else None

    def has_list(self, split: str) -> bool:
        """Whether a split has a list that exists."""
        with ignoring_user_errors():  # A test needs no training list, even if one is named.
            return bool(self.list_path(split))
        return False

    def list_path(self, split: str) -> str:
        """Return the path of a split's list, or an empty string if the split has none."""
        return self.folder.named_file(list_option(split)) or self.folder.found_lists[split]

    def open_list(self, path: str) -> ListReader:
        """Return the reader for the format of the list at `path`."""
        if is_hmdb_file(path):
            return HmdbList(path)
        return VideoList(path, self.cfg, folders_are_splits=path == self.folder.metadata_file)

    def read_list(self, reader: ListReader, split: str, all_rows: bool = False) -> Listing:
        """Read `split` from a list: the rows that the list assigns to it, or `all_rows`."""
        roots = self.folder.video_roots(reader.path, split)
        listing = reader.read(roots, "" if all_rows else split)
        if listing.groups:
            self._refuse_pattern_beside_column(reader.path)
        class_file = self.class_file
        if class_file and class_file.path.lower().endswith(UCF101_CLASS_FILE.lower()):
            _label_by_folder(listing, set(class_file.readings[0].names.values()))
        return listing

    def _refuse_pattern_beside_column(self, list_path: str) -> None:
        """Raise an error if `DATA.GROUP_PATTERN` would replace the user's group column."""
        if not (self.grouping.pattern and self.cfg.TRAIN.ENABLE):
            return
        if read_group_origins(list_path) or is_from_stored_run(self.cfg, "DATA.GROUP_PATTERN"):
            return
        raise UserError(
            f"{list_path} has a group column, and DATA.GROUP_PATTERN gives other groups. To group "
            "by the column, set DATA.GROUP_PATTERN ''. To group by the pattern and ignore the "
            "column, set DATA.GROUP_COLUMN ''."
        )

    def _refuse_unused_split_options(self) -> None:
        """Raise an error if overrides say how to split data that comes with its splits."""
        cfg = self.cfg
        options = [key for key in typed_split_options(cfg) if not is_from_stored_run(cfg, key)]
        # Another named set may be split by the options, and `crossval` made a fold's lists by them.
        is_fold = self.folder.path == absolute(os.path.join(cfg.OUTPUT_DIR, FOLD_LISTS_FOLDER))
        if not options or cfg.SETS or is_fold or self.is_auto_split:
            return
        given = None
        with ignoring_user_errors():  # The job may not need these splits.
            given = self.find("test") or self.find("val")
        if given:
            raise UserError(
                f"Remove {' and '.join(options)} from the command line. Such an option has no "
                f"effect on data that comes with its splits, such as {given.source}."
            )

    def _refuse_roles_of_absent_columns(self) -> None:
        """Raise an error if `DATA.COLUMNS` names a column that none of the lists has."""
        cfg = self.cfg
        # A named set, or a test of a stored run, may have other lists than the option is meant for.
        if not cfg.DATA.COLUMNS or cfg.SETS or is_from_stored_run(cfg, "DATA.COLUMNS"):
            return
        if not (cfg.TRAIN.ENABLE or is_on_command_line(cfg, "DATA.COLUMNS")):
            return
        names: set[str] = set()
        for split in SPLITS:
            with ignoring_user_errors():  # The job may not need this split.
                reader = self._reader(split) if self.has_list(split) else None
                names |= reader.columns.names if isinstance(reader, VideoList) else set()
        with ignoring_user_errors():
            for reader in self._extra_readers:
                names |= reader.columns.names if isinstance(reader, VideoList) else set()
        if absent := [name for name in roles_of(cfg) if name not in names]:
            known = f" Their columns are {', '.join(sorted(names - {''}))}." if names else ""
            raise UserError(f"DATA.COLUMNS: no list has a column {' or '.join(absent)}.{known}")

    @functools.cached_property
    def _extra_readers(self) -> list[ListReader]:
        return [self.open_list(path) for path in self.folder.extra_lists]

    def _evaluated_splits(self) -> list[Listing]:
        listings = []
        for split in ("val", "test"):
            with ignoring_user_errors():  # The job may not need this split.
                listings.append(self.find(split))
        return [listing for listing in listings if listing]

    def _reader(self, split: str) -> ListReader:
        path = self.list_path(split)
        if path not in self._readers:
            self._readers[path] = self.open_list(path)
        return self._readers[path]

    def _find(self, split: str) -> Listing | None:
        if self._auto_splits:
            return self._auto_splits[split]
        if self.list_path(split):
            return self._read_list_of(split)
        for other_split in SPLITS:
            if self.has_list(other_split) and split in self._reader(other_split).splits:
                return self.read_list(self._reader(other_split), split)
        if split_folder := self.folder.split_folders.get(split):
            names = list(find_videos(split_folder))
            # Beside lists that are in use, other tables are to be expected.
            has_lists = any(map(self.has_list, SPLITS))
            searched_folder = split_folder if has_lists else self.folder.path
            self._refuse_label_files(searched_folder, split_folder, names)
            return folder_listing(split_folder, names)
        return None

    def _read_list_of(self, split: str) -> Listing:
        """Read a split from the list that is named for it."""
        reader = self._reader(split)
        if len(reader.splits) == 1:
            # A validation list may be tested on, and any of Kinetics' tables may serve any split.
            is_kinetics = isinstance(reader, VideoList) and reader.is_kinetics
            if is_kinetics or (split != "train" and "train" not in reader.splits):
                return self.read_list(reader, split, all_rows=True)
        listing = self.read_list(reader, split)
        for other_split in sorted(reader.splits - {split}):
            if self.has_list(other_split) and self.list_path(other_split) != reader.path:
                listing.warnings.append(
                    f"The rows that {reader.path} marks as {other_split} are left out, as that "
                    f"split is {self.list_path(other_split)}."
                )
        return listing

    def _why_empty(self, split: str, listing: Listing | None) -> str:
        if self._auto_splits and split != "train":
            source = self._auto_splits[split].source
            reason = f"DATA.{split.upper()}_FRACTION leaves no video of {source} for {split}."
            if self.cfg.DATA[f"{split.upper()}_FRACTION"]:
                reason += " There are too few videos or groups."
            if run := self.cfg.DATA.SPLIT_RUN_DIR:
                reason += (
                    f" This job keeps any split of {run}. To split again, though its checkpoint "
                    "has seen the videos, use a new OUTPUT_DIR and set DATA.SPLIT_RUN_DIR '' "
                    "DATA.ALLOW_OVERLAP True. A test there needs TEST.CHECKPOINT_FILE_PATH too."
                )
            return reason
        if listing and self.list_path(split) and self._reader(split).splits:
            return f"{listing.source} marks no row as {split}."
        if listing:
            return f"{listing.source} holds no videos."
        if split != "train" and not self.cfg.TRAIN.ENABLE and self.has_list("train"):
            return (
                f"{self.folder.path or 'The data'} has no {split}.csv and no folder named {split}, "
                "and a job that only tests does not split the training list. Set "
                "DATA.SPLIT_RUN_DIR to the folder of a run that has split it, or name a list with "
                f"DATA.{list_option(split)}."
            )
        if self.folder.path:
            return (
                f"{self.folder.path} has no {split}.csv and no folder named {split}. Add one, or "
                f"name a list with DATA.{list_option(split)}."
            )
        return (
            "Set DATA.PATH_TO_DATA_DIR to the folder that holds your lists or class folders. Or "
            f"name a list with DATA.{list_option(split)}."
        )

    def _refuse_label_files(self, searched_folder: str, root: str, names: Sequence[str]) -> None:
        """Raise an error if a file in `searched_folder` seems to label the videos below `root`."""
        if not self.cfg.DATA.LABELS_FROM_FOLDERS:
            relative_root = os.path.relpath(root, searched_folder)
            videos = [os.path.normpath(os.path.join(relative_root, name)) for name in names]
            output_dir, strict = self.cfg.OUTPUT_DIR, self.cfg.DATA.STRICT_TABLES
            in_use: list[str] = []
            with ignoring_user_errors():  # A test needs no extra list, even if one is named.
                for path in self.folder.extra_lists:
                    in_use += files_of_list(path, output_dir)
            refuse_label_files(searched_folder, videos, output_dir, strict, in_use)

    @functools.cached_property
    def _auto_splits(self) -> dict[str, Listing]:
        """The splits that slowvid makes. Empty if the data comes with splits or needs none."""
        if self.folder.has_val_or_test_list:
            return {}
        # A missing training list is an error only for a job that trains.
        has_list = self.list_path("train") if self.cfg.TRAIN.ENABLE else self.has_list("train")
        return self._split_training_list() if has_list else self._split_class_folders()

    def _split_training_list(self) -> dict[str, Listing]:
        if not is_evaluated(self.cfg) or self._reader("train").splits:
            return {}
        if "val" in self.folder.split_folders or "test" in self.folder.split_folders:
            return {}
        listing = self.read_list(self._reader("train"), "train", all_rows=True)
        needs_all_videos = self.cfg.TRAIN.ENABLE and not self.cfg.DATA.SKIP_MISSING
        if listing.row_problems or (needs_all_videos and listing.missing):
            # A saved split would outlast the list's correction. So every split gets the whole
            # list, and loading any of them reports the mistakes.
            return dict.fromkeys(SPLITS, listing)
        return self._splitter().split_list(listing) if listing.names else {}

    def _split_class_folders(self) -> dict[str, Listing]:
        if self.cfg.DATA.TRAIN_LIST or not self.folder.can_be_listed or self.folder.split_folders:
            return {}
        root = self.folder.path
        names = list(find_videos(root, self.cfg.OUTPUT_DIR))
        if not names:
            raise UserError(f"DATA.PATH_TO_DATA_DIR: {root} has no train.csv and no videos.")
        self._refuse_label_files(root, root, names)
        splitter = self._splitter()
        if is_self_supervised_model(self.cfg) and not _could_be_classes(names, self.grouping):
            splitter = splitter._replace(by_class=False)
        return splitter.split_folders(root, names)

    def _splitter(self) -> Splitter:
        data = self.cfg.DATA
        return Splitter(
            SplitRule(data.VAL_FRACTION, data.TEST_FRACTION, data.SPLIT_SEED),
            output_dir=self.cfg.OUTPUT_DIR,
            earlier_run=os.path.expanduser(data.SPLIT_RUN_DIR),
            training=self.cfg.TRAIN.ENABLE,
            grouping=self.grouping,
            by_class=task_traits(self.cfg).target_kind != "numbers",
            has_label_sets=task_traits(self.cfg).has_multi_hot_labels,
            allows_overlap=data.ALLOW_OVERLAP,
            needs_every_split=bool(
                switched_on(self.cfg, ["DATA.VAL_FRACTION", "DATA.TEST_FRACTION"])
            ),
        )


def typed_split_options(cfg: CfgNode) -> list[str]:
    """Return the fractions and the seed of the split that overrides move from their defaults."""
    typed = [key for key in SPLIT_KEYS if is_on_command_line(cfg, key)]
    return switched_on(cfg, typed)


def _could_be_classes(names: Sequence[str], grouping: Grouping) -> bool:
    """Whether each top folder has a group for every split.

    Unlabelled footage may instead have a top folder for each recording.
    """
    group_of = grouping.fitted_to(names, in_class_folders=True)
    folders_and_groups = {(class_of(name), group_of(name)[0]) for name in names}
    groups_per_folder = Counter(folder for folder, _ in folders_and_groups)
    return min(groups_per_folder.values()) >= len(SPLITS)


def _label_by_folder(listing: Listing, class_names: set[str]) -> None:
    """Replace numeric and missing labels by the class folder of each row's video.

    UCF101's training lists count from 1 and its test lists have no labels, but both name folders.
    """
    is_replaceable = [not label or whole_number(label) is not None for label in listing.label_codes]
    for row, name in enumerate(listing.names):
        folder = os.path.basename(os.path.dirname(name))
        if folder in class_names and is_replaceable[listing.codes[row]]:
            listing.codes[row] = listing.code(folder)
