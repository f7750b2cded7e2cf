"""One way to run a model, whatever the runtime."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.onnx_utils.walk import external_tensors
from onnxnms.runtime.contract import Session
from onnxnms.runtime.isolated import IsolatedSession
from onnxnms.runtime.ort import open_onnxruntime

# Each is installed by the extra of the same name, which brings this module.
_OPTIONAL_MODULES = {"openvino": "openvino", "opencv": "cv2", "tract": "tract", "mnn": "MNN"}
RUNTIMES = ("onnxruntime", *_OPTIONAL_MODULES)


def open_session(
    model: ir.Model,
    *,
    expose: Sequence[str] = (),
    threads: int | None = None,
    runtime: str = "onnxruntime",
    provider: str | None = None,
) -> Session:
    """Load a model, leaving external weights on disk. `expose` names more values to return.

    A runtime or provider that is not there raises OnnxNmsError, and a model that it cannot load or
    run raises RunError.
    """
    runtime = _installed(runtime)
    if provider is not None and runtime != "onnxruntime":
        raise OnnxNmsError(f"provider goes with onnxruntime, not with {runtime}; leave it out")
    proto, weights = with_outputs(model, expose), external_tensors(model)
    if runtime == "onnxruntime":
        folder = Path(weights[0].base_dir) if weights else None
        return open_onnxruntime(proto, folder, threads, provider)
    data_files = {str(tensor.location): Path(tensor.path) for tensor in weights}
    return IsolatedSession(runtime, proto, data_files, threads)


def _installed(runtime: str) -> str:
    name = str(runtime).lower()
    if name not in RUNTIMES:
        raise OnnxNmsError(f"there is no runtime {runtime!r}; choose from {', '.join(RUNTIMES)}")
    if name in _OPTIONAL_MODULES and not find_spec(_OPTIONAL_MODULES[name]):
        raise OnnxNmsError(
            f"{name} is not installed; add the extra with "
            f'`pip install ".[{name}]"` in the onnxnms checkout'
        )
    return name


def with_outputs(model: ir.Model, names: Sequence[str]) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    present = {output.name for output in proto.graph.output}
    described = {value.name: value for value in (*proto.graph.input, *proto.graph.value_info)}
    proto.graph.output.extend(
        described.get(name, onnx.ValueInfoProto(name=name))
        for name in dict.fromkeys(names)
        if name not in present
    )
    return proto
