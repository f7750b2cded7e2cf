"""`Layout`: where a head keeps its boxes, scores and extras, and how they are coded."""

import math
from typing import Annotated, Literal, Self

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from onnxnms.spec.layouts.preprocessing import Preprocessing
from onnxnms.spec.records import Record

# B images, N anchors, C channels, A anchors per cell, H and W cells. In BCHW and BHWC the channels
# of a cell's A anchors follow each other. Anchors are numbered in the order of memory.
Axes = Literal["BNC", "BCN", "NC", "BCHW", "BHWC", "BAHWC"]
BoxCoding = Literal[
    "corners", "centre_size", "cell_offsets", "distances", "prior_offsets", "yolo_anchors"
]
MOST_LEVELS = 16

Priors = Annotated[tuple[tuple[PositiveFloat, PositiveFloat], ...], pydantic.Field(min_length=1)]


class Field(Record):
    """Some channels of every anchor."""

    # One tensor for each level, finest first, or one that holds all levels.
    tensors: tuple[str, ...] = pydantic.Field(min_length=1, max_length=MOST_LEVELS)
    # Start and stop, counted within one anchor. None: all channels.
    channels: tuple[NonNegativeInt, PositiveInt] | None = None
    activation: Literal["none", "sigmoid"] = "none"
    axes: Axes | None = None  # where they differ from the layout's

    @model_validator(mode="after")
    def _channels_ascend(self) -> Self:
        if self.channels and self.channels[0] >= self.channels[1]:
            raise ValueError(f"channels are [start, stop), so {list(self.channels)} holds none")
        return self


class BoxField(Field):
    """The boxes. With `cell` a cell's index plus the grid's offset, and v the values:

    corners        v is x1, y1, x2, y2
    centre_size    v is the centre and the size
    cell_offsets   centre = (cell + v[:2]) * stride, size = exp(v[2:]) * stride
    distances      corners = (cell - v[:2]) * stride and (cell + v[2:]) * stride
    prior_offsets  centre = cell * stride + variances[0] * v[:2] * prior,
                   size = prior * exp(variances[1] * v[2:])
    yolo_anchors   centre = (cell + 2 * v[:2] - 0.5) * stride, size = (2 * v[2:]) ** 2 * prior
    """

    coding: BoxCoding
    order: Literal["xy", "yx"] = "xy"
    # Corners, centres and sizes are in pixels and distances in strides, unless this says otherwise.
    units: Literal["pixels", "fractions", "strides"] | None = None
    variances: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    # Each side is this many logits, and its distance is the expected bin under their softmax.
    dfl_bins: int | None = pydantic.Field(default=None, ge=2, le=256)
    # An anchor holds one box for each class, one after the other, as in [B, N, C, 4].
    per_class: bool = False

    @model_validator(mode="after")
    def _suits_the_coding(self) -> Self:
        allowed_units = {
            "corners": ("pixels", "fractions"),
            "centre_size": ("pixels", "fractions"),
            "distances": ("strides", "pixels"),
        }.get(self.coding, ())
        if self.units and self.units not in allowed_units:
            remedy = f"use {' or '.join(allowed_units)}" if allowed_units else "remove units"
            raise ValueError(f"units {self.units!r} do not go with {self.coding}; {remedy}")
        if self.dfl_bins and self.coding != "distances":
            raise ValueError(f"dfl_bins goes with distances, not with {self.coding}; remove it")
        if self.variances != (1, 1) and self.coding != "prior_offsets":
            raise ValueError(f"variances go with prior_offsets, not {self.coding}; remove them")
        return self

    @property
    def width(self) -> int:
        """The channels of one box."""
        return 4 * (self.dfl_bins or 1)

    @property
    def is_decoded(self) -> bool:
        return self.coding in ("corners", "centre_size")


class ScoreField(Field):
    """The class scores. `channels` includes the background's, which is no class."""

    activation: Literal["none", "sigmoid", "softmax"] = "none"  # type: ignore[assignment]
    background: Literal["none", "first", "last"] = "none"
    # An anchor's score for a class is (objectness * class score) ** exponent. Beside an
    # objectness, a class score above 1 counts as 1.
    exponent: float = pydantic.Field(default=1, ge=1 / 16, le=16)


class KeypointField(Field):
    """Points as x, y and perhaps a visibility, which alone takes the activation.

    pixels, fractions  v is the point
    cell_offsets       point = (the cell's index + scale * v) * stride, without the grid's offset
    prior_offsets      point = the prior's centre + scale * v * prior
    """

    coding: Literal["pixels", "fractions", "cell_offsets", "prior_offsets"] = "pixels"
    values_per_point: Literal[2, 3] = 3
    scale: PositiveFloat = 1


class Grid(Record):
    """The cells that anchors belong to: level after level, row by row."""

    strides: tuple[PositiveInt, ...] = pydantic.Field(min_length=1, max_length=MOST_LEVELS)
    offset: float = 0  # from a cell's corner to its point, in cells
    rounding: Literal["up", "down"] = "up"  # of the input's side over the stride
    anchors_per_cell: int = pydantic.Field(default=1, ge=1, le=64)
    # For each level, the width and height in pixels of each anchor of a cell.
    priors: tuple[Priors, ...] | None = None
    # cell: a cell's anchors are adjacent. plane: each anchor has a whole map to itself.
    order: Literal["cell", "plane"] = "cell"
    # As in SSD: the cells divide the input evenly, and no prior is larger than the input.
    fit_to_input: bool = False

    @model_validator(mode="after")
    def _priors_for_each_level(self) -> Self:
        if self.priors is None:
            return self
        if len(self.priors) != len(self.strides):
            raise ValueError(
                f"priors has {len(self.priors)} levels and strides {len(self.strides)}; "
                "give one list of [width, height] for each stride"
            )
        if self.anchors_per_cell != 1 and set(self.anchor_counts) != {self.anchors_per_cell}:
            raise ValueError("anchors_per_cell contradicts priors, which set it; remove it")
        return self

    @property
    def anchor_counts(self) -> tuple[int, ...]:
        """The anchors per cell of each level."""
        if self.priors:
            return tuple(map(len, self.priors))
        return (self.anchors_per_cell,) * len(self.strides)

    def map_sizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """The rows and columns of each level, for an input of this size."""
        whole = math.ceil if self.rounding == "up" else math.floor
        return [(whole(height / stride), whole(width / stride)) for stride in self.strides]

    def level_sizes(self, height: int, width: int) -> list[int]:
        """The anchors of each level, for an input of this size."""
        maps = zip(self.map_sizes(height, width), self.anchor_counts, strict=True)
        return [rows * columns * per_cell for (rows, columns), per_cell in maps]


class Layout(Record):
    """All that it takes to turn a head's raw tensors into scored boxes."""

    family: str = "custom"
    axes: Axes = "BNC"
    box: BoxField
    scores: ScoreField
    objectness: Field | None = None
    keypoints: KeypointField | None = None
    mask_coefficients: Field | None = None
    angles: Field | None = None  # radians
    grid: Grid | None = None
    class_names: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None

    @model_validator(mode="after")
    def _has_the_grid_it_needs(self) -> Self:
        codings = {"box": self.box.coding} | (
            {"keypoints": self.keypoints.coding} if self.keypoints else {}
        )
        for name, coding in codings.items():
            needs_priors = coding in ("prior_offsets", "yolo_anchors")
            if (needs_priors or coding in ("cell_offsets", "distances")) and not self.grid:
                raise ValueError(f"grid is missing: {name}.coding {coding} needs its strides")
            if needs_priors and self.grid and not self.grid.priors:
                raise ValueError(f"grid.priors is missing: {name}.coding {coding} needs them")
        return self

    @property
    def fields(self) -> dict[str, Field]:
        """The fields that are present, by key."""
        return {key: value for key, value in self if isinstance(value, Field)}

    @property
    def tensor_names(self) -> tuple[str, ...]:
        """The raw tensors: those that the layout reads."""
        return tuple(dict.fromkeys(name for f in self.fields.values() for name in f.tensors))

    @property
    def needs_input_size(self) -> bool:
        fractions = self.box.units == "fractions"
        coded_points = self.keypoints is not None and self.keypoints.coding != "pixels"
        return not self.box.is_decoded or fractions or coded_points

    def axes_of(self, field: Field) -> Axes:
        return field.axes or self.axes

    def with_tensors_renamed(self, new_names: dict[str, str]) -> Self:
        renamed = {
            key: field.replace(tensors=[new_names.get(name, name) for name in field.tensors])
            for key, field in self.fields.items()
        }
        return self.replace(**renamed)
