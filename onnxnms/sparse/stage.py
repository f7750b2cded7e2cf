"""The graph between the dense part of a detector and the tail.

It chooses the anchors that the tail will read, runs the branches there, and writes their values
into one raw tensor, the *table*: [B, N, channels], with zeros at the other anchors.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir

from onnxnms.graph.head.bounds import best_scores, cheap_bounds
from onnxnms.graph.head.tables import RawHead, read_head
from onnxnms.graph.kernel.interface import Image
from onnxnms.graph.kernel.static import StaticKernel
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.control import only_if
from onnxnms.graph.trace.dsl import (
    FLOAT,
    INT64,
    Length,
    Tensor,
    add_input,
    as_float,
    concat,
    constant,
    indicator,
    op,
    positions_of,
)
from onnxnms.graph.trace.portable import empty
from onnxnms.graph.trace.tracing import new_graph, stage
from onnxnms.onnx_utils.flow import dtype_of
from onnxnms.onnx_utils.names import keep_apart
from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.sparse.branches import MOST_SHARE, Branches, Plan
from onnxnms.sparse.maps import Survey
from onnxnms.sparse.rounded import SHIFT_AND_SIZE, Measured
from onnxnms.sparse.rows import (
    Extent,
    Rows,
    as_rows,
    numbers,
    repeat,
    slots_of,
    widened,
)
from onnxnms.sparse.table import TABLE, THRESHOLD, channels_of, columns_of, keys_in_table
from onnxnms.spec.layouts import Head, TensorSpec
from onnxnms.spec.options import Options


def add_stage(
    host: ir.Model,
    maps: Head,
    head: Head,
    plan: Plan,
    rounded: Mapping[str, Measured],
    options: Options,
    run: Survey,
) -> None:
    """Append the nodes that compute the raw tensors of `head` in place of a host's `maps`."""
    with _traced_into(host, run) as borrowed:
        _Stage(borrowed, maps, head, plan, options, run).trace(rounded)


def add_dense_table(model: ir.Model, dense: Head, keys: list[str], name: str) -> None:
    """Append a table that is right at every anchor, made from the dense head's tensors."""
    with _traced_into(model, None) as borrowed:
        raw = read_head(dense, {spec.name: borrowed.named(spec) for spec in dense.tensors})
        parts = []
        for field in map(dense.layout.fields.__getitem__, keys):
            table = raw.tables[field]
            values = table.channels(field.channels)
            parts.append(op.Transpose(values, perm=[0, 2, 1]) if table.channels_first else values)
        borrowed.give(concat(parts, axis=2), name)


class _Borrowed:
    """The host's values as the inputs of a free-standing graph."""

    def __init__(self, host: ir.Model, graph: ir.Graph, run: Survey | None) -> None:
        self.graph, self._run = graph, run
        self.values = values_by_name(host.graph)
        self.tensors: dict[ir.Value, Tensor] = {}

    def __call__(self, value: ir.Value) -> Tensor:
        assert self._run is not None
        shape = self._run.shapes[value]
        dtype = (dtype_of(value) or FLOAT).numpy().name
        steady = (None, shape[1], None, None) if value in self._run.fed else shape
        return self.named(TensorSpec(name=value.name or "", dtype=dtype, shape=steady))

    def named(self, spec: TensorSpec) -> Tensor:
        if (value := self.values[spec.name]) not in self.tensors:
            self.tensors[value] = add_input(self.graph, spec)
        return self.tensors[value]

    def give(self, tensor: Tensor, name: str) -> None:
        tensor.value.name = name
        self.graph.outputs.append(tensor.value)


@contextmanager
def _traced_into(host: ir.Model, run: Survey | None) -> Iterator[_Borrowed]:
    with new_graph(host.opset_imports[""]) as graph, stage("sparse"):
        borrowed = _Borrowed(host, graph, run)
        yield borrowed
    for value, tensor in borrowed.tensors.items():
        tensor.value.replace_all_uses_with(value)
        graph.inputs.remove(tensor.value)
    assert not any(value.uses() for value in graph.inputs), "the gate read the table"
    keep_apart(graph, host.graph)
    nodes = list(graph)
    graph.outputs.clear()
    graph.remove(nodes)
    host.graph.extend(nodes)


class _Stage:
    def __init__(
        self, lend: _Borrowed, maps: Head, head: Head, plan: Plan, options: Options, run: Survey
    ) -> None:
        self.lend, self.maps, self.head = lend, maps, head
        self.plan, self.options, self.run = plan, options, run
        self.keys = keys_in_table(head)

    def trace(self, rounded: Mapping[str, Measured]) -> None:
        dense = self._dense_tensors()
        # The gate never reads the table, but `read_head` wants every tensor.
        raw = read_head(
            self.head, dense | {TABLE: add_input(self.lend.graph, self.head.spec(TABLE))}
        )
        chosen = self._chosen(raw)  # [B, N]
        gate = self.head.layout.objectness or self.head.layout.scores
        extents = [Extent(*(dense[n].size(axis) for axis in (0, 2, 3))) for n in gate.tensors]
        per_cell, images = self.head.anchors_per_cell(gate, 0), extents[0].images
        sizes = [per_cell * extent.height * extent.width for extent in extents]
        total = sum(sizes[1:], sizes[0])
        anchors = numbers(images * total).reshape(images, total)

        start: Length = 0
        parts: list[list[Tensor]] = []
        for level, (extent, size) in enumerate(zip(extents, sizes, strict=True)):
            planes = (images, per_cell, extent.height, extent.width)
            here, own = (t.part(start, start + size).reshape(*planes) for t in (chosen, anchors))
            own = op.Transpose(own, perm=[0, 2, 3, 1]).reshape(-1, per_cell)  # [cells, A]
            parts += self._level(level, here.max(1) if per_cell > 1 else here, own, extent)
            start = start + size
        keys, rows = (concat(list(each), axis=1) for each in zip(*parts, strict=True))
        slots = slots_of(keys.flat(), images * total).reshape(images, total)
        widths = [self.maps.field_width(self.maps.layout.fields[key]) or 0 for key in self.keys]
        rows = op.Concat(np.zeros((1, sum(widths)), np.float32), rows, axis=1)  # for slot 0
        rows = rows.reshape(-1, sum(widths))
        if rounded:
            keys = op.Concat([0], keys.flat(), axis=0)
            within_image = keys if images == 1 else keys - keys / total * total
            ends = itertools.pairwise(itertools.accumulate(widths, initial=0))
            fields = {key: rows.part(*span) for key, span in zip(self.keys, ends, strict=True)}
            for key, measured in rounded.items():
                fields[key] = self._decoded(fields[key], within_image, measured)
            rows = concat(list(fields.values()), axis=1)
        self.lend.give(op.Gather(rows, slots), TABLE)

    def _decoded(self, values: Tensor, anchors: Tensor, measured: Measured) -> Tensor:
        """A field's values [n, channels] at anchors [n], as the exporter would decode them."""
        bias, gain = (op.Gather(t.astype(np.float32), anchors) for t in measured[1:3])
        if measured.bins is not None:
            weights = op.Softmax(values.reshape(-1, len(measured.bins)), axis=1)  # [4n, bins]
            distances = (weights @ constant(measured.bins).column()).reshape(-1, 4)
            return bias + gain * (distances @ constant(SHIFT_AND_SIZE))
        field = self.maps.layout.keypoints
        assert field is not None
        values = values.reshape(0, -1, field.values_per_point)  # [n, points, 2 or 3]
        parts = [bias.reshape(-1, 1, 2) + gain.reshape(-1, 1, 2) * values.part(0, 2, axis=2)]
        if field.values_per_point == 3:
            visible = values.part(2, 3, axis=2)
            parts.append(
                visible if field.activation == measured.field.activation else op.Sigmoid(visible)
            )
        return concat(parts, axis=2).reshape(0, -1)

    def _dense_tensors(self) -> dict[str, Tensor]:
        """The raw tensors but the table. A shared map's other channels get one of their own."""
        tensors = {}
        for key, field in self.head.layout.fields.items():
            for level, name in enumerate(field.tensors if key not in self.keys else ()):
                source = self.maps.layout.fields[key].tensors[level]
                if name == source:
                    tensors[name] = self.lend.named(self.maps.spec(name))
                    continue
                channels = channels_of(self.maps, key, level).flatten()
                tensors[name] = self._some_channels(self.lend.values[source], channels)
                tensors[name].value.shape = ir.Shape(self.head.spec(name).shape)
                self.lend.give(tensors[name], name)
        return tensors

    def _some_channels(self, value: ir.Value, channels: np.ndarray) -> Tensor:
        if value not in self.plan.splits:
            return op.Gather(self.lend(value), channels, axis=1)
        computed: dict[ir.Value, Tensor] = {}

        def operand_for(operand: ir.Value) -> Tensor:
            if operand in self.run.fed:
                return computed[operand] if operand in computed else self.lend(operand)
            shape = self.run.shapes[operand]
            if math.prod(shape) == 1:
                return self.lend(operand)
            # Weights and biases have a channel's values on their first axis that is longer than 1.
            axis = next(axis for axis, size in enumerate(shape) if size > 1)
            return op.Gather(self.lend(operand), channels, axis=axis)

        for node in self.plan.splits[value]:
            computed[node.outputs[0]] = repeat(node, operand_for)
        return computed[value]

    def _chosen(self, raw: RawHead) -> Tensor:
        """1 for each anchor that will be read. Runtimes merge these nodes with the tail's."""
        tunable: dict[str, Tensor] = {}
        if self.options.tunable:  # it gives way to the tail's input, once that is there
            tunable["score_threshold"] = op.Identity([self.options.score_threshold])
            tunable["score_threshold"].value.name = THRESHOLD
        settings = Settings.of(self.options, self.head, tunable)
        if not self.options.static:
            return indicator(~(cheap_bounds(raw) < settings.score_threshold))
        images, masks = int(self.head.batch or 0), []
        for one in (raw if images == 1 else raw.of_image(index) for index in range(images)):
            image = Image(one, best_scores(one, settings.classes))
            best = StaticKernel(settings).select(image).values.anchors.to(INT64).flat()
            masks.append(indicator(slots_of(best, self.head.anchor_count or 0).to(FLOAT) > 0).row())
        return concat(masks, axis=0)

    def _level(
        self, level: int, chosen: Tensor, anchors: Tensor, extent: Extent
    ) -> list[list[Tensor]]:
        """Pairs of anchors [1, n] and their rows [1, n * channels], for the cells `chosen`."""
        branches = self.plan.levels[level]
        names, columns = columns_of(self.maps, self.keys, level)
        maps = [self.lend.values[name] for name in names]

        def result(cells: Tensor, rows: list[Tensor]) -> list[Tensor]:
            joined = concat(rows, axis=1)
            every = np.arange(sum(self.run.shapes[value][1] for value in maps))
            if not np.array_equal(columns.flat, every):
                joined = op.Gather(joined, columns.flatten(), axis=1)
            return [op.Gather(anchors, cells).row(), joined.row()]

        def sparsely() -> list[Tensor]:
            rows = Rows(branches, chosen, extent, self.options, self.run, self.lend)
            return result(rows.cells(0), [rows.at(value) for value in maps])

        def densely() -> list[Tensor]:
            cells, computed = positions_of(chosen > 0).flat(), self._dense_branches(branches)
            rows = (as_rows(computed[value], self.run.shapes[value][1]) for value in maps)
            return result(cells, [op.Gather(each, cells) for each in rows])

        if self.options.static:
            return [
                sparsely() if branches.nodes else result(numbers(extent.cells), self._all(maps))
            ]
        needed = widened(chosen, branches.widest).sum(None)
        is_many = needed > as_float(extent.cells) * MOST_SHARE
        nothing = [empty(1, 0, dtype=np.int64), empty(1, 0)]
        return [
            only_if((needed > 0) & ~is_many, sparsely, nothing),
            only_if(is_many, densely, nothing),
        ]

    def _all(self, maps: list[ir.Value]) -> list[Tensor]:
        return [as_rows(self.lend(value), self.run.shapes[value][1]) for value in maps]

    def _dense_branches(self, branches: Branches) -> Mapping[ir.Value, Tensor]:
        computed = {value: self.lend(value) for value in branches.reach}

        def operand_for(value: ir.Value) -> Tensor:
            if value in self.run.fed:
                return computed[value]
            # onnxruntime picks its fast convolution only for weights in the Loop's own body, and
            # makes them so when it folds this Reshape.
            return self.lend(value).reshape(*self.run.shapes[value])

        for node in branches.nodes:
            computed[node.outputs[0]] = repeat(node, operand_for)
        return computed
