"""Finding the options that a user set and that have no effect, by the rules in `table.py`."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults import MODULES
from slowvid.config.no_effect import table
from slowvid.config.no_effect.rule import Rule, matches_any
from slowvid.config.origins import (
    OptionOrigin,
    choice_of,
    is_from_stored_run,
    is_set_after,
    origin_of,
)
from slowvid.config.output_folder import shipped_name
from slowvid.config.schema import Schema, flatten, get_key, named_block
from slowvid.utils.errors import UserError

logger = logging.getLogger(__name__)


def _builtin_defaults() -> dict[str, Any]:
    """Return the default of each of slowvid's options, by dotted key."""
    schema = Schema()
    for module in MODULES:
        schema.add(module.CONFIG_DEFAULTS)
    return dict(flatten(schema.default_config()))


_DEFAULTS = _builtin_defaults()


def refuse_options_without_effect(
    cfg: CfgNode, variants: Mapping[str, CfgNode], project_keys: Collection[str]
) -> None:
    """Raise a `UserError` that lists each option that was set and has no effect.

    `variants` holds the config of each named set or network, by the name of its block, such
    as "SETS.night". The `project_keys`, which a project declares, are not checked.
    """
    rules = list(table.RULES)
    if cfg.TRAIN.ENABLE:
        rules += table.TRAINING_RULES
    problems = []
    for key, _ in flatten(cfg):
        choice = choice_of(cfg, key)
        block, option = named_block(key)
        if choice is None or option not in _DEFAULTS or option in project_keys:
            continue
        # An option outside any block has an effect if it has one in any set or network.
        configs = [variants[block]] if block else [cfg, *variants.values()]
        for rule in rules:
            if not matches_any(option, rule.options) or _is_accepted(rule, cfg, key, choice):
                continue
            if not all(rule.applies(config) for config in configs):
                continue
            if rule.switches and (_is_shipped(choice) or is_from_stored_run(cfg, key)):
                continue
            message = f"{choice.place}: {key} has no effect {rule.reason}."
            if choice.in_pyslowfast_config and matches_any(key, table.SET_IN_VAIN_BY_PYSLOWFAST):
                logger.warning(message)
            else:
                problems.append(f"{message} {_advice(rule, option)}")
            break
    if problems:
        raise UserError("\n".join(problems))


def switched_on(cfg: CfgNode, options: Iterable[str]) -> list[str]:
    """Return the options that match a pattern in `options` and are not at their "off" value.

    That value is the option's default, unless `OFF_VALUES` in the table gives another.
    """
    patterns = tuple(options)
    keys = (key for key in _DEFAULTS if matches_any(key, patterns))
    return [key for key in keys if get_key(cfg, key) != table.OFF_VALUES.get(key, _DEFAULTS[key])]


def set_by_user(cfg: CfgNode, options: Iterable[str]) -> list[str]:
    """Like `switched_on`, but without values that slowvid filled in or that a stored run has.

    Values inherited from a config whose `TASK_NAME` a later layer has changed are left out too.
    """
    return [
        key
        for key in switched_on(cfg, options)
        if origin_of(cfg, key) != "default"
        and not (is_set_after(cfg, "TASK_NAME", key) or is_from_stored_run(cfg, key))
    ]


def _is_accepted(rule: Rule, cfg: CfgNode, key: str, choice: OptionOrigin) -> bool:
    """Tell whether an option may stay set although the rule says that it has no effect.

    It may if its value asks for nothing, or if a later layer has switched its feature off.
    """
    block, option = named_block(key)
    value = get_key(cfg, key)
    is_default = value == _DEFAULTS[option]
    if not rule.switches:
        return is_default
    undoes_earlier_value = choice.is_override or bool(block)
    is_off = not value
    if undoes_earlier_value and (is_default or is_off):
        return True
    if is_default and (is_off or choice.in_pyslowfast_config):
        return True
    return any(is_set_after(cfg, switch, key) for switch in rule.switches)


def _is_shipped(choice: OptionOrigin) -> bool:
    """Tell whether an option was set in one of slowvid's config files.

    Such a base config may prepare for a feature that only some of the configs built on it turn on.
    """
    file = choice.place.rpartition(", line ")[0]
    return bool(file) and shipped_name(file) is not None


def _advice(rule: Rule, option: str) -> str:
    if rule.switches:
        return f"Remove it, or change {' or '.join(rule.switches[:2])}."
    return f"Remove it, or set it to {_DEFAULTS[option]!r}."
