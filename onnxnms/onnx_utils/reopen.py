"""Changing the sizes that an exporter fixed, in a network that runs at any."""

import onnx_ir as ir

from onnxnms.onnx_utils.walk import all_values
from onnxnms.spec.layouts import ImageInput

_SYMBOLS = {"B": "batch", "H": "height", "W": "width"}


def with_open_sizes(image: ImageInput) -> ImageInput:
    sizes = zip(image.axes, image.shape, strict=True)
    return image.replace(shape=[_SYMBOLS.get(axis, size) for axis, size in sizes])


def reopen_sizes(graph: ir.Graph, image: ImageInput) -> None:
    """Declare the picture with these sizes, in place, and forget what followed from its own."""
    for value in all_values(graph):
        if value.name == image.name:
            value.shape = ir.Shape(image.shape)
        elif value.producer() is not None and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape)) if value.is_graph_output() else None
