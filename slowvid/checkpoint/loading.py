"""Putting tensors into a network: all of them exactly, or those that fit."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Size, Tensor, nn

from slowvid.checkpoint.layouts import under_names
from slowvid.checkpoint.shapes import Adaptation, reshaped
from slowvid.utils.errors import UserError, some_of

#: The buffers that bring a regression's outputs to their own units. Each has a value per target.
TARGET_SCALE = ("target_mean", "target_std")


def load_strict(module: nn.Module, weights: Mapping[str, Tensor], path: str) -> None:
    """Load every tensor of the module, or raise `UserError` naming those that do not fit."""
    weights = under_names(weights, module.state_dict())
    try:
        with _converting(module, lambda _, value, shape: reshaped(value, shape)):
            missing, unexpected = module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        mismatches = [line.strip() for line in str(error).splitlines()[1:]]
        raise UserError(
            f"{path} does not fit the configured model:\n  " + some_of(mismatches, 3, "\n  ")
        ) from None
    if missing or unexpected:
        raise UserError(
            f"{path} does not fit the configured model. It lacks: {some_of(missing) or 'nothing'}. "
            f"The model has no place for: {some_of(unexpected) or 'nothing'}."
        )


@dataclass
class Transfer:
    """What `load_fitting` did. Batch norm's counters are left out of it."""

    #: Each loaded tensor, with a word for how.
    loaded: dict[str, str] = field(default_factory=dict)
    #: The two shapes of each tensor that did not fit.
    misfits: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    classifier: list[str] = field(default_factory=list)
    #: The part of the parameter values that was loaded, the classifier's aside.
    share: float = 0.0

    @property
    def is_whole(self) -> bool:
        """Whether all but the classifier was loaded."""
        return {*self.misfits, *self.missing} <= set(self.classifier)

    def describe(self) -> str:
        ways = ", ".join(f"{count} {way}" for way, count in Counter(self.loaded.values()).items())
        renewed = [name for name in self.classifier if name not in self.loaded]
        new_layers = [name for name in renewed if not name.endswith(TARGET_SCALE)]
        misfits = [f"{name} {it}" for name, it in self.misfits.items() if name not in renewed]
        missing = [name for name in self.missing if name not in renewed]
        lines = {
            f"Loaded {self.share:.1%} of the parameters before the classifier": ways or "none",
            "New classifier": some_of(_layers(new_layers)),
            "Of another shape, so left as initialised": some_of(misfits, 3),
            "Not in the file, so left as initialised": some_of(_layers(missing, self.loaded)),
            "In the file, but not used": some_of(_layers(self.unused, self.loaded)),
        }
        return "".join(f"\n  {title}: {text}." for title, text in lines.items() if text)


def load_fitting(module: nn.Module, weights: Mapping[str, Tensor], adapt: Adaptation) -> Transfer:
    """Load the tensors that fit or that `adapt` can make fit, and leave the rest as they are."""
    transfer = Transfer(classifier=classifier_of(module))

    def convert(name: str, value: Tensor, shape: Size) -> Tensor | None:
        fitted, way = adapt(name, value, shape)
        weight_failed = f"{name.removesuffix('.bias')}.weight" in transfer.misfits
        if fitted.shape != shape or weight_failed:
            transfer.misfits[name] = f"{list(value.shape)} for {list(shape)}"
            return None
        if not _is_counter(name):
            transfer.loaded[name] = way
        return fitted

    weights = under_names(weights, module.state_dict())
    with _converting(module, convert):
        missing, unused = module.load_state_dict(weights, strict=False)
    transfer.missing = [name for name in missing if name not in transfer.misfits]
    transfer.unused = [name for name in unused if not _is_counter(name)]
    sizes = {name: parameter.numel() for name, parameter in module.named_parameters()}
    counted = [name for name in sizes if name not in transfer.classifier] or list(sizes)
    loaded = sum(sizes[name] for name in counted if name in transfer.loaded)
    transfer.share = loaded / max(sum(sizes[name] for name in counted), 1)
    return transfer


@contextlib.contextmanager
def _converting(
    module: nn.Module, convert: Callable[[str, Tensor, Size], Tensor | None]
) -> Iterator[None]:
    """Inside, `load_state_dict` passes each tensor through `convert`, and skips it for None.

    As the last pre-hook of every layer, it sees the names that the modules' own hooks have given.
    """

    def hook(layer: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        own = layer.named_parameters(recurse=False), layer.named_buffers(recurse=False)
        for name, target in itertools.chain(*own):
            if (key := prefix + name) in weights:
                value = convert(key, weights.pop(key), target.shape)
                if value is not None:
                    weights[key] = value

    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            stack.enter_context(layer.register_load_state_dict_pre_hook(hook))
        yield


def classifier_of(module: nn.Module) -> list[str]:
    """Return the tensors of `head.projection` or, in a user's own model, of a last linear layer.

    A regression's scale of each output belongs to them.
    """
    layers = dict(module.named_modules())
    weighted = [name for name, layer in layers.items() if list(layer.parameters(recurse=False))]
    names = [name for name in weighted[-1:] if isinstance(layers[name], nn.Linear)]
    prefixes = tuple(f"{name}." for name in ["head.projection", *names])
    return [
        name
        for name in module.state_dict()
        if name.startswith(prefixes) or name.rpartition(".")[2] in TARGET_SCALE
    ]


def _is_counter(name: str) -> bool:
    return name.endswith("num_batches_tracked")


def _layers(names: list[str], loaded: Collection[str] | None = None) -> list[str]:
    """Shorten each name to its layer or, given `loaded`, to the largest module with none of it."""
    if loaded is None:
        return list(dict.fromkeys(name.rpartition(".")[0] for name in names))
    touched = {prefix for name in loaded for prefix in _prefixes(name)}
    largest = (next((it for it in _prefixes(name) if it not in touched), name) for name in names)
    return list(dict.fromkeys(largest))


def _prefixes(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split("."), "{}.{}".format)
