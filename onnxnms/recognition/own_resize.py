"""Finding out whether a host resizes its input, and to what."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxnms.spec.layouts import ImageInput, OwnResize
from onnxnms.spec.records import Array

_MOST_CHANNELS = 4
_WIDEST_KERNEL = 7  # a Pad that adds less belongs to the first convolution


class ResizeSteps(NamedTuple):
    """The names of the picture around the last Resize before any convolution."""

    before: str
    resized: str
    padded: str  # by a Pad that follows, else the same as `resized`


def find_resize(graph: ir.Graph, image: ImageInput) -> ResizeSteps | None:
    pictures = {value for value in graph.inputs if value.name == image.name}
    features: set[ir.Value] = set()  # all that follows a learnt layer
    steps = None
    for node in graph:
        if "Conv" in node.op_type or node.op_type == "MatMul" or features & set(node.inputs):
            features.update(node.outputs)
        elif pictures & set(node.inputs) and node.op_type != "Shape":
            pictures.update(node.outputs)
            source, result = node.inputs[0], node.outputs[0].name or ""
            if node.op_type in ("Resize", "Upsample") and source in pictures:
                steps = ResizeSteps(source.name or "", result, result)
            elif node.op_type == "Pad" and steps and steps.padded == steps.resized:
                steps = steps._replace(padded=result)
    return steps


def measure_resize(
    steps: ResizeSteps, image: str, runs: Sequence[Mapping[str, Array]]
) -> OwnResize | None:
    """What the steps make of every input, judged by runs at two sizes. None if that varies."""
    fed, before, resized, padded = ([_sides(run[name]) for run in runs] for name in (image, *steps))
    if {len(sides) for sides in (*before, *resized, *padded)} != {2}:
        return None
    if np.less(before, fed).any():  # it was cropped
        return None
    keeps_aspect = len(set(resized)) > 1 or np.subtract(padded, resized).max() >= _WIDEST_KERNEL
    if not keeps_aspect and before == fed:
        return OwnResize(height=resized[0][0], width=resized[0][1])
    name, sizes = (steps.padded, padded) if keeps_aspect else (steps.resized, resized)
    if len(set(sizes)) > 1:
        return None
    is_centred = any(_starts_with_padding(run[name]) for run in runs)
    return OwnResize(
        height=sizes[0][0], width=sizes[0][1], resize="letterbox" if is_centred else "pad"
    )


def _long_axes(picture: Array) -> list[int]:
    """Those of the height and the width, whatever the order of the axes."""
    return [axis for axis, size in enumerate(picture.shape) if size > _MOST_CHANNELS][-2:]


def _sides(picture: Array) -> tuple[int, ...]:
    return tuple(picture.shape[axis] for axis in _long_axes(picture))


def _starts_with_padding(picture: Array) -> bool:
    axes = _long_axes(picture)
    plane = picture[tuple(slice(None) if axis in axes else 0 for axis in range(picture.ndim))]
    return bool(np.allclose(plane[0], plane[0, 0]) or np.allclose(plane[:, 0], plane[0, 0]))
