"""Building a checked config from a YAML file and overrides, and making changed copies of it."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from yacs.config import CfgNode

from slowvid.config import compat
from slowvid.config.defaults import MODULES
from slowvid.config.defaults.detection import lacks_sigmoid
from slowvid.config.defaults.models import is_chosen_by_arch
from slowvid.config.fingerprint import shareable
from slowvid.config.implied_options import with_implied_options
from slowvid.config.layers import file_of
from slowvid.config.no_effect.check import refuse_options_without_effect
from slowvid.config.origins import (
    project_keys,
    record_as_default,
    record_origins,
    record_project_keys,
)
from slowvid.config.schema import (
    NAMED_BLOCKS,
    OPTIMIZER_ARGS,
    Schema,
    flatten,
    get_key,
    named_block,
    plain,
    set_key,
)
from slowvid.config.sources import (
    Setting,
    file_settings,
    find_config,
    override_settings,
    text_settings,
    to_yaml,
)
from slowvid.config.tasks import check_task_options, task_traits
from slowvid.config.warmup import (
    refuse_warmup_from_above,
    unset_inherited_warmup_epochs,
    unset_inherited_warmup_start,
)
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.plugins import import_plugin

# The options that name Python code to import.
_CODE_KEYS = ("PROJECTS", "METRICS", "HOOKS")
_SHIPPED_PROJECT = re.compile(r"slowvid\.projects\.[a-z]\w*")


def load_config(path: str | os.PathLike[str], overrides: Sequence[Any] = ()) -> CfgNode:
    """Load and check a config, without looking at the hardware or the data.

    Args:
        path: A YAML file. The paths of slowvid's configs, such as "configs/demo/classify.yaml",
            work from any folder.
        overrides: Dotted keys and values in turn, such as `["SOLVER.MAX_EPOCH", 20]`. A value
            may be text, as on the command line, or a Python value.

    Returns:
        The defaults, overridden by the file's `_BASE_` files, the file, and then `overrides`.

    Raises:
        UserError: An option is unknown, has an invalid value, or has no effect.
    """
    return build_config(file_settings(find_config(os.fspath(path))) + override_settings(overrides))


def default_config(overrides: Sequence[Any] = ()) -> CfgNode:
    """Build and check a config as `load_config` does, but without a file.

    Args:
        overrides: Dotted keys and values in turn, such as `["NUM_GPUS", 0]`.

    Returns:
        The defaults with the overrides applied.
    """
    return build_config(override_settings(overrides))


def build_config(settings: Sequence[Setting]) -> CfgNode:
    """Apply settings in order, after importing the `PROJECTS` that they name."""
    settings = with_implied_options(compat.unwrap_pytorchvideo(settings))
    last_settings = {setting.key: setting for setting in settings}
    cfg, modules, ignored = _apply_all(last_settings)
    record_project_keys(cfg, [module for module in modules if module not in MODULES])
    if cfg.MASK.ENABLE:
        compat.refuse_other_masked_models(ignored)
    compat.refuse_ignored_keys(cfg, ignored, settings)
    compat.warn_about_ignored(ignored)
    compat.translate(cfg)
    _complete_backbone(cfg.MODEL, has_model_name="MODEL.MODEL_NAME" in last_settings)
    has_plain_outputs = task_traits(cfg).target_kind in ("numbers", "one label per head")
    if has_plain_outputs and "MODEL.HEAD_ACT" not in last_settings:
        cfg.MODEL.HEAD_ACT = "none"
    record_origins(cfg, settings)
    if lacks_sigmoid(cfg) and "MODEL.HEAD_ACT" not in last_settings:
        cfg.MODEL.HEAD_ACT = "sigmoid"
    _reset_inherited_slowfast_arch(cfg, settings)
    unset_inherited_warmup_epochs(cfg)
    unset_inherited_warmup_start(cfg)
    _check(cfg, modules)
    refuse_warmup_from_above(cfg)
    refuse_options_without_effect(cfg, _configs_of_blocks(cfg), project_keys(cfg))
    compat.unset_unused_masks(cfg)
    return cfg


def check_settings(settings: Sequence[Setting]) -> None:
    """Check only each setting's name and type, which needs no other setting to be right."""
    settings = with_implied_options(compat.unwrap_pytorchvideo(settings))
    _apply_all({setting.key: setting for setting in settings})


def _apply_all(
    last_settings: Mapping[str, Setting],
) -> tuple[CfgNode, list[ModuleType], list[Setting]]:
    """Return the unchecked config, the modules that declare its options, and ignored settings."""
    compat.refuse_unsupported_datasets(last_settings)
    schema, modules = _schema(last_settings)
    cfg = schema.default_config()
    ignored = []  # PySlowFast's options that slowvid does not have.
    for setting in last_settings.values():
        ignored_setting = _apply(cfg, schema, setting)
        if ignored_setting is not None:
            ignored.append(ignored_setting)
    return cfg, modules, ignored


def with_derived_values(cfg: CfgNode, values: Mapping[str, Any], origin: str) -> CfgNode:
    """Return a checked copy with values that slowvid worked out, such as a checkpoint's.

    The values are given by dotted key. They count as defaults, and not as the user's choices.
    `origin` says in error messages where they come from.
    """
    cfg = cfg.clone()
    if values:
        schema, modules = _schema_of(cfg.PROJECTS)
        for key, value in values.items():
            set_key(cfg, key, schema.convert(key, Setting(key, value, str(value), origin)))
        record_as_default(cfg, values)
        try:
            _check(cfg, modules)
        except UserError as error:
            raise UserError(f"With the values that come from {origin}: {error}") from None
    return cfg


def with_keys(cfg: CfgNode, values: Mapping[str, Any]) -> CfgNode:
    """Change options in a copy of a config, because a loaded config is never changed in place.

    Args:
        cfg: The config to copy.
        values: The new values by dotted key, such as `{"DATA.NUM_FRAMES": 16}`. They are neither
            converted nor checked.

    Returns:
        A deep copy of `cfg` with the new values.
    """
    result = cfg.clone()
    for key, value in values.items():
        set_key(result, key, copy.deepcopy(value))
    return result


def with_classes(cfg: CfgNode, names: Sequence[Any]) -> CfgNode:
    """Fill in `MODEL.CLASS_NAMES` and `MODEL.NUM_CLASSES` in a copy of a config.

    Args:
        cfg: The config to copy.
        names: The class names that a data set found, in the order of their labels.

    Returns:
        A copy with these classes. If `cfg` already has class names, or another number of
        classes, the copy keeps those and `names` is not used.
    """
    class_names = cfg.MODEL.CLASS_NAMES
    num_classes = cfg.MODEL.NUM_CLASSES
    if not class_names and num_classes in (0, len(names)):
        class_names = [str(name) for name in names]
    if not num_classes:
        num_classes = len(class_names)
    return with_keys(cfg, {"MODEL.CLASS_NAMES": class_names, "MODEL.NUM_CLASSES": num_classes})


def users_keys(cfg: CfgNode) -> set[str]:
    """Return the custom options: those that the user's modules declare, and slowvid does not."""
    shipped_projects = [name for name in cfg.PROJECTS if _SHIPPED_PROJECT.fullmatch(name)]
    full_schema, _ = _schema_of(cfg.PROJECTS)
    shipped_schema, _ = _schema_of(shipped_projects)
    return full_schema.defaults.keys() - shipped_schema.defaults.keys()


def _complete_backbone(model: CfgNode, has_model_name: bool) -> None:
    """With `MODEL.BACKBONE`, default to the Pretrained model and make a local path absolute."""
    if model.BACKBONE and not has_model_name:
        model.MODEL_NAME = "Pretrained"
    # A checkpoint names its backbone, and may be loaded from any working directory.
    path = os.path.expanduser(model.BACKBONE)
    if os.path.exists(path):
        model.BACKBONE = os.path.abspath(path)


def _reset_inherited_slowfast_arch(cfg: CfgNode, settings: Sequence[Setting]) -> None:
    """Give a custom model one pathway, unless `MODEL.ARCH slowfast` was written for that model.

    "slowfast" is the default, and may also come from a base config that had another model.
    """
    files = [file_of(setting) for setting in settings]
    # For each option, the position at which the file (or command line) that last set it begins.
    source_position = {setting.key: files.index(file_of(setting)) for setting in settings}
    arch_position = source_position.get("MODEL.ARCH", -1)
    is_inherited = arch_position < source_position.get("MODEL.MODEL_NAME", 0)
    if is_inherited and cfg.MODEL.ARCH == "slowfast" and not is_chosen_by_arch(cfg):
        cfg.MODEL.ARCH = "single"
        record_as_default(cfg, ["MODEL.ARCH"])


def _check(cfg: CfgNode, modules: Sequence[ModuleType]) -> None:
    """Run every `check_config` on the config and on each of its `SETS`, and raise their errors."""
    checks = [module.check_config for module in modules if hasattr(module, "check_config")]
    checks.append(check_task_options)
    for name in ["", *cfg.SETS]:
        set_cfg = config_for_set(cfg, name)
        where = f"In SETS.{name}: " if name else ""
        problems = [where + problem for check in checks for problem in check(set_cfg)]
        if problems:
            raise UserError("\n".join(problems))


def _configs_of_blocks(cfg: CfgNode) -> dict[str, CfgNode]:
    """Return the config of each named data set and network, by the key of its block."""
    sets = {f"SETS.{name}": config_for_set(cfg, name) for name in cfg.SETS}
    return sets | {f"SOLVER.NETS.{name}": config_for_net(cfg, name) for name in cfg.SOLVER.NETS}


def stored_config(text: str, path: str, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return a config that was saved with a run, without running or fetching what it names.

    The user's modules are imported, and their options read, only if `overrides` has `PROJECTS`.
    """
    stored = text_settings(text, path)
    typed = override_settings(overrides)
    projects: Any = {setting.key: setting.value for setting in stored}.get("PROJECTS") or []
    shipped_projects = [name for name in projects if _SHIPPED_PROJECT.fullmatch(str(name))]
    # A data set keeps its name even if all of its options are dropped below.
    set_names = [setting.key.split(".")[1] for setting in stored if setting.key.startswith("SETS.")]
    empty_sets: dict[str, Any] = {name: {} for name in set_names}
    initial = override_settings(["PROJECTS", shipped_projects, "SETS", empty_sets])
    unsafe_keys = (*_CODE_KEYS, "DATA.ALLOW_URLS", "TRAIN.ALLOW_CHANGED_CODE")
    stored = [setting for setting in stored if _inner_key(setting.key) not in unsafe_keys]
    if shipped_projects != projects:
        # Drop the options that only a module which is not imported could declare.
        schema, _ = _schema({setting.key: setting for setting in initial + typed})
        stored = [setting for setting in stored if _inner_key(setting.key) in schema.defaults]
    return build_config(initial + stored + typed)


def config_for_set(cfg: CfgNode, name: str) -> CfgNode:
    """Return the config of one named data set.

    Args:
        cfg: A loaded config.
        name: A name in `cfg.SETS`, or "" for no overrides.

    Returns:
        A copy of `cfg` with the options under `SETS.<name>` applied.

    Raises:
        UserError: `SETS` has no such name.
    """
    if name and name not in cfg.SETS:
        raise UserError(f"SETS has no set named {name!r}.{did_you_mean(name, cfg.SETS)}")
    overrides = cfg.SETS[name] if name else {}
    return with_keys(cfg, dict(flatten(overrides)))


def config_for_net(cfg: CfgNode, name: str) -> CfgNode:
    """Return the config from which one network's optimizer and schedule are built.

    Args:
        cfg: A loaded config.
        name: The name of one of the task's networks. It need not have a block in `SOLVER.NETS`.

    Returns:
        A copy of `cfg` with the options under `SOLVER.NETS.<name>` applied to `SOLVER`.
    """
    overrides = dict(flatten(cfg.SOLVER.NETS.get(name, {}), "SOLVER."))
    shared_method = cfg.SOLVER.OPTIMIZING_METHOD
    if overrides.get("SOLVER.OPTIMIZING_METHOD", shared_method) != shared_method:
        # The shared arguments are those of another optimizer.
        overrides = {OPTIMIZER_ARGS: CfgNode(), **overrides}
    return with_keys(cfg, overrides)


def dump_config(cfg: CfgNode) -> str:
    """Write a config as YAML.

    Args:
        cfg: The config to write.

    Returns:
        YAML text with every option, which `load_config` reads back to an equal config.
    """
    return to_yaml(plain(cfg))


def dump_config_without_secrets(cfg: CfgNode) -> str:
    """Like `dump_config`, for the files that people pass on: without the secrets of URLs."""
    return to_yaml(shareable(plain(cfg)))


def _schema_of(projects: Sequence[str]) -> tuple[Schema, list[ModuleType]]:
    """Return what `_schema` does for a config whose `PROJECTS` lists these modules."""
    [setting] = override_settings(["PROJECTS", list(projects)])
    return _schema({"PROJECTS": setting})


def _schema(settings: Mapping[str, Setting]) -> tuple[Schema, list[ModuleType]]:
    """Import the `PROJECTS` in `settings`. Return all options and the modules that declare them."""
    schema = Schema()
    modules = list(MODULES)
    for module in modules:
        schema.add(module.CONFIG_DEFAULTS)
    if projects := settings.get("PROJECTS"):
        for name in _convert(schema, "PROJECTS", projects):
            modules.append(import_plugin(name, f"{projects.origin}: PROJECTS"))
            schema.add(getattr(modules[-1], "CONFIG_DEFAULTS", {}))
    return schema, modules


def _inner_key(key: str) -> str:
    """Return the option that a key overrides.

    SETS.night.DATA.MEAN gives DATA.MEAN, and SETS.night gives SETS. Keys outside SETS and
    SOLVER.NETS are unchanged.
    """
    return named_block(key)[1]


def _apply(cfg: CfgNode, schema: Schema, setting: Setting) -> Setting | None:
    """Set one option in `cfg`. A PySlowFast option that slowvid ignores is returned instead."""
    key = _inner_key(setting.key)
    is_empty = setting.value in (None, {})
    for section in NAMED_BLOCKS:
        if setting.key.startswith(f"{section}."):
            name = setting.key.removeprefix(f"{section}.").partition(".")[0]
            get_key(cfg, section).setdefault(name, CfgNode())
            if key == section and not is_empty:
                raise UserError(f"{setting.origin}: {setting.key} must hold options, not a value.")
    if is_empty and schema.is_section(key):
        return None
    if key not in schema.defaults and compat.has_no_effect(setting._replace(key=key)):
        return setting._replace(key=key)
    set_key(cfg, setting.key, _convert(schema, key, setting))
    return None


def _convert(schema: Schema, key: str, setting: Setting) -> Any:
    """Return the setting's value as the option's type, with absolute paths for Python files."""
    if setting.value is None and isinstance(schema.defaults.get(key), list):
        return []  # A list whose entries are all commented out, as in PySlowFast's AVA files.
    value = schema.convert(key, setting)
    if key in _CODE_KEYS:
        return [_beside_config(str(name), setting.folder) for name in value]
    return value


def _beside_config(name: str, folder: str) -> str:
    """Make `file.py[:Class]` absolute, preferring a file beside the config that names it."""
    file = name.partition(":")[0]
    if not file.endswith(".py"):
        return name
    if os.path.isfile(os.path.join(folder, file)):
        name = os.path.join(folder, name)
    return os.path.abspath(name)
