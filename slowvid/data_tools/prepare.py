"""`slowvid prepare`: a copy of a data set, with the same labels and splits, that loads fast."""

import contextlib
import dataclasses
import functools
import glob
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slowvid.config import CfgNode
from slowvid.config.tasks import task_traits
from slowvid.data_tools.encoder import VideoEncoder
from slowvid.data_tools.splits import Seconds, load_splits, paths_of, spans_by_path, time_spans
from slowvid.datasets.catalog.division import SPLITS
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.lists.writer import ListRow, write_list
from slowvid.datasets.decoder import open_video
from slowvid.datasets.identity.content import identify_many, is_marked, mark_as_copy
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.runtime.result_folder import claim, result_name
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import atomic_write, is_local, require_writable
from slowvid.utils.workers import WorkerFailure, WorkerHeartbeat, WorkerPool

FORMAT_VERSION = 1
_SETTINGS_FILE, _CLASS_FILE = "prepared.json", "classes.txt"
# Keys that would lead a run back to the original lists or videos, and their neutral values.
ORIGINAL_DATA_KEYS = {
    **dict.fromkeys(("PATH_PREFIX", "TRAIN_LIST", "VAL_LIST", "TEST_LIST", "CLASS_FILE"), ""),
    "PATH_LABEL_SEPARATOR": " ",
    "LABELS_FROM_FOLDERS": False,
    "GROUP_COLUMN": "group",
    "GROUP_PATTERN": "",
}


class PrepareResult(NamedTuple):
    encoded: int
    #: Copies that an earlier run made.
    reused: int
    #: The path and the cause, for each video or span that is left out of the new lists.
    failed: list[tuple[str, str]]
    #: The config overrides that make a run use the copy.
    overrides: list[str]


def prepare_dataset(
    cfg: CfgNode, folder: str, encoder: VideoEncoder, workers: int, timeout: float
) -> PrepareResult:
    if task_traits(cfg).predicts == "segments":
        raise UserError(
            "A copy's lists hold no events, and localisation decodes a video only once."
        )
    folder = os.path.abspath(folder) if is_local(folder) else folder
    require_writable(folder)
    datasets, problems = load_splits(cfg)
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems.values())))
    _refuse_class_folders(cfg, folder, datasets)
    names = _shared_class_names(datasets)
    media = {path: d.media(i) for d in datasets.values() for i, path in enumerate(paths_of(d))}
    settings = {"format_version": FORMAT_VERSION, **dataclasses.asdict(encoder)}
    with claim(folder, _SETTINGS_FILE, settings):
        copies = {path: result_name(path, ".mp4") for path in media}
        _refuse_other_data(folder, copies, media)
        present = [p for p, name in copies.items() if os.path.isfile(os.path.join(folder, name))]
        verify = functools.partial(_is_true_copy, encoder, folder, cfg.DATA.ALLOW_URLS)
        verified = WorkerPool(verify, timeout, workers).imap(present)
        kept = {path for path, is_true_copy in verified if is_true_copy is True}
        to_do = [path for path in copies if path not in kept]
        encode = functools.partial(_encode, encoder, folder, cfg.DATA.ALLOW_URLS, media)
        results = WorkerPool(encode, timeout, workers).imap(to_do)
        failed = [
            (path, result.cause) for path, result in results if isinstance(result, WorkerFailure)
        ]
        encoded, reused = len(to_do) - len(failed), len(copies) - len(to_do)
        for path, _ in failed:
            del copies[path]
        for path in kept:
            mark_as_copy(os.path.join(folder, copies[path]), media[path])
        outside = dict(_spans_outside(folder, datasets, copies, encoder.fps))
        failed += [(path, cause) for (path, _), cause in outside.items()]
        _write_lists(folder, datasets, names, copies, outside)
    overrides = ["DATA.PATH_TO_DATA_DIR", folder]
    for key, neutral in ORIGINAL_DATA_KEYS.items():
        overrides += [f"DATA.{key}", str(neutral)] if cfg.DATA[key] != neutral else []
    return PrepareResult(encoded, reused, sorted(failed), overrides)


def _refuse_class_folders(cfg: CfgNode, folder: str, datasets: Mapping[str, VideoDataset]) -> None:
    source = cfg.DATA.PATH_TO_DATA_DIR
    if not source or not _is_inside(folder, os.path.expanduser(source)):
        return
    layout = DatasetLayout(cfg)
    for listing in filter(None, map(layout.find, datasets)):
        if listing.from_folders and _is_inside(folder, listing.root):
            raise UserError(f"{folder} would become a class of {source}. Choose a folder outside.")


def _is_inside(path: str, folder: str) -> bool:
    path, folder = os.path.realpath(path), os.path.realpath(folder)
    return os.path.commonpath([path, folder]) == folder


def _shared_class_names(datasets: Mapping[str, VideoDataset]) -> Sequence[str]:
    first, *others = datasets
    names = list(datasets[first].class_names)
    for split in others:
        if (own := list(datasets[split].class_names)) != names:
            raise UserError(
                f"The {split} split has the classes {some_of(own)}, but the {first} split "
                f"{some_of(names)}. A copy has one class file."
            )
    return names


def _refuse_other_data(
    folder: str, copies: Mapping[str, str], media: Mapping[str, Sequence[str]]
) -> None:
    """Videos may be added, changed, removed or moved, but most must be those it was begun with."""
    present = glob.glob("videos/*/*.mp4", root_dir=folder)
    enough = min(len(present), len(copies)) / 2
    if len(set(copies.values()).intersection(present)) >= enough:
        return
    originals = list(media.values())
    theirs = identify_many(lambda n: [os.path.join(folder, present[n])], range(len(present)))[:, 0]
    ours = identify_many(originals.__getitem__, range(len(originals)))[:, 0]
    stems = {name.rpartition("-")[0] for name in copies.values()}
    # A copy that does not bear its original's identity has only its name to go by.
    named_alike = [
        name.rpartition("-")[0] in stems and not is_marked(os.path.join(folder, name))
        for name in present
    ]
    if (np.isin(theirs, ours) | named_alike).sum() < enough:
        raise UserError(f"{folder} holds a copy of other videos. Choose a new or empty folder.")


def _is_true_copy(
    encoder: VideoEncoder, folder: str, allow_urls: bool, path: str, heartbeat: WorkerHeartbeat
) -> bool:
    copy = os.path.join(folder, result_name(path, ".mp4"))
    return encoder.is_true_copy(open_video(path, allow_urls=allow_urls), copy, heartbeat)


def _encode(
    encoder: VideoEncoder,
    folder: str,
    allow_urls: bool,
    media: Mapping[str, Sequence[str]],
    path: str,
    heartbeat: WorkerHeartbeat,
) -> None:
    target = os.path.join(folder, result_name(path, ".mp4"))
    try:
        encoder.write(open_video(path, allow_urls=allow_urls), target, heartbeat)
        mark_as_copy(target, media[path])
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}.") from None


def _spans_outside(
    folder: str, datasets: Mapping[str, VideoDataset], copies: Mapping[str, str], fps: float
) -> Iterator[tuple[tuple[str, Seconds | None], str]]:
    """A copy has the whole video at the same times, so its spans are the original's."""
    for path, spans in spans_by_path(datasets.values()).items():
        if path in copies:
            timings = time_spans(open_video(os.path.join(folder, copies[path])), spans, fps)
            for span, timing in timings.items():
                if isinstance(timing, WorkerFailure):
                    yield (path, span), timing.cause


def _write_lists(
    folder: str,
    datasets: Mapping[str, VideoDataset],
    names: Sequence[str],
    copies: Mapping[str, str],
    left_out: Collection[tuple[str, Seconds | None]],
) -> None:
    # Whenever this stops, no list is beside one of an earlier run, and train.csv is not alone.
    for name in [*(f"{split}.csv" for split in SPLITS), _CLASS_FILE]:
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(folder, name))
    # With all the names on file, a class keeps its number even if none of its videos is left.
    if names and all(it.catalog.targets is None for it in datasets.values()):
        with atomic_write(os.path.join(folder, _CLASS_FILE), "w") as file:
            file.writelines(f"{number} {name}\n" for number, name in enumerate(names))
    # A copy's name tells no group, so the lists need a column if any split has groups.
    groups = {split: dataset.named_groups().groups for split, dataset in datasets.items()}
    has_groups = any(kind != "videos" for own in groups.values() for _, kind in own)
    for split, dataset in reversed(list(datasets.items())):
        shared = {
            dataset.group_of(index)
            for index, (_, kind) in enumerate(groups[split])
            if kind != "videos"
        }
        rows = []
        for index, path in enumerate(paths_of(dataset)):
            if path in copies and (path, dataset.catalog.span(index)) not in left_out:
                # Videos of other folders may have a lone video's name, but not its copy's.
                group = dataset.group_of(index)
                group = group if group in shared else copies[path]
                rows.append(
                    ListRow(copies[path], dataset.catalog, index, group if has_groups else None)
                )
        write_list(os.path.join(folder, f"{split}.csv"), rows, names)
