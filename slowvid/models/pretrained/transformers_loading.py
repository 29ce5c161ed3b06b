"""Loads a model's config and weights with `transformers`, without running code from the Hub."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from slowvid.models.pretrained import adapters
from slowvid.models.pretrained.source import ModelSource
from slowvid.utils.errors import UserError, some_of

# These keys of a config can make transformers fetch and run kernels, or read other files.
_UNSAFE_ENDINGS = (
    "_implementation",
    "_implementation_internal",
    "auto_map",
    "_weights",
    "_config_path",
)


def load_network(source: ModelSource, class_name: str, **options: Any) -> Any:
    """Load the weights into a class of `transformers`, without running any code from the Hub."""
    with quiet_transformers() as transformers:
        network, report = getattr(transformers, class_name).from_pretrained(
            (source.base or source).with_weights(),
            config=config_of(source),
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            # By default, a model on a GPU downloads compiled kernels whenever its mode changes.
            use_kernels=False,
            # An adapter may bring a classifier of another size. Other mismatches are checked below.
            ignore_mismatched_sizes=bool(source.base),
            **options,
        )
    missing = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if source.base:
        network = adapters.merge_adapter(source, network)
        missing -= adapters.replaced_weights(source)
    if missing:
        raise UserError(f"{source.name} lacks weights of its model: {some_of(sorted(missing))}.")
    return network


def config_of(source: ModelSource) -> Any:
    """Return the model's `transformers` config, without the keys that could make it run code."""

    def without_unsafe_keys(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value.get("quantization_config"):
            raise UserError(f"{source.name} is quantised. Name the model that it was made from.")
        return {
            key: without_unsafe_keys(entry)
            for key, entry in value.items()
            if not key.endswith(_UNSAFE_ENDINGS)
        }

    config = adapters.adapted_config(source) if source.base else source.config
    with quiet_transformers() as transformers:
        return transformers.CONFIG_MAPPING[source.model_type].from_dict(without_unsafe_keys(config))


@contextlib.contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Import and yield `transformers`, with its warnings and progress bars turned off.

    The library would otherwise report every unused tensor in a file, such as a classifier's
    weights.
    """
    import transformers

    before = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(before)
