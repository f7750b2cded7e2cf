"""Offering a traced graph as a function that onnxscript and torch's exporter can call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
from onnxscript import FLOAT, INT32

from onnxnms.spec.records import Array

DOMAIN = "onnxnms"
ScriptFunction = onnxscript.OnnxFunction[Any, Any]


class _TracedFunction(ir.Function):
    """An `ir.Function` with what onnxscript asks of the ones that it compiles itself."""

    attrs = ()

    def to_function_proto(self) -> onnx.FunctionProto:
        return ir.serde.serialize_function(self)

    def get_called_functions(self) -> dict[str, ScriptFunction]:
        return {}


def script_function(
    name: str, graph: ir.Graph, run: Callable[[Array, Array], list[Array]]
) -> ScriptFunction:
    """`graph` takes boxes and scores. `run` does its work when Python calls it with arrays."""

    def soft_nms(boxes: FLOAT, scores: FLOAT) -> tuple[INT32, FLOAT, FLOAT, INT32, INT32]:
        given: tuple[Any, Any] = (boxes, scores)  # onnxscript wraps each array in a Tensor
        outputs = run(*(np.asarray(each.value, np.float32) for each in given))
        return tuple(map(onnxscript.tensor.Tensor, outputs))  # type: ignore[return-value]

    traced: Any = _TracedFunction(DOMAIN, name, graph=graph, attributes=[])
    return onnxscript.OnnxFunction(onnxscript.values.Opset(DOMAIN, 1), soft_nms, traced, "", {})
