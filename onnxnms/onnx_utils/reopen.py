"""Opening the sizes that an exporter fixed, in a network that runs at any."""

import onnx_ir as ir

from onnxnms.onnx_utils.walk import all_values
from onnxnms.spec.layouts import ImageInput

_SYMBOLS = {"B": "batch", "H": "height", "W": "width"}


def reopen_sizes(graph: ir.Graph, image: ImageInput) -> None:
    """Open the picture's batch, height and width in place, and forget what followed from them."""
    for value in all_values(graph):
        if value.name == image.name:
            sizes = zip(image.axes, image.shape, strict=True)
            value.shape = ir.Shape([_SYMBOLS.get(axis, size) for axis, size in sizes])
        elif value.producer() is not None and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape)) if value.is_graph_output() else None
