"""What a user of an exported file needs to feed it as `predict` does, and to read its output."""

import json
from typing import Any

from slowvid.datasets.builtin.charades import StrideSampler
from slowvid.datasets.builtin.ssv2 import SegmentSampler
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.meters.positive import positive_label
from slowvid.models import pathway_alpha
from slowvid.tasks.loaded_model import LoadedModel, Quantity

METADATA_KEY = "slowvid.json"


def metadata(trained: LoadedModel, output: Quantity, takes_pathways: bool) -> str:
    cfg, views = trained.cfg, trained.views
    takes_maximum = cfg.DATA.ENSEMBLE_METHOD == "max" and output == "scores"
    facts: dict[str, Any] = {
        "format_version": 1,
        "class_names": trained.class_names,
        "multi_label": trained.task.target_kind == "several labels",
        "num_frames": cfg.DATA.NUM_FRAMES,
        "sampling_rate": cfg.DATA.SAMPLING_RATE,
        "target_fps": cfg.DATA.TARGET_FPS,
        "num_clips": views.clips or 1,
        "clip_positions": _clip_positions(views),
        "decoding_short_side": trained.pipeline.decoding_short_side,
        "decoding_resize": "bilinear_antialiased",
        "short_side": max(views.short_side, views.size),
        "resize": views.resizing.interpolation,
        "keep_aspect": views.resizing.keep_aspect,
        "crop_rounding": views.resizing.rounding,
        "crop_size": views.size,
        "crop_positions": [0, 0.5, 1] if views.crops == 3 else [0 if views.first_crop else 0.5],
        "combine_views": "max" if takes_maximum else "mean",
    }
    if trained.thresholds:
        facts["thresholds"] = trained.thresholds
    if trained.task.target_kind == "numbers":
        facts["regression"] = True
    if named := cfg.MODEL.POSITIVE_CLASS:
        facts["positive_class"] = trained.class_names[positive_label(named, trained.class_names)]
    if takes_pathways:
        # Both constants are given in the order of the input's own channels.
        swapped = cfg.DATA.REVERSE_INPUT_CHANNEL
        mean, std = (cfg.DATA[key][:: -1 if swapped else 1] for key in ("MEAN", "STD"))
        colours = "bgr" if swapped != views.bgr else "rgb"
        facts |= {"colours": colours, "mean": mean, "std": std, "alpha": pathway_alpha(cfg)}
    return json.dumps(facts)


def _clip_positions(views: ViewRule) -> str:
    """Name the rule. That of a user's own data set goes by its class's name."""
    kind = type(views.sampler)
    if kind is not ClipSampler:
        return {StrideSampler: "stride", SegmentSampler: "segments"}.get(kind, kind.__name__)
    if views.clips is None or (views.clips == 1 and views.sampler.centres_single_clip):
        return "centre"
    return "both_ends" if views.sampler.cover_both_ends else "spread"
