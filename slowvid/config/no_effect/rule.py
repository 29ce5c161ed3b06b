"""`Rule`, a row of the table of options without effect, and builders for the usual rows."""

import fnmatch
import functools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from yacs.config import CfgNode

from slowvid.config.defaults.models import model_name
from slowvid.config.defaults.pretraining.contrastive import encoder_config
from slowvid.config.origins import choice_of
from slowvid.config.schema import get_key
from slowvid.utils.plugins import registry_name

#: The options that choose the model, and the data sets.
MODEL_SWITCHES = ("MODEL.MODEL_NAME", "MODEL.ARCH", "MODEL.BACKBONE")
DATASET_SWITCHES = ("TRAIN.DATASET", "VAL.DATASET", "TEST.DATASET")

# Any other schedule, model or data set is the user's or a project's, and may read any option.
_BUILTIN_LR_POLICIES = ("cosine", "linear", "stepswithrelativelrs", "constant")
_BUILTIN_MODELS = (
    *("resnet", "slowfast", "x3d", "csn", "r2plus1d", "r3d18", "r2plus1d18"),
    *("mvit", "maskmvit", "pretrained", "motionenergy"),
)
_BUILTIN_DATASETS = (
    *("kinetics", "charades", "ssv2", "ava", "events", "soundingdigits", "patternactions"),
    *("movingdigits", "driftingpatterns", "slidingdigits", "stripevideos", "stripeboxes"),
)


@dataclass(frozen=True)
class Rule:
    """Says under which condition some options have no effect."""

    #: Names of options, which may hold shell wildcards.
    options: Sequence[str]
    #: The reason completes the sentence "OPTION has no effect ...".
    reason: str
    #: Whether the options have no effect under a config.
    applies: Callable[[CfgNode], bool]
    #: The options that `applies` reads. If a later layer sets one of these switches, the rule's
    #: options are accepted, so that an override can turn off a feature that a file configures.
    #: A rule without switches accepts only default values.
    switches: Sequence[str] = ()


def matches_any(key: str, patterns: Iterable[str]) -> bool:
    """Tell whether a dotted key matches one of the shell-style patterns, such as "MVIT.*"."""
    return _as_one_regex(tuple(patterns)).fullmatch(key) is not None


@functools.cache  # Each option of a stored config is compared with each rule.
def _as_one_regex(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


def needs(switch: str, *options: str) -> Rule:
    """Return a rule: the options have an effect only if `switch` is True, not empty or not 0."""
    return Rule(options, f"without {switch}", lambda cfg: not get_key(cfg, switch), [switch])


def needs_value(switch: str, values: Sequence[str], *options: str) -> Rule:
    """Return a rule: the options have an effect only if `switch` has one of these values."""
    reason = f"unless {switch} is {' or '.join(values)}"
    names = {registry_name(value) for value in values}
    return Rule(
        options, reason, lambda cfg: registry_name(str(get_key(cfg, switch))) not in names, [switch]
    )


def needs_lr_policy(policy: str, *options: str) -> Rule:
    """Return a rule: of the built-in learning rate schedules, only `policy` reads the options."""
    others = set(_BUILTIN_LR_POLICIES) - {registry_name(policy)}
    return Rule(
        options,
        f"unless SOLVER.LR_POLICY is {policy}",
        lambda cfg: registry_name(cfg.SOLVER.LR_POLICY) in others,
        ["SOLVER.LR_POLICY"],
    )


def replaced_by(switch: str, *options: str) -> Rule:
    """Return a rule: the options have an effect only if `switch` is False, empty or 0."""
    return Rule(options, f"with {switch}", lambda cfg: bool(get_key(cfg, switch)), [switch])


def only_in_models(names: Sequence[str], *options: str) -> Rule:
    """Return a rule: the options have no effect in any built-in model but those in `names`."""
    others = set(_BUILTIN_MODELS) - {registry_name(name) for name in names}
    reason = f"in this model; it is an option of {', '.join(names)}"
    return Rule(options, reason, lambda cfg: _network_name(cfg) in others, MODEL_SWITCHES)


def not_in_models(names: Sequence[str], *options: str) -> Rule:
    """Return a rule: the options have no effect in the models in `names`."""
    models = {registry_name(name) for name in names}
    reason = f"in {' or '.join(names)}"
    return Rule(options, reason, lambda cfg: _network_name(cfg) in models, MODEL_SWITCHES)


def only_in_datasets(names: Sequence[str], *options: str) -> Rule:
    """Return a rule: the options have no effect with any built-in data set but those in `names`."""
    others = set(_BUILTIN_DATASETS) - {registry_name(name) for name in names}
    reason = f"with this data set; it is an option of {', '.join(names)}"
    return Rule(options, reason, lambda cfg: _all_datasets_in(cfg, others), DATASET_SWITCHES)


def not_in_datasets(names: Sequence[str], *options: str) -> Rule:
    """Return a rule: the options have no effect with the data sets in `names`."""
    datasets = {registry_name(name) for name in names}
    reason = f"with the data sets {', '.join(names)}"
    return Rule(options, reason, lambda cfg: _all_datasets_in(cfg, datasets), DATASET_SWITCHES)


def _network_name(cfg: CfgNode) -> str:
    """Return the model's name, its encoder's in contrastive training, or "" if it is unknown."""
    is_named = cfg.MODEL.BACKBONE or choice_of(cfg, "MODEL.MODEL_NAME")
    if cfg.TASK_NAME and not is_named:
        return ""  # A task may build its networks without the model registry.
    if model_name(cfg) == "contrastivemodel":
        return model_name(encoder_config(cfg))
    return model_name(cfg)


def _all_datasets_in(cfg: CfgNode, names: Collection[str]) -> bool:
    """Tell whether the data set of every split is one of `names`."""
    if cfg.TASK_NAME and not choice_of(cfg, "TRAIN.DATASET"):
        return False  # A task may build its own data sets.
    datasets = [get_key(cfg, key) for key in DATASET_SWITCHES]
    return all(registry_name(dataset) in names for dataset in datasets if dataset)
