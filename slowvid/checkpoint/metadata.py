"""What a file says is true of its weights, and a config that agrees with it."""

import contextlib
import logging
import os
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
from slowvid.config.earlier_views import SINGLE_VIEW_KEYS, earlier_views
from slowvid.config.loading import with_values
from slowvid.config.origins import origin_of
from slowvid.config.tasks import task_traits
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import absolute, is_folder

logger = logging.getLogger(__name__)

_FROZEN_LAYERS_EVAL = "SOLVER.FROZEN_LAYERS_EVAL"
_NAMES_OF_THE_MODEL = ("TASK_NAME", "MODEL.MODEL_NAME")
# What any weights fill in where a config sets nothing, even those that a run only starts from.
_INHERITED_KEYS = (
    *keys.COLOUR_KEYS,
    *("X3D.NORM_ALL_SHORTCUTS", "MVIT.POOL_NORM_EPS", "MODEL.FINAL_NORM"),
)

# The shape of LoRA adapters, and the factor ALPHA / RANK that their tensors do not show.
_ADAPTER_KEYS = ("MODEL.LORA.RANK", "MODEL.LORA.ALPHA", "MODEL.LORA.TARGETS")
# They choose the events that a localisation model reports.
_EVENT_KEYS = ("LOCALISATION.THRESHOLD", "LOCALISATION.NMS_SPREAD", "LOCALISATION.MAX_EVENTS")


@dataclass(frozen=True)
class CheckpointMetadata:
    path: str
    #: By dotted key: the config that slowvid trained with, or else what is known of the colours.
    values: Mapping[str, Any]
    class_names: Sequence[str] = ()
    #: The keys of projects and of the user that shape the model.
    own_keys: Sequence[str] = ()
    #: A digest of each video that it was trained on, or None if the file does not say.
    trained_on: np.ndarray | None = None
    #: The validation field by which it is its run's best, if it is.
    best_by: str = ""
    #: The videos and groups that it was trained and validated on, as far as the file says.
    seen: SeenData = field(default_factory=SeenData)
    #: The [class name, threshold] pairs that were chosen for it on validation.
    thresholds: Sequence[Any] = ()
    #: Whether its run has a threshold rule, which has not been applied to these weights.
    needs_thresholds: bool = False

    @classmethod
    def of(
        cls, path: str, content: Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> "CheckpointMetadata":
        text, values = content.get("cfg"), {}
        if "format_version" in content and isinstance(text, str):
            values, videos = keys.values_in(text, path), content.get("trained_on")
            values |= earlier_views(values)
            if values.get("MODEL.BACKBONE"):  # A release without this option kept no such norm.
                values.setdefault("MODEL.FINAL_NORM", False)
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
            )
        if layout := published_layout(weights):
            values = {"DATA.MEAN": list(layout.mean), "DATA.STD": list(layout.std), **layout.keys}
        elif isinstance(text, str):
            with contextlib.suppress(UserError):  # PySlowFast's is YAML, but others' may not be.
                values = keys.select(keys.values_in(text, path), keys.COLOUR_KEYS)
        return cls(path, values)

    @property
    def title(self) -> str:
        return without_secrets(self.path) + (f", the best by {self.best_by}" * bool(self.best_by))

    @property
    def run(self) -> str:
        """The folder of the run that the file lies in, if it does."""
        folder, name = os.path.split(os.path.dirname(absolute(self.path)))
        return folder if name == "checkpoints" and is_folder(folder) else ""

    def with_backbone(self, cfg: CfgNode, training: bool = False) -> CfgNode:
        """Return `cfg` with the weights' backbone, at their revision, unless it is told another."""
        if not (name := self.values.get("MODEL.BACKBONE")):
            return cfg
        is_told = training or origin_of(cfg, "MODEL.BACKBONE") == "typed"
        is_pinned = origin_of(cfg, "MODEL.BACKBONE_REVISION") == "typed"
        if is_pinned or (is_told and name != cfg.MODEL.BACKBONE):
            return cfg  # It may be the same one elsewhere, which its own revision will show.
        own = keys.select(self.values, ["MODEL.MODEL_NAME", "MODEL.BACKBONE_REVISION"])
        return with_values(cfg, {"MODEL.BACKBONE": name, **own}, self.title)

    def for_training(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with what it inherits from the weights. Training adapts the rest."""
        revisions = cfg.MODEL.BACKBONE_REVISION, self.values.get("MODEL.BACKBONE_REVISION")
        if all(revisions) and len(set(revisions)) > 1:
            raise UserError(
                f"{self.title} was trained on the backbone {self.values.get('MODEL.BACKBONE')}, "
                f"and not on {cfg.MODEL.BACKBONE}. Name that one as MODEL.BACKBONE."
            )
        cfg = self._adopt(cfg, keys.select(self.values, _INHERITED_KEYS), firm={})
        return self._with_adapters(cfg)

    def for_resuming(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with what was filled in, and not chosen, when the run began."""
        filled = [*_INHERITED_KEYS] if self.values.get("TRAIN.CHECKPOINT_FILE_PATH") else []
        filled += _ADAPTER_KEYS if filled and cfg.MODEL.TUNING == "lora" else []
        filled += _INHERITED_KEYS if "ssl_eval" in cfg.TASK else []
        filled += ["MODEL.ARCH"] if cfg.MODEL.ARCH == "single" else []
        # A run keeps the defaults that it began with, though a later release may have others.
        filled += SINGLE_VIEW_KEYS
        filled += _INHERITED_KEYS if cfg.MODEL.BACKBONE else []
        if self.values.get("SOLVER.BASE_LR") == cfg.SOLVER.BASE_LR:
            filled += ["SOLVER.WARMUP_START_LR"]
        values = keys.select(self.values, filled)
        if "TASK_NAME" in self.values:  # A run from before this option trained without it.
            values[_FROZEN_LAYERS_EVAL] = self.values.get(_FROZEN_LAYERS_EVAL, False)
        return self._adopt(cfg, values, firm={})

    def for_scoring(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with the weights' model, input and classes. Only overrides outrank them."""
        current = keys.config_values(cfg)
        firm = keys.fingerprint(self.values, self.own_keys) if "TASK_NAME" in self.values else {}
        firm.pop("MODEL.CLASS_NAMES", None)
        if any(self._is_set_otherwise(cfg, current, key) for key in _NAMES_OF_THE_MODEL):
            firm = keys.select(firm, keys.INPUT_KEYS)  # Such as a GAN's generator on its own.
        if firm and firm["DATA.TRAIN_CROP_SIZE"] != cfg.DATA.TRAIN_CROP_SIZE:
            firm |= keys.select(self.values, ["DATA.TEST_CROP_SIZE"])
        if not cfg.MODEL.THRESHOLDS:  # They are chosen after the run has saved its config.
            firm |= keys.select(self.values, ["MODEL.THRESHOLDS"])
        usual = keys.select(self.values, (*_INHERITED_KEYS, *keys.VIEW_KEYS, *keys.SPLIT_KEYS))
        if task_traits(cfg).predicts == "segments":
            usual |= keys.select(self.values, _EVENT_KEYS)
        cfg = with_classes(self._adopt(cfg, usual | firm, firm), self.class_names)
        return self._with_label_as_name(cfg)

    def with_positive_class(self, cfg: CfgNode) -> CfgNode:
        """Return a training config with the weights' positive class, if it has the same classes."""
        task = keys.select(keys.config_values(cfg), keys.TASK_KEYS)
        is_same = set(map(str, cfg.MODEL.CLASS_NAMES)) == set(self.class_names)
        if is_same and self._positive_class and not keys.describe_changes(self.values, task):
            return self._adopt(cfg, {"MODEL.POSITIVE_CLASS": self._positive_class}, firm={})
        return cfg

    def require_thresholds(self, cfg: CfgNode) -> None:
        """Refuse to predict from 0.5 where the weights' run asked for a chosen threshold."""
        is_decided = cfg.MODEL.THRESHOLDS or origin_of(cfg, "MODEL.THRESHOLDS") == "typed"
        if self.needs_thresholds and not is_decided:
            raise UserError(
                f"{self.title} comes from a run with TRAIN.THRESHOLD_BY, but no threshold has "
                "been chosen for these weights. To choose one, give that run's command a new "
                "OUTPUT_DIR, and add TRAIN.ENABLE False TEST.CHECKPOINT_FILE_PATH "
                f"{without_secrets(self.path)}. To predict from 0.5 instead, add the override "
                "MODEL.THRESHOLDS '[]'."
            )

    def warn_of_other_views(self, cfg: CfgNode) -> None:
        views = keys.select(keys.config_values(cfg), SCORED_VIEW_KEYS)
        changes = keys.describe_changes(self.values, views)
        if changes and self.thresholds and self.thresholds == cfg.MODEL.THRESHOLDS:
            logger.warning(
                f"The thresholds of {self.title} were chosen on other views, and may miss their "
                f"target on these: {changes}. To choose them for these views, set the same options "
                "and start the finished run again."
            )

    def require_same(self, cfg: CfgNode, own_keys: Sequence[str]) -> None:
        """Refuse a model that is built otherwise by keys that the file does not list."""
        own = keys.select(keys.config_values(cfg), own_keys, but=self.own_keys)
        untyped = {key: value for key, value in own.items() if origin_of(cfg, key) != "typed"}
        if changes := keys.describe_changes(self.values, untyped):
            raise UserError(
                f"{self.title} was trained with another model config: {changes}. Undo that or, if "
                "you mean it, give the new value as an override."
            )

    @property
    def _positive_class(self) -> str:
        """Its name, even if `MODEL.POSITIVE_CLASS` gave a label."""
        given = str(self.values.get("MODEL.POSITIVE_CLASS") or "")
        is_label = given in ("0", "1") and given not in self.class_names
        return self.class_names[int(given)] if is_label and self.class_names else given

    def _with_label_as_name(self, cfg: CfgNode) -> CfgNode:
        """Keep the positive class the same class when the classes are reordered."""
        is_inherited = self.values.get("MODEL.POSITIVE_CLASS") == cfg.MODEL.POSITIVE_CLASS
        is_inherited = is_inherited and origin_of(cfg, "MODEL.POSITIVE_CLASS") != "typed"
        is_reversed = [str(name) for name in cfg.MODEL.CLASS_NAMES][::-1] == self.class_names
        if is_inherited and is_reversed and self._positive_class:
            return with_values(cfg, {"MODEL.POSITIVE_CLASS": self._positive_class}, self.title)
        return cfg

    def _with_adapters(self, cfg: CfgNode) -> CfgNode:
        """Return `cfg` with the weights' LoRA options, if it trains their adapters further."""
        if not cfg.MODEL.TUNING == self.values.get("MODEL.TUNING") == "lora":
            return cfg
        cfg = self._adopt(cfg, keys.select(self.values, _ADAPTER_KEYS), firm={})
        scale = keys.select(keys.config_values(cfg), ["MODEL.LORA.RANK", "MODEL.LORA.ALPHA"])
        if changes := keys.describe_changes(self.values, scale):
            raise UserError(
                f"The adapters of {self.title} work only with their own rank and alpha: {changes}. "
                "Leave those options unset."
            )
        return cfg

    def _is_set_otherwise(self, cfg: CfgNode, current: Mapping[str, Any], key: str) -> bool:
        ours, theirs = (str(it.get(key)).replace("_", "").lower() for it in (current, self.values))
        return ours != theirs and origin_of(cfg, key) != "default"

    def _adopt(self, cfg: CfgNode, values: Mapping[str, Any], firm: Mapping[str, Any]) -> CfgNode:
        """Take `values` in place of defaults, and the `firm` ones in place of a file's too."""
        current = keys.config_values(cfg)
        other = {key: value for key, value in values.items() if current.get(key, value) != value}
        outranked = {key: ("default", "file") if key in firm else ("default",) for key in other}
        taken = {key: it for key, it in other.items() if origin_of(cfg, key) in outranked[key]}
        told = [key for key in taken if origin_of(cfg, key) == "file" and current[key]]
        if shown := [f"{key} {taken[key]}" for key in taken if key != "MODEL.NUM_CLASSES"]:
            logger.info(f"From the weights: {some_of(shown, 12)}.")
        if told:
            logger.warning(
                f"The weights' own values replace the config file's {some_of(told, 12)}. To feed "
                "or build them otherwise on purpose, give a key as an override."
            )
        kept = {k: current[k] for k in other if k not in taken and k in (*firm, *keys.COLOUR_KEYS)}
        if changes := keys.describe_changes(other, kept):
            logger.warning(f"{self.title} is not used as it was trained: {changes}.")
        return with_values(cfg, taken, self.title)
