"""The model registry, and the specs in which a model declares the input that it expects."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from fvcore.common.registry import Registry

from slowvid.checkpoint.seen_data import SeenData
from slowvid.config import CfgNode
from slowvid.config.loading import with_derived_values
from slowvid.config.origins import origin_of
from slowvid.utils.plugins import NotRegistered, lookup

Builder = TypeVar("Builder", bound=Callable[..., Any])

#: Maps `MODEL.MODEL_NAME` to a class or function that takes the config and returns a module. Add an
#: entry with the decorator `@MODEL_REGISTRY.register()`. An entry may have an attribute `spec`: a
#: `ModelSpec`, or a function that takes the config and returns a `ModelSpec`.
MODEL_REGISTRY = Registry("MODEL")


class InputSpec(NamedTuple):
    """The clips that a model expects, N x 3 x `num_frames` x `size` x `size`.

    Every field except `alpha` is a default for `DATA` options, and a config that sets those options
    overrides the field. A field that is None leaves its options alone.

    Args:
        alpha: For a model with two pathways, the number of fast-pathway frames per slow-pathway
            frame. None means a single pathway with every frame.
        num_frames: The default of `DATA.NUM_FRAMES`.
        size: The side of the square crop, for `DATA.TRAIN_CROP_SIZE` and `DATA.TEST_CROP_SIZE`.
        mean: The default of `DATA.MEAN`: a value per RGB channel, for pixels from 0 to 1.
        std: The default of `DATA.STD`, likewise.
        short_side: The length to which a frame's short side is resized before cropping, for
            `DATA.TRAIN_JITTER_SCALES`. None means `size`.
        interpolation: The default of `DATA.INTERPOLATION`.
        keep_aspect: The default of `DATA.KEEP_ASPECT`.
        crop_rounding: The default of `DATA.CROP_ROUNDING`.
    """

    alpha: int | None = None
    num_frames: int | None = None
    size: int | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    short_side: int | None = None
    interpolation: str | None = None
    keep_aspect: bool | None = None
    crop_rounding: str | None = None


class ModelSpec(NamedTuple):
    """What slowvid needs to know about a registered model before building it.

    Args:
        input: The clips that the model expects.
        keys: Further config options or sections that change the model's output. A checkpoint
            records their values, and they cannot change on a resume. There is no need to list
            slowvid's model options, or custom options that are read while the model is built.
        defaults: Defaults for further config options, by dotted name, such as
            `{"DATA.SAMPLING_RATE": 4}`.
        trained_on: If the model is built with pretrained weights, the hashes of the videos that
            the weights were trained on. slowvid uses the hashes to detect data leakage.
        seen_data: If slowvid trained the pretrained weights, their checkpoint's whole record of
            the data used, which includes the videos of `trained_on`.
    """

    input: InputSpec = InputSpec()
    keys: Sequence[str] = ()
    defaults: Mapping[str, Any] = MappingProxyType({})
    trained_on: Sequence[int] = ()
    seen_data: SeenData | None = None


def register_model(
    name: str, spec: ModelSpec | Callable[[CfgNode], ModelSpec]
) -> Callable[[Builder], Builder]:
    """Return a decorator that registers a model-building function under `name`, with `spec`."""

    def register(builder: Builder) -> Builder:
        entry: Any = functools.partial(builder)
        entry.__name__, entry.spec = name, spec
        MODEL_REGISTRY.register(entry)
        return builder

    return register


def model_spec(cfg: CfgNode) -> ModelSpec:
    """Return the spec of the model that `MODEL.MODEL_NAME` names, or a default spec."""
    try:
        spec = getattr(lookup(MODEL_REGISTRY, cfg.MODEL.MODEL_NAME, ""), "spec", None)
    except NotRegistered:  # A task need not take its networks from the registry.
        spec = None
    if spec is None:
        has_two_pathways = cfg.MODEL.ARCH in cfg.MODEL.MULTI_PATHWAY_ARCH
        return ModelSpec(InputSpec(alpha=cfg.SLOWFAST.ALPHA if has_two_pathways else None))
    return spec(cfg) if callable(spec) else spec


def with_model_input(cfg: CfgNode) -> CfgNode:
    """Give a config the input that its model expects, as a job does before it builds the model.

    Args:
        cfg: A loaded config, such as one that sets only `MODEL.BACKBONE`.

    Returns:
        A copy in which the model's spec fills the options that are still unset, such as
        `DATA.NUM_FRAMES`, the crop sizes, `DATA.MEAN` and `DATA.STD`.
    """
    spec = model_spec(cfg)
    expected, values = spec.input, dict(spec.defaults)
    for name in ("num_frames", "mean", "std", "interpolation", "keep_aspect", "crop_rounding"):
        value = getattr(expected, name)
        if value is not None:
            values[f"DATA.{name.upper()}"] = list(value) if isinstance(value, tuple) else value
    if expected.size:
        is_size_set = origin_of(cfg, "DATA.TRAIN_CROP_SIZE") != "default"
        size = cfg.DATA.TRAIN_CROP_SIZE if is_size_set else expected.size
        # Another crop size keeps the model's ratio of short side to crop.
        short_side = size * (expected.short_side or expected.size) // expected.size
        values |= {"DATA.TRAIN_CROP_SIZE": size, "DATA.TEST_CROP_SIZE": size}
        values["DATA.TRAIN_JITTER_SCALES"] = [short_side, short_side * 5 // 4]
    unset = {key: value for key, value in values.items() if origin_of(cfg, key) == "default"}
    return with_derived_values(
        cfg, unset, f"the model {cfg.MODEL.BACKBONE or cfg.MODEL.MODEL_NAME}"
    )
