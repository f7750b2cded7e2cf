"""A host's outputs as tables with a row for each detection, and the picks that those rows hold."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnxnms.replace.read.tracer import PlantedPicks, Trace, Tracer
from onnxnms.spec.records import Array

_ENOUGH_ROWS = 24  # a host that gives fewer at a time is run again
_SMALLEST_MAP = 5  # the side of a mask; a box or a keypoint has fewer values


class Columns(NamedTuple):
    """Some columns of an output, whose axes other than that of its rows are flattened."""

    output: str
    row_axis: int
    has_batch_axis: bool  # then only the first image is read
    indices: tuple[int, ...] = ()  # none: all

    def rows(self, outputs: Mapping[str, Array]) -> Array:
        """[rows, ...], with the other axes as they are."""
        tensor = first_tensor(outputs[self.output])
        return np.moveaxis(tensor[:1] if self.has_batch_axis else tensor, self.row_axis, 0)

    def of(self, outputs: Mapping[str, Array]) -> Array:
        """[rows, columns]"""
        rows = self.rows(outputs)
        table = rows.reshape(len(rows), np.prod(rows.shape[1:], dtype=int))
        return table[:, self.indices] if self.indices else table

    def at(self, outputs: Mapping[str, Array], rows: Array) -> Array:
        """Some rows, as float32. With none, the output may be a placeholder of any shape."""
        table = self.of(outputs)[rows] if len(rows) else np.zeros((0, len(self.indices)))
        return table.astype(np.float32)

    def only(self, *indices: int) -> "Columns":
        return self._replace(indices=tuple(map(int, indices)))


class TracedRun(NamedTuple):
    """The rows that are known to hold a pick, from as many runs as it takes to have enough."""

    scores: Columns
    picks: PlantedPicks
    tables: dict[Columns, Array]  # each [n, columns]
    maps: list[Columns]  # the outputs that hold a picture for each row
    trace: Trace  # the first run with a row

    def of(self, columns: Columns) -> Array:
        return self.tables[columns.only()][:, columns.indices]

    def whole_numbers(self) -> Iterator[Columns]:
        """Each column that holds nothing else, as one of classes or of images does."""
        for table, values in self.tables.items():
            is_whole = ((values % 1 == 0) & (values >= 0)).all(axis=0)
            yield from (table.only(index) for index in np.flatnonzero(is_whole).tolist())


def first_tensor(output: Array | list[Array]) -> Array:
    """A sequence has a tensor for each image."""
    return np.asarray(output[0] if isinstance(output, list) and output else output)


def take_sample(tracer: Tracer) -> TracedRun | None:
    """None if no output holds the scores of the picks."""
    sample = None
    for trace in itertools.islice(tracer.runs(), _ENOUGH_ROWS):
        if not (sample := sample or _empty_sample(trace, tracer)):
            continue
        if not first_tensor(trace.outputs[sample.scores.output]).size:
            continue
        rows, picks = _matches(sample.scores.of(trace.outputs)[:, 0], trace.picks.scores)
        pairs = zip(sample.picks, trace.picks, strict=True)
        sample = sample._replace(
            picks=PlantedPicks(*(np.concatenate([old, new[picks]]) for old, new in pairs)),
            tables={
                table: np.concatenate([old, table.of(trace.outputs)[rows]])
                for table, old in sample.tables.items()
            },
        )
        if len(sample.picks.scores) >= _ENOUGH_ROWS:
            break
    return sample


def _empty_sample(trace: Trace, tracer: Tracer) -> TracedRun | None:
    """Find the column of scores, and the other outputs that have its rows."""
    tensors = {name: first_tensor(trace.outputs[name]) for name in tracer.picked_outputs}
    first_scores = trace.picks.scores[trace.picks.images == 0]
    best, most = None, 0
    for name, tensor in tensors.items():
        if tensor.dtype.kind != "f" or _long_axes(tensor.shape) > 2:
            continue
        for axis in range(tensor.ndim):
            table = Columns(name, axis, axis > 0 and len(tensor) == tracer.batch)
            values = table.of(trace.outputs)
            counts = _is_among(values, first_scores).sum(axis=0)
            if counts.size and counts.max() > most:
                best, most = table.only(counts.argmax()), counts.max()
    if best is None:
        return None
    tables, maps, count = {}, [], len(best.rows(trace.outputs))
    for name, tensor in tensors.items():
        axes = [axis for axis, length in enumerate(tensor.shape) if length == count]
        if axes:
            axis = best.row_axis if best.row_axis in axes else axes[0]
            table = Columns(name, axis, axis > 0 and len(tensor) == tracer.batch)
            if _long_axes(table.rows(trace.outputs).shape[1:]) > 1:
                maps.append(table)
            else:
                tables[table] = table.of(trace.outputs)[:0].astype(np.float64)
    return TracedRun(best, PlantedPicks(*(part[:0] for part in trace.picks)), tables, maps, trace)


def _long_axes(shape: tuple[int, ...]) -> int:
    return sum(length >= _SMALLEST_MAP for length in shape)


def _is_among(values: Array, scores: Array) -> Array:
    """The scores may have passed through a half-precision tensor."""
    return np.asarray(np.isin(values, scores) | np.isin(values, scores.astype(np.float16)))


def _matches(column: Array, scores: Array) -> tuple[Array, Array]:
    """The rows whose score is that of exactly one pick, and those picks."""
    is_same = (column[:, None] == scores) | (column[:, None] == scores.astype(np.float16))
    is_same &= is_same.sum(axis=1, keepdims=True) == 1
    rows, picks = np.nonzero(is_same)
    return rows, picks
