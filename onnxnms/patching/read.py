"""Reading a model, and saying what is wrong with a file that is not one."""

import os
import re
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError

from onnxnms.errors import OnnxNmsError
from onnxnms.files import PathLike
from onnxnms.onnx_utils.walk import external_tensors, weight_bytes

ModelSource = PathLike | onnx.ModelProto

LARGEST_FILE = onnx.checker.MAXIMUM_PROTOBUF  # 2 GB; external data has no limit

# What people pass by mistake, by its first bytes.
_MISTAKES = {
    rb"\Z": "is empty; export or download it again",
    rb"version https://git-lfs": "is a Git LFS pointer, not the model; run `git lfs pull`",
    rb"PK\x03\x04|\x80[\x02-\x05]": (
        "is a PyTorch checkpoint or another archive, not an ONNX model; export it to ONNX first"
    ),
    rb"(?s).{4}TFL3": "is a TensorFlow Lite model; convert it to ONNX first",
    rb"(?s).{4}ORTM": "is in onnxruntime's own format; give the .onnx file that it was made from",
    rb"(?i)\s*<(!doctype|html)": "is a web page, not the model; download the raw file",
    rb"\x89PNG|\xff\xd8\xff": "is a picture; give the .onnx file in this place",
}
_SIGNATURE_LENGTH = 64


def read_model(source: ModelSource) -> ir.Model:
    """Return a private, checked copy of a model. External weights stay on disk."""
    if isinstance(source, onnx.ModelProto):
        model = _deserialised(_copied(source), "the model")
        if external_tensors(model):
            raise OnnxNmsError(
                "the model's weights are in external data that was not loaded; pass its path"
            )
        return model
    if not isinstance(source, str | os.PathLike):
        raise OnnxNmsError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        model = _deserialised(_parsed(path), str(path))
        _attach_external_data(model, path)
    except OSError as error:
        raise OnnxNmsError(
            f"cannot read {error.filename or path}: {error.strerror}; check the path"
        ) from None
    return model


def data_files(model: ir.Model) -> set[Path]:
    """The files that hold a model's external weights."""
    return {Path(tensor.path) for tensor in external_tensors(model)}


def _copied(proto: onnx.ModelProto) -> onnx.ModelProto:
    """onnx-ir wraps a proto's tensors, so renaming one would reach the caller's model."""
    try:
        return onnx.load_from_string(proto.SerializeToString())
    except (DecodeError, EncodeError):
        raise OnnxNmsError(
            "the model is above 2 GB, or nested deeper than protobuf allows; "
            "save it with external data and pass its path"
        ) from None


def _parsed(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_LENGTH)
        for signature, complaint in _MISTAKES.items():
            if re.match(signature, start):
                raise OnnxNmsError(f"{path} {complaint}")
        if not path.is_file():
            raise OnnxNmsError(f"{path} is a pipe or a device; save the model to a file first")
        if path.stat().st_size > LARGEST_FILE:
            raise OnnxNmsError(
                f"{path} is above 2 GB, which no ONNX file can be; "
                "give the .onnx file of an export with external data"
            )
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise _damaged(str(path), "it cannot be parsed") from None


def _deserialised(proto: onnx.ModelProto, name: str) -> ir.Model:
    if not (proto.graph.output and proto.opset_import):
        raise _damaged(name, "it has no opset" if proto.graph.output else "it has no outputs")
    if proto.graph.sparse_initializer:  # onnx-ir would drop them
        raise OnnxNmsError(f"{name} has sparse initializers; export it with dense weights")
    try:
        model = ir.from_proto(proto)
        if not _is_sorted(model.graph):
            model.graph.sort()  # onnxruntime accepts any order, and some converters rely on it
        ir.to_proto(model)  # protobuf reads text that is not UTF-8, but will not write it
        weight_bytes(model)  # fails for a tensor of no known type
    except (ir.serde.SerdeError, TypeError, ValueError) as error:
        raise _damaged(name, f"{_first_cause(error)!s:.200}") from None
    if "ai.onnx" in model.opset_imports:
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
    if "" not in model.opset_imports:
        raise OnnxNmsError(f"{name} uses no standard ONNX operator; give a detector's export")
    return model


def _is_sorted(graph: ir.Graph) -> bool:
    """Raises ValueError if a value that is read comes from nowhere."""
    position = {node: index for index, node in enumerate(graph.all_nodes())}
    reads = [(value, index) for node, index in position.items() for value in node.inputs]
    is_sorted = True
    for value, reader in reads + [(value, len(position)) for value in graph.outputs]:
        if value is None or value.is_graph_input() or value.is_initializer():
            continue
        if (producer := value.producer()) is None:
            raise ValueError(f"nothing computes {value.name!r}")
        is_sorted &= position[producer] < reader
    return is_sorted


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def _damaged(name: str, symptom: str) -> OnnxNmsError:
    return OnnxNmsError(
        f"{name} is cut off, damaged or not an ONNX model ({symptom}); export or download it again"
    )


def _attach_external_data(model: ir.Model, path: Path) -> None:
    folder = path.parent.resolve()
    needed: dict[str, int] = {}
    for tensor in external_tensors(model):
        tensor.base_dir = folder
        location = os.fspath(tensor.location)
        end = (tensor.offset or 0) + (tensor.length or tensor.nbytes)
        needed[location] = max(needed.get(location, 0), end)
    for location, size in needed.items():
        if complaint := _complaint_about(folder, location, size):
            raise OnnxNmsError(f"{path} keeps its weights in {location!r}, which {complaint}")


def _complaint_about(folder: Path, location: str, needed: int) -> str | None:
    data = folder / location
    if "\0" in location or not Path(os.path.normpath(data)).is_relative_to(folder):
        return "lies outside its folder; export it again with the data beside it"
    if not data.is_file():
        return "is missing; put that file beside the model"
    if not data.resolve().is_relative_to(folder) or data.stat().st_nlink > 1:
        return (
            "is a link to a file elsewhere, as in a download cache; "
            "copy the model and its data into one folder (cp -L)"
        )
    if not os.access(data, os.R_OK):
        return "may not be read; change its permissions"
    if (size := data.stat().st_size) < needed:
        return (
            f"has {size} bytes of {needed}; it is cut off or a Git LFS pointer, so fetch it again"
        )
    return None
