"""From a head's raw tensors to every anchor's box, scores and extras."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from onnxnms.spec.layouts import Field, Grid, Head, KeypointField
from onnxnms.spec.records import Array


class Predictions(NamedTuple):
    """One image's N anchors, in pixels of the network's input."""

    boxes: Array  # [N, 4], or [N, C, 4] with a box for each class: two opposite corners
    scores: Array  # [N, C]
    keypoints: Array | None = None  # [N, P, 2 or 3]
    mask_coefficients: Array | None = None  # [N, M]
    angles: Array | None = None  # [N]


class Anchors(NamedTuple):
    """Each is [N, 2], x before y."""

    cell: Array
    stride: Array
    prior: Array


def decode(
    head: Head,
    tensors: Mapping[str, Array],
    input_size: tuple[int, int] | None = None,
    dtype: DTypeLike = np.float32,
) -> list[Predictions]:
    """Decode each image of a batch. `input_size` is the height and width that was fed."""
    decoder = _Decoder(head, tensors, input_size or head.input_size or (0, 0), dtype)
    layout = head.layout
    with np.errstate(all="ignore"):  # NaN and inf pass through, and are dropped as candidates
        batch = (
            decoder.boxes(),
            decoder.scores(),
            decoder.keypoints(layout.keypoints) if layout.keypoints else None,
            decoder.activated(layout.mask_coefficients) if layout.mask_coefficients else None,
            decoder.activated(layout.angles)[..., 0] if layout.angles else None,
        )
    boxes, scores, *extras = batch
    return [
        Predictions(boxes[image], scores[image], *(x if x is None else x[image] for x in extras))
        for image in range(len(scores))
    ]


class _Decoder:
    def __init__(
        self, head: Head, tensors: Mapping[str, Array], size: tuple[int, int], dtype: DTypeLike
    ) -> None:
        self.head, self.layout, self.tensors = head, head.layout, tensors
        self.size, self.dtype = size, dtype
        self.extent = np.array(size[::-1], dtype)  # width, height

    def values(self, field: Field) -> Array:
        """A field as [B, N, channels]."""
        levels = []
        for level, name in enumerate(field.tensors):
            tensor, axes = np.asarray(self.tensors[name]), self.layout.axes_of(field)
            per_cell = self.head.anchors_per_cell(field, level)
            if axes == "NC":
                tensor = tensor[None]
            elif axes == "BCN":
                tensor = tensor.transpose(0, 2, 1)
            elif axes == "BCHW":
                tensor = tensor.reshape(len(tensor), per_cell, -1, *tensor.shape[2:])
                tensor = tensor.transpose(0, 1, 3, 4, 2)
            if width := self.head.tensor_width(field, level):
                tensor = tensor.reshape(len(tensor), -1, width)
            levels.append(tensor[..., slice(*field.channels)] if field.channels else tensor)
        # The graph computes in float32, so that is where a wider host's values are rounded to.
        return np.concatenate(levels, axis=1).astype(np.float32).astype(self.dtype, copy=False)

    def activated(self, field: Field) -> Array:
        return _activate(self.values(field), field.activation)

    def scores(self) -> Array:
        field = self.layout.scores
        classes = {"none": slice(None), "first": slice(1, None), "last": slice(-1)}
        scores = self.activated(field)[..., classes[field.background]]
        if self.layout.objectness:
            # Both are probabilities, so no score exceeds its objectness. An inf becomes NaN.
            objectness = np.maximum(self.activated(self.layout.objectness), 0)
            scores = scores / np.maximum(scores, 1) * objectness
        return scores if field.exponent == 1 else np.maximum(scores, 0) ** field.exponent

    def boxes(self) -> Array:
        field = self.layout.box
        values = self.activated(field)
        values = values.reshape(*values.shape[:2], values.shape[2] // field.width, field.width)
        if field.dfl_bins:
            bins = _activate(values.reshape(*values.shape[:3], 4, field.dfl_bins), "softmax")
            values = bins @ np.arange(field.dfl_bins, dtype=self.dtype)
        if field.order == "yx":
            values = values[..., [1, 0, 3, 2]]
        corners = np.concatenate(self._corners(values[..., :2], values[..., 2:]), axis=-1)
        return corners if field.per_class else corners[:, :, 0]

    def _corners(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Decode the two halves [B, N, boxes, 2] of the box values."""
        field, grid = self.layout.box, self.layout.grid
        if field.units == "fractions":
            first, second = first * self.extent, second * self.extent
        if field.coding == "corners":
            return first, second
        if field.coding == "centre_size":
            return first - second / 2, first + second / 2

        assert grid is not None
        cell, stride, prior = (part[:, None] for part in grid_anchors(grid, self.size, self.dtype))
        point = (cell + grid.offset) * stride
        match field.coding:
            case "distances":
                unit = 1 if field.units == "pixels" else stride
                return point - first * unit, point + second * unit
            case "cell_offsets":
                centre, size = point + first * stride, np.exp(second) * stride
            case "prior_offsets":
                centre = point + field.variances[0] * first * prior
                size = prior * np.exp(field.variances[1] * second)
            case "yolo_anchors":
                centre, size = point + (2 * first - 0.5) * stride, (2 * second) ** 2 * prior
        return centre - size / 2, centre + size / 2

    def keypoints(self, field: KeypointField) -> Array:
        values = self.values(field)
        values = values.reshape(*values.shape[:2], -1, field.values_per_point)
        points, visibility = values[..., :2], _activate(values[..., 2:], field.activation)
        if field.coding == "fractions":
            points = points * self.extent
        elif field.coding != "pixels":
            grid = self.layout.grid
            assert grid is not None
            cell, stride, prior = (
                part[:, None] for part in grid_anchors(grid, self.size, self.dtype)
            )
            if field.coding == "cell_offsets":
                points = (cell + field.scale * points) * stride
            else:
                points = (cell + grid.offset) * stride + field.scale * points * prior
        return np.concatenate([points, visibility], axis=-1)


def grid_anchors(grid: Grid, input_size: tuple[int, int], dtype: DTypeLike) -> Anchors:
    """Every anchor of a grid, for an input of this height and width."""
    extent = np.array(input_size[::-1], np.float64)
    levels = []
    for level, (rows, columns) in enumerate(grid.map_sizes(*input_size)):
        count = grid.anchor_counts[level]
        if grid.order == "cell":
            y, x, slot = np.indices((rows, columns, count)).reshape(3, -1)
        else:
            slot, y, x = np.indices((count, rows, columns)).reshape(3, -1)
        stride = np.full(2, float(grid.strides[level]))
        priors = np.array(grid.priors[level]) if grid.priors else np.ones((count, 2))
        if grid.fit_to_input:
            stride, priors = extent / (columns, rows), np.minimum(priors, extent)
        levels.append((np.stack([x, y], axis=1), np.tile(stride, (len(x), 1)), priors[slot]))
    return Anchors(*(np.concatenate(p).astype(dtype) for p in zip(*levels, strict=True)))


def _activate(values: Array, activation: str) -> Array:
    if activation == "sigmoid":
        return np.asarray(1 / (1 + np.exp(-values)))
    if activation == "softmax":
        powers = np.exp(values - values.max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
    return values
