"""Reading PySlowFast's configs.

An option or name that slowvid lacks is translated, ignored with a warning, or an error. It is never
dropped silently. `compat_keys.py` lists the options.
"""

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

# An option, a pattern of the values that are an error, and the reason.
_REFUSED_NAMES = [
    ("TRAIN.DATASET", "imagenet", "slowvid has no ImageNet training"),
    ("TEST.DATASET", "imagenet", "slowvid has no ImageNet training"),
]
# PySlowFast's wrappers of pytorchvideo. The name after the "ptv" prefix is slowvid's equivalent.
_WRAPPED_NAMES = {
    "MODEL.MODEL_NAME": "ptv(resnet|slowfast|x3d|csn|r2plus1d|mvit)",
    "TRAIN.DATASET": "ptv(kinetics|charades|ssv2)",
    "TEST.DATASET": "ptv(kinetics|charades|ssv2)",
}
_ZERO_INIT = {"RESNET.ZERO_INIT_FINAL_BN": True}
# The options that make slowvid's models match pytorchvideo's, by the model's name.
_IMPLIED = {
    **dict.fromkeys(("resnet", "slowfast", "csn", "r2plus1d"), _ZERO_INIT),
    "x3d": {**_ZERO_INIT, "X3D.NORM_ALL_SHORTCUTS": False},
}
# A config that PySlowFast saved sets every option. If more ignored options than this are at their
# defaults, they share one warning.
_MAX_SEPARATE_WARNINGS = 3


def refuse_unsupported_datasets(settings: Mapping[str, Setting]) -> None:
    """Raise an error for a PySlowFast data set that slowvid lacks, before any lesser mistake."""
    if "PROJECTS" in settings and settings["PROJECTS"].value:
        return  # A project may register these names.
    for key, pattern, reason in _REFUSED_NAMES:
        if key in settings and re.fullmatch(pattern, settings[key].text, re.IGNORECASE):
            raise _unsupported_error(settings[key], reason)


def unwrap_pytorchvideo(settings: Sequence[Setting]) -> list[Setting]:
    """Replace names such as PTVSlowFast by slowvid's, and add the options that they imply.

    The implied settings come first, so that the config can override them.
    """
    implied, renamed = [], []
    last_settings = {setting.key: setting for setting in settings}
    for setting in settings:
        option = re.sub(r"^SETS\.[^.]+\.", "", setting.key)
        pattern = _WRAPPED_NAMES.get(option)
        match = re.fullmatch(pattern, setting.text, re.IGNORECASE) if pattern else None
        if not match or setting is not last_settings[setting.key]:
            renamed.append(setting)
            continue
        logger.info(f"{setting.origin}: {setting.key} {setting.text} is read as {match[1]}.")
        renamed.append(setting._replace(value=match[1], text=match[1]))
        for key, value in _IMPLIED.get(match[1].lower(), {}).items():
            implied.append(setting._replace(key=key, value=value, text=str(value)))
    return implied + renamed


def has_no_effect(setting: Setting) -> bool:
    """Tell whether this is a PySlowFast option to ignore. An unsupported value raises an error."""
    if setting.key in REFUSED and not _is_at_default(setting):
        raise _unsupported_error(setting, REFUSED[setting.key][1])
    return setting.key in IGNORED or setting.key in REFUSED


def refuse_other_masked_models(ignored: Sequence[Setting]) -> None:
    """Raise an error for the ignored options that would matter with `MASK.ENABLE`."""
    for setting in ignored:
        if setting.key in REFUSED_WITH_MASKS and not _is_at_default(setting):
            why = "MASK.ENABLE has the masks and decoder of PySlowFast's video configs alone"
            raise _unsupported_error(setting, why)


def refuse_ignored_keys(
    cfg: CfgNode, ignored: Sequence[Setting], settings: Sequence[Setting]
) -> None:
    """Raise an error for an ignored option, unless its config was written for PySlowFast."""
    exempt_origins = {
        setting.origin
        for layer in split_into_layers(settings)
        if is_pyslowfast_config(layer) or is_saved_config(layer)
        for setting in layer
    }
    for setting in ignored:
        is_harmless = setting.key in NEEDLESS or _is_at_default(setting)
        # A run in OUTPUT_DIR may have begun with these options, and must be able to resume.
        if not (is_harmless or setting.origin in exempt_origins or stored_run_values(cfg)):
            raise UserError(
                f"{setting.origin}: {setting.key} has no effect: "
                f"{IGNORED[setting.key][1]}. Remove it."
            )


def warn_about_ignored(settings: Sequence[Setting]) -> None:
    """Log a warning, with the reason, for each of these settings that `IGNORED` lists."""
    ignored = [setting for setting in settings if setting.key in IGNORED]
    at_default = [setting.key for setting in ignored if _is_at_default(setting)]
    if len(at_default) > _MAX_SEPARATE_WARNINGS:
        logger.warning(
            f"{len(at_default)} options at PySlowFast's defaults are ignored: "
            f"{some_of(at_default)}. docs/pyslowfast.md gives the reasons."
        )
        ignored = [setting for setting in ignored if setting.key not in at_default]
    for setting in ignored:
        _, reason = IGNORED[setting.key]
        logger.warning(f"{setting.origin}: {setting.key} is ignored: {reason}.")


def translate(cfg: CfgNode) -> None:
    """Rewrite PySlowFast's options as slowvid's equivalents, in place. This is idempotent."""
    if cfg.MODEL.MODEL_NAME == "ResNet_nopool" and cfg.MODEL.ARCH in ("c2d", "i3d"):
        cfg.MODEL.MODEL_NAME, cfg.MODEL.ARCH = "ResNet", f"slow_{cfg.MODEL.ARCH}"
        logger.warning(f"ResNet_nopool is read as ResNet with MODEL.ARCH {cfg.MODEL.ARCH}.")
    _make_a_set_for_each_clip_count(cfg)


def unset_unused_masks(cfg: CfgNode) -> None:
    """Without `MASK.ENABLE`, reset the mask options to their defaults.

    A fine-tuning config is often a copy of the pre-training config, with its mask options.
    """
    if not cfg.MASK.ENABLE:
        for key, default in flatten(masked.CONFIG_DEFAULTS):
            set_key(cfg, key, copy.deepcopy(default))


def _make_a_set_for_each_clip_count(cfg: CfgNode) -> None:
    """Turn each count in `TEST.NUM_TEMPORAL_CLIPS` into a named data set in `TEST.SETS`."""
    test = cfg.TEST
    if test.NUM_ENSEMBLE_VIEWS == -1:  # PySlowFast's shorthand for several tests.
        test.NUM_TEMPORAL_CLIPS = test.NUM_TEMPORAL_CLIPS or [1, 3, 5, 7, 10]
        test.NUM_ENSEMBLE_VIEWS = 10
    # Remove the sets that a saved config got here earlier, as the counts may have been overridden.
    for name in [name for name in cfg.SETS if re.fullmatch(r"num_temporal_clips_\d+", name)]:
        del cfg.SETS[name]
        test.SETS = [other for other in test.SETS if other != name]
    if test.NUM_TEMPORAL_CLIPS and test.SETS:
        raise UserError(
            "TEST.NUM_TEMPORAL_CLIPS does not go with TEST.SETS. Empty it, and give each set its "
            "TEST.NUM_ENSEMBLE_VIEWS."
        )
    for count in test.NUM_TEMPORAL_CLIPS:
        name = f"num_temporal_clips_{count}"
        if type(count) is int and name not in test.SETS:
            test.SETS.append(name)
            set_key(cfg.SETS, f"{name}.TEST.NUM_ENSEMBLE_VIEWS", count)


def _is_at_default(setting: Setting) -> bool:
    """Tell whether a PySlowFast option is set to PySlowFast's default."""
    default, _ = IGNORED.get(setting.key) or REFUSED[setting.key]
    schema = Schema()
    schema.add({setting.key: default})
    try:
        return schema.convert(setting.key, setting) == default
    except UserError:
        return False


def _unsupported_error(setting: Setting, reason: str) -> UserError:
    return UserError(f"{setting.origin}: {setting.key} {setting.text} is not supported: {reason}.")
