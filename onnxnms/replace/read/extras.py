"""The masks and keypoints that a host gives with its boxes."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnxnms.replace.read.columns import Columns, TracedRun, first_tensor
from onnxnms.replace.read.tracer import Tracer
from onnxnms.spec.records import Array

_MARGIN = 0.1  # of the picture: how far from its box a keypoint may lie
_LEAST_SHARE = 0.8  # of the keypoints, which must lie that near


class Keypoints(NamedTuple):
    columns: Columns  # x, y and perhaps a confidence, point after point
    width: int  # 2 or 3

    def points(self, outputs: Mapping[str, Array], rows: Array) -> Array:
        values = self.columns.at(outputs, rows)
        return values.reshape(len(rows), values.shape[1] // self.width, self.width)


class Masks(NamedTuple):
    columns: Columns
    spans_box: bool  # or else the whole picture
    threshold: float  # 0.5 for probabilities, 0 for logits

    def maps(self, outputs: Mapping[str, Array], rows: Array) -> list[Array]:
        """Each [h, w], and above 0 inside the mask."""
        every = self.columns.rows(outputs) if len(rows) else np.zeros(0)
        return [every[row].squeeze().astype(np.float32) - self.threshold for row in rows]


def spare_runs(sample: TracedRun, used: Collection[Columns]) -> Iterator[Columns]:
    """The runs of neighbouring columns that have no other use."""
    for table, values in sample.tables.items():
        taken = {i for each in used if each.output == table.output for i in each.indices}
        for is_taken, run in itertools.groupby(range(values.shape[1]), taken.__contains__):
            if not is_taken:
                yield table.only(*run)


def find_coefficients(sample: TracedRun, runs: list[Columns], tracer: Tracer) -> Columns | None:
    """A run with a column for each prototype map, as Ultralytics gives them."""
    counts = {
        tensor.shape[axis]
        for name, output in sample.trace.outputs.items()
        if name not in tracer.picked_outputs and (tensor := first_tensor(output)).ndim == 4
        for axis in (1, 3)
    }
    return next((run for run in runs if len(run.indices) in counts - {1}), None)


def find_keypoints(
    sample: TracedRun, runs: list[Columns], corners: Array, extent: Array
) -> Keypoints | None:
    """A run of points that follow the boxes [n, 4], in a picture of this width and height."""
    best, least = None, np.inf
    for run, width, order in itertools.product(runs, (3, 2), ([0, 1, 2], [1, 0, 2])):
        if len(run.indices) % width or len(run.indices) < 2 * width:
            continue
        columns = run.only(*np.reshape(run.indices, (-1, width))[:, order[:width]].ravel())
        points = sample.of(columns).reshape(len(corners), -1, width)[..., :2]
        outside = np.maximum(corners[:, None, :2] - points, points - corners[:, None, 2:])
        gaps = (outside.clip(0) / extent).max(axis=2)  # [n, points]
        if (gaps < _MARGIN).mean() > _LEAST_SHARE and gaps.mean() < least:
            best, least = Keypoints(columns, width), gaps.mean()
    return best


def find_masks(sample: TracedRun, tracer: Tracer) -> Masks | None:
    """An output with one map for each row."""
    for columns in sample.maps:
        maps = columns.rows(sample.trace.outputs)
        sides = [length for length in maps.shape[1:] if length > 1]
        if len(sides) == 2:
            # A map spans the picture at one of its strides. But a mask head that pools regions
            # gives crops, unless the host pastes them into the picture.
            strides = (1,) if tracer.pools_regions else (1, 2, 4, 8)
            misses = (np.abs(np.divide(tracer.size[::-1], each) - sides).max() for each in strides)
            spans_box = min(misses) >= 1
            return Masks(columns, spans_box, 0.5 if maps.min() >= 0 else 0)
    return None
