"""Where each box's caption goes, so that it hides neither a box nor another caption."""

from collections.abc import Sequence

import numpy as np

from onnxnms.spec.records import Array

MOST_HIDDEN = 0.25  # of any box's area, under one caption
MOST_CROSSED = 0.6  # the outlines that run through a caption, over the length of its own


class CaptionPlaces:
    """Hands out places, first come first served."""

    def __init__(self, boxes: Array, photo_size: tuple[int, int], stroke: int) -> None:
        self._boxes, self._photo = boxes.astype(np.float64), np.array(photo_size[::-1])
        self._stroke = stroke
        self._areas = np.maximum((self._boxes[:, 2:] - self._boxes[:, :2]).prod(axis=1), 1)
        self._taken = np.zeros((0, 4))

    def take(self, index: int, size: Sequence[float]) -> Array | None:
        """The best free rectangle of this width and height that touches a box, if there is one."""
        places = self._around(self._boxes[index], np.array(size))
        shared = _shared_sides(places, self._boxes)  # [places, boxes, 2]
        hidden = shared.prod(axis=2) / self._areas
        # An outline runs through a caption that lies partly in its box and partly outside.
        is_cut = (shared > self._stroke).all(axis=2, keepdims=True)
        is_cut = is_cut & (shared < np.array(size) - self._stroke)
        crossed = (is_cut * shared[..., ::-1]).sum(axis=(1, 2)) / (2 * sum(size))
        is_free = (_shared_sides(places, self._taken).prod(axis=2) == 0).all(axis=1)
        is_free &= (hidden.max(axis=1) <= MOST_HIDDEN) & (crossed <= MOST_CROSSED)
        if not is_free.any():
            return None
        best = places[np.where(is_free, crossed, np.inf).argmin()]  # of equals, the first
        self._taken = np.vstack([self._taken, best])
        return np.asarray(best)

    def _around(self, box: Array, size: Array) -> Array:
        """Above, inside at the top, below, inside at the bottom; at the left or the right end."""
        (left, top, right, bottom), (width, height) = box, size
        tops = (top - height, top, bottom, bottom - height)
        corners = [(x, y) for y in tops for x in (left, right - width)]
        starts = np.clip(corners, 0, np.maximum(self._photo - size, 0))
        return np.hstack([starts, starts + size])


def _shared_sides(these: Array, those: Array) -> Array:
    """The width and height [n, m, 2] that rectangles [n, 4] and [m, 4] have in common."""
    low = np.maximum(these[:, None, :2], those[:, :2])
    return np.asarray(np.maximum(np.minimum(these[:, None, 2:], those[:, 2:]) - low, 0))
