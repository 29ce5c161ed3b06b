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

from .augmentation import Augmentation
from .classes import RELEASED, class_names
from .lists import read_window_list
from .stores import Archive, Folder, Store
from .volumes import check_grid, pack


@DATASET_REGISTRY.register()
class Action4dWindows(Dataset):
    """A sample holds `volumes`, packed T x X x Y x ceil(Z / 8), and one `label`."""

    usual_classes: Sequence[str] = RELEASED

    def __init__(self, cfg: CfgNode, split: str) -> None:
        own = cfg.ACTION4D
        self.class_names = class_names(cfg, self.usual_classes)
        self.grid, self.length = tuple(own.GRID), cfg.DATA.NUM_FRAMES
        self.augmentation = None
        if split == "train":
            self.augmentation = Augmentation(own.AUG.DEGREES, own.AUG.MIN_KEEP, own.AUG.MAX_SHIFT)
        list_path, frames_path = self.locate(cfg, split)
        self.windows = read_window_list(list_path, len(self.class_names))
        # Sorted, so the frames of a window are neighbours.
        keys = np.unique(self.windows.keys[:, None] + np.arange(self.length))
        self._starts = keys.searchsorted(self.windows.keys)
        kind = Folder if pathmgr.isdir(frames_path) else Archive
        self._store: Store = kind(frames_path, self.windows, keys)
        self._check_present(f"ACTION4D.DATA.{split.upper()}_PATH")
        check_grid(lambda: self._store.read(0, self.grid))
        self._cache: dict[int, np.ndarray] = {}
        self._cache_limit = own.DATA.CACHE_FRAMES

    def locate(self, cfg: CfgNode, split: str) -> tuple[str, str]:
        """Return the split's list, and the archive or folder with its frames."""
        key, root = split.upper(), cfg.DATA.PATH_TO_DATA_DIR
        list_path = find(root, cfg.DATA[f"{key}_LIST"] or f"{split}.lst", f"DATA.{key}_LIST")
        if named := cfg.ACTION4D.DATA[f"{key}_PATH"]:
            return list_path, find(root, named, f"ACTION4D.DATA.{key}_PATH")
        archive = os.path.splitext(list_path)[0] + ".tar"
        return list_path, archive if pathmgr.isfile(archive) else os.path.dirname(list_path) or "."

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
        return self.windows.member(self.windows.keys[index]).removesuffix(".npz")

    def media(self, index: int) -> Sequence[str]:
        """Frames may lie in an archive, and the released splits reuse names: go by the bytes."""
        ends = int(self._starts[index]) + np.array([0, self.length - 1])
        try:
            content = b"".join(map(self._store.content, ends.tolist()))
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
            return np.unpackbits(self._cache[position], -1, self.grid[2], "little").view(bool)
        frame = self._store.read(position, self.grid)
        if len(self._cache) < self._cache_limit:
            self._cache[position] = pack(frame)
        return frame

    def _check_present(self, key: str) -> None:
        store, problems = self._store, Problems()
        advice = f"A window is {self.length} frames (DATA.NUM_FRAMES). Add frames, or unlist it."
        if not store.present.any():
            holds = f", but has {store.example}" if store.example else ""
            advice = f"{store.path} has none of the listed frames{holds}. Check {key}."
        absent = np.flatnonzero(~store.present)
        firsts = np.append(absent, len(store.keys) + self.length)[absent.searchsorted(self._starts)]
        for index in np.flatnonzero(firsts < self._starts + self.length):
            where = f"{self.windows.path}, line {self.windows.lines[index]}"
            member = self.windows.member(store.keys[firsts[index]])
            problems.add(where, f"{member} is not in {store.path}", advice)
        raise_problems(problems)


def find(root: str, name: str, key: str) -> str:
    """Look for a relative name under `root` first, and then in the current folder."""
    places = dict.fromkeys([name] if "://" in name else [os.path.join(root, name), name])
    for path in places:
        if pathmgr.exists(path):
            return path
    raise UserError(f"There is no {' and no '.join(places)}. Set DATA.PATH_TO_DATA_DIR or {key}.")
