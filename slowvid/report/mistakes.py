"""Making the clips of a test's mistakes: what the model saw, beside its Grad-CAM."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode, with_keys
from slowvid.datasets import SampleKey, VideoDataset
from slowvid.inference.gradcam import grad_cam
from slowvid.inference.windows import WindowPredictor
from slowvid.models import VideoModel
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.report.clips import EmbeddedClip, encode_clip, evenly_spaced
from slowvid.report.mistake_cards import MistakeCard
from slowvid.report.offline import offline
from slowvid.report.privacy import redact
from slowvid.report.tested_model import tested_config, tested_model
from slowvid.results.runs import SavedRun, read_runs
from slowvid.runs.files import fold_folder
from slowvid.runtime.runner import Item
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.files import inert_path
from slowvid.utils.progress import with_progress

_VIEW_SECONDS = 2.0
_MIN_HEAT_CONTRAST = 0.05
# The clip of an event starts and ends this many seconds outside it. A long event is sped up.
_EVENT_MARGIN, _MAX_EVENT_SECONDS = 0.5, 6.0


class ClipMaker:
    """Gives mistakes their clips, while they fit on the page.

    Args:
        overrides: `KEY VALUE` pairs for the config with which a set was tested.
        device: The device on which to run the models.
        free_bytes: The size that all clips together may have.
    """

    def __init__(self, overrides: Sequence[Any], device: str | None, free_bytes: float) -> None:
        self.overrides, self.device, self.free_bytes = overrides, device, free_bytes

    def add_clips(self, cards: Sequence[MistakeCard], run: SavedRun, set_name: str) -> None:
        """Set the `clip` of each mistake of a test. The run gets a note if one is missing."""
        # This is outside the `try` below, so that a wrong override is an error and not only a note.
        # Only an override can allow URLs. A stored config cannot.
        overrides = self.overrides
        allows_urls = bool(overrides) and tested_config(run, set_name, overrides).DATA.ALLOW_URLS
        if run.option("LOCALISATION.FEATURE_DIR", set_name):  # The run never saw a video.
            return

        def network_guard() -> contextlib.AbstractContextManager[None]:
            return contextlib.nullcontext() if allows_urls else offline(run.folder.path, *overrides)

        # In a cross-validation, each video was scored by the model of its fold.
        for fold in sorted({card.fold for card in cards}):
            try:
                model_run = read_runs([fold_folder(run.folder.path, fold)])[0] if fold else run
                with network_guard():
                    cfg = tested_config(model_run, set_name, overrides)
                    renderer = MistakeRenderer(model_run, set_name, cfg, self.device)
            except UserError as error:
                note = "The mistakes have no clips, as the checkpoint or the videos were not found."
                run.add_note(note, error)
                return
            of_fold = [card for card in cards if card.fold == fold]
            for card in with_progress(of_fold, "Making clips", len(of_fold), "mistakes"):
                try:
                    with network_guard():
                        clip = renderer.render(card)
                except UserError as error:
                    run.add_note(f"{redact(card.video)} has no clip.", error)
                    continue
                if clip.num_bytes > self.free_bytes:
                    run.add_note(
                        "Some mistakes have no clip, to keep the page under 5 MB. "
                        "With --mistakes N, there is no limit."
                    )
                    return
                card.clip = clip
                self.free_bytes -= clip.num_bytes


class MistakeRenderer:
    """Loads a test's model and videos again, to make clips of the test's mistakes.

    Building it raises a `UserError` if the checkpoint or the videos are not on this machine.
    """

    def __init__(self, run: SavedRun, set_name: str, cfg: CfgNode, device: str | None) -> None:
        self.model, self.device = tested_model(run, set_name, cfg), device
        if self.model.task.predicts != "segments":
            self.model.require("scores")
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

    @functools.cached_property
    def predictor(self) -> WindowPredictor:
        return WindowPredictor(self.model, self.device)

    def render(self, card: MistakeCard) -> EmbeddedClip:
        """Return the clip of a mistake: its event's part of the video, or one of its test views."""
        if card.video not in self.index_of_video:
            raise UserError("It is no longer in the test set.")
        index = self.index_of_video[card.video]
        if card.span:
            return self._event_clip(index, *card.span)
        sample = self.dataset[SampleKey(index)]
        views = sample["frames"]  # uint8, views x T x H x W x 3.
        rgb_views = views.flip(-1) if self.model.views.bgr else views
        shown = evenly_spaced(views.shape[1])
        if card.label is None:
            return encode_clip(rgb_views[len(views) // 2].numpy()[shown], _VIEW_SECONDS)

        inputs = {name: sample[name] for name in self.model.pipeline.inputs.shapes}
        item = Item(card.video, {"frames": rgb_views, **inputs})
        [scores] = self.predictor.predict_views("scores", [item])
        if isinstance(scores, DecodeError):
            raise scores
        top_view = int(scores[:, card.label].argmax())
        frames = rgb_views[top_view].numpy()[shown]
        heat_maps = self._grad_cam(card.video, views[top_view], card.label)
        # If the last feature map has a single cell, the heat is the same all over a frame.
        if heat_maps is None or heat_maps.flatten(1).std(1).max() < _MIN_HEAT_CONTRAST:
            return encode_clip(frames, _VIEW_SECONDS)
        side_by_side = np.concatenate([frames, _overlay(frames, heat_maps[shown])], axis=2)
        return encode_clip(side_by_side, _VIEW_SECONDS)._replace(has_heat_map=True)

    def _grad_cam(self, video: str, view: Tensor, label: int) -> Tensor | None:
        """Return a view's heat maps, T x H x W on the CPU, or None if the model allows none."""
        net, runner = self.model.net, self.predictor.runner
        pathways = self.model.task.grad_cam_inputs(view[None].to(runner.device))
        if pathways is None or not isinstance(net, VideoModel) or isinstance(net, BackboneModel):
            return None
        return runner.run_unbatched(lambda: grad_cam(net, pathways, label), Item(video, {})).cpu()

    def _event_clip(self, index: int, start: float, end: float) -> EmbeddedClip:
        assert isinstance(self.dataset, VideoDataset)
        video = self.dataset.open(index)
        times = video.timing().seconds(self.dataset.pipeline.sampler.target_fps)
        first, stop = np.searchsorted(times, [start - _EVENT_MARGIN, end + _EVENT_MARGIN]).tolist()
        frames = video.read((first + evenly_spaced(max(stop - first, 1))).tolist()).numpy()
        return encode_clip(frames, min(end - start + 2 * _EVENT_MARGIN, _MAX_EVENT_SECONDS))


def _overlay(frames: np.ndarray, heat_maps: Tensor) -> np.ndarray:
    """Blend T x H x W heat maps, from 0 to 1, into grey copies of T x H x W x 3 frames.

    Cold pixels stay grey, so that the colour marks a region and does not tint the whole frame.
    """
    heat = heat_maps.to(torch.float32).numpy()
    colours = mpl.colormaps["autumn_r"](heat, bytes=True)[..., :3]
    opacity = 0.6 * heat[..., None] ** 2
    return ((1 - opacity) * frames.mean(-1, keepdims=True) + opacity * colours).astype(np.uint8)
