"""The nodes with which an exporter decodes a head's maps, as they were before any quantiser."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxnms.onnx_utils.cut import cut
from onnxnms.onnx_utils.flow import op_of, operand
from onnxnms.sparse.maps import has_quantiser
from onnxnms.spec.layouts import TensorSpec


def float_decoder(
    host: ir.Model, maps: Sequence[TensorSpec], raw_names: Sequence[str]
) -> tuple[ir.Model, bool]:
    """Return the model from the maps to the raw tensors, and whether it was quantised."""
    decoder = cut(host, maps, raw_names)
    is_quantised = has_quantiser(decoder.graph)
    for node in list(decoder.graph):
        if node.op_type == "DequantizeLinear" and op_of(operand(node)) == "QuantizeLinear":
            quantiser = operand(node).producer()
            assert quantiser is not None
            node.replace_input_with(0, operand(quantiser))
            node.resize_inputs(1)
            node.op_type, node.domain = "Identity", ""
            node.attributes.clear()
    return decoder, is_quantised
