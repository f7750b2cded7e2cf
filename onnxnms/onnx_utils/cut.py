"""Cutting a part out of a model, so that what is tested is the file's own nodes."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxnms.spec.layouts import TensorSpec


def cut(model: ir.Model, inputs: Sequence[TensorSpec], outputs: Sequence[str]) -> ir.Model:
    """Return what computes `outputs` from `inputs` and whichever of the model's own it needs."""
    names = [*(spec.name for spec in inputs), *(value.name or "" for value in model.graph.inputs)]
    graph = ir.convenience.extract(model.graph, list(dict.fromkeys(names)), outputs)
    for value, spec in zip(graph.inputs, inputs, strict=False):
        value.dtype = ir.DataType.from_numpy(np.dtype(spec.dtype))
        value.shape = ir.Shape(spec.shape)
    for value in list(graph.inputs):
        if not value.uses() and not value.is_graph_output():
            graph.inputs.remove(value)
            graph.initializers.pop(value.name or "", None)
    functions = list(model.functions.values())
    return ir.Model(graph, ir_version=model.ir_version, functions=functions)
