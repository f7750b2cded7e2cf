"""A head's raw tensors as tables with an entry for each anchor, read without copying them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from onnxnms.graph.trace.dsl import (
    END,
    FLOAT,
    Length,
    Number,
    Tensor,
    as_float,
    concat,
    op,
    sizes_of,
)
from onnxnms.graph.trace.tracing import stage
from onnxnms.spec.layouts import Field, Head


@dataclass(frozen=True, eq=False)
class Table:
    """All levels of a field's tensors, in the host's type and order of axes."""

    values: Tensor  # [B, W, N] if channels_first, else [B, N, W]
    channels_first: bool
    width: Length
    anchor_count: Length

    def of_image(self, image: Length) -> "Table":
        return replace(self, values=self.values.part(image, image + 1, axis=0))

    def rows(self, anchors: Tensor, image: Tensor | None = None) -> Tensor:
        """anchors [1, h] -> float32 [h, W]. `image` may be left out if there is only one."""
        if not self.channels_first:
            at = anchors if image is None else anchors + image * self.anchor_count
            return op.Gather(self.values.reshape(-1, self.width), at.flat()).to(FLOAT)
        if image is None:
            columns = self.values.reshape(self.width, -1).take_columns(anchors, self.width)
        else:  # by their places in memory, since slicing the image out would copy it
            channels = op.Range(0, sizes_of(self.width).reshape(), 1).column()  # [W, 1]
            at = (channels + image * self.width) * self.anchor_count + anchors  # [W, h]
            columns = self.values.row().take(at.row()).reshape(self.width, -1)
        return columns.transposed().to(FLOAT)

    def channels(self, span: tuple[int, int] | None) -> Tensor:
        """Some channels of every anchor, as float32, with the table's own axes."""
        if span is None or span == (0, self.width):
            return self.values.to(FLOAT)
        return self.values.part(*span, axis=self.channel_axis).to(FLOAT)

    def channel(self, index: int, *, strided: bool = False) -> Tensor:
        """One channel of every anchor, as float32 [B, N].

        `strided` is three times faster where channels come last, but tract cannot load it.
        """
        if self.channels_first or self.width == 1 or not strided:
            values = self.channels((index, index + 1))
        else:
            assert isinstance(self.width, int)
            values = op.Slice(self.values.flat(), [index], [END], [0], [self.width]).to(FLOAT)
        return values.reshape(self.values.size(0), self.anchor_count)

    @property
    def channel_axis(self) -> int:
        return 1 if self.channels_first else 2


@dataclass(frozen=True)
class RawHead:
    head: Head
    tables: Mapping[Field, Table]  # fields that share their tensors share a table
    height: Number
    width: Number

    @property
    def scores(self) -> Table:
        return self.tables[self.head.layout.scores]

    @property
    def class_count(self) -> Length:
        return self.head.class_count or self.scores.width

    def of_image(self, image: int) -> "RawHead":
        parts = {table: table.of_image(image) for table in dict.fromkeys(self.tables.values())}
        return replace(self, tables={key: parts[table] for key, table in self.tables.items()})


@dataclass(frozen=True)
class AnchorValues:
    """Some anchors of one image. Each table is gathered once, when a field first needs it."""

    raw: RawHead
    anchors: Tensor  # int64 [1, h]
    image: Tensor | None = None  # int64 [1]; None if there is only one
    _gathered: dict[Table, Tensor] = field(default_factory=dict)

    def __getitem__(self, key: Field) -> Tensor:
        """A field's raw values: [h, channels]."""
        table = self.raw.tables[key]
        if table not in self._gathered:
            self._gathered[table] = table.rows(self.anchors, self.image)
        rows = self._gathered[table]
        return rows if key.channels in (None, (0, table.width)) else rows.part(*key.channels or ())


@stage("read")
def read_head(head: Head, inputs: Mapping[str, Tensor]) -> RawHead:
    """`inputs` holds the raw tensors, and the image if its size is needed and not fixed."""
    shared: dict[object, Table] = {}
    tables = {}
    for each in head.layout.fields.values():
        key = (each.tensors, head.layout.axes_of(each))
        if key not in shared:
            shared[key] = _join_levels(head, each, [inputs[name] for name in each.tensors])
        tables[each] = shared[key]
    height, width = head.input_size or (0, 0)
    if head.image and head.image.name in inputs:
        image, axes = inputs[head.image.name], head.image.axes
        return RawHead(head, tables, *(as_float(image.size(axes.index(side))) for side in "HW"))
    return RawHead(head, tables, float(height), float(width))


def _join_levels(head: Head, field: Field, levels: list[Tensor]) -> Table:
    axes = head.layout.axes_of(field)
    width = head.tensor_width(field) or levels[0].size(axes.index("C"))
    per_cell = [head.anchors_per_cell(field, level) for level in range(len(levels))]
    channels_first = axes == "BCN" or (axes == "BCHW" and set(per_cell) == {1})

    def flatten(level: Tensor, anchors: int) -> Tensor:
        if columns := head.layout.row_columns:  # a row holds several anchors
            level = op.Gather(level, [c for each in columns for c in each], axis=len(axes) - 1)
        elif len(level.value.shape or ()) == 3 and axes != "NC":
            return level
        if channels_first:
            return level.reshape(0, width, -1)
        if axes == "BCHW":
            level = op.Transpose(level.reshape(0, anchors, width, -1), perm=[0, 1, 3, 2])
        return level.reshape(1 if axes == "NC" else 0, -1, width)  # 0 keeps the batch's size

    values = concat(list(map(flatten, levels, per_cell)), axis=2 if channels_first else 1)
    anchor_count = head.anchor_count or values.size(2 if channels_first else 1)
    return Table(values, channels_first, width, anchor_count)
