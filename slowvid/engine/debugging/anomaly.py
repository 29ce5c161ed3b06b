"""Finding the layer in which a step's first NaN or infinity arises.

Nothing is raised here. Some such values are harmless, as in an attention mask or a float16 gradient
that the scaler skips, so a finding is shown only if the engine finds that step not finite.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from torch import Tensor, nn

from slowvid.engine.debugging.replacing import replaced
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.utils.clock import Clock
from slowvid.utils.tensors import is_sharded
from slowvid.utils.types import Batch, Output

_TASK = "the task's own code, such as the loss function"
# The entry of an autograd node's metadata that says that the node is being watched.
_IS_WATCHED = "slowvid_is_watched"


class AnomalyDetector(contextlib.ExitStack):
    """Watches every layer of an engine's networks in training steps, within a `with` block."""

    def __init__(self, engine: TrainEngine) -> None:
        super().__init__()
        self._engine = engine
        #: The findings of the last two steps, because on a GPU a step is checked during the next.
        self._findings: dict[int, str] = {}
        #: The layers that were running when this step's finding was made.
        self._layers_around_finding: list[str] = []
        #: The layers whose forward pass is running, outermost first, each with whether its input
        #: was finite.
        self._running: list[tuple[str, bool]] = []
        self._is_in_forward_pass = False

    def __enter__(self) -> "AnomalyDetector":
        engine = self._engine
        for net_name, net in engine.nets.items():
            for name, module in net.named_modules(prefix=net_name):
                self._watch_layer(module, f"the layer {name} ({type(module).__name__})")
        step = functools.partial(self._forward_backward, engine.forward_backward)
        self.enter_context(replaced(engine, "forward_backward", step))
        backward = functools.partial(self._backward, engine.backward)
        self.enter_context(replaced(engine, "backward", backward))
        return self

    def finding_at(self, clock: Clock) -> str:
        """Return a sentence on where this rank's first bad value of a recent step arose, or ""."""
        return self._findings.get(clock.step, "")

    def _watch_layer(self, module: nn.Module, layer: str) -> None:
        # These are plain functions, so that copying a network does not copy the detector.
        def before(module: nn.Module, args: Any, kwargs: Any) -> None:
            if self._is_in_forward_pass:
                self._watch_new_operations([args, kwargs])  # They are of the enclosing code.
                self._running.append((layer, _is_finite([args, kwargs])))

        def after(module: nn.Module, args: Any, output: Any) -> None:
            if self._is_in_forward_pass:
                self._watch_new_operations(output)
                self._check_output(module, output)

        self.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
        self.enter_context(module.register_forward_hook(after))

    def _forward_backward(
        self, forward_backward: Any, micro_batches: Sequence[Batch], clock: Clock
    ) -> list[Output]:
        self._findings.pop(clock.step - 2, None)
        self._running, self._layers_around_finding = [], []
        for batch in micro_batches:
            for field, value in batch.items():
                if not _holds_only(value, lambda tensor: ~tensor.isnan()):
                    self._note(clock, f"The field {field!r} of the batch already holds a NaN.")
        self._is_in_forward_pass = True
        try:
            return forward_backward(micro_batches, clock)
        finally:
            self._is_in_forward_pass = False

    def _backward(self, backward: Any, loss: Tensor, net: str | None = None) -> None:
        if not _is_finite(loss):
            self._note(self._engine.clock, f"It first appears in {_TASK}, and in no layer.")
        self._watch_new_operations(loss)
        # Activation checkpointing repeats parts of the forward pass in here.
        self._is_in_forward_pass = False
        try:
            backward(loss, net)
        finally:
            self._is_in_forward_pass = True

    def _check_output(self, module: nn.Module, output: Any) -> None:
        clock = self._engine.clock
        layer, had_finite_input = self._running.pop()
        # Attention masks hold -inf on purpose. If it does harm, a later layer turns it into NaN.
        if _holds_only(output, lambda tensor: tensor < math.inf):
            if layer in self._layers_around_finding:  # This layer has masked the value out.
                del self._findings[clock.step]
                self._layers_around_finding = []
            return
        if clock.step in self._findings:
            return
        if not _is_finite(list(module.parameters(recurse=False))):
            cause = "whose weights are not finite"
        elif had_finite_input:
            cause = "whose input was finite"
        else:
            cause = f"whose input from {self._innermost_code()} was not finite either"
        self._note(clock, f"It first appears in the output of {layer}, {cause}.")
        self._layers_around_finding = [name for name, _ in self._running]

    def _watch_new_operations(self, values: Any) -> None:
        """Watch the backward pass of the operations behind `values` that are not yet watched.

        Each is attributed to the innermost code that is running now.
        """
        code = self._innermost_code()
        pending: list[Any] = [tensor.grad_fn for tensor in _float_tensors(values)]
        while pending:
            node = pending.pop()
            # A node without successors accumulates a parameter's gradient, and outlives the step.
            if node is None or not node.next_functions or _IS_WATCHED in node.metadata:
                continue
            node.metadata[_IS_WATCHED] = True
            node.register_hook(functools.partial(self._check_gradients, node.name(), code))
            pending += [successor for successor, _ in node.next_functions]

    def _check_gradients(self, operation: str, code: str, computed: Any, received: Any) -> None:
        if not _is_finite(computed) and _is_finite(received):
            finding = f"It first appears in the backward pass of {code}, in {operation}."
            self._note(self._engine.clock, finding)

    def _innermost_code(self) -> str:
        return self._running[-1][0] if self._running else _TASK

    def _note(self, clock: Clock, finding: str) -> None:
        self._findings.setdefault(clock.step, finding)


def _is_finite(values: Any) -> bool:
    return _holds_only(values, Tensor.isfinite)


def _holds_only(values: Any, is_good: Callable[[Tensor], Tensor]) -> bool:
    """Tell whether every floating-point number in `values` is good. This waits for the GPU."""
    results = [is_good(tensor.detach()).all() for tensor in _float_tensors(values)]
    return all(results)


def _float_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the dense floating-point tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        if value.is_floating_point() and not value.is_sparse:
            # Reading a whole sharded tensor would be a collective, which only this rank joins.
            yield cast(Any, value).to_local() if is_sharded(value) else value
    elif isinstance(value, Mapping | list | tuple):
        items: Iterable[Any] = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from _float_tensors(item)
