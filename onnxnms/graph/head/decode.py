"""From the raw values of a few chosen anchors to scores, corners and keypoints in pixels."""

import numpy as np

from onnxnms.graph.head.grid import Cells, locate
from onnxnms.graph.head.tables import AnchorValues, RawHead
from onnxnms.graph.trace.dsl import END, Number, Tensor, concat, constant, indicator, op, vector
from onnxnms.graph.trace.portable import one_or_nan
from onnxnms.graph.trace.tracing import stage
from onnxnms.spec.layouts import AngleField, Field, KeypointField, Layout, ScoreField

PairsByLevel = tuple[tuple[tuple[float, float], ...], ...]  # one for each anchor of a cell


def activate(values: Tensor, field: Field) -> Tensor:
    if field.activation == "sigmoid":
        values = op.Sigmoid(values) * one_or_nan(values)
    elif field.activation == "clip":  # unlike Clip, this makes NaN of all that is not finite
        values = values / op.Max(values, 1.0) * indicator(values > 0)
    if isinstance(field, AngleField) and (field.offset, field.scale) != (0, 1):
        values = (values + field.offset) * field.scale
    return values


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
    scores = raise_to(scores, field.exponent)
    if layout.labels:  # the one score [h, 1] goes to its label's column
        numbers = constant([range(layout.labels.count)], np.float32)  # [1, C]
        scores = scores * indicator(op.Equal(rows[layout.labels], numbers))
    return scores


def _class_scores(values: Tensor, field: ScoreField) -> Tensor:
    scores = _softmax(values) if field.activation == "softmax" else activate(values, field)
    if field.background == "none":
        return scores
    return scores.part(1, END) if field.background == "first" else scores.part(0, -1)


def box_values(rows: AnchorValues) -> Tensor:
    """All that `decode_corners` reads: [h, channels]. An angle that turns the box comes last."""
    layout = rows.raw.head.layout
    parts = [rows[field] for field in (layout.box, layout.sizes) if field]
    if layout.angles and layout.box.coding == "rotated_distances":
        parts.append(activate(rows[layout.angles], layout.angles))
    return concat(parts, axis=1)


@stage("decode")
def decode_corners(values: Tensor, anchors: Tensor, raw: RawHead) -> Tensor:
    """The `box_values` [n, channels] of anchors [1, n] -> [4, n]: x, y, x, y."""
    corners = _corners_in_network(values, anchors, raw)
    if not raw.head.layout.own_resize:
        return corners
    gain, shift = (op.Concat(pair, pair, axis=0).column() for pair in _to_input(raw))  # [4, 1]
    return corners * gain + shift


def _corners_in_network(values: Tensor, anchors: Tensor, raw: RawHead) -> Tensor:
    field = raw.head.layout.box
    if field.coding == "rotated_distances":
        values, angle = values.part(0, field.width), values.part(field.width, END).row()
    if field.coding != "darknet":
        values = activate(values, field)
    if field.dfl_bins:
        bins = _softmax(values.reshape(-1, field.dfl_bins))  # [4n, bins]
        values = (bins * constant(range(field.dfl_bins), np.float32)).sum(1).reshape(-1, 4)
    values = values.transposed()  # [4, n]
    if field.order == "yx":
        values = op.Gather(values, [1, 0, 3, 2])
    if field.units == "fractions":
        values = values * _extent(raw, times=2).column()
    if field.coding == "corners":
        return values

    first, second = values.split(2)  # each [2, n]
    if field.coding == "centre_size":
        return _around(first, second)
    cells, point = _place_anchors(anchors, raw)
    match field.coding:
        case "distances":
            if field.units != "pixels":
                first, second = first * cells.stride, second * cells.stride
            return op.Concat(point - first, point + second, axis=0)
        case "rotated_distances":
            x, y = ((second - first) * 0.5).split(2)  # each [1, n], from the point to the centre
            cos, sin = op.Cos(angle), op.Sin(angle)
            turned = op.Concat(x * cos - y * sin, x * sin + y * cos, axis=0)
            return _around(point + turned * cells.stride, (first + second) * cells.stride)
        case "cell_offsets":
            return _around(point + first * cells.stride, _exp(second) * cells.stride)
        case "pixel_offsets":
            return _around(point + first, second)
        case "prior_offsets":
            centre = point + first * field.variances[0] * cells.prior
            return _around(centre, _exp(second * field.variances[1]) * cells.prior)
        case "yolo_anchors":
            centre = point + (first * 2 - 0.5) * cells.stride
            return _around(centre, second * second * 4 * cells.prior)
        case "darknet":
            shift = (activate(first, field) - 0.5) * _scale_x_y(anchors, raw) + 0.5
            return _around(point + shift * cells.stride, _exp(second) * cells.prior)


def _scale_x_y(anchors: Tensor, raw: RawHead) -> float | Tensor:
    scales, grid = raw.head.layout.box.scale_x_y, raw.head.layout.grid
    if not isinstance(scales, tuple):
        return scales
    assert grid is not None
    levels = zip(scales, grid.anchor_counts, strict=True)
    return _for_each_slot(tuple(((scale, scale),) * count for scale, count in levels), anchors, raw)


@stage("decode")
def decode_keypoints(
    values: Tensor, anchors: Tensor, field: KeypointField, raw: RawHead, rows: AnchorValues
) -> Tensor:
    """The values [n, P * V] of anchors [1, n] -> [n, P, V]. `rows` holds those anchors' boxes."""
    values = values.reshape(-1, raw.head.keypoint_count, field.values_per_point)
    points = values.part(0, 2, axis=2)  # [n, P, 2]
    if field.order == "yx":
        points = op.Gather(points, [1, 0], axis=2)

    def per_anchor(pair: Tensor) -> Tensor:
        return pair.transposed().reshape(-1, 1, 2)

    if field.coding == "fractions":
        points = points * _extent(raw)
    elif field.coding == "box_fractions":
        low, high = _corners_in_network(box_values(rows), anchors, raw).split(2)  # each [2, n]
        points = per_anchor(low) + points * field.scale * per_anchor(high - low)
    elif field.coding != "pixels":
        cells, point = _place_anchors(anchors, raw)
        points = points * field.scale
        if field.coding == "cell_offsets":
            cell = cells.place + field.offset if field.offset else cells.place
            points = (per_anchor(cell) + points) * per_anchor(cells.stride)
        elif field.coding == "prior_offsets":
            points = per_anchor(point) + points * per_anchor(cells.prior)
        else:
            points = per_anchor(point) + points
    if raw.head.layout.own_resize:
        gain, shift = _to_input(raw)
        points = points * gain + shift
    visible = [activate(values.part(2, 3, axis=2), field)] if field.values_per_point == 3 else []
    return concat([points, *visible], axis=2)


def _extent(raw: RawHead, times: int = 1) -> Tensor:
    """The width and height of the network's picture: [2 * times]."""
    return vector(*_network_size(raw)[::-1] * times)


def _place_anchors(anchors: Tensor, raw: RawHead) -> tuple[Cells, Tensor]:
    """The cells of anchors [1, n], and each one's point in pixels [2, n]."""
    grid, priors = raw.head.layout.grid, raw.head.layout.priors
    if priors:
        table = constant(np.transpose(priors.table), np.float32)  # [4, N]
        chosen = table.take_columns(anchors, 4)  # [4, n]
        if priors.units == "fractions":
            chosen = chosen * _extent(raw, times=2).column()
        point, prior = chosen.split(2)
        return Cells(point, constant([[1], [1]], np.float32), prior), point
    assert grid is not None
    cells = locate(anchors, grid, *_network_size(raw))
    if grid.points:
        cells = cells._replace(place=cells.place + _for_each_slot(grid.points, anchors, raw))
    return cells, (cells.place + grid.offset if grid.offset else cells.place) * cells.stride


def _for_each_slot(pairs: PairsByLevel, anchors: Tensor, raw: RawHead) -> Tensor:
    """The pair [2, n] of each of anchors [1, n], looked up as its prior would be."""
    grid = raw.head.layout.grid
    assert grid is not None
    holder = grid.model_copy(update={"priors": pairs, "fit_to_input": False})
    return locate(anchors, holder, *_network_size(raw)).prior


def _to_input(raw: RawHead) -> tuple[Tensor, Tensor]:
    """The gain [2] and then the shift [2] that undo a host's own resize."""
    own, given = raw.head.layout.own_resize, vector(raw.width, raw.height)
    assert own is not None
    gain = given / _extent(raw)
    if own.resize != "stretch":
        gain = gain.max(0) * constant([1, 1], np.float32)
    if own.resize == "letterbox":
        return gain, (given - _extent(raw) * gain) * 0.5
    return gain, constant([0, 0], np.float32)


def _network_size(raw: RawHead) -> tuple[Number, Number]:
    own = raw.head.layout.own_resize
    return (float(own.height), float(own.width)) if own else (raw.height, raw.width)


def _exp(values: Tensor) -> Tensor:
    return op.Exp(values) * one_or_nan(values)


def _softmax(rows: Tensor) -> Tensor:
    return op.Softmax(rows, axis=1) * one_or_nan((rows - rows.max(1)).sum(1))


def _around(centre: Tensor, size: Tensor) -> Tensor:
    half = size * 0.5
    return op.Concat(centre - half, centre + half, axis=0)
