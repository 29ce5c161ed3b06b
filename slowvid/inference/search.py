"""`slowvid search`: the rows of a feature folder that are nearest to a sentence or a video."""

import csv
import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowvid.config.fingerprint import describe_changes
from slowvid.inference import extraction
from slowvid.inference.viewer import Viewer
from slowvid.models.pretrained.backbone import short_model_errors
from slowvid.models.pretrained.build import load_backbone
from slowvid.models.pretrained.source import find_source
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local, read_json

_ROWS_AT_ONCE = 16384
# A folder is data. Of the overrides that it records, none may name code or allow a download.
_HARMLESS = ("DATA.", "TEST.", "MODEL.")


class Match(NamedTuple):
    video: str
    start: str
    end: str
    cosine: float


class FeatureFolder:
    """What `slowvid extract` wrote."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        try:
            self._matrix = np.load(self._file(extraction.MATRIX_FILE), mmap_mode="r")
            table = self._file(extraction.TABLE_FILE)
            with open(table, encoding="utf-8", errors="surrogateescape", newline="") as file:
                self._rows = list(csv.reader(file))[1:]
        except (FileNotFoundError, NotADirectoryError, ValueError, EOFError, csv.Error):
            self._matrix, self._rows = np.empty(0), []
        is_whole = self._matrix.ndim == 2 and len(self._matrix) == len(self._rows)
        if not (is_whole and all(len(row) == 3 for row in self._rows)):
            raise UserError(
                f"{folder} has no whole {extraction.MATRIX_FILE} and {extraction.TABLE_FILE}. "
                "Let `slowvid extract` write them."
            )
        self._settings = self._read(extraction.SETTINGS_FILE)
        self._model = self._read(extraction.MODEL_FILE)

    def embed_sentence(self, sentence: str) -> Tensor:
        if not isinstance(known := self._model.get("backbone"), dict):
            raise UserError(
                f"The features in {self.folder} cannot be compared with text. Search by a video, "
                "or extract them with an untuned model such as microsoft/xclip-base-patch32."
            )
        with short_model_errors(name := str(known.get("name"))):
            source = find_source(name, str(known.get("revision")))
            return load_backbone(source).embed_text([sentence])[0]

    def embed_video(self, video: str, model: str, cfg: str, overrides: Sequence[Any]) -> Tensor:
        """`model` is as for `extract`, and by default the one that wrote the folder."""
        recorded = str(self._model.get("checkpoint", ""))
        if not (model := model or recorded * is_local(recorded)):
            raise UserError(f"{self.folder} names no model that is at hand. Add --model.")
        words = list(self._model.get("overrides", ()))
        earlier = [
            word
            for key, value in zip(words[::2], words[1::2], strict=False)
            if str(key).startswith(_HARMLESS) and key != "DATA.ALLOW_URLS"
            for word in (key, value)
        ]
        # The defaults that a published model gets may have changed since the folder was written.
        for key in ("DATA.MEAN", "DATA.STD"):
            earlier += [key, self._settings[key]] if key in self._settings else []
        # A folder that does not say where its single clips lie has them at the videos' starts.
        if "TEST.SINGLE_CLIP" not in self._settings and self._has_one_clip_without_offset():
            earlier += ["TEST.SINGLE_CLIP", "start"]
        trained = load_trained(model, cfg, [*earlier, *overrides])
        ours = extraction.settings_of(trained, self._settings.get("window_and_stride"))
        if changes := describe_changes(self._settings, json.loads(json.dumps(ours))):
            raise UserError(
                f"{trained.title} gives other features than those in {self.folder}: {changes}. "
                "Give --model, --cfg and --opts as `extract` had them."
            )
        [whole] = Viewer(trained, None).windows("features", video, None)
        return whole.values

    def nearest(self, query: Tensor, count: int) -> list[Match]:
        if query.shape != self._matrix.shape[1:]:
            raise UserError(f"The features in {self.folder} are not those of the model it names.")
        starts = range(0, len(self._matrix), _ROWS_AT_ONCE)
        parts = (torch.tensor(self._matrix[start : start + _ROWS_AT_ONCE]) for start in starts)
        cosines = torch.cat([torch.cosine_similarity(part, query[None]) for part in parts])
        best = cosines.argsort(descending=True, stable=True)[:count].tolist()
        return [Match._make([*self._rows[row], float(cosines[row])]) for row in best]

    def _has_one_clip_without_offset(self) -> bool:
        has_one_clip = self._settings.get("clips_and_crops", [])[:1] == [1]
        return has_one_clip and not self._settings.get("DATA.USE_OFFSET_SAMPLING")

    def _file(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _read(self, name: str) -> dict[str, Any]:
        content = read_json(self._file(name)) if os.path.isfile(self._file(name)) else {}
        return content if isinstance(content, dict) else {}
