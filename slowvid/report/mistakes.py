"""Pictures of a test's mistakes: the frames that misled the model most, and their Grad-CAM."""

import io
import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, cast

import matplotlib as mpl
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slowvid.checkpoint import read_checkpoint
from slowvid.config import CfgNode, config_for_set, with_keys
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.loading import stored_config
from slowvid.config.sources import override_settings
from slowvid.datasets import SampleKey
from slowvid.inference.gradcam import grad_cam
from slowvid.inference.windows import WindowPredictor
from slowvid.models import VideoModel
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.report.charts import data_url
from slowvid.report.predictions import Mistake
from slowvid.report.runs import SavedRun
from slowvid.tasks.loaded_model import with_weights
from slowvid.tasks.probe import CachedFeatures
from slowvid.utils.errors import UserError
from slowvid.utils.files import inert_path, is_file, read_text

_COLUMNS, _CELL = 4, 144
_PATHS_IN_DATA = ("PATH_PREFIX", "TRAIN_LIST", "VAL_LIST", "TEST_LIST", "CLASS_FILE")


class Illustrator:
    """Loads a test's model and videos again. Raises `UserError` if they are not here."""

    def __init__(self, run: SavedRun, set_name: str, cfg: CfgNode, device: str | None) -> None:
        is_published = is_used_as_published(cfg)
        path, content = (cfg.MODEL.BACKBONE, {}) if is_published else _tested(run, set_name)
        self.trained = with_weights(path, content, cfg)
        self.trained.require("scores")
        self.model = WindowPredictor(self.trained, device)
        cfg = with_keys(self.trained.cfg, {"DATA.SKIP_MISSING": True})
        try:
            dataset = self.trained.task.build_dataset(cfg, "test")
        except UserError as error:
            raise UserError(
                f"{error} If the data has moved, add --opts DATA.PATH_TO_DATA_DIR FOLDER."
            ) from None
        self.dataset = dataset.videos if isinstance(dataset, CachedFeatures) else dataset
        self.indices = {inert_path(self.dataset.name(i)): i for i in range(len(self.dataset))}

    def picture(self, mistake: Mistake) -> str:
        """Return a data URL of some frames, above the same with the heat of the mistaken class."""
        if mistake.video not in self.indices:
            raise UserError("It is no longer in the test set.")
        views = self.dataset[SampleKey(self.indices[mistake.video])]["frames"]
        rgb = views.flip(-1) if self.trained.views.bgr else views
        scores = self.model.predict_views("scores", mistake.video, rgb)
        best = int(scores[:, mistake.label].argmax())
        times = np.unique(np.linspace(0, views.shape[1] - 1, _COLUMNS).round().astype(int))
        rows = [rgb[best].numpy()[times]]
        task, net = self.trained.task, cast(Any, self.trained.net)
        has_maps = isinstance(net, VideoModel) and not isinstance(net, BackboneModel)
        pathways = task.grad_cam_inputs(views[best, None].to(self.model.runner.device))
        if has_maps and pathways is not None:
            rows.append(_tinted(rows[0], grad_cam(net, pathways, mistake.label).cpu()[times]))
        return _sheet(rows)


def tested_config(run: SavedRun, set_name: str, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return a set's config. Paths inside the data folder follow an override of that folder."""
    if not run.config_path:
        raise UserError(f"{run.folder} has no config.")
    text, typed = read_text(run.config_path), override_settings(overrides)
    own = ["OUTPUT_DIR", run.folder, "TRAIN.ENABLE", False, "TEST.ENABLE", True]
    for setting in typed if set_name else ():
        if setting.key.startswith("DATA."):
            own += [f"SETS.{set_name}.{setting.key}", setting.value]
    cfg = config_for_set(stored_config(text, run.config_path, [*overrides, *own]), set_name)
    key = "DATA.PATH_TO_DATA_DIR"
    old = str(run.settings.get(f"SETS.{set_name}.{key}") or run.settings.get(key) or "")
    for name in _PATHS_IN_DATA if old else ():
        path = PurePath(cfg.DATA[name])
        is_typed = any(setting.key == f"DATA.{name}" for setting in typed)
        if cfg.DATA[name] and path.is_relative_to(old) and not is_typed:
            cfg.DATA[name] = os.path.join(cfg.DATA.PATH_TO_DATA_DIR, *path.relative_to(old).parts)
    return cfg


def _tested(run: SavedRun, set_name: str) -> tuple[str, dict[str, Any]]:
    path = _tested_file(run, set_name)
    content, tested_step = read_checkpoint(path), run.latest("test_final")[set_name]["step"]
    if "format_version" in content and content.get("step", tested_step) != tested_step:
        raise UserError(f"{path} has been saved again since it was tested.")
    return path, content


def _tested_file(run: SavedRun, set_name: str) -> str:
    """The folder may have moved since, so its own file of that name comes first."""
    recorded = str(run.latest("test_final")[set_name].get("checkpoint", ""))
    own = os.path.join(run.folder, "checkpoints", os.path.basename(recorded))
    was_named = recorded == run.settings.get("TEST.CHECKPOINT_FILE_PATH")
    for path in (recorded, own) if was_named else (own, recorded):
        if is_file(path):
            return path
    raise UserError(f"The weights that were tested, {recorded}, are not here.")


def _tinted(frames: np.ndarray, heat: Tensor) -> np.ndarray:
    colours = mpl.colormaps["turbo"](heat.to(torch.float32).numpy(), bytes=True)[..., :3]
    grey = frames.mean(-1, keepdims=True)
    return (0.55 * grey + 0.45 * colours).astype(np.uint8)


def _sheet(rows: Sequence[np.ndarray]) -> str:
    sheet = Image.new("RGB", (len(rows[0]) * _CELL, len(rows) * _CELL), "white")
    for row, frames in enumerate(rows):
        for column, frame in enumerate(frames):
            cell = Image.fromarray(frame).resize((_CELL - 2, _CELL - 2))
            sheet.paste(cell, (column * _CELL, row * _CELL))
    jpeg = io.BytesIO()
    sheet.save(jpeg, "JPEG", quality=85)
    return data_url("image/jpeg", jpeg.getvalue())
