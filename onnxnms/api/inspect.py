"""`onnxnms.inspect`."""

import os
from typing import Any

from onnxnms.files import PathLike, check_writable
from onnxnms.patching.read import ModelSource, data_files, read_model
from onnxnms.workflows.inspect import inspect_model, with_layout_written
from onnxnms.workflows.inspection import Inspection


def inspect(
    model: ModelSource,
    *,
    layout: PathLike | None = None,
    anchors: Any = None,
    write_layout: PathLike | None = None,
) -> Inspection:
    """Say what a model is, and what to do with it. A model that `patch` would refuse is no error.

    Args:
        model: A path or an `onnx.ModelProto`, patched or not.
        layout: A family's name or a TOML file, to try in place of the recognised layout.
        anchors: As for `patch`.
        write_layout: A file to write the layout to as TOML or, if none is recognised, a draft.

    Raises:
        OnnxNmsError: The file is no ONNX model, or `layout` or `anchors` do not fit it.
    """
    host = read_model(model)
    path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    if write_layout is not None:
        check_writable(write_layout, inputs=(path, *data_files(host)))
    found = inspect_model(host, path or "MODEL", layout, anchors)
    return (
        found if write_layout is None else with_layout_written(found, path or "MODEL", write_layout)
    )
