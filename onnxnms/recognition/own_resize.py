"""Finding out whether a host resizes its input, and to what."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxnms.spec.layouts import ImageInput, OwnResize
from onnxnms.spec.records import Array

_MOST_CHANNELS = 4
_WIDEST_KERNEL = 7  # a Pad that adds less belongs to the first convolution


def resizing_steps(graph: ir.Graph, image: ImageInput) -> list[str]:
    """The result of the last Resize before any convolution, then that of a Pad which follows it."""
    pictures = {value for value in graph.inputs if value.name == image.name}
    features: set[ir.Value] = set()  # all that follows a learnt layer
    steps: list[str] = []
    for node in graph:
        if "Conv" in node.op_type or node.op_type == "MatMul" or features & set(node.inputs):
            features.update(node.outputs)
        elif pictures & set(node.inputs) and node.op_type != "Shape":
            pictures.update(node.outputs)
            if node.op_type in ("Resize", "Upsample") or (node.op_type == "Pad" and steps):
                steps = [*steps[: node.op_type == "Pad"], node.outputs[0].name or ""]
    return steps


def measure_resize(steps: Sequence[str], runs: Sequence[Mapping[str, Array]]) -> OwnResize | None:
    """What the steps make of every input, judged by runs at several sizes. None if that varies."""
    resized, padded = ([_sides(run[name]) for run in runs] for name in (steps[0], steps[-1]))
    if len(resized[0]) != 2 or len(padded[0]) != 2:
        return None
    if len(set(resized)) == 1 and np.subtract(padded[0], resized[0]).max() < _WIDEST_KERNEL:
        return OwnResize(height=resized[0][0], width=resized[0][1])
    if len(set(padded)) > 1:
        return None
    is_centred = any(_starts_with_padding(run[steps[-1]]) for run in runs)
    return OwnResize(
        height=padded[0][0], width=padded[0][1], resize="letterbox" if is_centred else "pad"
    )


def _sides(picture: Array) -> tuple[int, ...]:
    """The height and the width, whatever the order of the axes."""
    return tuple(size for size in picture.shape if size > _MOST_CHANNELS)[-2:]


def _starts_with_padding(picture: Array) -> bool:
    long_axes = [axis for axis, size in enumerate(picture.shape) if size > _MOST_CHANNELS][-2:]
    plane = picture[tuple(slice(None) if a in long_axes else 0 for a in range(picture.ndim))]
    return bool(np.ptp(plane[0]) == 0 or np.ptp(plane[:, 0]) == 0)
