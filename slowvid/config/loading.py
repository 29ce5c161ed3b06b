"""From a YAML file and overrides to a checked config."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from yacs.config import CfgNode

from slowvid.config import compat
from slowvid.config.defaults import MODULES
from slowvid.config.defaults.models import is_chosen_by_arch
from slowvid.config.earlier_views import with_earlier_views
from slowvid.config.fingerprint import shareable
from slowvid.config.no_effect.check import refuse_options_without_effect
from slowvid.config.origins import record_as_default, record_origins
from slowvid.config.schema import (
    NAMED_BLOCKS,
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
from slowvid.config.warmup import refuse_warmup_from_above, unset_inherited_warmup_start
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.plugins import import_plugin

_CODE_KEYS = ("PROJECTS", "METRICS", "HOOKS")
_SHIPPED_PROJECT = re.compile(r"slowvid\.projects\.[a-z]\w*")


def load_config(path: str | os.PathLike[str], overrides: Sequence[Any] = ()) -> CfgNode:
    """Return the defaults, overridden by the file and then by a flat KEY VALUE list.

    It does not look at the hardware or the data. A mistake raises `UserError`.
    """
    return build_config(file_settings(find_config(os.fspath(path))) + override_settings(overrides))


def default_config(overrides: Sequence[Any] = ()) -> CfgNode:
    """As `load_config`, without a file."""
    return build_config(override_settings(overrides))


def build_config(settings: Sequence[Setting]) -> CfgNode:
    """Apply settings in order, after importing the `PROJECTS` that they name."""
    settings = with_earlier_views(compat.unwrap_pytorchvideo(settings))
    last = {setting.key: setting for setting in settings}
    compat.refuse_names(last)
    schema, modules = _schema(last)
    cfg = schema.default_config()
    passed_over = [it for setting in last.values() if (it := _apply(cfg, schema, setting))]
    if cfg.MASK.ENABLE:
        compat.refuse_other_masked_models(passed_over)
    compat.refuse_ignored_keys(cfg, passed_over, settings)
    compat.give_notice(passed_over)
    compat.translate(cfg)
    _complete_backbone(cfg.MODEL, is_named="MODEL.MODEL_NAME" in last)
    if task_traits(cfg).target_kind == "numbers" and "MODEL.HEAD_ACT" not in last:
        cfg.MODEL.HEAD_ACT = "none"
    record_origins(cfg, settings)
    _give_own_model_all_frames(cfg, settings)
    unset_inherited_warmup_start(cfg)
    _check(cfg, modules)
    refuse_warmup_from_above(cfg)
    refuse_options_without_effect(cfg, _configs_of_blocks(cfg), _project_keys(modules))
    compat.unset_unused_masks(cfg)
    return cfg


def with_values(cfg: CfgNode, values: Mapping[str, Any], origin: str) -> CfgNode:
    """Return a checked copy with these values by dotted key. `origin` names them in messages."""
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
    """Return a copy with these values by dotted key. A resolved config is never changed."""
    result = cfg.clone()
    for key, value in values.items():
        set_key(result, key, copy.deepcopy(value))
    return result


def with_classes(cfg: CfgNode, names: Sequence[Any]) -> CfgNode:
    """Return a copy with these classes, unless it names others or has another number of them."""
    own, count = cfg.MODEL.CLASS_NAMES, cfg.MODEL.NUM_CLASSES
    if not own and count in (0, len(names)):
        own = [str(name) for name in names]
    return with_keys(cfg, {"MODEL.CLASS_NAMES": own, "MODEL.NUM_CLASSES": count or len(own)})


def users_keys(cfg: CfgNode) -> set[str]:
    """Return the keys that the user's own modules declare."""
    shipped = [name for name in cfg.PROJECTS if _SHIPPED_PROJECT.fullmatch(name)]
    return _schema_of(cfg.PROJECTS)[0].defaults.keys() - _schema_of(shipped)[0].defaults.keys()


def _complete_backbone(model: CfgNode, is_named: bool) -> None:
    if model.BACKBONE and not is_named:
        model.MODEL_NAME = "Pretrained"
    # Checkpoints name their backbone, and are used from any folder.
    if os.path.exists(path := os.path.expanduser(model.BACKBONE)):
        model.BACKBONE = os.path.abspath(path)


def _give_own_model_all_frames(cfg: CfgNode, settings: Sequence[Setting]) -> None:
    """`MODEL.ARCH slowfast` counts for a user's model only if it was written for that model."""
    sources = [it.origin.rpartition(", line ")[0] for it in settings]
    last = {it.key: sources.index(source) for it, source in zip(settings, sources, strict=True)}
    is_inherited = last.get("MODEL.ARCH", -1) < last.get("MODEL.MODEL_NAME", 0)
    if is_inherited and cfg.MODEL.ARCH == "slowfast" and not is_chosen_by_arch(cfg):
        cfg.MODEL.ARCH = "single"
        record_as_default(cfg, ["MODEL.ARCH"])


def _check(cfg: CfgNode, modules: Sequence[ModuleType]) -> None:
    checks = [module.check_config for module in modules if hasattr(module, "check_config")]
    checks.append(check_task_options)
    for name in ["", *cfg.SETS]:
        variant, where = config_for_set(cfg, name), f"In SETS.{name}: " if name else ""
        if problems := [where + problem for check in checks for problem in check(variant)]:
            raise UserError("\n".join(problems))


def _configs_of_blocks(cfg: CfgNode) -> dict[str, CfgNode]:
    sets = {f"SETS.{name}": config_for_set(cfg, name) for name in cfg.SETS}
    return sets | {f"SOLVER.NETS.{name}": config_for_net(cfg, name) for name in cfg.SOLVER.NETS}


def _project_keys(modules: Sequence[ModuleType]) -> set[str]:
    projects = (module for module in modules if module not in MODULES)
    declared = (getattr(module, "CONFIG_DEFAULTS", {}) for module in projects)
    return {key for defaults in declared for key, _ in flatten(defaults)}


def stored_config(text: str, path: str, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return a config that was saved with a run, without running or fetching what it names.

    A user's own modules are imported, and their keys read, only if `overrides` has `PROJECTS`.
    """
    stored, typed = text_settings(text, path), override_settings(overrides)
    named: Any = {it.key: it.value for it in stored}.get("PROJECTS") or []
    shipped = [name for name in named if _SHIPPED_PROJECT.fullmatch(str(name))]
    sets = [it.key.split(".")[1] for it in stored if it.key.startswith("SETS.")]
    # A set keeps its name even if none of its keys is kept.
    first = override_settings(["PROJECTS", shipped, "SETS", {name: {} for name in sets}])
    stored = [it for it in stored if _inner_key(it.key) not in (*_CODE_KEYS, "DATA.ALLOW_URLS")]
    if shipped != named:
        known = _schema({it.key: it for it in first + typed})[0].defaults
        stored = [it for it in stored if _inner_key(it.key) in known]
    return build_config(first + stored + typed)


def config_for_set(cfg: CfgNode, name: str) -> CfgNode:
    """Return a copy with the keys under `SETS.<name>` applied. The empty name changes nothing."""
    if name and name not in cfg.SETS:
        raise UserError(f"SETS has no set named {name!r}.{did_you_mean(name, cfg.SETS)}")
    return with_keys(cfg, dict(flatten(cfg.SETS[name] if name else {})))


def config_for_net(cfg: CfgNode, name: str) -> CfgNode:
    """Return a copy with the keys under `SOLVER.NETS.<name>` applied to `SOLVER`."""
    return with_keys(cfg, dict(flatten(cfg.SOLVER.NETS.get(name, {}), "SOLVER.")))


def dump_config(cfg: CfgNode) -> str:
    """Return YAML that `load_config` reads back to an equal config."""
    return to_yaml(plain(cfg))


def dump_config_without_secrets(cfg: CfgNode) -> str:
    """Like `dump_config`, for the files that people pass on: without the secrets of URLs."""
    return to_yaml(shareable(plain(cfg)))


def _schema_of(projects: Sequence[str]) -> tuple[Schema, list[ModuleType]]:
    return _schema({it.key: it for it in override_settings(["PROJECTS", list(projects)])})


def _schema(settings: Mapping[str, Setting]) -> tuple[Schema, list[ModuleType]]:
    """Return all keys, and the modules that declare them."""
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
    return named_block(key)[1]


def _apply(cfg: CfgNode, schema: Schema, setting: Setting) -> Setting | None:
    """Set a key, or return its setting if it is one of PySlowFast's that has no effect here."""
    key, is_empty = _inner_key(setting.key), setting.value in (None, {})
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
    beside = os.path.isfile(os.path.join(folder, file))
    return os.path.abspath(os.path.join(folder, name) if beside else name)
