"""Implements `slowvid prepare`, which copies a dataset into videos that are fast to decode.

The copy has the same labels, splits and groups, in lists of its own. It also has the audio and the
files beside the videos, if the config's extra inputs read them.
"""

import contextlib
import dataclasses
import functools
import glob
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slowvid.config import CfgNode
from slowvid.config.defaults.lists import CONFIG_DEFAULTS
from slowvid.config.tasks import task_traits
from slowvid.data_tools.encoder import VideoEncoder
from slowvid.data_tools.splits import Seconds, load_splits, paths_of, spans_by_path, time_spans
from slowvid.datasets.catalog.group_origins import (
    GROUP_ORIGINS_FILE,
    GroupOrigins,
    write_group_origins,
)
from slowvid.datasets.catalog.layout import DatasetLayout, typed_split_options
from slowvid.datasets.catalog.lists.writer import ListRow, write_list
from slowvid.datasets.catalog.stratified_split import SPLITS
from slowvid.datasets.decoder import Video, open_video
from slowvid.datasets.identity.content import identify_many, is_marked, mark_as_copy
from slowvid.datasets.identity.copies import result_name
from slowvid.datasets.inputs.building import build_inputs
from slowvid.datasets.inputs.sources import path_beside
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.runtime.result_folder import claim
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import atomic_write, is_file, is_local, pathmgr, require_writable
from slowvid.utils.workers import WorkerFailure, WorkerHeartbeat, WorkerPool

FORMAT_VERSION = 1
_SETTINGS_FILE, _CLASS_FILE = "prepared.json", "classes.txt"
#: The `DATA` options that would lead a run back to the original data, with their default values.
ORIGINAL_DATA_KEYS = {
    **dict.fromkeys(("PATH_PREFIX", "TRAIN_LIST", "VAL_LIST", "TEST_LIST", "CLASS_FILE"), ""),
    "PATH_LABEL_SEPARATOR": " ",
    "COLUMNS": [],
    "EXTRA_TRAIN_LIST": [],
    "LABELS_FROM_FOLDERS": False,
    "GROUP_COLUMN": "group",
    "GROUP_PATTERN": "",
}


class PrepareResult(NamedTuple):
    """What `prepare_dataset` did, and how to use the copy."""

    #: The number of videos that were encoded now.
    encoded: int
    #: The number of copies that an earlier call had made.
    reused: int
    #: The path and the cause, for each video or span that is left out of the new lists.
    failed: list[tuple[str, str]]
    #: The config overrides that make a run use the copy.
    overrides: list[str]


def prepare_dataset(
    cfg: CfgNode, folder: str, encoder: VideoEncoder, workers: int, timeout: float
) -> PrepareResult:
    """Re-encode the videos of all splits, reusing copies that exist, and write lists of them.

    Args:
        cfg: The config that names the original data.
        folder: Where to write the copy.
        encoder: The size and quality of the copies.
        workers: The number of encoding processes.
        timeout: The seconds after which a video that makes no progress is given up on.
    """
    if task_traits(cfg).predicts == "segments":
        raise UserError(
            "Localisation needs no prepared copy, as it decodes each video only once and caches "
            "its features. Train on the original videos."
        )
    folder = os.path.abspath(folder) if is_local(folder) else folder
    require_writable(folder)
    datasets, problems = load_splits(cfg)
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems.values())))
    _refuse_class_folders(cfg, folder, datasets)
    class_names = _shared_class_names(datasets)
    # For each original video, the files by which it is identified.
    media = {}
    for dataset in datasets.values():
        for index, path in enumerate(paths_of(dataset)):
            media[path] = dataset.media(index)
    inputs = build_inputs(cfg)
    open_original = functools.partial(
        open_video, allow_urls=cfg.DATA.ALLOW_URLS, as_stored=not cfg.DATA.AS_DISPLAYED
    )
    settings = {"format_version": FORMAT_VERSION, **dataclasses.asdict(encoder)}
    with claim(folder, _SETTINGS_FILE, settings):
        # For each original video, the path of its copy relative to `folder`.
        copies = {path: result_name(path, ".mp4") for path in media}
        _refuse_other_data(folder, copies, media)

        with_copy = [path for path in copies if os.path.isfile(os.path.join(folder, copies[path]))]
        verify = functools.partial(
            _is_true_copy, encoder, folder, open_original, inputs.needs_audio
        )
        verified = WorkerPool(verify, timeout, workers).imap(with_copy, "Verifying the copies")
        # A result may also be a `WorkerFailure`, which is truthy.
        reused = {path for path, is_true_copy in verified if is_true_copy is True}

        to_encode = [path for path in copies if path not in reused]
        encode = functools.partial(
            _encode, encoder, folder, open_original, inputs.needs_audio, media
        )
        failed = []
        for path, result in WorkerPool(encode, timeout, workers).imap(to_encode, "Encoding"):
            if isinstance(result, WorkerFailure):
                failed.append((path, result.cause))
                del copies[path]
        num_encoded = len(to_encode) - len(failed)
        for path in reused:
            mark_as_copy(os.path.join(folder, copies[path]), media[path])
        for path, copy in copies.items():
            _copy_files_beside(path, os.path.join(folder, copy), inputs.suffixes)

        bad_spans = dict(_bad_spans(folder, datasets, copies, encoder.fps))
        failed += [(path, cause) for (path, _), cause in bad_spans.items()]
        _write_lists(folder, datasets, class_names, copies, bad_spans)
    overrides = ["DATA.PATH_TO_DATA_DIR", folder]
    for option, default in ORIGINAL_DATA_KEYS.items():
        if cfg.DATA[option] != default:
            overrides += [f"DATA.{option}", str(default)]
    # The copy comes with its splits, so a run on it would refuse these overrides.
    for key in typed_split_options(cfg):
        overrides += [key, str(CONFIG_DEFAULTS["DATA"][key.removeprefix("DATA.")])]
    return PrepareResult(num_encoded, len(reused), sorted(failed), overrides)


def _refuse_class_folders(cfg: CfgNode, folder: str, datasets: Mapping[str, VideoDataset]) -> None:
    """Raise an error if the output `folder` lies among the class folders of the original data."""
    source = cfg.DATA.PATH_TO_DATA_DIR
    if not source or not _is_inside(folder, os.path.expanduser(source)):
        return
    layout = DatasetLayout(cfg)
    for split in datasets:
        listing = layout.find(split)
        if listing and listing.from_folders and _is_inside(folder, listing.root):
            raise UserError(f"{folder} would become a class of {source}. Choose a folder outside.")


def _is_inside(path: str, folder: str) -> bool:
    path, folder = os.path.realpath(path), os.path.realpath(folder)
    return os.path.commonpath([path, folder]) == folder


def _shared_class_names(datasets: Mapping[str, VideoDataset]) -> Sequence[str]:
    first_split, *other_splits = datasets
    names = list(datasets[first_split].class_names)
    for split in other_splits:
        other_names = list(datasets[split].class_names)
        if other_names != names:
            raise UserError(
                f"The {split} split has the classes {some_of(other_names)}, but the {first_split} "
                f"split {some_of(names)}. A copy has one class file."
            )
    return names


def _refuse_other_data(
    folder: str, copies: Mapping[str, str], media: Mapping[str, Sequence[str]]
) -> None:
    """Raise an error if `folder` holds the copy of another dataset.

    Videos may have been added, changed, removed or moved, but at least half must be the same.
    """
    existing = glob.glob("videos/*/*.mp4", root_dir=folder)
    num_required = min(len(existing), len(copies)) / 2
    if len(set(copies.values()).intersection(existing)) >= num_required:
        return
    # A copy's name depends on its original's path, so moved videos are matched by content.
    existing_hashes = _content_hashes([[os.path.join(folder, name)] for name in existing])
    original_hashes = _content_hashes(list(media.values()))
    stems = {name.rpartition("-")[0] for name in copies.values()}
    # A copy that does not carry its original's identity can only be matched by name.
    matches_by_name = [
        name.rpartition("-")[0] in stems and not is_marked(os.path.join(folder, name))
        for name in existing
    ]
    if (np.isin(existing_hashes, original_hashes) | matches_by_name).sum() < num_required:
        raise UserError(f"{folder} holds a copy of other videos. Choose a new or empty folder.")


def _content_hashes(videos: Sequence[Sequence[str]]) -> np.ndarray:
    return identify_many(lambda index: videos[index], range(len(videos)))[:, 0]


def _is_true_copy(
    encoder: VideoEncoder,
    folder: str,
    open_original: Callable[[str], Video],
    keep_audio: bool,
    path: str,
    heartbeat: WorkerHeartbeat,
) -> bool:
    copy = os.path.join(folder, result_name(path, ".mp4"))
    return encoder.is_true_copy(open_original(path), copy, heartbeat, keep_audio)


def _encode(
    encoder: VideoEncoder,
    folder: str,
    open_original: Callable[[str], Video],
    keep_audio: bool,
    media: Mapping[str, Sequence[str]],
    path: str,
    heartbeat: WorkerHeartbeat,
) -> None:
    target = os.path.join(folder, result_name(path, ".mp4"))
    try:
        encoder.write(open_original(path), target, heartbeat, keep_audio)
        mark_as_copy(target, media[path])
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}.") from None


def _copy_files_beside(original: str, copy: str, suffixes: Sequence[str]) -> None:
    """Copy a video's files anew, because they may have changed while the video has not."""
    for suffix in suffixes:
        source, target = path_beside(original, suffix), path_beside(copy, suffix)
        try:
            if is_file(source):
                with pathmgr.open(source, "rb") as old_file, atomic_write(target) as new_file:
                    shutil.copyfileobj(old_file, new_file)
            elif is_file(target):
                os.remove(target)
        except OSError as error:
            raise UserError(f"Cannot copy {source} to {target}: {error.strerror}.") from None


def _bad_spans(
    folder: str, datasets: Mapping[str, VideoDataset], copies: Mapping[str, str], fps: float
) -> Iterator[tuple[tuple[str, Seconds | None], str]]:
    """Yield each video and span that its copy does not contain, with the cause.

    A copy has the whole video at the same times, so the original's spans apply to it.
    """
    for path, spans in spans_by_path(datasets.values()).items():
        if path in copies:
            timings = time_spans(open_video(os.path.join(folder, copies[path])), spans, fps)
            for span, timing in timings.items():
                if isinstance(timing, WorkerFailure):
                    yield (path, span), timing.cause


def _write_lists(
    folder: str,
    datasets: Mapping[str, VideoDataset],
    class_names: Sequence[str],
    copies: Mapping[str, str],
    bad_spans: Collection[tuple[str, Seconds | None]],
) -> None:
    """Write classes.txt, and a list of the copies for each split."""
    # Old lists go first and train.csv is written last. So an interruption leaves neither a mix of
    # old and new lists, nor train.csv alone, which a run would split again.
    for name in [*(f"{split}.csv" for split in SPLITS), _CLASS_FILE, GROUP_ORIGINS_FILE]:
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(folder, name))
    # With all the names on file, a class keeps its number even if none of its videos is left.
    is_regression = any(dataset.catalog.target_kind == "numbers" for dataset in datasets.values())
    if class_names and not is_regression:
        with atomic_write(os.path.join(folder, _CLASS_FILE), "w") as file:
            file.writelines(f"{number} {name}\n" for number, name in enumerate(class_names))
    # A copy's name tells no group, so all lists need a group column if any split has groups.
    shared_groups = {split: _shared_groups(dataset) for split, dataset in datasets.items()}
    has_groups = any(shared_groups.values())
    rows_by_list, origins_by_list = {}, {}
    for split, dataset in reversed(list(datasets.items())):
        named = dataset.named_groups()
        rows, groups_and_kinds = [], []
        for index, path in enumerate(paths_of(dataset)):
            if path not in copies or (path, dataset.catalog.span(index)) in bad_spans:
                continue
            group = dataset.group_of(index)
            if group not in shared_groups[split]:
                # A lone video's name may recur in another split's folder, but its copy's cannot.
                group = copies[path]
            rows.append(
                ListRow(copies[path], dataset.catalog, index, group if has_groups else None)
            )
            groups_and_kinds.append((group, named.groups[index][1]))
        rows_by_list[f"{split}.csv"] = rows
        origins_by_list[f"{split}.csv"] = GroupOrigins.of(groups_and_kinds, named.rules)
    if has_groups:
        write_group_origins(folder, origins_by_list)
    for name, rows in rows_by_list.items():
        write_list(os.path.join(folder, name), rows, class_names)


def _shared_groups(dataset: VideoDataset) -> set[str]:
    """Return the names of a dataset's groups, other than those of lone videos."""
    groups = dataset.named_groups().groups
    return {dataset.group_of(index) for index, (_, kind) in enumerate(groups) if kind != "videos"}
