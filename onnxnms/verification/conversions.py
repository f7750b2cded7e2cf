"""Finding the raw tensors as the tail reads them, behind what converters have put in between."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.spec.layouts import TensorSpec
from onnxnms.spec.manifest import PREFIX

_CONVERSIONS = ("Cast", "QuantizeLinear", "DequantizeLinear")


def with_float32_copies(
    model: ir.Model, tensors: Sequence[TensorSpec]
) -> tuple[ir.Model, dict[str, str]]:
    """Return a model that holds these tensors as float32, and the name of each there.

    Some runtimes compute a float16 model in float32 and round only what they hand out, so the
    tail has read more digits than a float16 output would show.
    """
    names = {spec.name: spec.name for spec in tensors}
    if narrow := [spec for spec in tensors if spec.dtype != "float32"]:
        model = model.clone()
        values = values_by_name(model.graph)
        for spec in narrow:
            names[spec.name] = f"{PREFIX}as_float32/{spec.name}"
            copy = ir.val(names[spec.name], ir.DataType.FLOAT, ir.Shape(spec.shape))
            to = {"to": int(ir.DataType.FLOAT)}
            model.graph.append(ir.node("Cast", [values[spec.name]], to, outputs=[copy]))
    return model, names


def as_the_tail_reads(raw: ir.Value) -> ir.Value:
    """Follow a raw tensor through what a quantiser or a float16 converter has put behind it."""
    found = value = raw
    while len(readers := value.consumers()) == 1 and readers[0].op_type in _CONVERSIONS:
        value = readers[0].outputs[0]
        if readers[0].op_type != "QuantizeLinear" and not value.is_graph_output():
            found = value
    return found
