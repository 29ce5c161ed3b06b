"""The data set of labelled windows."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY, Dataset, SampleKey
from slowvid.datasets.tables import Problems, raise_problems
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr

from .augmentation import VolumeAugmentation
from .classes import RELEASED, choose_class_names
from .lists import read_window_list
from .readers import FolderReader, TarReader, VolumeReader
from .volumes import check_grid, pack


@DATASET_REGISTRY.register()
class Action4dWindows(Dataset):
    """Windows of T consecutive frames, each with one label, from a list file.

    A sample holds `volumes`, bit-packed as uint8 T x X x Y x ceil(Z / 8), and an integer `label`.
    """

    default_class_names: Sequence[str] = RELEASED

    def __init__(self, cfg: CfgNode, split: str) -> None:
        options = cfg.ACTION4D
        self.class_names = choose_class_names(cfg, self.default_class_names)
        self.grid, self.length = tuple(options.GRID), cfg.DATA.NUM_FRAMES
        self.augmentation = None
        if split == "train":
            self.augmentation = VolumeAugmentation(
                options.AUG.DEGREES, options.AUG.MIN_KEEP, options.AUG.MAX_SHIFT
            )
        list_path, frames_path = self.locate(cfg, split)
        self.windows = read_window_list(list_path, len(self.class_names))
        # The keys of all frames that any window needs. They are sorted, so a window's frames have
        # consecutive positions, from its entry in `_starts` on.
        frame_keys = np.unique(self.windows.keys[:, None] + np.arange(self.length))
        self._starts = frame_keys.searchsorted(self.windows.keys)
        reader_class = FolderReader if pathmgr.isdir(frames_path) else TarReader
        self._reader: VolumeReader = reader_class(frames_path, self.windows, frame_keys)
        self._check_frames_exist(f"ACTION4D.DATA.{split.upper()}_PATH")
        check_grid(lambda: self._reader.read(0, self.grid))
        self._cache: dict[int, np.ndarray] = {}  # Bit-packed frames by position.
        self._cache_limit = options.DATA.CACHE_FRAMES

    def locate(self, cfg: CfgNode, split: str) -> tuple[str, str]:
        """Return the path of the split's list, and of the archive or folder with its frames."""
        prefix, root = split.upper(), cfg.DATA.PATH_TO_DATA_DIR
        list_name = cfg.DATA[f"{prefix}_LIST"] or f"{split}.lst"
        list_path = find_path(root, list_name, f"DATA.{prefix}_LIST")
        if frames_name := cfg.ACTION4D.DATA[f"{prefix}_PATH"]:
            return list_path, find_path(root, frames_name, f"ACTION4D.DATA.{prefix}_PATH")
        archive = os.path.splitext(list_path)[0] + ".tar"
        if pathmgr.isfile(archive):
            return list_path, archive
        return list_path, os.path.dirname(list_path) or "."

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        start = int(self._starts[key.index])
        window = np.stack([self._frame(start + step) for step in range(self.length)])
        if self.augmentation:
            window = self.augmentation(window)
        label = int(self.windows.labels[key.index])
        return {"volumes": torch.from_numpy(pack(window)), "label": label}

    def name(self, index: int) -> str:
        return self.windows.file_name(self.windows.keys[index]).removesuffix(".npz")

    def media(self, index: int) -> Sequence[str]:
        """Identify a window by a hash of its first and last frame, to detect data leakage.

        Paths would not do: frames may lie in an archive, and the released splits reuse names.
        """
        first = int(self._starts[index])
        last = first + self.length - 1
        try:
            content = self._reader.read_bytes(first) + self._reader.read_bytes(last)
        except OSError:
            return ()
        return [f"sha256://{hashlib.sha256(content).hexdigest()}"]

    def row(self, index: int) -> str:
        return f"{self.name(index)} {self.windows.labels[index]}"

    def fingerprint(self) -> str:
        windows = self.windows
        directories = "\n".join(windows.directories).encode(errors="replace")
        columns = windows.keys.tobytes() + windows.labels.tobytes()
        return hashlib.sha256(directories + columns).hexdigest()

    def _frame(self, position: int) -> np.ndarray:
        if position in self._cache:
            packed = self._cache[position]
            return np.unpackbits(packed, axis=-1, count=self.grid[2], bitorder="little").view(bool)
        frame = self._reader.read(position, self.grid)
        if len(self._cache) < self._cache_limit:
            self._cache[position] = pack(frame)
        return frame

    def _check_frames_exist(self, path_option: str) -> None:
        """Raise a `UserError` that names the first missing frame of each incomplete window."""
        reader, problems = self._reader, Problems()
        advice = f"A window is {self.length} frames (DATA.NUM_FRAMES). Add frames, or unlist it."
        if not reader.present.any():
            example = f", but has {reader.example}" if reader.example else ""
            advice = f"{reader.path} has none of the listed frames{example}. Check {path_option}."
        # The last entry lies beyond every window, so each window has a next missing position.
        missing = np.append(np.flatnonzero(~reader.present), len(reader.keys) + self.length)
        next_missing = missing[missing.searchsorted(self._starts)]
        for index in np.flatnonzero(next_missing < self._starts + self.length):
            where = f"{self.windows.path}, line {self.windows.lines[index]}"
            file_name = self.windows.file_name(reader.keys[next_missing[index]])
            problems.add(where, f"{file_name} is not in {reader.path}", advice)
        raise_problems(problems)


def find_path(root: str, name: str, option: str) -> str:
    """Look for `name`, the value of a config option, under `root` and then as it stands."""
    candidates = [name]
    path_under_root = os.path.join(root, name)
    if "://" not in name and path_under_root != name:
        candidates.insert(0, path_under_root)
    for path in candidates:
        if pathmgr.exists(path):
            return path
    raise UserError(
        f"There is no {' and no '.join(candidates)}. Set DATA.PATH_TO_DATA_DIR or {option}."
    )
