"""Where an anchor lies, worked out from its number: no grid is stored or built."""

import math
from typing import NamedTuple

import numpy as np

from onnxnms.graph.trace.dsl import (
    FLOAT,
    INT64,
    Length,
    Number,
    Tensor,
    as_float,
    constant,
    indicator,
    op,
    sizes_of,
    vector,
)
from onnxnms.graph.trace.integers import divide
from onnxnms.spec.layouts import Grid


class Cells(NamedTuple):
    """For n anchors, with x in the first row and y in the second."""

    place: Tensor  # [2, n]
    stride: Tensor  # [2, n]
    prior: Tensor  # [2, n]


def locate(anchors: Tensor, grid: Grid, height: Number, width: Number) -> Cells:
    """anchors: int64 [1, n].

    Within its level, an anchor's number has three digits: the row, the column and the slot in the
    cell. In the order `plane` the slot comes first.
    """
    levels: list[Length] = []  # its start, what the first two digits count, and its first prior
    strides: list[Number] = []
    starts: list[Length] = [0]
    by_cell = grid.order == "cell" or set(grid.anchor_counts) == {1}
    for level, (stride, per_cell) in enumerate(zip(grid.strides, grid.anchor_counts, strict=True)):
        rows, columns = _whole(height / stride, grid), _whole(width / stride, grid)
        worths = (columns * per_cell, per_cell) if by_cell else (rows * columns, columns)
        levels += [starts[-1], *worths, sum(grid.anchor_counts[:level])]
        fitted = grid.fit_to_input
        strides += (width / as_float(columns), height / as_float(rows)) if fitted else [stride] * 2
        starts.append(starts[-1] + rows * columns * per_cell)

    anchors = anchors.to(INT64)
    is_past = indicator(anchors > sizes_of(*starts[1:]).column() - 1)  # [levels, n]
    own_level = is_past.sum(0).to(INT64)  # [1, n]
    table = sizes_of(*levels).reshape(-1, 4).transposed()  # [4, levels]
    start, first_worth, second_worth, first_prior = table.take_columns(own_level, 4).split(4)

    bound = _digit_bound(grid, height, width)
    y, x = divide(anchors - start, first_worth, bound)
    if set(grid.anchor_counts) != {1}:
        digits = (y, *divide(x, second_worth, bound))
        y, x, slot = digits if by_cell else (*digits[1:], digits[0])
        first_prior = first_prior + slot

    sizes = [size for level in grid.priors or () for size in level] or [(1.0, 1.0)]
    priors = constant(np.transpose(sizes), np.float32)  # [2, priors of all levels]
    if grid.fit_to_input:
        priors = op.Min(priors, vector(width, height).column())
    return Cells(
        op.Concat(x, y, axis=0).to(FLOAT),
        vector(*strides).reshape(-1, 2).transposed().take_columns(own_level, 2),
        priors.take_columns(first_prior, 2) if grid.priors else priors,
    )


def _whole(cells: Number, grid: Grid) -> Length:
    if isinstance(cells, Tensor):
        return (op.Ceil(cells) if grid.rounding == "up" else op.Floor(cells)).to(INT64)
    return math.ceil(cells) if grid.rounding == "up" else math.floor(cells)


def _digit_bound(grid: Grid, height: Number, width: Number) -> int | None:
    if isinstance(height, Tensor) or isinstance(width, Tensor):
        return None
    return max(math.ceil(max(height, width) / min(grid.strides)), *grid.anchor_counts)
