"""`slowvid extract`: the features of many videos, in a folder that a second run goes on filling."""

import contextlib
import csv
import glob
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.fingerprint import MODEL_KEYS, shareable
from slowvid.config.loading import build_config
from slowvid.config.schema import flatten, get_key
from slowvid.datasets.identity.versions import (
    feature_code_version,
    user_code_version,
    video_version,
)
from slowvid.inference.viewer import Spacing, Viewer
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.runtime.result_folder import claim, result_name
from slowvid.tasks.loaded_model import LoadedModel, load_trained
from slowvid.utils.errors import DecodeError, UserError, public_name, without_secrets
from slowvid.utils.files import atomic_write, inert_path, is_local, write_csv
from slowvid.utils.machine import choose_device, usable_cores
from slowvid.utils.plugins import import_plugin
from slowvid.utils.workers import WorkerFailure, WorkerHeartbeat, WorkerPool, worker_number

FORMAT_VERSION = 1
MATRIX_FILE, TABLE_FILE = "features.npy", "features.csv"
SETTINGS_FILE, MODEL_FILE = "extracted.json", "model.json"
_INPUT_KEYS = (
    *(f"DATA.{key}" for key in ("NUM_FRAMES", "SAMPLING_RATE", "TARGET_FPS", "MEAN", "STD")),
    *("DATA.USE_OFFSET_SAMPLING", "DATA.REVERSE_INPUT_CHANNEL", "DATA.DECODING_SHORT_SIZE"),
    *("TEST.MIXED_PRECISION", "TEST.SINGLE_CLIP", "TEST.SINGLE_CROP"),
)
_NAMING_KEYS = ("MODEL.CLASS_NAMES", "MODEL.POSITIVE_CLASS", "MODEL.BACKBONE", "MODEL.THRESHOLDS")


class ExtractionResult(NamedTuple):
    extracted: int
    #: Videos that an earlier run had done.
    reused: int
    #: The cause, by path.
    failed: dict[str, str]
    shape: tuple[int, int]


@dataclass
class Extractor:
    """It is sent to each worker, which loads the model for itself."""

    checkpoint: str
    cfg: str
    overrides: Sequence[Any]
    device: str | None
    #: None for whole videos.
    spacing: Spacing | None
    folder: str
    workers: int

    def run(self, trained: LoadedModel, videos: Sequence[str], timeout: float) -> ExtractionResult:
        """`trained` is what the workers will load."""
        trained.require("features")
        # A run that is still training may get a newer checkpoint, and a published model a commit.
        if is_used_as_published(trained.cfg):
            revision = trained.cfg.MODEL.BACKBONE_REVISION
            self.overrides = [*self.overrides, "MODEL.BACKBONE_REVISION", revision]
        else:
            self.checkpoint = trained.path
        if self.device not in (None, "cuda") or not torch.cuda.is_available():
            choose_device(self.device)
        self._weights = _digest(trained)
        with claim(self.folder, SETTINGS_FILE, settings_of(trained, self.spacing)):
            files = {video: self._file(video) for video in videos}
            if not any(map(os.path.isfile, files.values())):
                _refuse_other_videos(self.folder, videos)
            to_do = [
                video for video, file in files.items() if not _is_current(file, video, trained)
            ]
            self._note_model(trained)
            # However this ends, an earlier command's rows must not pass for this one's.
            for name in (MATRIX_FILE, TABLE_FILE):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(os.path.join(self.folder, name))
            self.workers = min(self.workers, len(to_do))
            # CUDA does not survive a fork.
            results = WorkerPool(self, timeout, self.workers, "spawn").imap(to_do)
            failed = {}
            for video, result in results:
                if isinstance(result, WorkerFailure):
                    failed[video] = result.cause
                    del files[video]
                else:
                    files[video] = result  # The video may have changed since this began.
            shape = _gather(files, self.folder)
        done, reused = len(to_do) - len(failed), len(videos) - len(to_do)
        return ExtractionResult(done, reused, dict(sorted(failed.items())), shape)

    def __call__(self, video: str, heartbeat: WorkerHeartbeat) -> str:
        """Extract one video, and return the path of its file."""
        self._viewer.heartbeat = heartbeat
        path, origin = self._file(video), _origin(video, self._viewer.trained)
        windows = self._viewer.windows("features", video, self.spacing)
        starts, ends, features = zip(*windows, strict=True)
        if _origin(video, self._viewer.trained) != origin:
            raise DecodeError(f"{video}: it changed while it was read. Run this again.")
        try:
            with atomic_write(path) as file:
                matrix = torch.stack(features).numpy()
                np.savez(file, features=matrix, start=starts, end=ends, origin=origin)
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
        return path

    @cached_property
    def _viewer(self) -> Viewer:
        device = self.device
        if device in (None, "cuda") and torch.cuda.is_available():
            device = f"cuda:{worker_number() % torch.cuda.device_count()}"
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(usable_cores() // self.workers, 1))
        trained = load_trained(self.checkpoint, self.cfg, self.overrides)
        if _digest(trained) != self._weights:  # As a run's best checkpoint does while it trains.
            raise UserError(f"{self.checkpoint} has changed. Extract from a copy of the weights.")
        return Viewer(trained, device)

    def _file(self, video: str) -> str:
        name = result_name(os.path.abspath(video), ".npz", "" if is_local(video) else video)
        return os.path.join(self.folder, name)

    def _note_model(self, trained: LoadedModel) -> None:
        """`search` needs it again. Where it lies is no setting, as it may move."""
        path = os.path.expanduser(self.checkpoint)
        model: dict[str, Any] = {
            "checkpoint": os.path.abspath(path) if os.path.exists(path) else without_secrets(path),
            "overrides": shareable(list(self.overrides)),
        }
        if isinstance(trained.net, BackboneModel) and trained.net.is_frozen:
            source = trained.net.backbone.source
            model["backbone"] = {"name": source.name, "revision": source.revision}
        with atomic_write(os.path.join(self.folder, MODEL_FILE), "w") as file:
            print(json.dumps(model), file=file)


def settings_of(trained: LoadedModel, spacing: Spacing | None) -> dict[str, Any]:
    """Return what decides a video's features, so that a folder never mixes two kinds."""
    cfg, rule = trained.cfg, trained.views
    return {
        "format_version": FORMAT_VERSION,
        "weights": _digest(trained),
        "window_and_stride": spacing,
        "clips_and_crops": [rule.clips, rule.crops],
        "short_side_and_crop": [rule.short_side, rule.size],
        **{key: get_key(cfg, key) for key in _INPUT_KEYS},
        "model": _model_keys(cfg),
        **{k: v for k, v in trained.fingerprint.items() if k not in _NAMING_KEYS},
    }


def _origin(video: str, trained: LoadedModel) -> str:
    """Return a hash of what decides a video's features, beside the folder's settings."""
    cfg, pipeline = trained.cfg, trained.pipeline
    parts = [
        video_version([os.path.expanduser(video)], cfg.DATA.ALLOW_URLS),
        [pipeline.views, pipeline.decoding_short_side, pipeline.normalize],
        feature_code_version(),
        _project_code_version(tuple(cfg.PROJECTS)),
    ]
    return hashlib.sha256(os.fsencode(repr(parts))).hexdigest()


@cache
def _project_code_version(projects: tuple[str, ...]) -> str:
    return user_code_version(import_plugin(name, "PROJECTS") for name in projects)


def _is_current(file: str, video: str, trained: LoadedModel) -> bool:
    """Tell whether a video's file is intact, and holds what extracting it again would give."""
    try:
        with np.load(file) as stored:
            arrays = dict(stored)  # Reading an array verifies its checksum.
    except Exception:  # Damage can surface as nearly any exception.
        return False
    return str(arrays.get("origin")) == _origin(video, trained)


def _digest(trained: LoadedModel) -> str:
    digest = hashlib.sha256()
    for tensor in trained.net.state_dict().values():
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()[:16]


def _model_keys(cfg: CfgNode) -> dict[str, Any]:
    """Only those that were changed, so that a key of a later release makes no difference."""
    defaults = dict(flatten(build_config([])))
    keys = flatten({section: cfg[section] for section in MODEL_KEYS})
    return {k: v for k, v in keys if v != defaults.get(k) and k not in _NAMING_KEYS}


def _refuse_other_videos(folder: str, videos: Collection[str]) -> None:
    """For a folder with no result that can be reused. Its videos may merely have changed."""
    if not glob.glob("videos/*/*.npz", root_dir=folder):
        return
    earlier: set[str] = set()
    table = os.path.join(folder, TABLE_FILE)
    with (
        contextlib.suppress(FileNotFoundError, csv.Error),
        open(table, encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        earlier = {os.path.abspath(row[0]) for row in csv.reader(file) if row}
    if earlier.isdisjoint(os.path.abspath(public_name(video)) for video in videos):
        raise UserError(
            f"{folder} holds the features of other videos. Choose another folder, or name those "
            "videos too."
        )


def _gather(files: Mapping[str, str], folder: str) -> tuple[int, int]:
    """Write one matrix and a table of its rows, without holding either."""

    def parts(*names: str) -> Iterator[tuple[Any, ...]]:
        for video, path in files.items():
            try:
                with np.load(path) as part:
                    yield video, *(part[name] for name in names)
            except Exception:  # Damage can surface as nearly any exception.
                raise UserError(f"{path} is damaged. Run this again to replace it.") from None

    if not files:
        return 0, 0
    shape = sum(len(starts) for _, starts in parts("start")), next(parts("features"))[1].shape[1]
    with atomic_write(os.path.join(folder, MATRIX_FILE)) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, features in parts("features"):
            file.write(features.astype("<f4").tobytes())
        rows = (
            (inert_path(public_name(video)), round(start, 3), round(end, 3))
            for video, starts, ends in parts("start", "end")
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
        )
        write_csv(os.path.join(folder, TABLE_FILE), ("video", "start", "end"), rows)
    return shape
