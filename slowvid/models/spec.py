"""The model registry, and what a model says of itself there."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from fvcore.common.registry import Registry

from slowvid.config import CfgNode
from slowvid.config.loading import with_values
from slowvid.config.origins import origin_of
from slowvid.utils.plugins import NotRegistered, lookup

Builder = TypeVar("Builder", bound=Callable[..., Any])

#: An entry is a class or function that takes the config and returns a module. Its attribute `spec`,
#: if it has one, is a `ModelSpec`, or a function that takes the config and returns one.
MODEL_REGISTRY = Registry("MODEL")


class InputSpec(NamedTuple):
    """The clips that a model takes. All but `alpha` give way to a config that sets their keys."""

    #: Fast frames to a slow one, for two pathways. None is one pathway with every frame.
    alpha: int | None = None
    num_frames: int | None = None
    #: The side of the square.
    size: int | None = None
    #: Per RGB channel, of values from 0 to 1.
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None


class ModelSpec(NamedTuple):
    input: InputSpec = InputSpec()
    #: Keys or sections that change its output, and so are facts of its weights. Slowvid's model
    #: keys count without this, and so do a user's own keys that are read while it is built.
    keys: Sequence[str] = ()


def register_model(
    name: str, spec: ModelSpec | Callable[[CfgNode], ModelSpec]
) -> Callable[[Builder], Builder]:
    """Register a function that builds a model, under a name other than its own."""

    def register(builder: Builder) -> Builder:
        entry: Any = functools.partial(builder)
        entry.__name__, entry.spec = name, spec
        MODEL_REGISTRY.register(entry)
        return builder

    return register


def model_spec(cfg: CfgNode) -> ModelSpec:
    """Return that of the model that `MODEL.MODEL_NAME` names."""
    try:
        spec = getattr(lookup(MODEL_REGISTRY, cfg.MODEL.MODEL_NAME, ""), "spec", None)
    except NotRegistered:  # A task need not take its networks from the registry.
        spec = None
    if spec is None:
        has_two = cfg.MODEL.ARCH in cfg.MODEL.MULTI_PATHWAY_ARCH
        return ModelSpec(InputSpec(alpha=cfg.SLOWFAST.ALPHA if has_two else None))
    return spec(cfg) if callable(spec) else spec


def with_model_input(cfg: CfgNode) -> CfgNode:
    """Return a copy with the model's own input in the keys that nobody has set."""
    own = model_spec(cfg).input
    values: dict[str, Any] = {"NUM_FRAMES": own.num_frames, "MEAN": own.mean, "STD": own.std}
    if own.size and origin_of(cfg, "DATA.TRAIN_CROP_SIZE") == "default":
        values |= {"TRAIN_CROP_SIZE": own.size, "TEST_CROP_SIZE": own.size}
        values["TRAIN_JITTER_SCALES"] = [own.size, own.size * 5 // 4]
    unset = {
        f"DATA.{key}": list(value) if isinstance(value, tuple) else value
        for key, value in values.items()
        if value is not None and origin_of(cfg, f"DATA.{key}") == "default"
    }
    return with_values(cfg, unset, f"the model {cfg.MODEL.MODEL_NAME}")
