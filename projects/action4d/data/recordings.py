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
from .classes import RELEASED, class_names
from .truth import RESULT_FILE, UNKNOWN, read_truth
from .volumes import check_grid, pack, read_volume
from .windows import find

logger = logging.getLogger(__name__)

_FRAME_FILE = re.compile(r"v-.*-frame-([0-9]{1,12})-.*\.npz", re.IGNORECASE)


class Recording(NamedTuple):
    name: str
    folder: str
    #: For each frame that exists, in order: its number, its file's name and its class.
    frames: np.ndarray
    files: np.ndarray
    truth: np.ndarray


@DATASET_REGISTRY.register()
class Action4dRecordings(Dataset):
    """A sample is a stretch of M consecutive frames to label, and the T - 1 before them.

    It holds packed `volumes`, M + T - 1 of them, the `frames`' numbers and their `truth`, M each,
    and the name of the `recording`. Lengths differ, so a batch holds lists.
    """

    usual_classes: Sequence[str] = RELEASED

    def __init__(self, cfg: CfgNode, split: str) -> None:
        if split == "train":
            raise UserError("Recordings are for evaluation. Set TRAIN.DATASET action4d_windows.")
        self.class_names = class_names(cfg, self.usual_classes)
        self.grid, self.lead = tuple(cfg.ACTION4D.GRID), cfg.DATA.NUM_FRAMES - 1
        root = self.locate(cfg, split)
        self.recordings = find_recordings(root, len(self.class_names))
        self._stretches = [
            (recording, stretch)
            for recording in self.recordings
            for stretch in _cut(recording.frames, self.lead, cfg.ACTION4D.ONLINE.STRETCH)
        ]
        too_short = f"{self.lead + 1} consecutive frames (DATA.NUM_FRAMES)"
        if not self._stretches:
            raise UserError(f"No recording in {root} has {too_short}.")
        used = {recording.name for recording, _ in self._stretches}
        if unused := [it.name for it in self.recordings if it.name not in used]:
            logger.warning(f"No predictions for {some_of(unused)}: a window needs {too_short}.")
        if unknown := [it.name for it in self.recordings if it.truth[0] == UNKNOWN]:
            logger.warning(
                f"Predicted but not scored, for lack of {RESULT_FILE} or any label file: "
                f"{some_of(unknown)}."
            )
        check_grid(lambda: self._read(self.recordings[0], 0))
        if split == "test":
            _check_output(os.path.join(cfg.OUTPUT_DIR, cfg.ACTION4D.ONLINE.PREDICTIONS_DIR), used)

    def locate(self, cfg: CfgNode, split: str) -> str:
        name = cfg.ACTION4D.ONLINE.RECORDINGS_DIR
        return find(cfg.DATA.PATH_TO_DATA_DIR, name, "ACTION4D.ONLINE.RECORDINGS_DIR")

    def __len__(self) -> int:
        return len(self._stretches)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        recording, stretch = self._stretches[key.index]
        positions = range(stretch.start - self.lead, stretch.stop)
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
    """Each folder with frames is a recording, named by its path from `root` with - for /."""
    recordings: dict[str, Recording] = {}
    for parts, names in _walk(root, (), set()):
        folder = os.path.join(root, *parts)
        files: dict[int, str] = {}
        for match in filter(None, map(_FRAME_FILE.fullmatch, names)):
            if (other := files.setdefault(int(match[1]), match[0])) != match[0]:
                raise UserError(
                    f"{folder} has both {other} and {match[0]}. Give each person a folder."
                )
        if not files:
            continue
        name = "-".join(parts) or os.path.basename(os.path.abspath(root))
        if name in recordings:
            raise UserError(f"{folder} and {recordings[name].folder} are both {name}. Rename one.")
        frames = np.array(sorted(files))
        truth = read_truth(folder, names, frames, num_classes)
        in_order = np.array([files[frame] for frame in frames.tolist()])
        recordings[name] = Recording(name, folder, frames, in_order, truth)
    if not recordings:
        raise UserError(
            f"{root} has no files such as v--d-30-q-25-frame-1-0.npz. "
            "Check ACTION4D.ONLINE.RECORDINGS_DIR."
        )
    return list(recordings.values())


def _check_output(folder: str, recordings: set[str]) -> None:
    """A test may replace the predictions of its own recordings, but not leave others among them."""
    require_writable(folder)
    present = pathmgr.ls(folder) if pathmgr.isdir(folder) else []
    own = set(map(PREDICTIONS_FILE.format, recordings))
    if others := sorted(set(fnmatch.filter(present, PREDICTIONS_FILE.format("*"))) - own):
        raise UserError(
            f"{folder} holds the predictions of other recordings: {some_of(others)}. "
            "Set ACTION4D.ONLINE.PREDICTIONS_DIR to a new folder."
        )


def _walk(
    root: str, parts: tuple[str, ...], seen: set[str]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    folder = os.path.join(root, *parts)
    real = os.path.realpath(folder) if is_local(folder) else folder
    if real in seen or not pathmgr.isdir(folder):
        return
    seen.add(real)
    try:
        names = sorted(name for name in pathmgr.ls(folder) if not name.startswith("."))
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror or error}.") from None
    yield parts, names
    for name in names:
        if not name.endswith((".npz", ".txt")):
            yield from _walk(root, (*parts, name), seen)


def _cut(frames: np.ndarray, lead: int, most: int) -> Iterator[slice]:
    """Yield runs of at most `most` positions whose `lead` frames before them all exist."""
    gaps = (np.flatnonzero(np.diff(frames) > 1) + 1).tolist()
    for first, end in zip([0, *gaps], [*gaps, len(frames)], strict=True):
        for start in range(first + lead, end, most):
            yield slice(start, min(start + most, end))
