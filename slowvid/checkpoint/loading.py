"""Loading a state dict into a network: strictly, or only the tensors that fit."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Size, Tensor, nn

from slowvid.checkpoint.layouts import rename_to_match
from slowvid.checkpoint.shapes import Adaptation, reshaped
from slowvid.utils.errors import UserError, some_of

#: The buffers that convert a regression's outputs to the targets' units, with a value per target.
TARGET_SCALE = ("target_mean", "target_std")


def load_strict(module: nn.Module, weights: Mapping[str, Tensor], path: str) -> None:
    """Load a state dict that must have exactly the module's tensors.

    Parameter names of torchvision and pytorchvideo are converted, and axes of size 1 are added or
    removed as needed.

    Args:
        module: The network to load into.
        weights: The tensors by name, as `read_weights` returns them.
        path: Where the weights come from, for error messages.

    Raises:
        UserError: If a tensor is missing, unexpected or of another shape.
    """
    weights = rename_to_match(weights, module.state_dict())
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
class LoadReport:
    """What `load_fitting` did. Batch norm's `num_batches_tracked` is not listed."""

    #: For each loaded tensor, how it was loaded, such as "copied" or "inflated".
    loaded: dict[str, str] = field(default_factory=dict)
    #: For each tensor that did not fit, its shapes in the file and in the model.
    misfits: dict[str, str] = field(default_factory=dict)
    #: The model's tensors that the file lacks.
    missing: list[str] = field(default_factory=list)
    #: The file's tensors that the model lacks.
    unused: list[str] = field(default_factory=list)
    #: The tensors of the model's classifier.
    classifier: list[str] = field(default_factory=list)
    #: The fraction of the parameter values outside the classifier that was loaded.
    share: float = 0.0

    @property
    def is_whole(self) -> bool:
        """Whether all but the classifier was loaded."""
        return {*self.misfits, *self.missing} <= set(self.classifier)

    def describe(self) -> str:
        """Return indented lines for the log."""
        counts = Counter(self.loaded.values())
        methods = ", ".join(f"{count} {method}" for method, count in counts.items())
        reinitialised = [name for name in self.classifier if name not in self.loaded]
        new_tensors = [name for name in reinitialised if not name.endswith(TARGET_SCALE)]
        new_layers = dict.fromkeys(name.rpartition(".")[0] for name in new_tensors)
        misfits = [
            f"{name} {shapes}" for name, shapes in self.misfits.items() if name not in reinitialised
        ]
        missing = [name for name in self.missing if name not in reinitialised]
        lines = {
            f"Loaded {self.share:.1%} of the parameters before the classifier": methods or "none",
            "New classifier": some_of(list(new_layers)),
            "Of another shape, so left as initialised": some_of(misfits, 3),
            "Not in the file, so left as initialised": some_of(_modules_of(missing, self.loaded)),
            "In the file, but not used": some_of(_modules_of(self.unused, self.loaded)),
        }
        return "".join(f"\n  {title}: {text}." for title, text in lines.items() if text)


def load_fitting(module: nn.Module, weights: Mapping[str, Tensor], adapt: Adaptation) -> LoadReport:
    """Load the tensors that fit or that `adapt` can make fit, and leave the rest as they are."""
    report = LoadReport(classifier=classifier_of(module))

    def convert(name: str, value: Tensor, shape: Size) -> Tensor | None:
        fitted, method = adapt(name, value, shape)
        # A bias is not loaded without its layer's weight.
        weight_failed = f"{name.removesuffix('.bias')}.weight" in report.misfits
        if fitted.shape != shape or weight_failed:
            report.misfits[name] = f"{list(value.shape)} for {list(shape)}"
            return None
        if not _is_counter(name):
            report.loaded[name] = method
        return fitted

    weights = rename_to_match(weights, module.state_dict())
    with _converting(module, convert):
        missing, unused = module.load_state_dict(weights, strict=False)
    report.missing = [name for name in missing if name not in report.misfits]
    report.unused = [name for name in unused if not _is_counter(name)]
    sizes = {name: parameter.numel() for name, parameter in module.named_parameters()}
    counted = [name for name in sizes if name not in report.classifier]
    if not counted:  # The whole model is a classifier.
        counted = list(sizes)
    loaded = sum(sizes[name] for name in counted if name in report.loaded)
    report.share = loaded / max(sum(sizes[name] for name in counted), 1)
    return report


@contextlib.contextmanager
def _converting(
    module: nn.Module, convert: Callable[[str, Tensor, Size], Tensor | None]
) -> Iterator[None]:
    """Make `load_state_dict` pass each tensor through `convert`, which returns None to skip it.

    `convert` runs in each layer's last pre-hook, so after any renaming by the modules' own hooks.
    """

    def hook(layer: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        targets = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        for name, target in targets:
            key = prefix + name
            if key in weights:
                value = convert(key, weights.pop(key), target.shape)
                if value is not None:
                    weights[key] = value

    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            stack.enter_context(layer.register_load_state_dict_pre_hook(hook))
        yield


def classifier_of(module: nn.Module) -> list[str]:
    """Return the names of the classifier's tensors.

    The classifier is `head.projection` or, in a user's model, a final linear layer. A regression's
    `TARGET_SCALE` buffers belong to it too.
    """
    layers = dict(module.named_modules())
    weighted = [name for name, layer in layers.items() if list(layer.parameters(recurse=False))]
    prefixes: tuple[str, ...] = ("head.projection.",)
    if weighted and isinstance(layers[weighted[-1]], nn.Linear):
        prefixes += (f"{weighted[-1]}.",)
    return [
        name
        for name in module.state_dict()
        if name.startswith(prefixes) or name.rpartition(".")[2] in TARGET_SCALE
    ]


def _is_counter(name: str) -> bool:
    return name.endswith("num_batches_tracked")


def _modules_of(names: list[str], loaded: Collection[str]) -> list[str]:
    """Shorten each tensor's name to that of its largest module from which nothing was loaded."""
    partly_loaded = {prefix for name in loaded for prefix in _prefixes(name)}
    modules = []
    for name in names:
        not_loaded = [prefix for prefix in _prefixes(name) if prefix not in partly_loaded]
        modules.append(not_loaded[0] if not_loaded else name)
    return list(dict.fromkeys(modules))


def _prefixes(name: str) -> list[str]:
    """Return "a", "a.b" and "a.b.c" for "a.b.c"."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
