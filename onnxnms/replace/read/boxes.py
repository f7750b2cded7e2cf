"""Which four columns hold the picks' boxes, in what coding, along which axes and in what unit."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxnms.replace.read.columns import Columns, TracedRun
from onnxnms.spec.records import Array

# How each coding's two numbers along one axis give the low and the high edge.
_CODINGS = {
    "corners": ((1, 0), (0, 1)),
    "centre_size": ((1, -0.5), (1, 0.5)),
    "corner_size": ((1, 0), (1, 1)),
}
_LARGEST_MISFIT = 0.05  # of a box's side: a host may round its boxes to whole pixels
_NEAR_AN_END = 8  # columns; a long run of keypoints or features lies before a box or after it
_WIDEST_GRID = 5  # the ratio of its sides
_LARGEST_JITTER = 0.1  # of the picture's height, from one anchor's box to the next
_ENOUGH_VALUES = 16  # with fewer, a line with more terms would fit anything


class BoxColumns(NamedTuple):
    columns: Columns
    coding: str

    def corners(self, values: Array) -> Array:
        """[n, 4] -> low and high corners, with the axes in the columns' order."""
        return np.asarray((_CODINGS[self.coding] @ values.reshape(-1, 2, 2)).reshape(-1, 4))

    def swapped(self) -> "BoxColumns":
        indices = np.take(self.columns.indices, [1, 0, 3, 2])
        return self._replace(columns=self.columns.only(*indices))


class BoxFit(NamedTuple):
    """Columns whose corners lie on a line against those that the NMS saw, axis for axis."""

    box: BoxColumns
    misfit: float
    gain: Array  # [2]: the NMS's coordinate is the output's * gain + shift
    shift: Array


def find_boxes(sample: TracedRun) -> BoxFit | None:
    """The host may scale, move, clip, round or recode the boxes on their way out."""
    # Boxes may also be moved apart by class, in a way that was not recognised.
    for labels in (None, *sample.whole_numbers()):
        fits = [_fit(box, sample, labels) for box in _possible_boxes(sample)]
        best = min(fits, key=lambda fit: round(fit.misfit, 4), default=None)
        if best and best.misfit < _LARGEST_MISFIT:
            return best
    return None


def x_axis(entering: Array) -> int | None:
    """Which of the NMS's two axes is x, if its boxes [N, 4] come in the order of their anchors.

    Anchors go row by row, so x falls back at the end of each row, and y only after a whole map.
    """
    centres = (entering[:, :2] + entering[:, 2:]) / 2
    centres = centres[np.isfinite(centres).all(axis=1)]
    if len(centres) < 2:
        return None
    spans = np.ptp(np.quantile(centres, [0.02, 0.98], axis=0), axis=0)
    if spans.max() >= _WIDEST_GRID * spans.min():
        return None  # a row or two of anchors, in which y only jitters
    steps = np.diff(centres, axis=0) / spans
    falls = (steps < -0.5).sum(axis=0)
    x, y = int(falls.argmax()), int(falls.argmin())
    is_grid = falls[x] > 3 * (falls[y] + 1) and np.median(np.abs(steps[:, y])) < _LARGEST_JITTER
    return x if is_grid else None


def _possible_boxes(sample: TracedRun) -> Iterator[BoxColumns]:
    for table, values in sample.tables.items():
        last = values.shape[1] - 4
        starts = (start for start in range(last + 1) if min(start, last - start) < _NEAR_AN_END)
        for start, coding in itertools.product(starts, _CODINGS):
            box = BoxColumns(table.only(*range(start, start + 4)), coding)
            yield from (box, box.swapped())


def _fit(box: BoxColumns, sample: TracedRun, labels: Columns | None) -> BoxFit:
    seen, given = sample.picks.boxes.astype(np.float64), box.corners(sample.of(box.columns))
    misfits, lines = [], []
    for axis in (0, 1):
        wanted, values = seen[:, axis::2].ravel(), given[:, axis::2].ravel()
        terms = np.column_stack([values, np.ones_like(values)])
        is_used = np.isfinite(wanted + values)
        if len(np.unique(values)) >= _ENOUGH_VALUES:
            is_used &= (values > np.nanmin(values)) & (values < np.nanmax(values))  # not clipped
            if labels:
                terms = np.column_stack([terms, sample.of(labels).repeat(2)])
        line = np.linalg.lstsq(terms[is_used], wanted[is_used], rcond=None)[0]
        side = np.median(np.abs(seen[:, axis + 2] - seen[:, axis]))
        errors = np.abs(terms[is_used] @ line - wanted[is_used])
        misfits.append(np.median(errors) / side if line[0] > 0 and side > 0 else np.inf)
        lines.append(line[:2])
    return BoxFit(box, max(misfits), *np.transpose(lines))
