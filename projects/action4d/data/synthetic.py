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

from .figures import ACTIONS, FigureScene
from .recordings import Action4dRecordings
from .truth import RESULT_FILE
from .windows import Action4dWindows

_WINDOWS_IN_AN_ACTION = 3
# The steps at which a window may start. From either step, a window of ten frames ends with the box
# at the waist, so its last frame does not tell "lift" from "lower".
_FIRST_STEPS = (-1, 0)


@DATASET_REGISTRY.register()
class Action4dFigures(Action4dWindows):
    """Windows of generated stick figures.

    Each sequence has a new scene. A training sequence gives two overlapping windows, and a
    validation or test sequence gives one.
    """

    default_class_names = ACTIONS

    def locate(self, cfg: CfgNode, split: str) -> tuple[str, str]:
        count = cfg.ACTION4D.FIGURES[f"NUM_{split.upper()}"]
        folder = _generate(cfg, split, count, write_windows)
        return os.path.join(folder, f"{split}.lst"), os.path.join(folder, f"{split}.tar")


@DATASET_REGISTRY.register()
class Action4dFigureRecordings(Action4dRecordings):
    """Generated recordings, in each of which a figure does all actions and one frame is missing."""

    default_class_names = ACTIONS

    def locate(self, cfg: CfgNode, split: str) -> str:
        count = cfg.ACTION4D.FIGURES.NUM_RECORDINGS
        return _generate(cfg, f"{split}_recordings", count, write_recordings)


def _generate(cfg: CfgNode, name: str, count: int, write: Callable[..., None]) -> str:
    """Return the folder with the generated files, and call `write` to fill it on first use."""
    grid, length = cfg.ACTION4D.GRID, cfg.DATA.NUM_FRAMES
    sizes = "x".join(str(size) for size in [count, length, *grid])
    fill_folder = partial(write, split=name, count=count, length=length, grid=grid)
    return generate_once(cfg, os.path.join("figures", f"{name}_{sizes}"), fill_folder)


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
            for first_frame in range(1, len(starts) + 1):
                listing.write(f"{directory} {first_frame} {label}\n")


def write_recordings(folder: str, split: str, count: int, length: int, grid: Sequence[int]) -> None:
    """Write a folder of dense frames for each person, alternating the two ground-truth formats."""
    for person in range(count):
        scene, steps = _scene(grid, split, person), _WINDOWS_IN_AN_ACTION * length
        labels = scene.rng.permutation(len(ACTIONS))
        frames = np.concatenate([scene.perform(ACTIONS[label], range(steps)) for label in labels])
        truth = dict(enumerate(labels.repeat(steps).tolist(), start=1))
        person_folder = os.path.join(folder, f"person{person}")
        os.mkdir(person_folder)
        for number, frame in enumerate(frames, start=1):
            if number != len(frames) // 2:
                name = f"v--d-30-q-25-frame-{number}-{person}.npz"
                np.savez_compressed(os.path.join(person_folder, name), data=frame)
        if person % 2:  # A file for each frame, except for the frames of class 0.
            texts = {
                f"{number}_label.txt": f"{label}\n" for number, label in truth.items() if label
            }
        else:
            lines = [
                f"{number} {label - 1}\n" if label else f"{number}\n"
                for number, label in truth.items()
            ]
            texts = {RESULT_FILE: "".join(lines)}
        for name, text in texts.items():
            with open(os.path.join(person_folder, name), "w") as file:
                file.write(text)


def _scene(grid: Sequence[int], split: str, number: int) -> FigureScene:
    return FigureScene(grid, np.random.default_rng(derive_seed("figures", split, number)))
