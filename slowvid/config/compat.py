"""Reading PySlowFast's configs: nothing in them is dropped in silence."""

import copy
import logging
import re
from collections.abc import Mapping, Sequence

from yacs.config import CfgNode

from slowvid.config.compat_keys import IGNORED, NEEDLESS, REFUSED, REFUSED_WITH_MASKS
from slowvid.config.defaults.pretraining import masked
from slowvid.config.layers import is_pyslowfast_config, is_saved_config, split_into_layers
from slowvid.config.origins import stored_run_values
from slowvid.config.schema import Schema, flatten, set_key
from slowvid.config.sources import Setting
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

# Key, a pattern of its values, and why they are refused.
_REFUSED_NAMES = [
    (f"{s}.DATASET", "imagenet", "slowvid has no ImageNet training") for s in ("TRAIN", "TEST")
]
# PySlowFast's wrappers of pytorchvideo, each with our name after the prefix.
_WRAPPED_NAMES = {
    "MODEL.MODEL_NAME": "ptv(resnet|slowfast|x3d|csn|r2plus1d|mvit)",
    "TRAIN.DATASET": "ptv(kinetics|charades|ssv2)",
    "TEST.DATASET": "ptv(kinetics|charades|ssv2)",
}
_ZERO_INIT = {"RESNET.ZERO_INIT_FINAL_BN": True}
_IMPLIED = {
    **dict.fromkeys(("resnet", "slowfast", "csn", "r2plus1d"), _ZERO_INIT),
    "x3d": {**_ZERO_INIT, "X3D.NORM_ALL_SHORTCUTS": False},
}
# A config that PySlowFast dumped sets every key. More than these at their defaults share a notice.
_FEW = 3


def refuse_names(settings: Mapping[str, Setting]) -> None:
    """Refuse PySlowFast's models and data sets that slowvid lacks, before any lesser mistake."""
    if "PROJECTS" in settings and settings["PROJECTS"].value:  # They may register these names.
        return
    for key, pattern, reason in _REFUSED_NAMES:
        if key in settings and re.fullmatch(pattern, settings[key].text, re.IGNORECASE):
            raise _refusal(settings[key], reason)


def unwrap_pytorchvideo(settings: Sequence[Setting]) -> list[Setting]:
    """Give our own names to its models and data sets, and imply what its networks always have."""
    implied, renamed = [], []
    last = {setting.key: setting for setting in settings}
    for setting in settings:
        pattern = _WRAPPED_NAMES.get(re.sub(r"^SETS\.[^.]+\.", "", setting.key))
        match = pattern and re.fullmatch(pattern, setting.text, re.IGNORECASE)
        if not match or setting is not last[setting.key]:
            renamed.append(setting)
            continue
        logger.info(f"{setting.origin}: {setting.key} {setting.text} is read as {match[1]}.")
        renamed.append(setting._replace(value=match[1], text=match[1]))
        for key, value in _IMPLIED.get(match[1].lower(), {}).items():
            implied.append(setting._replace(key=key, value=value, text=str(value)))
    return implied + renamed


def has_no_effect(setting: Setting) -> bool:
    """Tell whether this is a key of PySlowFast's to pass over. Refuse one that would matter."""
    if setting.key in REFUSED and not _is_at_default(setting):
        raise _refusal(setting, REFUSED[setting.key][1])
    return setting.key in IGNORED or setting.key in REFUSED


def refuse_other_masked_models(passed_over: Sequence[Setting]) -> None:
    """With `MASK.ENABLE`, some of the keys that are otherwise ignored would matter."""
    for setting in passed_over:
        if setting.key in REFUSED_WITH_MASKS and not _is_at_default(setting):
            why = "MASK.ENABLE has the masks and decoder of PySlowFast's video configs alone"
            raise _refusal(setting, why)


def refuse_ignored_keys(
    cfg: CfgNode, passed_over: Sequence[Setting], settings: Sequence[Setting]
) -> None:
    """Only a config that was written for PySlowFast may ask for what slowvid ignores."""
    for_pyslowfast = {
        setting.origin
        for layer in split_into_layers(settings)
        if is_pyslowfast_config(layer) or is_saved_config(layer)
        for setting in layer
    }
    for setting in passed_over:
        is_harmless = setting.key in NEEDLESS or _is_at_default(setting)
        # A stored run does not list these keys, and may have begun with them.
        if not (is_harmless or setting.origin in for_pyslowfast or stored_run_values(cfg)):
            raise UserError(
                f"{setting.origin}: {setting.key} has no effect: "
                f"{IGNORED[setting.key][1]}. Remove it."
            )


def give_notice(passed_over: Sequence[Setting]) -> None:
    ignored = [setting for setting in passed_over if setting.key in IGNORED]
    at_default = [setting.key for setting in ignored if _is_at_default(setting)]
    if len(at_default) > _FEW:
        logger.warning(
            f"{len(at_default)} options at PySlowFast's defaults are ignored: "
            f"{some_of(at_default)}. docs/pyslowfast.md gives the reasons."
        )
        ignored = [setting for setting in ignored if setting.key not in at_default]
    for setting in ignored:
        logger.warning(f"{setting.origin}: {setting.key} is ignored: {IGNORED[setting.key][1]}.")


def translate(cfg: CfgNode) -> None:
    """Say in slowvid's terms what PySlowFast says otherwise. Doing so twice changes nothing."""
    if cfg.MODEL.MODEL_NAME == "ResNet_nopool" and cfg.MODEL.ARCH in ("c2d", "i3d"):
        cfg.MODEL.MODEL_NAME, cfg.MODEL.ARCH = "ResNet", f"slow_{cfg.MODEL.ARCH}"
        logger.warning(f"ResNet_nopool is read as ResNet with MODEL.ARCH {cfg.MODEL.ARCH}.")
    _make_a_set_for_each_clip_count(cfg)


def unset_unused_masks(cfg: CfgNode) -> None:
    """Fine-tuning configs are often copies of those that pre-trained."""
    if not cfg.MASK.ENABLE:
        for key, default in flatten(masked.CONFIG_DEFAULTS):
            set_key(cfg, key, copy.deepcopy(default))


def _make_a_set_for_each_clip_count(cfg: CfgNode) -> None:
    test = cfg.TEST
    if test.NUM_ENSEMBLE_VIEWS == -1:
        test.NUM_TEMPORAL_CLIPS = test.NUM_TEMPORAL_CLIPS or [1, 3, 5, 7, 10]
        test.NUM_ENSEMBLE_VIEWS = 10
    # Those of a saved config, whose counts may since have been overridden.
    for name in [name for name in cfg.SETS if re.fullmatch(r"num_temporal_clips_\d+", name)]:
        del cfg.SETS[name]
        test.SETS = [other for other in test.SETS if other != name]
    if test.NUM_TEMPORAL_CLIPS and test.SETS:
        raise UserError(
            "TEST.NUM_TEMPORAL_CLIPS does not go with TEST.SETS. Empty it, and give each set its "
            "TEST.NUM_ENSEMBLE_VIEWS."
        )
    for count in dict.fromkeys(n for n in test.NUM_TEMPORAL_CLIPS if type(n) is int):
        test.SETS.append(f"num_temporal_clips_{count}")
        set_key(cfg.SETS, f"{test.SETS[-1]}.TEST.NUM_ENSEMBLE_VIEWS", count)


def _is_at_default(setting: Setting) -> bool:
    default, _ = IGNORED.get(setting.key) or REFUSED[setting.key]
    schema = Schema()
    schema.add({setting.key: default})
    try:
        return schema.convert(setting.key, setting) == default
    except UserError:
        return False


def _refusal(setting: Setting, reason: str) -> UserError:
    return UserError(f"{setting.origin}: {setting.key} {setting.text} is not supported: {reason}.")
