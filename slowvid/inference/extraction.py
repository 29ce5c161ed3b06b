"""`slowvid extract`: writing the features of many videos into a folder, resumably."""

import contextlib
import copy
import hashlib
import json
import math
import os
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.fingerprint import MODEL_KEYS, shareable
from slowvid.config.implied_options import PICTURE_KEYS
from slowvid.config.loading import build_config
from slowvid.config.schema import flatten, get_key
from slowvid.datasets.identity.copies import result_name
from slowvid.datasets.identity.versions import user_code_version, video_version
from slowvid.inference.extraction_inputs import FolderInputs
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.runtime.feature_store import (
    FeatureKey,
    FeatureStore,
    InvalidFeaturesError,
    preprocessing_version,
)
from slowvid.runtime.read_ahead import batches_ahead
from slowvid.runtime.reader import Spacing
from slowvid.runtime.result_folder import claim
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.utils.errors import DecodeError, UserError, public_name, some_of, without_secrets
from slowvid.utils.files import atomic_write, inert_path, is_local, read_json, write_csv
from slowvid.utils.plugins import import_plugin
from slowvid.utils.progress import with_progress

FORMAT_VERSION = 1
#: One row of features for each video or window, and the table that names the rows.
MATRIX_FILE, TABLE_FILE = "features.npy", "features.csv"
#: The settings that the folder was begun with, and where `search` finds the model again.
SETTINGS_FILE, MODEL_FILE = "extracted.json", "model.json"
# The config options that decide what the network is given.
_INPUT_OPTIONS = (
    "DATA.NUM_FRAMES",
    "DATA.SAMPLING_RATE",
    "DATA.TARGET_FPS",
    "DATA.MEAN",
    "DATA.STD",
    "DATA.USE_OFFSET_SAMPLING",
    "DATA.REVERSE_INPUT_CHANNEL",
    "DATA.DECODING_SHORT_SIZE",
    "TEST.MIXED_PRECISION",
    "TEST.SINGLE_CLIP",
    "TEST.SINGLE_CROP",
)
# These may change without changing the features.
_IGNORED_OPTIONS = (
    "MODEL.CLASS_NAMES",
    "MODEL.POSITIVE_CLASS",
    "MODEL.BACKBONE",
    "MODEL.THRESHOLDS",
)

#: The arrays of a video's file, or why the video has no features.
VideoFeatures = dict[str, np.ndarray] | DecodeError


class ExtractionResult(NamedTuple):
    """What one `extract` command did."""

    #: The number of videos whose features were computed.
    extracted: int
    #: The number of videos whose features an earlier command had computed.
    reused: int
    #: Why a video was left out, by its path.
    failed: dict[str, str]
    #: The shape of `MATRIX_FILE`.
    shape: tuple[int, int]


@dataclass
class Extractor:
    """Extracts features: worker processes decode, and each device runs one copy of the model.

    The first two fields are arguments of `load_trained`, which are recorded for `search`.
    """

    checkpoint: str
    overrides: Sequence[Any]
    #: With None or "cuda", the videos are spread over all GPUs, if there are any.
    device: str | None
    #: None for whole videos.
    spacing: Spacing | None
    folder: str
    #: The number of decoding processes.
    workers: int
    #: The arguments of `WindowPredictor.with_options`.
    crop: Sequence[int] | None = None
    skip_still: float = 0

    def run(self, trained: LoadedModel, videos: Sequence[str], timeout: float) -> ExtractionResult:
        """Extract the videos that the folder lacks, and write the folder's matrix.

        Args:
            trained: The model, on the CPU.
            videos: The videos' paths, in the order of the matrix's rows.
            timeout: The seconds without a frame after which a decoder counts as hung.
        """
        trained.require("features")
        self._pin_model(trained)
        options = {"crop": self.crop, "skip_still": self.skip_still}
        settings = settings_of(trained, self.spacing) | options
        models = self._model_on_each_device(trained, len(videos))
        store = FeatureStore(self.folder)

        def key_of(video: str) -> FeatureKey:
            return _feature_key(video, trained, models[0].runner.dtype, options)

        with claim(self.folder, SETTINGS_FILE, settings):
            videos = [*self._videos_of_earlier_commands(videos), *videos]
            keys, failed = {}, {}
            for video in with_progress(videos, "Looking for earlier features", len(videos)):
                try:
                    keys[video] = key_of(video)
                except DecodeError as error:
                    failed[video] = error
            missing = [video for video, key in keys.items() if not store.has(key)]
            reused = len(keys) - len(missing)
            self._write_model_file(trained)
            # However this command ends, an earlier command's matrix must not pass for its result.
            for name in (MATRIX_FILE, TABLE_FILE):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(os.path.join(self.folder, name))
            with contextlib.closing(self._extract(models, missing, timeout)) as results:
                for video, result in with_progress(results, "Extracting", len(missing)):
                    if isinstance(result, DecodeError):
                        failed[video] = result
                    elif key_of(video) != keys[video]:
                        failed[video] = DecodeError("it changed while it was read. Run this again.")
                    else:
                        store.write(keys[video], result)
            written = {video: key for video, key in keys.items() if video not in failed}
            shape = _write_matrix(store, written)
        causes = {video: str(failed[video]).removeprefix(f"{video}: ") for video in sorted(failed)}
        return ExtractionResult(len(written) - reused, reused, causes, shape)

    def _videos_of_earlier_commands(self, videos: Sequence[str]) -> list[str]:
        """Return the videos whose rows stay in the matrix, and record that `videos` join them."""
        inputs = FolderInputs(self.folder, os.path.join(self.folder, TABLE_FILE), videos)
        if inputs.lost:
            raise UserError(
                f"{self.folder} also holds the features of videos that are not local files now: "
                f"{some_of(inputs.lost)}. Adding videos would drop their rows from {MATRIX_FILE}. "
                "Put the files back, name remote videos again, or choose another folder."
            )
        inputs.save()
        return inputs.kept

    def _model_on_each_device(self, trained: LoadedModel, num_videos: int) -> list[WindowPredictor]:
        devices = [self.device]
        if self.device in (None, "cuda") and torch.cuda.is_available():
            count = max(min(torch.cuda.device_count(), self.workers, num_videos), 1)
            devices = [f"cuda:{number}" for number in range(count)]
        copies = [trained._replace(net=copy.deepcopy(trained.net)) for _ in devices[1:]]
        models = [
            WindowPredictor(model, device).with_options(self.crop, self.skip_still)
            for model, device in zip([trained, *copies], devices, strict=True)
        ]
        # GPUs of different kinds may choose different dtypes, which one folder must not mix.
        return [model for model in models if model.runner.dtype == models[0].runner.dtype]

    def _extract(
        self, models: Sequence[WindowPredictor], videos: Sequence[str], timeout: float
    ) -> Generator[tuple[str, VideoFeatures], None, None]:
        """Yield each video with its result. With several models, each has a thread of its own."""
        workers = math.ceil(self.workers / len(models))
        stop = threading.Event()

        def extract_with(model: WindowPredictor, first: int) -> Iterator[tuple[str, VideoFeatures]]:
            own_videos = videos[first :: len(models)]
            unfinished: dict[int, list[Window]] = defaultdict(list)
            results = model.predict_videos("features", own_videos, self.spacing, workers, timeout)
            with contextlib.closing(results):
                for index, result in results:
                    if stop.is_set():
                        return
                    if isinstance(result, Window):
                        unfinished[index].append(result)
                    else:
                        windows = unfinished.pop(index, [])
                        yield own_videos[index], result.error or _as_arrays(windows)

        streams = [extract_with(model, first) for first, model in enumerate(models)]
        if len(streams) == 1:
            yield from streams[0]
        else:
            for [result] in batches_ahead(streams, 1, items_ahead=8, interrupt=stop.set):
                yield result

    def _pin_model(self, trained: LoadedModel) -> None:
        """Make `search` load `trained`, even if a newer checkpoint or Hub commit appears."""
        if is_used_as_published(trained.cfg):
            revision = trained.cfg.MODEL.BACKBONE_REVISION
            self.overrides = [*self.overrides, "MODEL.BACKBONE_REVISION", revision]
        else:
            self.checkpoint = trained.path

    def _write_model_file(self, trained: LoadedModel) -> None:
        """Note where the model is, for `search`. This is not a setting, as the model may move."""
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


def overrides_of_folder(folder: str) -> list[Any]:
    """Return the overrides that keep a folder which was begun on centre crops on those crops.

    An earlier release wrote its folders without `PICTURE_KEYS`, which a backbone now turns on.
    """
    path = os.path.join(folder, SETTINGS_FILE)
    overrides: list[Any] = []
    with contextlib.suppress(UserError):  # `claim` reports a damaged file.
        settings = read_json(path) if os.path.isfile(path) else None
        for name in PICTURE_KEYS:
            if isinstance(settings, dict) and not settings.get(name):
                overrides += [name, False]
    return overrides


def settings_of(trained: LoadedModel, spacing: Spacing | None) -> dict[str, Any]:
    """Return the settings that decide the features, so that a folder never mixes two kinds."""
    cfg, views = trained.cfg, trained.views
    return {
        "format_version": FORMAT_VERSION,
        "weights": _hash_weights(trained),
        "window_and_stride": spacing,
        "clips_and_crops": [views.clips, views.crops],
        "short_side_and_crop": [views.short_side, views.size],
        **{name: get_key(cfg, name) for name in _INPUT_OPTIONS},
        "model": _changed_model_options(cfg),
        **{
            name: value
            for name, value in trained.fingerprint.items()
            if name not in _IGNORED_OPTIONS
        },
    }


def _as_arrays(windows: Sequence[Window]) -> dict[str, np.ndarray]:
    return {
        "features": torch.stack([window.values for window in windows]).numpy(),
        "start": np.array([window.start for window in windows]),
        "end": np.array([window.end for window in windows]),
    }


def _file_name(video: str) -> str:
    """Return the path of a video's `.npz` file, relative to the folder."""
    return result_name(os.path.abspath(video), ".npz", "" if is_local(video) else video)


def _feature_key(
    video: str, trained: LoadedModel, dtype: torch.dtype, options: Mapping[str, Any]
) -> FeatureKey:
    """Its origin covers what the folder's settings do not: the video, the code and the dtype."""
    versions = [
        dtype,
        options,  # The settings of an earlier release's folder lack them.
        video_version([os.path.expanduser(video)], trained.cfg.DATA.ALLOW_URLS),
        preprocessing_version(trained.pipeline),
        _project_code_version(tuple(trained.cfg.PROJECTS)),
    ]
    return FeatureKey(_file_name(video), hashlib.sha256(os.fsencode(repr(versions))).hexdigest())


@cache
def _project_code_version(projects: tuple[str, ...]) -> str:
    return user_code_version(import_plugin(name, "PROJECTS") for name in projects)


def _hash_weights(trained: LoadedModel) -> str:
    hasher = hashlib.sha256()
    for tensor in trained.net.state_dict().values():
        hasher.update(tensor.contiguous().view(-1).view(torch.uint8).numpy())
    return hasher.hexdigest()[:16]


def _changed_model_options(cfg: CfgNode) -> dict[str, Any]:
    """Defaults are left out, so that a new option in a later release does not change the result."""
    defaults = dict(flatten(build_config([])))
    options = flatten({section: cfg[section] for section in MODEL_KEYS})
    return {
        name: value
        for name, value in options
        if value != defaults.get(name) and name not in _IGNORED_OPTIONS
    }


def _write_matrix(store: FeatureStore, keys: Mapping[str, FeatureKey]) -> tuple[int, int]:
    """Write the matrix and its table a video at a time, and return the matrix's shape."""

    def read(key: FeatureKey, memory_map: bool) -> dict[str, np.ndarray]:
        try:
            return store.read(key, memory_map)
        except InvalidFeaturesError:
            path = store.path(key)
            raise UserError(f"{path} is damaged. Run this again to replace it.") from None

    def table_rows() -> Iterator[tuple[str, float, float]]:
        for video, key in keys.items():
            arrays = read(key, memory_map=True)
            for start, end in zip(arrays["start"].tolist(), arrays["end"].tolist(), strict=True):
                yield inert_path(public_name(video)), round(start, 3), round(end, 3)

    if not keys:
        return 0, 0
    shapes = [read(key, memory_map=True)["features"].shape for key in keys.values()]
    shape = sum(rows for rows, _ in shapes), shapes[0][1]
    with atomic_write(os.path.join(store.folder, MATRIX_FILE)) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for key in keys.values():
            file.write(read(key, memory_map=False)["features"].astype("<f4").tobytes())
        write_csv(os.path.join(store.folder, TABLE_FILE), ("video", "start", "end"), table_rows())
    return shape
