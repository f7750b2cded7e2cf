"""A model of one node, for the tests of how sessions open."""

import numpy as np
import onnx.parser
import onnx_ir as ir
import pytest

from onnxnms import OnnxNmsError
from onnxnms.runtime import RunError, open_session

X = {"x": np.float32([[1, 2]])}


def small_model(body="y = Mul(x, gain)"):
    return ir.from_proto(
        onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["": 17]>
            small (float[1, 2] x, float[1] gain = {{3.0}}) => (float[1, 2] y) {{ {body} }}""")
    )


def refusal(**choices):
    """The message of an error that is not the model's fault."""
    with pytest.raises(OnnxNmsError) as caught:
        open_session(small_model(), **choices)
    assert not isinstance(caught.value, RunError)
    return str(caught.value)
