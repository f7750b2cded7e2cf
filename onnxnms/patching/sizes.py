"""Fixing the sizes that a host leaves open, and opening them again."""

from collections.abc import Mapping

import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.onnx_utils.flow import ancestors
from onnxnms.onnx_utils.scopes import required_inputs
from onnxnms.onnx_utils.shapes import declare, declared_shape
from onnxnms.onnx_utils.walk import all_values
from onnxnms.spec.layouts import ImageInput

_AXIS_NAMES = {"B": "batch size", "H": "height", "W": "width"}
# What these return may have another shape for each picture.
_DATA_DEPENDENT = {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"}


def fix_inputs(graph: ir.Graph, image: ImageInput, wanted: Mapping[str, int]) -> ImageInput:
    """Give some of the axes B, H and W a size, in every input that has them."""
    for axis, size in wanted.items():
        if image.size_of(axis) not in (None, size):
            raise OnnxNmsError(
                f"the model's {_AXIS_NAMES[axis]} is fixed at {image.size_of(axis)}, so it cannot "
                f"become {size}; export it again at that size, or with an open one"
            )
    axes = list(zip(image.axes, image.shape, strict=True))
    symbols = {
        size: wanted[axis] for axis, size in axes if axis in wanted and isinstance(size, str)
    }
    for value in (*required_inputs(graph), *graph.outputs):
        if sizes := list(declared_shape(value)):
            # Exporters reuse "height" for an output's own maps, so there only the batch is trusted.
            count = len(sizes) if value.is_graph_input() else int(image.axes[0] == "B")
            sizes[:count] = [symbols.get(s, s) if isinstance(s, str) else s for s in sizes[:count]]
            if value.is_graph_input() and sizes[0] is None:
                sizes[0] = wanted.get("B")
            value.shape = ir.Shape(sizes)
    fixed_image = image.replace(shape=[wanted.get(axis, size) for axis, size in axes])
    declare(graph, {image.name: fixed_image.shape})
    _forget_open_shapes(graph)
    return fixed_image


def outputs_of_steady_shape(graph: ir.Graph) -> set[str]:
    """The outputs whose shape follows from the inputs' shapes alone."""
    return {
        output.name or ""
        for output in graph.outputs
        if not any(node.op_type in _DATA_DEPENDENT for node in ancestors([output]))
    }


def _forget_open_shapes(graph: ir.Graph) -> None:
    """Runtimes infer inner shapes themselves, and some fail on a symbol that no input has."""
    for value in all_values(graph):
        is_inner = value.producer() is not None and not value.is_graph_output()
        if is_inner and value.shape is not None and value.shape.is_dynamic():
            value.shape = None
