"""Running a trained video model. Outside `eval_epoch`, all scores and features come from here."""

import dataclasses
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode, default_config, with_keys
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.models.precision import configure_for_inference
from slowvid.models.pretrained.backbone import Backbone
from slowvid.runtime.dtypes import FeatureFunction, choose_dtype
from slowvid.utils.errors import DecodeError

__all__ = ["Item", "Runner"]

logger = logging.getLogger(__name__)

Outputs = TypeVar("Outputs")

# The options of a run that say how its network computes in the test.
_COMPUTE_OPTIONS = (
    *("TEST.MIXED_PRECISION", "TRAIN.AMP_DTYPE"),
    *("CHANNELS_LAST", "ALLOW_TF32", "COMPILE"),
)
# On a CPU, a larger forward pass is slower. The allocator does not reuse the memory of such large
# activations, so each of them causes thousands of page faults.
_MAX_PIXELS_ON_CPU = 32 * 224 * 224


class Item(NamedTuple):
    """The network's inputs for one video, or for one window of a video.

    `Runner.run_batch` needs a row for each view, and `run_unbatched` takes tensors of any shape.
    """

    #: The video's name, for error messages.
    source: str
    #: By the name of `forward`'s argument, each with one row for each of the V views.
    #: "frames" is uint8, V x T x H x W x 3.
    inputs: Mapping[str, Tensor]


class Runner:
    """Runs a network without gradients, as its config says, and checks that results are finite.

    It follows `TEST.DTYPE`, `TEST.MIXED_PRECISION`, `CHANNELS_LAST`, `ALLOW_TF32`, `COMPILE` and
    the test's batch size. Each method takes a `forward` function, which preprocesses its keyword
    arguments and calls the network, so that one runner serves both scores and features.

    `COMPILE` covers the network's `forward` and `features`. A network that is run through other
    methods lists their dotted names in a class attribute, `inference_methods`.

    Args:
        network: In eval mode. It is moved to the device in place.
        cfg: The config.
        device: Where the network runs.
        dtype: The autocast dtype, if the ranks of a job have agreed on one. By default
            `choose_dtype` chooses it.
        name: What error messages call the network.
        features: Computes the network's features, with which `choose_dtype` checks half precision.
    """

    def __init__(
        self,
        network: nn.Module,
        cfg: CfgNode,
        device: torch.device,
        dtype: torch.dtype | None = None,
        name: str = "the network",
        features: FeatureFunction | None = None,
    ) -> None:
        self.device = device
        self.name = name
        #: The most views in one forward pass.
        self.batch_size = max(split_option(cfg, "test", "BATCH_SIZE") // procs_per_machine(cfg), 1)
        #: The dtype in which the network, or its backbone, computes.
        self.dtype = dtype or choose_dtype(cfg, device, network, features)
        self._precision = configure_for_inference(cfg, device, self.dtype)
        if isinstance(network, Backbone):  # It has no head to keep in float32.
            self._precision = dataclasses.replace(self._precision, backbone_only=False)
        self._precision.place(network)
        self._precision.pack_weights(network)
        self._compiler_failed = False
        if self._precision.compiled:
            _compile_other_methods(network)

    @classmethod
    def as_saved(
        cls, network: nn.Module, saved_options: Mapping[str, Any], device: torch.device
    ) -> "Runner":
        """Return a runner for a network that a project has loaded by itself.

        Args:
            network: In eval mode, with a checkpoint's weights.
            saved_options: That checkpoint's config options by their dotted names. The network
                computes as in its run's test, or by the defaults if this is empty.
            device: Where the network runs.
        """
        options = {key: saved_options[key] for key in _COMPUTE_OPTIONS if key in saved_options}
        return cls(network, with_keys(default_config(), options), device)

    def items_per_batch(self, views_per_item: int) -> int:
        """Return how many items fit into one forward pass, and at least 1."""
        return max(self.batch_size // views_per_item, 1)

    def run_batch(
        self, forward: Callable[..., Tensor], items: Sequence[Item]
    ) -> list[Tensor | DecodeError]:
        """Run the views of several items together, at most `batch_size` views at a time.

        Args:
            forward: Takes the inputs of N views, and returns a tensor with N rows.
            items: They may come from different videos, and have different numbers of views.

        Returns:
            For each item, its V rows in float32 on the CPU, or an error if they are not finite.
            In half precision one video can overflow, and that must not cost the other videos.
        """
        view_counts = [len(item.inputs["frames"]) for item in items]
        inputs = {
            name: _concatenate([item.inputs[name] for item in items]) for name in items[0].inputs
        }
        outputs, pass_size = [], self._views_per_pass(inputs["frames"])
        for start in range(0, sum(view_counts), pass_size):
            batch = {name: rows[start : start + pass_size] for name, rows in inputs.items()}
            outputs.append(self._call(forward, batch))
        rows_by_item = torch.cat(outputs).float().cpu().split(view_counts)
        return [
            rows if _is_finite(rows) else self._not_finite_error(item.source)
            for item, rows in zip(items, rows_by_item, strict=True)
        ]

    def run_unbatched(self, forward: Callable[..., Outputs], item: Item) -> Outputs:
        """Call `forward` once, for inputs that are not rows of views, such as a clip with boxes.

        Returns:
            What `forward` returns, on the device: a tensor, or lists and tuples of tensors.

        Raises:
            DecodeError: Some output is not finite.
        """
        outputs = self._call(forward, item.inputs)
        if not _is_finite(outputs):
            raise self._not_finite_error(item.source)
        return outputs

    def run_on_device(self, forward: Callable[..., Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
        """Call `forward` once inside a training step, which must not wait for the GPU.

        The result stays on the device, and is not checked. The step checks the loss that uses it.
        """
        return self._call(forward, inputs)

    def _views_per_pass(self, frames: Tensor) -> int:
        if self.device.type != "cpu":
            return self.batch_size
        pixels_per_view = frames.shape[1:-1].numel()
        return min(self.batch_size, max(_MAX_PIXELS_ON_CPU // pixels_per_view, 1))

    def _call(self, forward: Callable[..., Outputs], inputs: Mapping[str, Tensor]) -> Outputs:
        on_device = {name: tensor.to(self.device) for name, tensor in inputs.items()}
        with torch.no_grad(), self._precision.autocast():
            if self._precision.compiled:
                return self._call_compiled(forward, on_device)
            return forward(**on_device)

    def _call_compiled(
        self, forward: Callable[..., Outputs], inputs: Mapping[str, Tensor]
    ) -> Outputs:
        """A run that was trained with `COMPILE` must also work on a machine without a compiler."""
        from torch._dynamo.exc import BackendCompilerFailed  # Slow to import.

        if not self._compiler_failed:
            try:
                return forward(**inputs)
            except BackendCompilerFailed as error:
                cause = str(error).strip().partition("\n\n")[0]
                logger.warning(f"torch.compile failed, so {self.name} runs uncompiled: {cause}")
                self._compiler_failed = True
        with torch.compiler.set_stance("force_eager"):
            return forward(**inputs)

    def _not_finite_error(self, source: str) -> DecodeError:
        return DecodeError(f"{source}: the outputs of {self.name} are not finite.")


def _compile_other_methods(network: nn.Module) -> None:
    """`Module.compile` covers only `forward`, but some networks are run through other methods."""
    for module in network.modules():
        for dotted_name in ("features", *getattr(module, "inference_methods", ())):
            submodule_name, _, method_name = dotted_name.rpartition(".")
            owner = module.get_submodule(submodule_name)
            method = getattr(owner, method_name, None)
            if inspect.ismethod(method):
                setattr(owner, method_name, torch.compile(method))


def _concatenate(tensors: Sequence[Tensor]) -> Tensor:
    """Like `torch.cat`, but a single tensor is not copied."""
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))


def _is_finite(outputs: Any) -> bool:
    if isinstance(outputs, Tensor):
        return bool(outputs.isfinite().all())
    return all(_is_finite(output) for output in outputs)
