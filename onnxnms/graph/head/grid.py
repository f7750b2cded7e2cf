"""Where an anchor lies, worked out from its number: no grid is stored or built."""

import math
from typing import NamedTuple

import numpy as np

from onnxnms.graph.trace.dsl import INT64, Number, Tensor, constant, divide, indicator, op, vector
from onnxnms.spec.layouts import Grid


class Cells(NamedTuple):
    """For n anchors, with x in the first row and y in the second."""

    place: Tensor  # [2, n]
    stride: Tensor  # [2, n]
    prior: Tensor  # [2, n]


def locate(anchors: Tensor, grid: Grid, height: Number, width: Number) -> Cells:
    """anchors: float [1, n]."""
    levels: list[Number] = []
    starts: list[Number] = [0.0]
    for level, (stride, per_cell) in enumerate(zip(grid.strides, grid.anchor_counts, strict=True)):
        rows, columns = _whole(height / stride, grid), _whole(width / stride, grid)
        steps = (width / columns, height / rows) if grid.fit_to_input else (stride, stride)
        period = per_cell if grid.order == "cell" else rows * columns
        levels += [starts[-1], period, columns, sum(grid.anchor_counts[:level]), *steps]
        starts.append(starts[-1] + rows * columns * per_cell)

    is_past = indicator(anchors > vector(*starts[1:]).column() - 0.5)  # [levels, n]
    table = vector(*levels).reshape(len(grid.strides), 6).transposed()  # [6, levels]
    of_level = _columns(table, is_past.sum(0), rows=6)  # [6, n]
    start, period, columns, first_prior = of_level.part(0, 4, axis=0).split(4)

    cell = anchors - start
    slot = cell * 0.0
    if set(grid.anchor_counts) != {1}:
        quotient, remainder = divide(cell, period)
        cell, slot = (quotient, remainder) if grid.order == "cell" else (remainder, quotient)
    y, x = divide(cell, columns)

    sizes = [size for level in grid.priors or () for size in level] or [(1.0, 1.0)]
    priors = constant(np.transpose(sizes), np.float32)  # [2, priors of all levels]
    if grid.fit_to_input:
        priors = op.Min(priors, vector(width, height).column())
    prior = _columns(priors, first_prior + slot, rows=2) if grid.priors else priors
    return Cells(op.Concat(x, y, axis=0), of_level.part(4, 6, axis=0), prior)


def _columns(table: Tensor, numbers: Tensor, rows: int) -> Tensor:
    """[rows, L] at float numbers [1, n] -> [rows, n]."""
    return table.take_columns(numbers.to(INT64), rows)


def _whole(cells: Number, grid: Grid) -> Number:
    if isinstance(cells, Tensor):
        return op.Ceil(cells) if grid.rounding == "up" else op.Floor(cells)
    return float(math.ceil(cells) if grid.rounding == "up" else math.floor(cells))
