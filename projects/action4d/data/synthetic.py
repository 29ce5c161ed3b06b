"""The demo's data sets: generated figures, written once in the released formats."""

import io
import os
import tarfile
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets import DATASET_REGISTRY, generate_once
from slowvid.utils.seeding import derive_seed

from .figures import ACTIONS, Scene
from .recordings import Action4dRecordings
from .truth import RESULT_FILE
from .windows import Action4dWindows

_WINDOWS_IN_AN_ACTION = 3
# The steps at which a window may start. Ten frames from either end with the box at the waist.
_FIRST_STEPS = (-1, 0)


@DATASET_REGISTRY.register()
class Action4dFigures(Action4dWindows):
    """A training sequence has two overlapping windows; any other has one. No two share a scene."""

    usual_classes = ACTIONS

    def locate(self, cfg: CfgNode, split: str) -> tuple[str, str]:
        count = cfg.ACTION4D.FIGURES[f"NUM_{split.upper()}"]
        folder = _build(cfg, split, count, write_windows)
        return os.path.join(folder, f"{split}.lst"), os.path.join(folder, f"{split}.tar")


@DATASET_REGISTRY.register()
class Action4dFigureRecordings(Action4dRecordings):
    """In each, one figure goes through all actions, and one frame is missing."""

    usual_classes = ACTIONS

    def locate(self, cfg: CfgNode, split: str) -> str:
        count = cfg.ACTION4D.FIGURES.NUM_RECORDINGS
        return _build(cfg, f"{split}_recordings", count, write_recordings)


def _build(cfg: CfgNode, name: str, count: int, write: Callable[..., None]) -> str:
    grid, length = cfg.ACTION4D.GRID, cfg.DATA.NUM_FRAMES
    folder = os.path.join("figures", f"{name}_{'x'.join(map(str, [count, length, *grid]))}")
    fill = partial(write, split=name, count=count, length=length, grid=grid)
    return generate_once(cfg, folder, fill)


def write_windows(folder: str, split: str, count: int, length: int, grid: Sequence[int]) -> None:
    """Write `<split>.tar`, with `count` sequences as sparse matrices, and `<split>.lst`."""
    from scipy import sparse  # Slow to import.

    stem = os.path.join(folder, split)
    with tarfile.open(f"{stem}.tar", "w") as archive, open(f"{stem}.lst", "w") as listing:
        for number in range(count):
            label = number % len(ACTIONS)
            directory, scene = f"figures/{number:04}/{label}", _scene(grid, split, number)
            starts = _FIRST_STEPS if split == "train" else [scene.rng.choice(_FIRST_STEPS)]
            frames = scene.perform(ACTIONS[label], range(starts[0], starts[-1] + length))
            for index, frame in enumerate(frames, start=1):
                content = io.BytesIO()
                sparse.save_npz(content, sparse.csr_matrix(frame.reshape(grid[0], -1)))
                member = tarfile.TarInfo(f"{directory}/{index:06}.npz")
                member.size = content.tell()
                content.seek(0)
                archive.addfile(member, content)
            listing.writelines(f"{directory} {n + 1} {label}\n" for n in range(len(starts)))


def write_recordings(folder: str, split: str, count: int, length: int, grid: Sequence[int]) -> None:
    """Write a folder of dense frames for each person. The forms of ground truth take turns."""
    for person in range(count):
        scene, steps = _scene(grid, split, person), _WINDOWS_IN_AN_ACTION * length
        labels = scene.rng.permutation(len(ACTIONS))
        frames = np.concatenate([scene.perform(ACTIONS[label], range(steps)) for label in labels])
        truth = dict(enumerate(labels.repeat(steps).tolist(), start=1))
        own = os.path.join(folder, f"person{person}")
        os.mkdir(own)
        for number, frame in enumerate(frames, start=1):
            if number != len(frames) // 2:
                name = f"v--d-30-q-25-frame-{number}-{person}.npz"
                np.savez_compressed(os.path.join(own, name), data=frame)
        if person % 2:
            texts = {f"{n}_label.txt": f"{label}\n" for n, label in truth.items() if label}
        else:
            lines = [f"{n} {label - 1}\n" if label else f"{n}\n" for n, label in truth.items()]
            texts = {RESULT_FILE: "".join(lines)}
        for name, text in texts.items():
            with open(os.path.join(own, name), "w") as file:
                file.write(text)


def _scene(grid: Sequence[int], split: str, number: int) -> Scene:
    return Scene(grid, np.random.default_rng(derive_seed("figures", split, number)))
