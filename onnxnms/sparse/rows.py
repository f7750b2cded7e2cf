"""Running one level's branches on a list of cells, with a row of channels for each cell.

A convolution becomes a Gather of each cell's neighbours and a Gemm with the same weights. Every
layer runs once on each cell that the next one reads, however many candidates lie near it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxnms.graph.trace.dsl import (
    FLOAT,
    Length,
    Tensor,
    call,
    constant,
    op,
    positions_of,
    sizes_of,
    top,
)
from onnxnms.onnx_utils.flow import operand, optional_input
from onnxnms.sparse.branches import Branches, static_cells, window
from onnxnms.sparse.maps import Survey
from onnxnms.spec.options import Options

Lend = Callable[[ir.Value], Tensor]  # a value of the host's, for use in the traced graph


class Extent(NamedTuple):
    """Of one level. Its cells are numbered image by image, and row by row."""

    images: Length
    height: Length
    width: Length

    @property
    def cells(self) -> Length:
        return self.images * self.height * self.width


class Rows:
    def __init__(
        self,
        branches: Branches,
        chosen: Tensor,
        extent: Extent,
        options: Options,
        run: Survey,
        lend: Lend,
    ) -> None:
        """chosen: [B, 1, H, W], 1 in the cells that hold a candidate and else 0."""
        self._reach, self._chosen, self._extent = branches.reach, chosen, extent
        self._options, self._run, self._lend = options, run, lend
        self.cells, self._places = functools.cache(self._cells), functools.cache(self._find_places)
        # A frame around each map, so that a neighbour outside it is no cell of another row.
        self._margin = max(branches.reach.values())
        self._framed = Extent(extent.images, *(side + 2 * self._margin for side in extent[1:]))
        self._rows: dict[ir.Value, Tensor] = {}  # each [n, C, 1, 1], which broadcasts as a map does
        for node in branches.nodes:
            compute = self._convolve if node.op_type == "Conv" else self._repeat
            self._rows[node.outputs[0]] = compute(node, self._reach[node.outputs[0]])

    def at(self, value: ir.Value, reach: int = 0) -> Tensor:
        """A map's values in the cells within `reach` of a candidate: float32 [n, C]."""
        if value not in self._rows:
            return self._picked(value, self.cells(reach))
        if self._reach[value] == reach:
            return self._rows[value].reshape(-1, self._channels(value))
        return self._around(value, reach, [0], [0]).reshape(-1, self._channels(value))

    def _cells(self, reach: int) -> Tensor:
        """-> int64 [n]. The static form fills its fixed number with cells that nothing reads."""
        needed = widened(self._chosen, reach)
        if not self._options.static:
            return positions_of(needed > 0).flat()
        count = self._extent.images * static_cells(self._options, reach)
        return top(needed.row(), count)[1].flat()

    def _find_places(self, reach: int | None) -> Tensor:
        """The numbers in the framed map of the cells within `reach`, or of all: int64 [n]."""
        if reach is not None:
            return op.Gather(self._places(None), self.cells(reach))
        margin, (_, height, width) = self._margin, self._extent
        places = numbers(self._framed.cells).reshape(*self._framed)
        return places.part(margin, height + margin, 1).part(margin, width + margin, 2).flat()

    def _around(self, value: ir.Value, reach: int, ys: list[int], xs: list[int]) -> Tensor:
        """Each cell's neighbours, with zeros outside the map: [n, len(ys) * len(xs), C]."""
        if value not in self._rows and self._options.static:  # its candidates may need every cell
            rows, places = as_rows(self._lend(value), self._channels(value)), self._places(None)
        else:
            rows, places = self.at(value, self._reach[value]), self._places(self._reach[value])
        steps = (constant(ys).column() * self._framed.width + constant(xs)).row()
        wanted = self._places(reach).column() + steps
        slots = op.Gather(slots_of(places, self._framed.cells), wanted)
        return op.Gather(after_zeros(rows, self._channels(value)), slots)

    def _picked(self, value: ir.Value, cells: Tensor) -> Tensor:
        """Read a dense map by places in memory, since transposing all of it would cost more."""
        channels, (images, height, width) = self._channels(value), self._extent
        area = height * width
        starts = cells if images == 1 else cells + cells / area * (area * (channels - 1))
        places = starts.column() + constant(range(channels), np.int64) * area  # [n, C]
        return self._lend(value).row().take(places.row()).reshape(-1, channels).to(FLOAT)

    def _convolve(self, node: ir.Node, reach: int) -> Tensor:
        source, groups = operand(node), node.attributes.get_int("group", 1)
        outputs, inputs, *kernel = self._run.shapes[operand(node, 1)]
        taps, (ys, xs) = math.prod(kernel), window(node, self._run) or ([], [])
        patches = self.at(source, reach) if taps == 1 else self._around(source, reach, ys, xs)
        weights = self._lend(operand(node, 1)).to(FLOAT).reshape(groups, -1, inputs, taps)
        weights = op.Transpose(
            weights, perm=[0, 3, 2, 1]
        )  # [groups, taps, inputs, outputs a group]
        bias = [self._lend(value).to(FLOAT) for value in filter(None, [optional_input(node, 2)])]
        if groups == 1:
            flat = patches.reshape(-1, taps * inputs), weights.reshape(taps * inputs, outputs)
            return op.Gemm(*flat, *bias).reshape(-1, outputs, 1, 1)
        if groups == outputs and inputs == 1:  # depthwise
            products = (
                patches.reshape(-1, taps, outputs) * weights.reshape(outputs, taps).transposed()
            )
            sums = products.sum(1, keep=False)
        else:
            by_group = op.Transpose(patches.reshape(-1, taps, groups, inputs), perm=[2, 0, 1, 3])
            sums = by_group.reshape(groups, -1, taps * inputs) @ weights.reshape(
                0, taps * inputs, -1
            )
            sums = op.Transpose(sums, perm=[1, 0, 2]).reshape(-1, outputs)
        return (sums + bias[0] if bias else sums).reshape(-1, outputs, 1, 1)

    def _repeat(self, node: ir.Node, reach: int) -> Tensor:
        def operand_for(value: ir.Value) -> Tensor:
            if value not in self._run.fed:
                return self._lend(value).to(FLOAT)
            if value in self._rows and self._reach[value] == reach:
                return self._rows[value]
            return self.at(value, reach).reshape(-1, self._channels(value), 1, 1)

        return repeat(node, operand_for)

    def _channels(self, value: ir.Value) -> int:
        return self._run.shapes[value][1]


def repeat(node: ir.Node, operand_for: Lend) -> Tensor:
    """Trace one of the host's nodes, on other operands."""
    attributes: dict[str, Any] = {name: each.value for name, each in node.attributes.items()}
    return call(node.op_type, *(v and operand_for(v) for v in node.inputs), **attributes)[0]


def widened(chosen: Tensor, reach: int) -> Tensor:
    """[B, 1, H, W]: 1 within `reach` cells of a 1."""
    if not reach:
        return chosen
    return op.MaxPool(chosen, kernel_shape=[2 * reach + 1] * 2, pads=[reach] * 4)


def as_rows(values: Tensor, channels: int) -> Tensor:
    """[B, C, H, W] -> float32 [B * H * W, C]."""
    return op.Transpose(values, perm=[0, 2, 3, 1]).reshape(-1, channels).to(FLOAT)


def numbers(count: Length) -> Tensor:
    return op.Range(0, sizes_of(count).reshape(), 1)


def slots_of(keys: Tensor, key_count: Length) -> Tensor:
    """int64 [key_count]: where each number is among the keys [n], counted from 1, or else 0."""
    return op.ScatterElements(numbers(key_count) * 0, keys, numbers(keys.length()) + 1, axis=0)


def after_zeros(rows: Tensor, channels: int) -> Tensor:
    """[n, C] -> [1 + n, C], where slot 0 finds a row of zeros."""
    return op.Concat(np.zeros((1, channels), np.float32), rows, axis=0)
