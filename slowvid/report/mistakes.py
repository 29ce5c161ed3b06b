"""Images of a test's mistakes: the frames that misled the model most, with their Grad-CAM."""

import io
import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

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
from slowvid.results.classification import Mistake
from slowvid.results.runs import SavedRun
from slowvid.runs.files import CHECKPOINTS_FOLDER
from slowvid.runtime.runner import Item
from slowvid.tasks.loaded_model import with_weights
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.files import inert_path, is_file, read_text

_FRAMES_SHOWN = 4
_CELL_PIXELS = 144
# The options of the DATA section that may name a path inside DATA.PATH_TO_DATA_DIR.
_PATH_OPTIONS = ("PATH_PREFIX", "TRAIN_LIST", "VAL_LIST", "TEST_LIST", "CLASS_FILE")


class MistakeRenderer:
    """Loads a test's model and videos again, to draw the test's mistakes.

    Building it raises a `UserError` if the checkpoint or the videos are not on this machine.
    """

    def __init__(self, run: SavedRun, set_name: str, cfg: CfgNode, device: str | None) -> None:
        if is_used_as_published(cfg):
            self.model = with_weights(cfg.MODEL.BACKBONE, {}, cfg)
        else:
            self.model = with_weights(*_read_tested_checkpoint(run, set_name), cfg)
        self.model.require("scores")
        self.predictor = WindowPredictor(self.model, device)
        cfg = with_keys(self.model.cfg, {"DATA.SKIP_MISSING": True})
        try:
            self.dataset = self.model.task.build_dataset(cfg, "test").source_videos()
        except UserError as error:
            raise UserError(
                f"{error} If the data has moved, add --opts DATA.PATH_TO_DATA_DIR FOLDER."
            ) from None
        # The prediction table names each video in the same way.
        self.index_of_video = {
            inert_path(self.dataset.name(index)): index for index in range(len(self.dataset))
        }

    def render(self, mistake: Mistake) -> str:
        """Return a JPEG, as a data URL, of the view that scored highest for the mistaken class.

        It has a row of frames and, if the model allows Grad-CAM, a row of heat maps.
        """
        if mistake.video not in self.index_of_video:
            raise UserError("It is no longer in the test set.")
        sample = self.dataset[SampleKey(self.index_of_video[mistake.video])]
        views = sample["frames"]  # uint8, views x T x H x W x 3.
        rgb_views = views.flip(-1) if self.model.views.bgr else views
        inputs = {name: sample[name] for name in self.model.pipeline.inputs.shapes}
        item = Item(mistake.video, {"frames": rgb_views, **inputs})
        [scores] = self.predictor.predict_views("scores", [item])
        if isinstance(scores, DecodeError):
            raise scores
        top_view = int(scores[:, mistake.label].argmax())
        evenly_spaced = np.linspace(0, views.shape[1] - 1, _FRAMES_SHOWN)
        frame_indices = np.unique(evenly_spaced.round().astype(int))
        frames = rgb_views[top_view].numpy()[frame_indices]

        net = self.model.net
        batch_of_one = views[top_view, None].to(self.predictor.runner.device)
        pathways = self.model.task.grad_cam_inputs(batch_of_one)
        if pathways is None or not isinstance(net, VideoModel) or isinstance(net, BackboneModel):
            return _image_grid([frames])
        heat_maps = self.predictor.runner.run_unbatched(
            lambda: grad_cam(net, pathways, mistake.label), Item(mistake.video, {})
        )
        return _image_grid([frames, _overlay(frames, heat_maps.cpu()[frame_indices])])


def tested_config(run: SavedRun, set_name: str, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return the config with which a set was tested, changed by the user's `--opts`.

    If `DATA.PATH_TO_DATA_DIR` is overridden, the paths inside the old folder move with it.
    """
    if not run.config_path:
        raise UserError(f"{run.folder.path} has no config.")
    text = read_text(run.config_path)
    user_settings = override_settings(overrides)
    extra_overrides = ["OUTPUT_DIR", run.folder.path, "TRAIN.ENABLE", False, "TEST.ENABLE", True]
    for setting in user_settings:
        # A named set's own DATA options would otherwise win over the user's.
        if set_name and setting.key.startswith("DATA."):
            extra_overrides += [f"SETS.{set_name}.{setting.key}", setting.value]
    cfg = stored_config(text, run.config_path, [*overrides, *extra_overrides])
    cfg = config_for_set(cfg, set_name)

    folder_of_set = run.settings.get(f"SETS.{set_name}.DATA.PATH_TO_DATA_DIR")
    old_folder = folder_of_set or run.settings.get("DATA.PATH_TO_DATA_DIR")
    if not old_folder:
        return cfg
    overridden_keys = {setting.key for setting in user_settings}
    for name in _PATH_OPTIONS:
        path = PurePath(cfg.DATA[name])
        is_in_old_folder = cfg.DATA[name] and path.is_relative_to(str(old_folder))
        if is_in_old_folder and f"DATA.{name}" not in overridden_keys:
            relative_parts = path.relative_to(str(old_folder)).parts
            cfg.DATA[name] = os.path.join(cfg.DATA.PATH_TO_DATA_DIR, *relative_parts)
    return cfg


def _read_tested_checkpoint(run: SavedRun, set_name: str) -> tuple[str, dict[str, Any]]:
    """Return the path and the content of the checkpoint that a test used."""
    path = _find_tested_checkpoint(run, set_name)
    checkpoint = read_checkpoint(path)
    tested_step = run.latest("test_final")[set_name]["step"]
    if "format_version" in checkpoint and checkpoint.get("step", tested_step) != tested_step:
        raise UserError(f"{path} has been saved again since it was tested.")
    return path, checkpoint


def _find_tested_checkpoint(run: SavedRun, set_name: str) -> str:
    recorded = str(run.latest("test_final")[set_name].get("checkpoint", ""))
    in_run_folder = os.path.join(run.folder.path, CHECKPOINTS_FOLDER, os.path.basename(recorded))
    if recorded == run.settings.get("TEST.CHECKPOINT_FILE_PATH"):
        candidates = (recorded, in_run_folder)
    else:  # The run's folder may have been moved or copied since, so look there first.
        candidates = (in_run_folder, recorded)
    for path in candidates:
        if is_file(path):
            return path
    raise UserError(f"The weights that were tested, {recorded}, are not here.")


def _overlay(frames: np.ndarray, heat_maps: Tensor) -> np.ndarray:
    """Blend T x H x W heat maps, from 0 to 1, into grey copies of T x H x W x 3 frames."""
    colours = mpl.colormaps["turbo"](heat_maps.to(torch.float32).numpy(), bytes=True)[..., :3]
    grey = frames.mean(-1, keepdims=True)
    return (0.55 * grey + 0.45 * colours).astype(np.uint8)


def _image_grid(rows: Sequence[np.ndarray]) -> str:
    """Return a JPEG, as a data URL, with a row of images for each T x H x W x 3 array."""
    grid = Image.new("RGB", (len(rows[0]) * _CELL_PIXELS, len(rows) * _CELL_PIXELS), "white")
    for row, frames in enumerate(rows):
        for column, frame in enumerate(frames):
            cell = Image.fromarray(frame).resize((_CELL_PIXELS - 2, _CELL_PIXELS - 2))
            grid.paste(cell, (column * _CELL_PIXELS, row * _CELL_PIXELS))
    jpeg = io.BytesIO()
    grid.save(jpeg, "JPEG", quality=85)
    return data_url("image/jpeg", jpeg.getvalue())
