"""What a checkpoint records about its weights, and how that fills in the current config.

Every option of a config has an origin: "default", "file" (a config file) or "typed" (an override
on the command line). A checkpoint's values replace defaults. When scoring, the values that define
the model and its input replace a config file's too. Overrides always win.
"""

import contextlib
import json
import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from slowvid.checkpoint.layouts import published_layout
from slowvid.checkpoint.seen_data import SeenData
from slowvid.checkpoint.thresholds import SCORED_VIEW_KEYS
from slowvid.config import CfgNode, with_classes
from slowvid.config import fingerprint as keys
from slowvid.config.defaults.models import class_names
from slowvid.config.implied_options import (
    PICTURE_KEYS,
    SINGLE_VIEW_KEYS,
    implied_by_stored_run,
)
from slowvid.config.loading import with_derived_values
from slowvid.config.origins import origin_of
from slowvid.config.tasks import task_traits
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import absolute, is_folder, is_local

logger = logging.getLogger(__name__)

_FROZEN_LAYERS_EVAL = "SOLVER.FROZEN_LAYERS_EVAL"
_NAMES_OF_THE_MODEL = ("TASK_NAME", "MODEL.MODEL_NAME")
# Options that any checkpoint fills in if the config leaves them unset, even for fine-tuning.
_INHERITED_KEYS = (
    *keys.COLOUR_KEYS,
    *("X3D.NORM_ALL_SHORTCUTS", "MVIT.POOL_NORM_EPS", "MODEL.FINAL_NORM"),
)

# The shape of LoRA adapters, and the factor ALPHA / RANK that their tensors do not show.
_ADAPTER_KEYS = ("MODEL.LORA.RANK", "MODEL.LORA.ALPHA", "MODEL.LORA.TARGETS")
# These options choose the events that a localisation model reports.
_EVENT_KEYS = ("LOCALISATION.THRESHOLD", "LOCALISATION.NMS_SPREAD", "LOCALISATION.MAX_EVENTS")
# How videos and spans are cut into windows.
_WINDOW_KEYS = ("DATA.CLIP_SECONDS", "DATA.CUT_LONG_SPANS", "DATA.PAD_LAST_WINDOW")


@dataclass(frozen=True)
class CheckpointMetadata:
    """What is known of a checkpoint's weights: their config, classes and training data."""

    path: str
    #: Config values by dotted name. For slowvid's checkpoints, this is the whole training config.
    #: For other files, it is what is known, such as `DATA.MEAN` and `DATA.STD`.
    values: Mapping[str, Any]
    class_names: Sequence[str] = ()
    #: The config options of projects and of the user that shape the model.
    own_keys: Sequence[str] = ()
    #: A hash of each training video, or None if the file does not say.
    trained_on: np.ndarray | None = None
    #: For a run's best checkpoint, the validation field that chose it. Otherwise empty.
    best_by: str = ""
    #: The videos and groups that the weights were trained and validated on, if the file says.
    seen: SeenData = field(default_factory=SeenData)
    #: The [class name, threshold] pairs that were chosen on validation.
    thresholds: Sequence[Any] = ()
    #: Whether the run has a threshold rule, which has not been applied to these weights.
    needs_thresholds: bool = False
    #: For an average of runs that share one split, the folder of a run that has saved the split.
    split_run: str = ""
    #: By module name, the hash of the user's `PROJECTS` code that trained the weights.
    project_code: Mapping[str, str] = field(default_factory=dict)
    #: The number of optimizer steps that the weights were trained for, if the file says.
    step: int = 0

    @classmethod
    def of(
        cls, path: str, content: Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> "CheckpointMetadata":
        """Read the metadata from a checkpoint's `content`, or infer it from its tensors' names."""
        text, values = content.get("cfg"), {}
        if "format_version" in content and isinstance(text, str):  # slowvid wrote this file.
            values, videos = keys.values_in(text, path), content.get("trained_on")
            values |= implied_by_stored_run(values)
            if values.get("MODEL.BACKBONE"):  # Without this option, a checkpoint has no final norm.
                values.setdefault("MODEL.FINAL_NORM", False)
            values.setdefault("INPUTS.EXTRA", [])  # Earlier releases had no extra inputs.
            values.setdefault("DATA.PAD_LAST_WINDOW", True)
            if values.get("MODEL.TUNING") == "frozen":  # They chose a head by validation alone.
                values.setdefault("PROBE.FOLDS", 0)
            if thresholds := content.get("thresholds"):
                values["MODEL.THRESHOLDS"] = thresholds
            is_best = path.endswith("checkpoint_best.pyth")
            return cls(
                path,
                values,
                [str(name) for name in content.get("class_names", ())],
                [str(key) for key in content.get("own_keys", ())],
                videos.numpy() if isinstance(videos, Tensor) else None,
                str(values.get("TRAIN.BEST_METRIC", "")) if is_best else "",
                seen=SeenData.of(content),
                thresholds=thresholds or [],
                needs_thresholds=bool(content.get("needs_thresholds")),
                split_run=_beside(path, str(content.get("split_run", ""))),
                project_code=content.get("project_code", {}),
                step=content.get("step", 0),
            )
        if layout := published_layout(weights):
            values = {"DATA.MEAN": list(layout.mean), "DATA.STD": list(layout.std), **layout.keys}
        elif isinstance(text, str):
            with contextlib.suppress(UserError):  # Only PySlowFast's `cfg` is sure to be YAML.
                values = keys.select(keys.values_in(text, path), keys.COLOUR_KEYS)
        return cls(path, values)

    @property
    def title(self) -> str:
        """The checkpoint's name in messages."""
        path = without_secrets(self.path)
        return f"{path}, the best by {self.best_by}" if self.best_by else path

    @property
    def run(self) -> str:
        """The folder of the run that holds the file, or "" if the file is not in a run's folder."""
        folder, name = os.path.split(os.path.dirname(absolute(self.path)))
        return folder if name == "checkpoints" and is_folder(folder) else ""

    def with_backbone(self, cfg: CfgNode, training: bool = False) -> CfgNode:
        """Return `cfg` with the checkpoint's backbone and revision, unless the user chose them."""
        name = self.values.get("MODEL.BACKBONE")
        if not name:
            return cfg
        user_chose_backbone = training or origin_of(cfg, "MODEL.BACKBONE") == "typed"
        user_chose_revision = origin_of(cfg, "MODEL.BACKBONE_REVISION") == "typed"
        if user_chose_revision or (user_chose_backbone and name != cfg.MODEL.BACKBONE):
            return (
                cfg  # Another name may be a copy of the same backbone, as its revision will show.
            )
        saved = keys.select(self.values, ["MODEL.MODEL_NAME", "MODEL.BACKBONE_REVISION"])
        return with_derived_values(cfg, {"MODEL.BACKBONE": name, **saved}, self.title)

    def for_training(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with the options that fine-tuning inherits, such as `DATA.MEAN`."""
        revision = cfg.MODEL.BACKBONE_REVISION
        saved_revision = self.values.get("MODEL.BACKBONE_REVISION")
        if revision and saved_revision and revision != saved_revision:
            raise UserError(
                f"{self.title} was trained on the backbone {self.values.get('MODEL.BACKBONE')}, "
                f"and not on {cfg.MODEL.BACKBONE}. Name that one as MODEL.BACKBONE."
            )
        cfg = self._adopt(cfg, keys.select(self.values, _INHERITED_KEYS), required={})
        cfg = self._with_motion(cfg)
        return self._with_adapters(cfg)

    def for_resuming(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with the options that were filled in automatically when the run began."""
        filled: list[str] = []
        if self.values.get("TRAIN.CHECKPOINT_FILE_PATH"):
            cfg = self._with_motion(cfg)
            filled += _INHERITED_KEYS
            if cfg.MODEL.TUNING == "lora":
                filled += _ADAPTER_KEYS
        if "ssl_eval" in cfg.TASK or cfg.MODEL.BACKBONE:
            filled += _INHERITED_KEYS
        if cfg.MODEL.ARCH == "single":
            filled += ["MODEL.ARCH"]
        # A run keeps the defaults that it began with, though a later release may have others.
        filled += [*SINGLE_VIEW_KEYS, *PICTURE_KEYS, "TEST.DTYPE"]
        filled += [*_WINDOW_KEYS, "PROBE.FOLDS"]
        if self.values.get("SOLVER.BASE_LR") == cfg.SOLVER.BASE_LR:
            filled += ["SOLVER.WARMUP_START_LR"]
        values = keys.select(self.values, filled)
        if "TASK_NAME" in self.values:  # A run whose config lacks this option trained with it off.
            values[_FROZEN_LAYERS_EVAL] = self.values.get(_FROZEN_LAYERS_EVAL, False)
        return self._adopt(self._without_later_motion(cfg), values, required={})

    def for_scoring(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with the checkpoint's model, input and classes, for testing or inference."""
        current = keys.config_values(cfg)
        # The `required` values replace a config file's too. The `optional` values fill defaults.
        required = (
            keys.fingerprint(self.values, self.own_keys) if "TASK_NAME" in self.values else {}
        )
        required.pop("MODEL.CLASS_NAMES", None)
        if any(self._is_set_otherwise(cfg, current, key) for key in _NAMES_OF_THE_MODEL):
            # The user runs the weights in another model, such as a GAN's generator alone.
            required = keys.select(required, keys.INPUT_KEYS)
        if required and required["DATA.TRAIN_CROP_SIZE"] != cfg.DATA.TRAIN_CROP_SIZE:
            required |= keys.select(self.values, ["DATA.TEST_CROP_SIZE"])
        if not cfg.MODEL.THRESHOLDS:  # Thresholds are chosen after the run has saved its config.
            required |= keys.select(self.values, ["MODEL.THRESHOLDS"])
        optional = keys.select(self.values, (*_INHERITED_KEYS, *keys.VIEW_KEYS, *keys.SPLIT_KEYS))
        optional |= keys.select(self.values, ["TEST.DTYPE", *_WINDOW_KEYS])
        if task_traits(cfg).predicts == "segments":
            optional |= keys.select(self.values, _EVENT_KEYS)
        cfg = self._adopt(cfg, optional | required, required)
        # A regression's outputs are matched by name to targets that are listed in another order.
        targets = [str(name) for name in cfg.DATA.TARGET_COLUMNS]
        has_same_targets = sorted(targets) == sorted(self.class_names)
        cfg = with_classes(cfg, targets if has_same_targets else self.class_names)
        return self._with_label_as_name(cfg)

    def with_positive_class(self, cfg: CfgNode) -> CfgNode:
        """Return a training config with the weights' positive class, if it has the same classes."""
        task = keys.select(keys.config_values(cfg), keys.TASK_KEYS)
        same_classes = set(class_names(cfg)) == set(self.class_names)
        if same_classes and self._positive_class and not keys.describe_changes(self.values, task):
            return self._adopt(cfg, {"MODEL.POSITIVE_CLASS": self._positive_class}, required={})
        return cfg

    def require_thresholds(self, cfg: CfgNode) -> None:
        """Raise an error if the run asked for a tuned threshold, but has none for these views."""
        self._require_views_of_thresholds(cfg)
        is_decided = cfg.MODEL.THRESHOLDS or origin_of(cfg, "MODEL.THRESHOLDS") == "typed"
        if self.needs_thresholds and not is_decided:
            raise UserError(
                f"{self.title} comes from a run with TRAIN.THRESHOLD_BY, but no threshold has "
                "been chosen for these weights. To choose one, give that run's command a new "
                "OUTPUT_DIR, and add TRAIN.ENABLE False TEST.CHECKPOINT_FILE_PATH "
                f"{without_secrets(self.path)}. To predict from 0.5 instead, add the override "
                "MODEL.THRESHOLDS '[]'."
            )

    def _require_views_of_thresholds(self, cfg: CfgNode) -> None:
        views = keys.select(keys.config_values(cfg), SCORED_VIEW_KEYS)
        changes = keys.describe_changes(self.values, views)
        uses_stored = bool(self.thresholds) and self.thresholds == cfg.MODEL.THRESHOLDS
        if changes and uses_stored and origin_of(cfg, "MODEL.THRESHOLDS") != "typed":
            raise UserError(
                f"The thresholds of {self.title} were chosen on other clips or crops, so they may "
                f"miss their target: {changes}. To choose thresholds for these views, set the same "
                "options and start the finished run again. To keep the stored ones, add the "
                f"override MODEL.THRESHOLDS {shlex.quote(json.dumps(self.thresholds))} (after "
                "--opts, in a command that has it)."
            )

    def require_same(self, cfg: CfgNode, own_keys: Sequence[str]) -> None:
        """Raise an error if options that shape the model differ from the checkpoint's config.

        Of `own_keys`, only those that the checkpoint does not list and fill in are compared. An
        override on the command line is accepted.
        """
        current = keys.select(keys.config_values(cfg), own_keys, but=self.own_keys)
        untyped = {key: value for key, value in current.items() if origin_of(cfg, key) != "typed"}
        if changes := keys.describe_changes(self.values, untyped):
            raise UserError(
                f"{self.title} was trained with another model config: {changes}. Undo that or, if "
                "you mean it, give the new value as an override."
            )

    @property
    def _positive_class(self) -> str:
        """The positive class's name, even if `MODEL.POSITIVE_CLASS` gave it as 0 or 1."""
        given = str(self.values.get("MODEL.POSITIVE_CLASS") or "")
        is_label = given in ("0", "1") and given not in self.class_names
        return self.class_names[int(given)] if is_label and self.class_names else given

    def _with_label_as_name(self, cfg: CfgNode) -> CfgNode:
        """Keep the positive class the same class when the classes are reordered."""
        is_inherited = self.values.get("MODEL.POSITIVE_CLASS") == cfg.MODEL.POSITIVE_CLASS
        is_inherited = is_inherited and origin_of(cfg, "MODEL.POSITIVE_CLASS") != "typed"
        is_reversed = class_names(cfg)[::-1] == self.class_names
        if is_inherited and is_reversed and self._positive_class:
            return with_derived_values(
                cfg, {"MODEL.POSITIVE_CLASS": self._positive_class}, self.title
            )
        return cfg

    def _with_motion(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with the input `motion`, if it continues a backbone's head that reads it."""
        has_head = bool(cfg.MODEL.BACKBONE) and task_traits(cfg).predicts == "scores"
        if has_head and self.values.get("INPUTS.EXTRA") == ["motion"]:
            return self._adopt(cfg, {"INPUTS.EXTRA": ["motion"]}, required={})
        return cfg

    def _without_later_motion(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` without the `motion` that frozen.yaml has gained since the run began."""
        predates_inputs = "INPUTS.USE_FRAMES" not in self.values
        is_from_recipe = cfg.INPUTS.EXTRA == ["motion"] and origin_of(cfg, "INPUTS.EXTRA") == "file"
        if not (predates_inputs and is_from_recipe):
            return cfg
        logger.info("This run began before slowvid had the input motion, so it goes on without it.")
        return with_derived_values(cfg, {"INPUTS.EXTRA": []}, self.title)

    def _with_adapters(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with the weights' LoRA options, if it trains their adapters further."""
        if not cfg.MODEL.TUNING == self.values.get("MODEL.TUNING") == "lora":
            return cfg
        cfg = self._adopt(cfg, keys.select(self.values, _ADAPTER_KEYS), required={})
        scale = keys.select(keys.config_values(cfg), ["MODEL.LORA.RANK", "MODEL.LORA.ALPHA"])
        if changes := keys.describe_changes(self.values, scale):
            raise UserError(
                f"The adapters of {self.title} work only with their own rank and alpha: {changes}. "
                "Leave those options unset."
            )
        return cfg

    def _is_set_otherwise(self, cfg: CfgNode, current: Mapping[str, Any], key: str) -> bool:
        """Tell whether the user has set an option to another name than the checkpoint has."""

        def normalised(name: object) -> str:
            return str(name).replace("_", "").lower()

        differs = normalised(current.get(key)) != normalised(self.values.get(key))
        return differs and origin_of(cfg, key) != "default"

    def _adopt(
        self, cfg: CfgNode, values: Mapping[str, Any], required: Mapping[str, Any]
    ) -> CfgNode:
        """Return `cfg` with the checkpoint's `values`, and log what changes.

        Every value replaces a default. A value that is also in `required` replaces a config file's
        value too. No value replaces an override.
        """
        current = keys.config_values(cfg)
        differing = {
            key: value for key, value in values.items() if key in current and current[key] != value
        }
        adopted, replaced_in_file, kept = {}, [], {}
        for key, value in differing.items():
            origin = origin_of(cfg, key)
            if origin == "default":
                adopted[key] = value
            elif origin == "file" and key in required:
                adopted[key] = value
                if current[key]:
                    replaced_in_file.append(key)
            elif key in required or key in keys.COLOUR_KEYS:
                kept[key] = current[key]

        shown = [f"{key} {value}" for key, value in adopted.items() if key != "MODEL.NUM_CLASSES"]
        if shown:
            logger.info(f"From the weights: {some_of(shown, 12)}.")
        if replaced_in_file:
            logger.warning(
                "The checkpoint's values replace the config file's "
                f"{some_of(replaced_in_file, 12)}. To override the checkpoint, set these options "
                "on the command line."
            )
        if changes := keys.describe_changes(differing, kept):
            logger.warning(f"{self.title} is not used as it was trained: {changes}.")
        return with_derived_values(cfg, adopted, self.title)


def _beside(checkpoint: str, relative_path: str) -> str:
    """Resolve a path that starts at a local checkpoint's folder. Return "" if there is none."""
    if not (relative_path and is_local(checkpoint)):
        return ""
    return os.path.normpath(os.path.join(os.path.dirname(absolute(checkpoint)), relative_path))
