"""Where anchors lie in the network's picture, and where that picture lies in the host's input."""

import numpy as np

from onnxnms.graph.head.grid import Cells, locate
from onnxnms.graph.head.tables import RawHead
from onnxnms.graph.trace.dsl import INT64, Number, Tensor, constant, vector

PairsByLevel = tuple[tuple[tuple[float, float], ...], ...]  # one for each anchor of a cell


def extent(raw: RawHead, times: int = 1) -> Tensor:
    """The width and height of the network's picture: [2 * times]."""
    return vector(*_network_size(raw)[::-1] * times)


def place_anchors(anchors: Tensor, raw: RawHead) -> tuple[Cells, Tensor]:
    """The cells of anchors [1, n], and each one's point in pixels [2, n]."""
    grid, priors = raw.head.layout.grid, raw.head.layout.priors
    if priors:
        table = constant(np.transpose(priors.table), np.float32)  # [4, N]
        chosen = table.take_columns(anchors.to(INT64), 4)  # [4, n]
        if priors.units == "fractions":
            chosen = chosen * extent(raw, times=2).column()
        point, prior = chosen.split(2)
        return Cells(point, constant([[1], [1]], np.float32), prior), point
    assert grid is not None
    cells = locate(anchors, grid, *_network_size(raw))
    if grid.points:
        cells = cells._replace(place=cells.place + for_each_slot(grid.points, anchors, raw))
    return cells, (cells.place + grid.offset if grid.offset else cells.place) * cells.stride


def for_each_slot(pairs: PairsByLevel, anchors: Tensor, raw: RawHead) -> Tensor:
    """The pair [2, n] of each of anchors [1, n], looked up as its prior would be."""
    grid = raw.head.layout.grid
    assert grid is not None
    holder = grid.model_copy(update={"priors": pairs, "fit_to_input": False})
    return locate(anchors, holder, *_network_size(raw)).prior


def to_input(raw: RawHead) -> tuple[Tensor, Tensor]:
    """The gain [2] and then the shift [2] that undo a host's own resize."""
    own, given = raw.head.layout.own_resize, vector(raw.width, raw.height)
    assert own is not None
    gain = given / extent(raw)
    if own.resize != "stretch":
        gain = gain.max(0) * constant([1, 1], np.float32)
    if own.resize == "letterbox":
        return gain, (given - extent(raw) * gain) * 0.5
    return gain, constant([0, 0], np.float32)


def _network_size(raw: RawHead) -> tuple[Number, Number]:
    own = raw.head.layout.own_resize
    return (float(own.height), float(own.width)) if own else (raw.height, raw.width)
