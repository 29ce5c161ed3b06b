"""`slowvid search`: the rows of a feature folder that are nearest to a sentence or a video."""

import csv
import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowvid.config import default_config
from slowvid.config.fingerprint import describe_changes
from slowvid.config.implied_options import PICTURE_KEYS
from slowvid.inference import extraction
from slowvid.inference.windows import WindowPredictor
from slowvid.models.pretrained.backbone import short_model_errors
from slowvid.models.pretrained.build import load_backbone
from slowvid.models.pretrained.source import find_source
from slowvid.runtime.text import embed_sentences
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local, read_json

_ROWS_PER_CHUNK = 16384
# A feature folder may come from anyone. Only these sections of its recorded overrides are applied,
# so that it cannot name code to run.
_SAFE_SECTIONS = ("DATA.", "TEST.", "MODEL.")


class Match(NamedTuple):
    """A row of the folder's table, with its cosine similarity to the query."""

    video: str
    start: str
    end: str
    cosine: float


class FeatureFolder:
    """A folder that `slowvid extract` wrote, opened for searching."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        try:
            self._matrix = np.load(self._path(extraction.MATRIX_FILE), mmap_mode="r")
            table = self._path(extraction.TABLE_FILE)
            with open(table, encoding="utf-8", errors="surrogateescape", newline="") as file:
                self._rows = list(csv.reader(file))[1:]
        except (FileNotFoundError, NotADirectoryError, ValueError, EOFError, csv.Error):
            self._matrix, self._rows = np.empty(0), []
        table_fits_matrix = self._matrix.ndim == 2 and len(self._matrix) == len(self._rows)
        if not (table_fits_matrix and all(len(row) == 3 for row in self._rows)):
            raise UserError(
                f"{folder} has no whole {extraction.MATRIX_FILE} and {extraction.TABLE_FILE}. "
                "Let `slowvid extract` write them."
            )
        self._settings = self._read_json(extraction.SETTINGS_FILE)
        self._model = self._read_json(extraction.MODEL_FILE)

    def embed_sentence(self, sentence: str) -> Tensor:
        """Return a sentence's feature vector, from the text encoder of the folder's backbone."""
        backbone = self._model.get("backbone")
        if not isinstance(backbone, dict):
            raise UserError(
                f"The features in {self.folder} cannot be compared with text. Search by a video, "
                "or extract them with an untuned model such as microsoft/xclip-base-patch32."
            )
        name = str(backbone.get("name"))
        with short_model_errors(name):
            source = find_source(name, str(backbone.get("revision")))
        return embed_sentences(load_backbone(source), [sentence], default_config())[0]

    def embed_video(self, video: str, model: str, cfg: str, overrides: Sequence[Any]) -> Tensor:
        """Return a video's feature vector, computed as the folder's features were.

        Args:
            video: The video's path.
            model: As for `extract`. If it is empty, the model that wrote the folder is used.
            cfg: The path of a config file, or empty.
            overrides: Config overrides, which are applied after those that the folder records.
        """
        if not model:
            model = str(self._model.get("checkpoint", ""))
            # A folder must not make this command fetch a checkpoint from an address it chose.
            if not model or not is_local(model):
                raise UserError(f"{self.folder} names no model that is at hand. Add --model.")
        trained = load_trained(model, cfg, [*self._recorded_overrides(), *overrides])
        settings = extraction.settings_of(trained, self._settings.get("window_and_stride"))
        # Through JSON, tuples become lists as in the stored settings.
        changes = describe_changes(self._settings, json.loads(json.dumps(settings)))
        if changes:
            raise UserError(
                f"{trained.title} gives other features than those in {self.folder}: {changes}. "
                "Give --model, --cfg and --opts as `extract` had them."
            )
        [whole_video] = WindowPredictor(trained, None).predict_video("features", video, None)
        return whole_video.values

    def nearest(self, query: Tensor, count: int) -> list[Match]:
        """Return the `count` rows that are most similar to a feature vector, the best first."""
        if query.shape != self._matrix.shape[1:]:
            raise UserError(f"The features in {self.folder} are not those of the model it names.")
        cosines_by_chunk = []
        for start in range(0, len(self._matrix), _ROWS_PER_CHUNK):
            chunk = torch.tensor(self._matrix[start : start + _ROWS_PER_CHUNK])
            cosines_by_chunk.append(torch.cosine_similarity(chunk, query[None]))
        cosines = torch.cat(cosines_by_chunk)
        matches = []
        for row in cosines.argsort(descending=True, stable=True)[:count].tolist():
            video, window_start, window_end = self._rows[row]
            matches.append(Match(video, window_start, window_end, float(cosines[row])))
        return matches

    def _recorded_overrides(self) -> list[Any]:
        """Return the config overrides that make a model preprocess as it did for this folder."""
        recorded = list(self._model.get("overrides", ()))
        overrides = []
        for name, value in zip(recorded[::2], recorded[1::2], strict=False):
            if str(name).startswith(_SAFE_SECTIONS) and name != "DATA.ALLOW_URLS":
                overrides += [name, value]
        # A published model's defaults may have changed since the folder was written.
        for name in ("DATA.MEAN", "DATA.STD"):
            if name in self._settings:
                overrides += [name, self._settings[name]]
        for name in PICTURE_KEYS:  # A folder of an earlier release was written without these.
            overrides += [name, self._settings.get(name, False)]
        # A folder that does not record TEST.SINGLE_CLIP took a single clip from the video's start.
        if "TEST.SINGLE_CLIP" not in self._settings and self._has_one_clip_without_offset():
            overrides += ["TEST.SINGLE_CLIP", "start"]
        return overrides

    def _has_one_clip_without_offset(self) -> bool:
        has_one_clip = self._settings.get("clips_and_crops", [])[:1] == [1]
        return has_one_clip and not self._settings.get("DATA.USE_OFFSET_SAMPLING")

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _read_json(self, name: str) -> dict[str, Any]:
        """Return the object in one of the folder's JSON files, or {} if there is none."""
        content = read_json(self._path(name)) if os.path.isfile(self._path(name)) else {}
        return content if isinstance(content, dict) else {}
