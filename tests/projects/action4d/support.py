"""Small models, files and configs for this folder's tests."""

import io
import tarfile
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from slowvid.projects.action4d import Action4D

from slowvid.config import load_config
from slowvid.datasets import build_dataset
from tests.support import ROOT

TINY = Path(__file__).with_name("tiny.yaml")
RECIPE = ROOT / "projects/action4d/configs/action4d.yaml"
GRID = (5, 4, 11)
NO_AUGMENTATION = (
    "ACTION4D.AUG.DEGREES",
    0,
    "ACTION4D.AUG.MIN_KEEP",
    1,
    "ACTION4D.AUG.MAX_SHIFT",
    0,
)


def small_options(root, *overrides):
    """They make the published recipe read windows of 3 small frames under `root`."""
    return [
        *("NUM_GPUS", 0, "DATA.PATH_TO_DATA_DIR", str(root), "DATA.NUM_FRAMES", 3),
        *("ACTION4D.GRID", list(GRID), "ACTION4D.MODEL.CHANNELS", [4, 6]),
        *("ACTION4D.MODEL.HIDDEN", 8, "DATA_LOADER.NUM_WORKERS", 0, "TEST.NUM_WORKERS", 0),
        *("TENSORBOARD.ENABLE", False, *overrides),
    ]


def dataset(root, split, *overrides):
    return build_dataset(load_config(RECIPE, small_options(root, *overrides)), split)


def small_model(channels=(4, 6)):
    """Unlike a new model, its attention is uneven and its predictions vary with the input."""
    torch.manual_seed(0)
    model = Action4D(17, channels, 8)
    with torch.no_grad():
        for layer in (model.att, model.lstm, model.classifier_att):
            for name, parameter in layer.named_parameters():
                parameter.mul_(5 if "weight" in name else 0.1)
        for _ in range(20):
            model.encode(torch.rand(8, *GRID) < 0.2)
        logits, _ = model.eval()(torch.rand(16, 3, *GRID) < 0.2)
        model.classifier_att[3].bias.sub_(logits.mean((0, 1)))
    return model


def volumes(count, seed=0):
    return np.random.default_rng(seed).random((count, *GRID)) < 0.2


def sparse_npz(volume, kind=sparse.csr_matrix, shape=(GRID[0], -1)):
    content = io.BytesIO()
    sparse.save_npz(content, kind(volume.reshape(shape).astype(float)))
    return content.getvalue()


def members(frames, directory="a/0", first=1):
    return {f"{directory}/{n:06}.npz": sparse_npz(frame) for n, frame in enumerate(frames, first)}


def write_tar(path, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_recording(folder, numbers, seed=0, result=None):
    """Return the frames by number."""
    folder.mkdir(parents=True)
    frames = dict(zip(numbers, volumes(len(numbers), seed), strict=True))
    for number, frame in frames.items():
        np.savez(folder / f"v--d-30-q-25-frame-{number}-7.npz", data=frame.astype(np.float32))
    if result is not None:
        (folder / "result.txt").write_text(result)
    return frames
