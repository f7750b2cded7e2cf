"""Lists of a level's cells, and the way from a cell to its neighbours in such a list."""

from typing import NamedTuple

import numpy as np

from onnxnms.graph.trace.dsl import FLOAT, Length, Tensor, constant, op, sizes_of, top
from onnxnms.spec.options import Options


class Extent(NamedTuple):
    """Of one level. Its cells are numbered image by image, and row by row."""

    images: Length
    height: Length
    width: Length

    @property
    def cells(self) -> Length:
        return self.images * self.height * self.width


class NeededCells:
    """Those around the candidates. A reach of None stands for all of the level's."""

    def __init__(
        self, near: dict[int, Tensor], extent: Extent, margin: int, options: Options
    ) -> None:
        """`near` holds results of `widened`, at least for the reach 0."""
        self._near, self._extent, self._options = dict(near), extent, options
        self._lists: dict[int, Tensor] = {}
        # Each map gets a margin, so that a neighbour outside it is no cell of another row.
        images, height, width = extent
        self._framed = Extent(images, height + 2 * margin, width + 2 * margin)
        places = numbers(self._framed.cells).reshape(*self._framed)
        places = places.part(margin, height + margin, 1).part(margin, width + margin, 2)
        self._places: dict[int | None, Tensor] = {None: places.column()}

    def within(self, reach: int) -> Tensor:
        """-> int64 [n]."""
        if reach not in self._lists:
            find = self._fixed_list if self._options.static else self._exact_list
            self._lists[reach] = find(reach).flat()
        return self._lists[reach]

    def _exact_list(self, reach: int) -> Tensor:
        near = self._near[reach] if reach in self._near else widened(self._near[0], reach)
        return op.NonZero(near.flat())

    def _fixed_list(self, reach: int) -> Tensor:
        """One that holds some cells twice, and some that nothing reads."""
        if not reach:
            return top(self._near[0].row(), self._extent.images * self._options.max_candidates)[1]
        outside = numbers(self._framed.cells) * 0  # any cell will do there
        cell_at = op.ScatterND(outside, self._places[None], numbers(self._extent.cells))
        around = list(range(-reach, reach + 1))
        return op.Gather(cell_at, self._places_within(0) + self._steps(around, around))

    def picked(self, dense: Tensor, channels: int, reach: int) -> Tensor:
        """[B, C, H, W] -> float32 [n, C]. Transposing all of a map would cost more."""
        cells, (images, height, width) = self.within(reach), self._extent
        area = height * width
        starts = cells if images == 1 else cells + cells / area * (area * (channels - 1))
        places = starts.column() + constant(range(channels), np.int64) * area  # [n, C]
        return op.GatherElements(dense.flat(), places.flat()).reshape(-1, channels).to(FLOAT)

    def neighbours(self, known: int | None, reach: int, ys: list[int], xs: list[int]) -> Tensor:
        """The slots, among the cells within `known`, of the neighbours of those within `reach`.

        -> int64 [n, len(ys) * len(xs)], with 0 outside the map.
        """
        slots = slots_of(self._places_within(known), self._framed.cells)
        return op.Gather(slots, self._places_within(reach) + self._steps(ys, xs))

    def _steps(self, ys: list[int], xs: list[int]) -> Tensor:
        return (constant(ys).column() * self._framed.width + constant(xs)).row()

    def _places_within(self, reach: int | None) -> Tensor:
        """The cells' numbers in the map with its margin: int64 [n, 1]."""
        if reach not in self._places:
            assert reach is not None
            self._places[reach] = op.Gather(self._places[None], self.within(reach))
        return self._places[reach]


def widened(chosen: Tensor, reach: int) -> Tensor:
    """[B, 1, H, W]: 1 within `reach` cells of a 1, and else 0."""
    if not reach:
        return chosen
    return op.MaxPool(chosen, kernel_shape=[2 * reach + 1] * 2, pads=[reach] * 4)


def as_rows(dense: Tensor, channels: int) -> Tensor:
    """[B, C, H, W] -> float32 [B * H * W, C]."""
    return op.Transpose(dense, perm=[0, 2, 3, 1]).reshape(-1, channels).to(FLOAT)


def numbers(count: Length) -> Tensor:
    return op.Range(0, sizes_of(count).reshape(), 1)


def slots_of(keys: Tensor, key_count: Length) -> Tensor:
    """int64 [key_count]: where each number is among the keys [n, 1], counted from 1, or else 0."""
    every = numbers(key_count)
    slots = (every + 1).part(0, keys.size(0), axis=0)
    return op.ScatterND(every * 0, keys, slots)


def after_zeros(rows: Tensor, channels: int) -> Tensor:
    """[n, C] -> [1 + n, C], in which slot 0 finds a row of zeros."""
    return op.Concat(np.zeros((1, channels), np.float32), rows, axis=0)
