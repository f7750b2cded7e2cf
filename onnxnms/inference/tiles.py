"""Cutting a large photo into overlapping tiles, and leaving each object to the tile that suits it.

A tile's edge cuts objects, and a piece of one looks like a smaller object, which NMS would keep.
So a tile keeps only the boxes that are clear of its edges. What is too large for any tile is found
in a coarser grid of larger tiles, and last in the whole photo.
"""

import math
from functools import lru_cache
from itertools import product

import numpy as np

from onnxnms.errors import OnnxNmsError
from onnxnms.runtime.preprocess import Tile
from onnxnms.spec.records import Array

MOST_TILES = 4096
LARGEST_STEP = 3  # between the sides of one grid's tiles and the next one's
# These are fractions of a tile's side.
OVERLAP = 0.25  # at least
CUT = 0.02  # a box this near to an edge is taken for a piece
SLACK = 0.03  # by which two tiles may disagree on where an object ends


class _Grid:
    """Tiles of one size, spread evenly over the photo."""

    def __init__(self, photo: Array, tile: Array) -> None:
        """Both are a width and a height."""
        self._photo, self._sides = photo, np.minimum(np.ceil(tile), photo).astype(int)
        spare = photo - self._sides
        counts = np.ceil(spare / (self._sides * (1 - OVERLAP))).astype(int) + 1
        self.count = math.prod(counts.tolist())
        self.starts = [np.linspace(0, spare[i], counts[i]).round().astype(int) for i in (0, 1)]

    def tiles(self) -> list[Tile]:
        (width, height), (lefts, tops) = self._sides.tolist(), self.starts
        return [(x, y, x + width, y + height) for y, x in product(tops.tolist(), lefts.tolist())]

    def clearance(self, boxes: Array, tile: Tile | None = None) -> Array:
        """How far each box lies inside `tile`, or else inside the tile that holds it best."""
        by_axis = []
        for axis, side in enumerate(self._sides):
            starts = self.starts[axis] if tile is None else np.array([tile[axis]])
            # The photo's own border cuts nothing that another tile could show.
            low = np.where(starts > 0, starts, -np.inf)
            high = np.where(starts + side < self._photo[axis], starts + side, np.inf)
            inside = np.minimum(boxes[:, [axis]] - low, high - boxes[:, [axis + 2]])
            by_axis.append(inside.max(axis=1) / side)
        return np.asarray(np.minimum(*by_axis))


class Tiling:
    """Grids from the finest to the coarsest, whose one tile is the whole photo."""

    def __init__(self, photo_size: tuple[int, int], tile_size: tuple[int, int]) -> None:
        photo, tile = np.array(photo_size[::-1]), np.array(tile_size[::-1])
        ratio = float((photo / tile).max())
        steps = max(0, math.ceil(round(math.log(ratio, LARGEST_STEP), 6)))
        sizes = [tile * ratio ** (step / steps) for step in range(steps)]
        self._grids = [_Grid(photo, size) for size in (*sizes, photo)]
        if (count := sum(grid.count for grid in self._grids)) > MOST_TILES:
            raise OnnxNmsError(
                f"a picture of {photo[0]} × {photo[1]} would need {count:,} tiles, and the most "
                f"is {MOST_TILES:,}; give a larger tile_size"
            )
        self._levels = {
            tile: level for level, grid in enumerate(self._grids) for tile in grid.tiles()
        }

    @property
    def tiles(self) -> list[Tile]:
        return list(self._levels)

    def keeps(self, tile: Tile, boxes: Array) -> Array:
        """For each upright box [n, 4] that was found in a tile, whether it is left to that tile."""
        *finer, own = self._grids[: self._levels[tile] + 1]
        clearance = own.clearance(boxes, tile)
        kept = (clearance >= CUT) & (clearance >= own.clearance(boxes) - SLACK)
        for grid in finer:
            kept &= grid.clearance(boxes) < CUT + SLACK
        return np.asarray(kept)


tiling = lru_cache(maxsize=4)(Tiling)  # every view of a photo, and every frame, asks for the same
