"""From the raw values of a few chosen anchors to scores, corners and keypoints in pixels."""

import numpy as np

from onnxnms.graph.head.grid import Cells, locate
from onnxnms.graph.head.tables import AnchorValues, RawHead
from onnxnms.graph.trace.dsl import END, Tensor, concat, constant, indicator, op, vector
from onnxnms.graph.trace.portable import one_or_nan
from onnxnms.graph.trace.tracing import stage
from onnxnms.spec.layouts import Field, KeypointField, Layout, ScoreField


def activate(values: Tensor, field: Field) -> Tensor:
    return op.Sigmoid(values) * one_or_nan(values) if field.activation == "sigmoid" else values


def raise_to(scores: Tensor, exponent: float) -> Tensor:
    if exponent == 1:
        return scores
    return op.Sqrt(op.Relu(scores)) if exponent == 0.5 else op.Pow(op.Relu(scores), exponent)


def class_channels(layout: Layout, class_count: int) -> tuple[int, int]:
    """Where the classes lie in the scores' table, without the background."""
    field = layout.scores
    start = (field.channels[0] if field.channels else 0) + (field.background == "first")
    return start, start + class_count


@stage("decode")
def decode_scores(rows: AnchorValues) -> Tensor:
    """-> [h, C]."""
    layout = rows.raw.head.layout
    field = layout.scores
    scores = _class_scores(rows[field], field)
    if layout.objectness:
        if field.activation == "none":
            scores = scores / op.Max(scores, 1.0)  # at most 1, but NaN for inf, which is dropped
        objectness = activate(rows[layout.objectness], layout.objectness)  # [h, 1]
        scores = scores * (objectness * indicator(objectness > 0))
    return raise_to(scores, field.exponent)


def _class_scores(values: Tensor, field: ScoreField) -> Tensor:
    scores = _softmax(values) if field.activation == "softmax" else activate(values, field)
    if field.background == "none":
        return scores
    return scores.part(1, END) if field.background == "first" else scores.part(0, -1)


@stage("decode")
def decode_corners(values: Tensor, anchors: Tensor, raw: RawHead) -> Tensor:
    """The box values [n, channels] of float anchors [1, n] -> [4, n]: x, y, x, y."""
    field = raw.head.layout.box
    values = activate(values, field)
    if field.dfl_bins:
        bins = _softmax(values.reshape(-1, field.dfl_bins))  # [4n, bins]
        values = (bins * constant(range(field.dfl_bins), np.float32)).sum(1).reshape(-1, 4)
    values = values.transposed()  # [4, n]
    if field.order == "yx":
        values = op.Gather(values, [1, 0, 3, 2])
    if field.units == "fractions":
        values = values * vector(raw.width, raw.height, raw.width, raw.height).column()
    if field.coding == "corners":
        return values

    first, second = values.split(2)  # each [2, n]
    if field.coding == "centre_size":
        return _around(first, second)
    cells, point = _cells(anchors, raw)
    match field.coding:
        case "distances":
            if field.units != "pixels":
                first, second = first * cells.stride, second * cells.stride
            return op.Concat(point - first, point + second, axis=0)
        case "cell_offsets":
            return _around(point + first * cells.stride, _exp(second) * cells.stride)
        case "prior_offsets":
            centre = point + first * field.variances[0] * cells.prior
            return _around(centre, _exp(second * field.variances[1]) * cells.prior)
        case "yolo_anchors":
            centre = point + (first * 2 - 0.5) * cells.stride
            return _around(centre, second * second * 4 * cells.prior)


@stage("decode")
def decode_keypoints(values: Tensor, anchors: Tensor, field: KeypointField, raw: RawHead) -> Tensor:
    """The values [n, P * V] of float anchors [1, n] -> [n, P, V]."""
    values = values.reshape(-1, raw.head.keypoint_count, field.values_per_point)
    points = values.part(0, 2, axis=2)  # [n, P, 2]

    def per_anchor(pair: Tensor) -> Tensor:
        return pair.transposed().reshape(-1, 1, 2)

    if field.coding == "fractions":
        points = points * vector(raw.width, raw.height)
    elif field.coding == "cell_offsets":
        cells, _ = _cells(anchors, raw)
        points = (per_anchor(cells.place) + points * field.scale) * per_anchor(cells.stride)
    elif field.coding == "prior_offsets":
        cells, point = _cells(anchors, raw)
        points = per_anchor(point) + points * field.scale * per_anchor(cells.prior)
    visible = [activate(values.part(2, 3, axis=2), field)] if field.values_per_point == 3 else []
    return concat([points, *visible], axis=2)


def _cells(anchors: Tensor, raw: RawHead) -> tuple[Cells, Tensor]:
    """The anchors' cells, and each one's point in pixels [2, n]."""
    grid = raw.head.layout.grid
    assert grid is not None
    cells = locate(anchors, grid, raw.height, raw.width)
    return cells, (cells.place + grid.offset if grid.offset else cells.place) * cells.stride


def _exp(values: Tensor) -> Tensor:
    return op.Exp(values) * one_or_nan(values)


def _softmax(rows: Tensor) -> Tensor:
    return op.Softmax(rows, axis=1) * one_or_nan((rows - rows.max(1)).sum(1))


def _around(centre: Tensor, size: Tensor) -> Tensor:
    half = size * 0.5
    return op.Concat(centre - half, centre + half, axis=0)
