"""The ONNX checker, holding a patch only to the errors that it adds."""

import onnx
import onnx_ir as ir

from onnxnms.errors import VerificationError

_LARGEST_SHAPE_CONSTANT = 1024  # bytes; shape inference may read a tensor as small as this


def check_patched(patched: ir.Model, host: ir.Model | None = None) -> None:
    """Some published detectors fail the checker and still run, so their faults are let be."""
    complaint = _complaint(patched)
    if complaint and (host is None or not _complaint(host)):
        raise VerificationError(
            f"the result fails the ONNX checker, which is a fault in onnxnms: {complaint:.300}"
        )


def _complaint(model: ir.Model) -> str | None:
    try:
        onnx.checker.check_model(ir.to_proto(_without_weights(model)), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return None


def _without_weights(model: ir.Model) -> ir.Model:
    """A copy with its large weights as inputs, since the checker takes at most 2 GB."""
    light = model.clone()
    graph = light.graph
    for name, value in list(graph.initializers.items()):
        weights = value.const_value
        if weights is not None and weights.nbytes > _LARGEST_SHAPE_CONSTANT:
            del graph.initializers[name]
            value.const_value = None
            value.dtype, value.shape = weights.dtype, ir.Shape(weights.shape.numpy())
            if not value.is_graph_input():
                graph.inputs.append(value)
    return ir.external_data.load_to_model(light)
