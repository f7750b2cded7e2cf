"""`onnxnms.inspect`."""

import os
from collections.abc import Iterator
from typing import Any

from onnxnms.errors import strictly
from onnxnms.files import PathLike, check_writable
from onnxnms.patching.read import ModelSource, data_files, read_model
from onnxnms.runtime.inputs import Sources, list_sources
from onnxnms.workflows.inspect import inspect_model, with_layout_written
from onnxnms.workflows.inspection import Inspection


def inspect(
    model: ModelSource,
    images: Sources = (),
    *,
    layout: PathLike | None = None,
    anchors: Any = None,
    write_layout: PathLike | None = None,
    strict: bool = False,
) -> Inspection:
    """Say what a model is, and what to do with it. A model that `patch` would refuse is no error.

    Args:
        model: A path or an `onnx.ModelProto`, patched or not.
        images: Photos to check the layout on, as for `verify`.
        layout: A family's name or a TOML file, to try in place of the recognised layout.
        anchors: As for `patch`.
        write_layout: A file to write the layout to as TOML or, if none is recognised, a draft.
        strict: Refuse where there would be a warning that the layout may be wrong.

    Raises:
        OnnxNmsError: The file is no ONNX model, or `layout` or `anchors` do not fit it.
    """
    host = read_model(model)
    path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    images = list(images) if isinstance(images, Iterator) else images
    photos = [source for _, source in list_sources(images)]
    if write_layout is not None:
        check_writable(write_layout, inputs=(path, *photos, *data_files(host)))
    with strictly(strict):
        found = inspect_model(host, path or "MODEL", layout, anchors, images)
    return (
        found if write_layout is None else with_layout_written(found, path or "MODEL", write_layout)
    )
