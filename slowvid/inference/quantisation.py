"""Storing the weights of an ONNX graph in float16 or int8. Its inputs and outputs do not change."""

from typing import Any

import numpy as np
import onnx_ir as ir

# Smaller tensors, such as biases and the weights of norms, gain little and stay in float32.
_MIN_ELEMENTS = 1024
# This many weights of a linear layer's row share one scale.
_BLOCK_SIZE = 128
_RUNTIME_DOMAIN = "com.microsoft"
# With this value of `accuracy_level`, ONNX Runtime multiplies in int8 where the CPU can.
_INT8_ARITHMETIC = 4


def shrink_weights(model: ir.Model, precision: str) -> None:
    """Convert a graph's large float32 weights, in place.

    ONNX Runtime turns them back into float32 as it loads the file, except for the int8 weights of
    linear layers, which it multiplies as they are.

    Args:
        model: The graph.
        precision: "float16" or "int8".
    """
    graph = model.graph
    for weight in list(graph.initializers.values()):
        stored: Any = weight.const_value
        is_large = stored.size >= _MIN_ELEMENTS and len(stored.shape) >= 2
        if stored.dtype != ir.DataType.FLOAT or not is_large:
            continue
        array = stored.numpy()
        if precision == "float16":
            if np.abs(array).max() > np.finfo(np.float16).max:  # Such as an attention mask.
                continue
            _restore_from(graph, weight, array.astype(np.float16))
        elif array.ndim == 2 and all(_is_linear(node, index) for node, index in weight.uses()):
            _quantise_linear_layers(graph, weight, array)
        elif np.isfinite(array).all():
            # A convolution has a scale for each output channel, and an embedding for each row.
            is_kernel = all(node.op_type == "Conv" for node, _ in weight.uses())
            axes = tuple(range(1, array.ndim)) if is_kernel else (-1,)
            _restore_from(graph, weight, *_to_int8(array, axes))
        else:
            continue
        del graph.initializers[weight.name or ""]


def _to_int8(array: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values, and the float32 scales by which to multiply them. `axes` share one."""
    scales = np.abs(array).max(axis=axes, keepdims=True) / np.float32(127)
    scales[scales == 0] = 1
    return np.round(array / scales).clip(-127, 127).astype(np.int8), scales


def _add_weight(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    tensor = ir.tensor(np.ascontiguousarray(array), name=name)
    value = ir.Value(
        name=name, const_value=tensor, shape=ir.Shape(array.shape), type=ir.TensorType(tensor.dtype)
    )
    graph.register_initializer(value)
    return value


def _restore_from(
    graph: ir.Graph, weight: ir.Value, values: np.ndarray, scales: np.ndarray | None = None
) -> None:
    """Let the users of `weight` read `values` in its place, cast to float32 and scaled."""
    small = _add_weight(graph, f"{weight.name}.small", values)
    nodes = [ir.node("Cast", [small], {"to": int(ir.DataType.FLOAT)})]
    if scales is not None:
        scale = _add_weight(graph, f"{weight.name}.scales", scales)
        nodes.append(ir.node("Mul", [nodes[0].outputs[0], scale]))
    for number, node in enumerate(nodes):
        node.name = node.outputs[0].name = f"{weight.name}.restored_{number}"
    graph.insert_before(graph[0], nodes)
    ir.convenience.replace_all_uses_with(weight, nodes[-1].outputs[0])


def _is_linear(node: ir.Node, input_index: int) -> bool:
    return node.op_type == "MatMul" and input_index == 1


def _quantise_linear_layers(graph: ir.Graph, weight: ir.Value, matrix: np.ndarray) -> None:
    """Replace each MatMul with this matrix, inputs x outputs, by ONNX Runtime's MatMulNBits."""
    num_inputs, num_outputs = matrix.shape
    padded = np.pad(matrix.T, ((0, 0), (0, -num_inputs % _BLOCK_SIZE)))
    values, scales = _to_int8(padded.reshape(num_outputs, -1, _BLOCK_SIZE), axes=(2,))
    # The operator takes unsigned values, in which 128 stands for 0.
    unsigned = (values.astype(np.int16) + 128).astype(np.uint8)
    stored = [
        _add_weight(graph, f"{weight.name}.small", unsigned),
        _add_weight(graph, f"{weight.name}.scales", scales.ravel()),
    ]
    attributes = {
        "K": num_inputs,
        "N": num_outputs,
        "bits": 8,
        "block_size": _BLOCK_SIZE,
        "accuracy_level": _INT8_ARITHMETIC,
    }
    graph.opset_imports[_RUNTIME_DOMAIN] = 1
    for old, _ in list(weight.uses()):
        inputs = [old.inputs[0], *stored]
        new = ir.node("MatMulNBits", inputs, attributes, domain=_RUNTIME_DOMAIN, name=old.name)
        ir.convenience.replace_nodes_and_values(
            old.graph or graph, old, [old], [new], old.outputs, new.outputs
        )
