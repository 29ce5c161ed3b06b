"""The data set of continuous recordings, cut into stretches so that memory stays bounded."""

import fnmatch
import hashlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY, Dataset, SampleKey
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import is_local, pathmgr, require_writable

from ..metrics import PREDICTIONS_FILE
from .classes import RELEASED, choose_class_names
from .truth import RESULT_FILE, UNKNOWN, read_truth
from .volumes import check_grid, pack, read_volume
from .windows import find_path

logger = logging.getLogger(__name__)

_FRAME_FILE = re.compile(r"v-.*-frame-([0-9]{1,12})-.*\.npz", re.IGNORECASE)


class Recording(NamedTuple):
    """A folder with the frames of one person. Some frame numbers may be missing."""

    name: str
    folder: str
    #: Three arrays, with the number, the file name and the label of each frame, in order.
    frames: np.ndarray
    files: np.ndarray
    truth: np.ndarray


@DATASET_REGISTRY.register()
class Action4dRecordings(Dataset):
    """Continuous recordings, for evaluation only.

    A sample is a stretch of M consecutive frames to label. With windows of T frames, it holds:

    - `volumes`: the M frames and the T - 1 before them, bit-packed, as uint8;
    - `frames` and `truth`: the number and the label of each of the M frames;
    - `recording`: the recording's name.

    M differs between samples, so a batch holds lists.
    """

    default_class_names: Sequence[str] = RELEASED

    def __init__(self, cfg: CfgNode, split: str) -> None:
        if split == "train":
            raise UserError("Recordings are for evaluation. Set TRAIN.DATASET action4d_windows.")
        self.class_names = choose_class_names(cfg, self.default_class_names)
        self.grid = tuple(cfg.ACTION4D.GRID)
        # How many frames must come before a frame for it to have a full window.
        self.context_frames = cfg.DATA.NUM_FRAMES - 1
        root = self.locate(cfg, split)
        self.recordings = find_recordings(root, len(self.class_names))
        max_length = cfg.ACTION4D.ONLINE.STRETCH
        self._stretches = [
            (recording, stretch)
            for recording in self.recordings
            for stretch in _cut_into_stretches(recording.frames, self.context_frames, max_length)
        ]
        one_window = f"{self.context_frames + 1} consecutive frames (DATA.NUM_FRAMES)"
        if not self._stretches:
            raise UserError(f"No recording in {root} has {one_window}.")
        used = {recording.name for recording, _ in self._stretches}
        unused = [recording.name for recording in self.recordings if recording.name not in used]
        if unused:
            logger.warning(f"No predictions for {some_of(unused)}: a window needs {one_window}.")
        unlabelled = [
            recording.name for recording in self.recordings if recording.truth[0] == UNKNOWN
        ]
        if unlabelled:
            logger.warning(
                f"Predicted but not scored, for lack of {RESULT_FILE} or any label file: "
                f"{some_of(unlabelled)}."
            )
        check_grid(lambda: self._read(self.recordings[0], 0))
        if split == "test":
            _check_output(os.path.join(cfg.OUTPUT_DIR, cfg.ACTION4D.ONLINE.PREDICTIONS_DIR), used)

    def locate(self, cfg: CfgNode, split: str) -> str:
        """Return the folder that holds the split's recordings."""
        name = cfg.ACTION4D.ONLINE.RECORDINGS_DIR
        return find_path(cfg.DATA.PATH_TO_DATA_DIR, name, "ACTION4D.ONLINE.RECORDINGS_DIR")

    def __len__(self) -> int:
        return len(self._stretches)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        recording, stretch = self._stretches[key.index]
        positions = range(stretch.start - self.context_frames, stretch.stop)
        volumes = np.stack([pack(self._read(recording, position)) for position in positions])
        return {
            "volumes": torch.from_numpy(volumes),
            "frames": torch.tensor(recording.frames[stretch]),
            "truth": torch.tensor(recording.truth[stretch]),
            "recording": recording.name,
        }

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = {key: [sample[key] for sample in samples] for key in samples[0]}
        return {**batch, "index": torch.tensor(batch["index"])}

    def name(self, index: int) -> str:
        recording, stretch = self._stretches[index]
        frames = recording.frames[stretch]
        return f"{recording.name} frames {frames[0]}-{frames[-1]}"

    def fingerprint(self) -> str:
        truth = b"".join(recording.truth.tobytes() for recording in self.recordings)
        return hashlib.sha256(super().fingerprint().encode() + truth).hexdigest()

    def _read(self, recording: Recording, position: int) -> np.ndarray:
        return read_volume(os.path.join(recording.folder, recording.files[position]), self.grid)


def find_recordings(root: str, num_classes: int) -> list[Recording]:
    """Return a recording for each folder with frames, at any depth under `root`.

    A recording's name is its path from `root`, with "-" in place of "/".
    """
    recordings: dict[str, Recording] = {}
    for path_parts, file_names in _walk(root, (), set()):
        folder = os.path.join(root, *path_parts)
        file_by_frame = _frame_files(folder, file_names)
        if not file_by_frame:
            continue
        name = "-".join(path_parts) or os.path.basename(os.path.abspath(root))
        if name in recordings:
            raise UserError(f"{folder} and {recordings[name].folder} are both {name}. Rename one.")
        frames = np.array(sorted(file_by_frame))
        truth = read_truth(folder, file_names, frames, num_classes)
        files = np.array([file_by_frame[frame] for frame in frames.tolist()])
        recordings[name] = Recording(name, folder, frames, files, truth)
    if not recordings:
        raise UserError(
            f"{root} has no files such as v--d-30-q-25-frame-1-0.npz. "
            "Check ACTION4D.ONLINE.RECORDINGS_DIR."
        )
    return list(recordings.values())


def _frame_files(folder: str, file_names: Sequence[str]) -> dict[int, str]:
    """Pick the frames among a folder's files, and return their file names by frame number."""
    file_by_frame: dict[int, str] = {}
    for file_name in file_names:
        match = _FRAME_FILE.fullmatch(file_name)
        if not match:
            continue
        first_file = file_by_frame.setdefault(int(match[1]), file_name)
        if first_file != file_name:
            raise UserError(
                f"{folder} has both {first_file} and {file_name}. Give each person a folder."
            )
    return file_by_frame


def _check_output(folder: str, recordings: set[str]) -> None:
    """Raise an error if the predictions folder holds files of recordings outside this test."""
    require_writable(folder)
    file_names = pathmgr.ls(folder) if pathmgr.isdir(folder) else []
    existing = set(fnmatch.filter(file_names, PREDICTIONS_FILE.format("*")))
    to_be_written = {PREDICTIONS_FILE.format(recording) for recording in recordings}
    if others := sorted(existing - to_be_written):
        raise UserError(
            f"{folder} holds the predictions of other recordings: {some_of(others)}. "
            "Set ACTION4D.ONLINE.PREDICTIONS_DIR to a new folder."
        )


def _walk(
    root: str, parts: tuple[str, ...], seen: set[str]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield the path parts and the entries of the folder `root/parts` and of each subfolder.

    `seen` collects the real paths visited, so that links cannot repeat a folder or form a loop.
    """
    folder = os.path.join(root, *parts)
    real_path = os.path.realpath(folder) if is_local(folder) else folder
    if real_path in seen or not pathmgr.isdir(folder):
        return
    seen.add(real_path)
    try:
        names = sorted(name for name in pathmgr.ls(folder) if not name.startswith("."))
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror or error}.") from None
    yield parts, names
    for name in names:
        if not name.endswith((".npz", ".txt")):
            yield from _walk(root, (*parts, name), seen)


def _cut_into_stretches(
    frames: np.ndarray, context_frames: int, max_length: int
) -> Iterator[slice]:
    """Yield slices of the sorted frame numbers `frames`, each at most `max_length` long.

    The slices cover the frames whose `context_frames` preceding frames all exist.
    """
    after_gaps = (np.flatnonzero(np.diff(frames) > 1) + 1).tolist()
    run_starts, run_ends = [0, *after_gaps], [*after_gaps, len(frames)]
    for run_start, run_end in zip(run_starts, run_ends, strict=True):
        for start in range(run_start + context_frames, run_end, max_length):
            yield slice(start, min(start + max_length, run_end))
