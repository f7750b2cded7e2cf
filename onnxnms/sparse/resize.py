"""Changing an input size that the exporter fixed, once the decoding and its grids are gone."""

import re

import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.onnx_utils.flow import constant, optional_input
from onnxnms.onnx_utils.scopes import name_of
from onnxnms.onnx_utils.shapes import declare
from onnxnms.onnx_utils.walk import all_values, values_by_name
from onnxnms.runtime import RunError
from onnxnms.sparse.maps import survey
from onnxnms.spec.layouts import Head, ImageInput

_SIZE_KEY = "imgsz"  # in the metadata, where Ultralytics looks the size up


def is_resized(image: ImageInput, size: tuple[int, int] | None) -> bool:
    sides = zip(map(image.size_of, "HW"), size or (), strict=False)
    return any(fixed not in (None, wanted) for fixed, wanted in sides)


def resize(host: ir.Model, maps: Head, size: tuple[int, int]) -> tuple[Head, dict[str, str]]:
    """Return the head, with its maps' sizes left to be measured, and the metadata as it was."""
    old, grid = maps.image, maps.layout.grid
    assert old is not None
    assert grid is not None
    sides = dict(zip("HW", size, strict=True))
    image = old.replace(shape=[sides.get(*pair) for pair in zip(old.axes, old.shape, strict=True)])
    set_input_shape(host.graph, image)

    try:
        run, values = survey(host, image), values_by_name(host.graph)
        strides = tuple(run.stride(values[name]) for name in maps.layout.box.tensors)
        complaint = None if strides == grid.strides else "its maps do not follow the input's size"
    except RunError as error:
        complaint = str(error)
    if complaint:
        step = max(grid.strides)
        remedy = "export it again at that size, or with an open one"
        if any(side % step for side in size):
            remedy = f"give sides that are multiples of {step}"
        raise OnnxNmsError(
            f"the input cannot become {size[0]} x {size[1]}: {_obstacle(host, complaint)}; {remedy}"
        )
    metadata = {key: host.metadata_props[key] for key in host.metadata_props.keys() & {_SIZE_KEY}}
    host.metadata_props.update(dict.fromkeys(metadata, str(list(size))))
    tensors = [spec.replace(shape=(*spec.shape[:2], None, None)) for spec in maps.tensors]
    return maps.replace(tensors=tensors, image=image), metadata


def set_input_shape(graph: ir.Graph, image: ImageInput) -> None:
    """The shapes that the file states further on no longer hold, so they go."""
    for value in all_values(graph):
        if value.is_graph_output() and value.shape is not None:
            value.shape = ir.Shape([value.shape[0], *[None] * (len(value.shape) - 1)])
        elif value.producer() is not None:
            value.shape = None
    declare(graph, {image.name: image.shape})


def _obstacle(host: ir.Model, complaint: str) -> str:
    """A Resize to a constant size runs, and a later node fails. Any other is in the complaint."""
    for node in host.graph:
        if node.op_type == "Resize" and constant(optional_input(node, 3)) is not None:
            return f"the Resize node {name_of(node)!r} holds the old size"
    quoted = re.findall(r"(?:Name:'|Node \()(.+?)(?:'|\) Op)", complaint)
    for node in host.graph:
        if name_of(node) in quoted:
            return f"the {node.op_type} node {name_of(node)!r} does not fit that size"
    return f"{complaint:.300}"
