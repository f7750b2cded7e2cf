"""A head's raw tensors for one batch, addressed by field, image and anchor."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from onnxnms.errors import OnnxNmsError
from onnxnms.spec.layouts import Field, Grid, Head, ImageInput, TensorSpec
from onnxnms.spec.records import Array

InputSize = tuple[int, int]  # height, width

MOST_VALUES = 2**29  # in one raw tensor; a batch of 128 for YOLOv5 has half as many


class RawBatch:
    def __init__(self, head: Head, tensors: Mapping[str, Array], size: InputSize) -> None:
        self.head, self.size = head, size
        self.tensors = {name: tensors[name] for name in head.layout.tensor_names}

    @classmethod
    def zeros(cls, head: Head, images: int, size: InputSize, classes: int) -> Self:
        """`images`, `size` and `classes` fill in what the head's shapes leave open."""
        layout, tensors = head.layout, {}
        levels = max(len(field.tensors) for field in layout.fields.values())
        grid = layout.grid or Grid(strides=(8,) * levels)
        picture = layout.network_size(size)
        maps, anchors = grid.map_sizes(*picture), grid.level_sizes(*picture)
        in_a_row = len(layout.row_anchors or [1])
        for field in layout.fields.values():
            for level, name in enumerate(field.tensors):
                whole = head.anchor_count or (
                    len(layout.priors.table) if layout.priors else sum(anchors)
                )
                chosen = {
                    "B": images,
                    "N": (anchors[level] if len(field.tensors) > 1 else whole) // in_a_row,
                    "A": grid.anchor_counts[level],
                    "H": maps[level][0],
                    "W": maps[level][1],
                    "C": classes,
                }
                spec, axes = head.spec(name), layout.axes_of(field) + "C"
                shape = [
                    side if isinstance(side, int) else chosen[axis]
                    for side, axis in zip(spec.shape, axes, strict=False)
                ]
                if math.prod(shape) > MOST_VALUES:
                    raise OnnxNmsError(
                        f"{name!r} of shape {shape} is too large to verify: the limit is "
                        f"{MOST_VALUES:,} values; use a smaller batch, or fewer boxes or classes"
                    )
                tensors[name] = np.zeros(shape, spec.dtype)
        return cls(head, tensors, size)

    def levels(self, field: Field, image: int) -> list[Array]:
        """Views [..., channels] of one image, whose leading axes run through the anchors.

        Where a row holds several anchors, they are copies.
        """
        axes, views = self.head.layout.axes_of(field), []
        for level, name in enumerate(field.tensors):
            view = self._of_image(field, name, image)
            if columns := self.head.layout.row_columns:
                view = view[..., columns]
            if axes == "BCN":
                view = view.T
            elif axes == "BCHW":
                per_cell = self.head.anchors_per_cell(field, level)
                view = view.reshape(per_cell, -1, *view.shape[1:]).transpose(0, 2, 3, 1)
            else:
                view = view.reshape(-1, self.head.tensor_width(field, level) or view.shape[-1])
            views.append(view[..., slice(*field.channels)] if field.channels else view)
        return views

    def shape_of(self, field: Field) -> tuple[int, int]:
        """The anchors and the channels of a field."""
        views = self.levels(field, 0)
        return sum(view[..., 0].size for view in views), views[0].shape[-1]

    def read(self, field: Field, image: int) -> Array:
        """A copy [N, channels], in float64."""
        views = self.levels(field, image)
        return np.concatenate([view.reshape(-1, view.shape[-1]) for view in views], dtype=float)

    def fill(self, field: Field, image: int, values: Array) -> None:
        """Give every anchor the same values."""
        if self.head.layout.row_anchors:
            anchors = np.arange(self.shape_of(field)[0])
            self.write(field, image, anchors, np.tile(values, (len(anchors), 1)))
            return
        for view in self.levels(field, image):
            view[...] = values.astype(view.dtype)

    def write(self, field: Field, image: int, anchors: Array, values: Array) -> None:
        """Set some anchors' values [n, channels]."""
        start, columns = 0, self.head.layout.row_columns
        for name, view in zip(field.tensors, self.levels(field, image), strict=True):
            stop = start + view[..., 0].size
            here = (anchors >= start) & (anchors < stop)
            at = np.unravel_index(anchors[here] - start, view.shape[:-1])
            if columns:
                row, slot = np.divmod(at[0], len(columns))
                view = self._of_image(field, name, image)
                view = view.reshape(-1, view.shape[-1])
                at = row[:, None], np.array(columns)[slot, slice(*field.channels or [None])]
            with np.errstate(over="ignore", invalid="ignore"):  # float16 turns much into inf
                view[at] = values[here]
            start = stop

    def _of_image(self, field: Field, name: str, image: int) -> Array:
        tensor = self.tensors[name]
        return tensor if self.head.layout.axes_of(field) == "NC" else tensor[image]


def misfit(raw: RawBatch) -> str | None:
    """Say how tensors that came from outside contradict the head, if they do."""
    head = raw.head
    for name, tensor in raw.tensors.items():
        if not head.spec(name).admits(tensor.shape):
            stated = list(head.spec(name).shape)
            return f"{name!r} has shape {list(tensor.shape)}, and the manifest says {stated}"
    specs = [TensorSpec(name=name, shape=tensor.shape) for name, tensor in raw.tensors.items()]
    image = ImageInput(name="image", shape=(1, 3, *raw.size))
    try:
        head.replace(tensors=specs, image=image if head.layout.needs_input_size else None)
    except OnnxNmsError as error:
        return f"the raw tensors do not fit the manifest's layout: {error}"
    return None
