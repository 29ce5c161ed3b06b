"""The model registry, and what a model says of itself there."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from fvcore.common.registry import Registry

from slowvid.checkpoint.seen_data import SeenData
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
    #: What pictures are scaled to before the square is cut. By default its side.
    short_side: int | None = None
    #: As the keys `DATA.INTERPOLATION`, `DATA.KEEP_ASPECT` and `DATA.CROP_ROUNDING`.
    interpolation: str | None = None
    keep_aspect: bool | None = None
    crop_rounding: str | None = None


class ModelSpec(NamedTuple):
    input: InputSpec = InputSpec()
    #: Keys or sections that change its output, and so are facts of its weights. Slowvid's model
    #: keys count without this, and so do a user's own keys that are read while it is built.
    keys: Sequence[str] = ()
    #: Values for further keys, by dotted name, where a config sets none.
    defaults: Mapping[str, Any] = MappingProxyType({})
    #: Digests of the videos that the weights which it is built with were trained on.
    trained_on: Sequence[int] = ()
    #: All that those weights record of their data, if slowvid trained them. It has the videos too.
    seen_data: SeenData | None = None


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
    spec = model_spec(cfg)
    own, values = spec.input, dict(spec.defaults)
    for name in ("num_frames", "mean", "std", "interpolation", "keep_aspect", "crop_rounding"):
        if (value := getattr(own, name)) is not None:
            values[f"DATA.{name.upper()}"] = list(value) if isinstance(value, tuple) else value
    if own.size:
        is_set = origin_of(cfg, "DATA.TRAIN_CROP_SIZE") != "default"
        size = cfg.DATA.TRAIN_CROP_SIZE if is_set else own.size
        short_side = size * (own.short_side or own.size) // own.size
        values |= {"DATA.TRAIN_CROP_SIZE": size, "DATA.TEST_CROP_SIZE": size}
        values["DATA.TRAIN_JITTER_SCALES"] = [short_side, short_side * 5 // 4]
    unset = {key: value for key, value in values.items() if origin_of(cfg, key) == "default"}
    return with_values(cfg, unset, f"the model {cfg.MODEL.BACKBONE or cfg.MODEL.MODEL_NAME}")
