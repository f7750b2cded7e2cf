"""Sessions for a model after a converter has rounded its constants to float16."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import onnx_ir as ir

from onnxnms.onnx_utils.scopes import required_inputs
from onnxnms.runtime import Session, adapters


def through_openvino(model: ir.Model, folder: Path) -> Session:
    """As after `ovc model.onnx`, which compresses constants unless told not to."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules.setdefault("openvino_telemetry", None)
    openvino = importlib.import_module("openvino")
    path = _saved(model, folder)
    openvino.save_model(openvino.convert_model(path), converted := f"{path}.xml")
    return _session(model, adapters.load_openvino(openvino, converted, *_names(model), 1))


def through_mnn(model: ir.Model, folder: Path) -> Session:
    """As after `mnnconvert --fp16`."""
    mnn, path = importlib.import_module("MNN"), _saved(model, folder)
    return _session(model, adapters.load_mnn(mnn, path, *_names(model), 1, flags=["--fp16"]))


def _saved(model: ir.Model, folder: Path) -> str:
    path = Path(tempfile.mkdtemp(dir=folder), "model.onnx")
    ir.save(model, path)
    return str(path)


def _names(model: ir.Model) -> tuple[list[str], list[str]]:
    inputs, outputs = required_inputs(model.graph), model.graph.outputs
    return [value.name for value in inputs], [value.name for value in outputs]


def _session(model: ir.Model, loaded: adapters.Loaded) -> Session:
    _, outputs = _names(model)
    return lambda feeds: dict(zip(outputs, loaded.run(dict(feeds)), strict=True))
