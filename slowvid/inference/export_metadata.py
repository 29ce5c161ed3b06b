"""An exported model's JSON: how to prepare its input as `predict` does, and read its output."""

import json
from typing import Any

from slowvid.config import label_heads
from slowvid.config.schema import plain
from slowvid.datasets.builtin.charades import StrideSampler
from slowvid.datasets.builtin.ssv2 import SegmentSampler
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.meters.positive import positive_label
from slowvid.models import pathway_alpha
from slowvid.tasks.loaded_model import LoadedModel, Quantity

METADATA_KEY = "slowvid.json"


def metadata(trained: LoadedModel, output: Quantity, takes_pathways: bool) -> str:
    """Return the JSON text. docs/inference.md describes its fields."""
    cfg, views = trained.cfg, trained.views
    takes_maximum = cfg.DATA.ENSEMBLE_METHOD == "max" and output == "scores"
    fields: dict[str, Any] = {
        "format_version": 1,
        "class_names": trained.class_names,
        "multi_label": trained.task.target_kind == "several labels",
        "num_frames": cfg.DATA.NUM_FRAMES,
        "sampling_rate": cfg.DATA.SAMPLING_RATE,
        "target_fps": cfg.DATA.TARGET_FPS,
        "num_clips": views.clips or 1,
        "clip_positions": _clip_positions(views),
        "decoding_short_side": trained.pipeline.decoding_short_side,
        "as_stored": trained.pipeline.as_stored,
        "decoding_resize": "bilinear_antialiased",
        "short_side": max(views.short_side, views.size),
        "resize": views.resizing.interpolation,
        "keep_aspect": views.resizing.keep_aspect,
        "crop_rounding": views.resizing.rounding,
        "crop_size": views.size,
        "crop_positions": _crop_positions(views),
        "combine_views": "max" if takes_maximum else "mean",
    }
    if views.whole_picture:
        fields["whole_picture_views"] = ["frame", "motion"][: views.crops]
    if views.brighten:
        fields["brighten"] = True
    if cfg.DATA.CLIP_SECONDS:
        fields["clip_seconds"] = cfg.DATA.CLIP_SECONDS
    if not views.pads_last_window:
        fields["last_window"] = "short video"
    if trained.thresholds:
        fields["thresholds"] = trained.thresholds
    if trained.task.target_kind == "numbers":
        fields["regression"] = True
    if heads := label_heads(cfg):
        fields["heads"] = [head._asdict() for head in heads]
    if cfg.MODEL.POSITIVE_CLASS:
        label = positive_label(cfg.MODEL.POSITIVE_CLASS, trained.class_names)
        fields["positive_class"] = trained.class_names[label]
    if inputs := trained.pipeline_for(output).inputs:
        fields["extra_inputs"] = inputs.shapes
        clip_options = {key: cfg.DATA[key] for key in ("NUM_FRAMES", "SAMPLING_RATE", "TARGET_FPS")}
        fields["extra_input_options"] = {"INPUTS": plain(cfg.INPUTS), "DATA": clip_options}
    if takes_pathways:
        # The mean and the standard deviation are given in the order of the input's channels.
        swapped = cfg.DATA.REVERSE_INPUT_CHANNEL
        mean, std = cfg.DATA.MEAN, cfg.DATA.STD
        if swapped:
            mean, std = mean[::-1], std[::-1]
        colours = "bgr" if swapped != views.bgr else "rgb"
        fields |= {"colours": colours, "mean": mean, "std": std, "alpha": pathway_alpha(cfg)}
    return json.dumps(fields)


def _crop_positions(views: ViewRule) -> list[float]:
    """Return where the crops lie along the frame's longer side, from 0 to 1."""
    if views.whole_picture:
        return []
    if views.crops == 3:
        return [0, 0.5, 1]
    return [0] if views.first_crop else [0.5]


def _clip_positions(views: ViewRule) -> str:
    """Name the rule that places clips in a video. A user's sampler goes by its class name."""
    sampler_class = type(views.sampler)
    if sampler_class is not ClipSampler:
        names = {StrideSampler: "stride", SegmentSampler: "segments"}
        return names.get(sampler_class, sampler_class.__name__)
    if views.clips is None or (views.clips == 1 and views.sampler.centres_single_clip):
        return "centre"
    return "both_ends" if views.sampler.cover_both_ends else "spread"
