"""`Head`: a layout bound to the tensors of one host, and checked against their shapes."""

import math
from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from onnxnms.spec.layouts.fields import Field, KeypointField
from onnxnms.spec.layouts.layout import Layout
from onnxnms.spec.records import Record

# Anchors are numbered in float32 arithmetic, which counts exactly up to here.
MOST_ANCHORS = 2**24

# A size is fixed, or it is open and has a symbol's name or none.
Dimension = NonNegativeInt | str | None


def fixed(size: Dimension) -> int | None:
    return size if isinstance(size, int) else None


class TensorSpec(Record):
    name: str
    dtype: str = "float32"  # NumPy's name for it
    shape: tuple[Dimension, ...]

    def admits(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(shape, self.shape, strict=False)
        return len(shape) == len(self.shape) and all(fixed(b) in (None, a) for a, b in pairs)


class ImageInput(TensorSpec):
    """The host's input that takes the picture."""

    axes: Literal["BCHW", "BHWC", "CHW", "HWC"] = "BCHW"

    def size_of(self, axis: str) -> int | None:
        return fixed(self.shape[self.axes.index(axis)]) if axis in self.axes else 1

    @property
    def size(self) -> tuple[int, int] | None:
        """Height and width, if both are fixed."""
        height, width = self.size_of("H"), self.size_of("W")
        return (height, width) if height and width else None


class Head(Record):
    """What the graph and the reference are both built from."""

    layout: Layout
    tensors: tuple[TensorSpec, ...]  # the raw tensors
    image: ImageInput | None = None  # None for a stand-alone graph

    def spec(self, name: str) -> TensorSpec:
        return next(spec for spec in self.tensors if spec.name == name)

    @property
    def batch(self) -> Dimension:
        """The number of images: fixed, or the host's symbol for it."""
        scores = self.layout.scores
        return 1 if self.layout.axes_of(scores) == "NC" else self.spec(scores.tensors[0]).shape[0]

    @property
    def input_size(self) -> tuple[int, int] | None:
        return self.image.size if self.image else None

    @property
    def network_size(self) -> tuple[int, int] | None:
        """The height and width of the picture that the raw values refer to, if that is fixed."""
        own = self.layout.own_resize
        return (own.height, own.width) if own else self.input_size

    @property
    def anchor_count(self) -> int | None:
        return self._anchor_count(self.layout.scores)

    @property
    def class_count(self) -> int | None:
        """Without the background. None only for a stand-alone graph that takes any count."""
        if self.layout.labels:
            return self.layout.labels.count
        width = self.field_width(self.layout.scores)
        return None if width is None else width - (self.layout.scores.background != "none")

    @property
    def keypoint_count(self) -> int:
        points = self.layout.keypoints
        return (self.field_width(points) or 0) // points.values_per_point if points else 0

    def anchors_per_cell(self, field: Field, level: int) -> int:
        """How many anchors share the channel axis of one of a field's tensors."""
        if self.layout.row_anchors:
            return len(self.layout.row_anchors)
        grid = self.layout.grid
        packs = self.layout.axes_of(field) in ("BCHW", "BHWC")
        return grid.anchor_counts[level] if grid and packs else 1

    def tensor_width(self, field: Field, level: int = 0) -> int | None:
        """The channels that one anchor has in one of a field's tensors."""
        axes, shape = self.layout.axes_of(field), self.spec(field.tensors[level]).shape
        if columns := self.layout.row_columns:
            return len(columns[0])
        if axes == "BN":
            return 1
        first = axes.index("C")
        channels = _product(shape[first:] if axes.endswith("C") else shape[first : first + 1])
        return None if channels is None else channels // self.anchors_per_cell(field, level)

    def field_width(self, field: Field) -> int | None:
        return field.channels[1] - field.channels[0] if field.channels else self.tensor_width(field)

    def shape_per_anchor(self, field: Field) -> tuple[int, ...]:
        if isinstance(field, KeypointField):
            return self.keypoint_count, field.values_per_point
        return () if field is self.layout.angles else (self.field_width(field) or 0,)

    def level_size(self, field: Field, level: int) -> int | None:
        """The anchors in one of a field's tensors."""
        axes, shape = self.layout.axes_of(field), self.spec(field.tensors[level]).shape
        cells = _product(tuple(shape[axes.index(axis)] for axis in axes if axis in "NAHW"))
        return None if cells is None else cells * self.anchors_per_cell(field, level)

    def _anchor_count(self, field: Field) -> int | None:
        sizes = [self.level_size(field, level) for level in range(len(field.tensors))]
        return None if None in sizes else sum(filter(None, sizes))

    @model_validator(mode="after")
    def _layout_fits_the_tensors(self) -> Self:
        for key, field in self.layout.fields.items():
            self._check_tensors(key, field)
        self._check_widths()
        self._check_anchors()
        return self

    def _check_tensors(self, key: str, field: Field) -> None:
        axes, grid = self.layout.axes_of(field), self.layout.grid
        known = [spec.name for spec in self.tensors]
        if grid and "H" in axes and len(field.tensors) != len(grid.strides):
            raise ValueError(
                f"{key}.tensors names {len(field.tensors)} maps and grid.strides has "
                f"{len(grid.strides)} levels; give one map for each stride"
            )
        for level, name in enumerate(field.tensors):
            if name not in known:
                raise ValueError(f"{key}.tensors: there is no {name!r}; choose from {known}")
            shape = self.spec(name).shape
            # Boxes per class may split the last axis in two, which changes nothing in memory.
            split_last = field is self.layout.box and axes.endswith("C")
            if len(shape) not in (len(axes), len(axes) + split_last):
                raise ValueError(
                    f"{key}: axes {axes} do not fit {name!r} of shape {list(shape)}; correct axes"
                )
            channels = fixed(shape[axes.index("C")]) if "C" in axes else 1
            per_cell, columns = self.anchors_per_cell(field, level), self.layout.row_columns
            if columns and max(map(max, columns)) >= (channels or 0):
                raise ValueError(f"row_anchors reach past the {channels} columns of {name!r}")
            if not columns and channels is not None and channels % per_cell:
                raise ValueError(
                    f"{key}: the {channels} channels of {name!r} do not divide among "
                    f"{per_cell} anchors per cell; correct the grid"
                )
            width = self.tensor_width(field, level)
            if width != self.tensor_width(field):
                raise ValueError(
                    f"{key}.tensors: {name!r} has {width} channels and {field.tensors[0]!r} has "
                    f"{self.tensor_width(field)}; list only the levels of this field"
                )
            if field.channels and width is not None and field.channels[1] > width:
                raise ValueError(
                    f"{key}.channels end at {field.channels[1]}, but {name!r} has only {width}"
                )

    def _check_widths(self) -> None:
        layout, classes = self.layout, self.class_count
        if classes == 0:
            raise ValueError("scores holds a background and no class; correct its channels")
        if layout.class_names and classes and len(layout.class_names) != classes:
            raise ValueError(
                f"class_names lists {len(layout.class_names)} classes, but scores holds {classes}"
            )
        box_width = layout.box.width * ((classes or 0) if layout.box.per_class else 1)
        widths = {"box": 2 if layout.sizes else box_width, "sizes": 2, "objectness": 1, "angles": 1}
        if layout.labels:
            widths |= {"labels": 1, "scores": 1}
        for key, field in layout.fields.items():
            if (needed := widths.get(key)) and self.field_width(field) != needed:
                raise ValueError(
                    f"{key}.channels: {self.field_width(field)} are given, but it takes {needed}"
                )
        if (points := layout.keypoints) and (
            self.field_width(points) or 0
        ) % points.values_per_point:
            raise ValueError(
                f"keypoints.channels: {self.field_width(points)} do not divide into points of "
                f"{points.values_per_point} values; correct them or values_per_point"
            )

    def _check_anchors(self) -> None:
        layout, anchors = self.layout, self.anchor_count
        if anchors is not None and not 0 < anchors <= MOST_ANCHORS:
            raise ValueError(
                f"the head has {anchors} anchors; from 1 to {MOST_ANCHORS} can be read"
            )
        if layout.needs_input_size and not self.image:
            raise ValueError("decoding needs the input's size, but no input takes a picture")
        if layout.priors and anchors not in (None, listed := len(layout.priors.table)):
            raise ValueError(f"priors.table has {listed} rows, but the head has {anchors} anchors")
        for key, field in layout.fields.items():
            count = self._anchor_count(field)
            if None not in (count, anchors) and count != anchors:
                raise ValueError(f"{key} has {count} anchors and scores {anchors}; correct axes")
            if layout.grid and self.network_size and count is not None:
                expected = layout.grid.level_sizes(*self.network_size)
                sizes = [self.level_size(field, level) for level in range(len(field.tensors))]
                if sizes not in (expected, [sum(expected)]):
                    raise ValueError(
                        f"grid.strides {list(layout.grid.strides)} give {expected} anchors, "
                        f"but {key} has {sizes}; correct the grid or the order of the tensors"
                    )


def _product(sizes: tuple[Dimension, ...]) -> int | None:
    numbers = [size for size in sizes if isinstance(size, int)]
    return math.prod(numbers) if len(numbers) == len(sizes) else None
