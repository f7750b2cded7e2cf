"""Writing a model as one file, or as a graph with its weights beside it."""

import secrets
import shutil
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.files import check_writable, replacing
from onnxnms.onnx_utils.walk import weight_bytes
from onnxnms.patching.read import LARGEST_FILE

_SMALLEST_EXTERNAL = 1024  # bytes; runtimes need shapes and axes inside the graph's file
_ROOM_FOR_THE_GRAPH = 2**24


def whole_proto(model: ir.Model) -> onnx.ModelProto:
    """Return the model with all its weights in memory."""
    return ir.to_proto(ir.external_data.load_to_model(model.clone()))


def check_fits_one_file(model: ir.Model, remedy: str) -> None:
    weights = weight_bytes(model)
    if weights + _ROOM_FOR_THE_GRAPH > LARGEST_FILE:
        raise OnnxNmsError(
            f"the model's weights take {weights / 2**30:.1f} GB, and a model in one piece "
            f"holds at most 2; {remedy}"
        )


def check_destination(path: Path, external_data: bool, inputs: Collection[object]) -> None:
    check_writable(path, inputs=inputs)
    if external_data:
        check_writable(data_path(path), inputs=inputs)


def write_model(model: ir.Model, path: Path, external_data: bool) -> Path | None:
    """Return the data file, if there is one.

    Two files cannot be replaced in one step, and an old graph would load new weights without a
    word. So an old graph first gives way to a copy of the new model whose weights have a name of
    their own. Whenever the work stops, `path` is a whole model, old or new.
    """
    if not external_data:
        with replacing(path) as temporary:
            temporary.write_bytes(whole_proto(model).SerializeToString())
        return None
    final, interim = data_path(path), path.with_name(f"{path.name}.{secrets.token_hex(4)}.data")
    with ExitStack() as renames:  # which happen last first, and only once all is written
        for data in (final, interim) if path.exists() else (final,):
            graph_file = renames.enter_context(replacing(path))
            ir.save(model, graph_file, "protobuf", data.name, _SMALLEST_EXTERNAL)
            shutil.move(graph_file.with_name(data.name), renames.enter_context(replacing(data)))
    interim.unlink(missing_ok=True)
    return final


def data_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")
