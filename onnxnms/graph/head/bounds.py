"""A cheap upper bound on each anchor's best score. At usual thresholds, this is most of the cost.

Where a NaN could have hidden a score, the bound is NaN.
"""

import numpy as np

from onnxnms.graph.head.decode import activate, class_channels, raise_to
from onnxnms.graph.head.tables import RawHead, Table
from onnxnms.graph.trace.dsl import END, FLOAT, Tensor, op
from onnxnms.graph.trace.portable import one_or_nan
from onnxnms.graph.trace.tracing import stage
from onnxnms.spec.layouts import Field, Head

# Covers the rounding by which a bound and a score, computed in different ways, may differ.
MARGIN = 1 + 2.0**-12


@stage("bounds")
def cheap_bounds(raw: RawHead) -> Tensor:
    """-> [B, N], reading as little as the layout allows."""
    layout, table = raw.head.layout, raw.scores
    if layout.objectness:
        return _finish(_objectness(raw, strided=True), raw.head)
    has_many = raw.class_count != 1 and not layout.labels
    if table.channels_first and layout.scores.activation == "none" and has_many:
        return _finish(_sum_of_classes(table, raw.head), raw.head)
    return best_scores(raw)


@stage("bounds")
def best_scores(raw: RawHead, classes: tuple[int, ...] | None = None) -> Tensor:
    """-> [B, N]: each anchor's best score itself, among `classes` if those are given."""
    layout, table = raw.head.layout, raw.scores
    field, axis = layout.scores, table.channel_axis
    if field.activation == "softmax":
        logits = table.channels(field.channels)
        logits = op.Transpose(logits, perm=[0, 2, 1]) if table.channels_first else logits
        first = int(field.background == "first")
        scores = op.Softmax(logits, axis=2).part(first, first + raw.class_count, axis=2)
        best = _largest(scores, 2, classes)
    elif raw.class_count == 1 or layout.labels:
        best = activate(table.channel(class_channels(layout, 1)[0]), field)
        if layout.labels and classes is not None:
            best = best * _is_labelled(raw, layout.labels, classes)
    else:
        best = activate(_largest(table.channels(_classes(raw.head)), axis, classes), field)
    if layout.objectness:
        best = best * _objectness(raw)
    return _finish(best, raw.head)


def _is_labelled(raw: RawHead, field: Field, classes: tuple[int, ...]) -> Tensor:
    """-> [B, N]: 1 where the label is among `classes`."""
    labels = raw.tables[field].channel(field.channels[0] if field.channels else 0)
    wanted = np.array(classes, np.float32)
    return op.Equal(labels.reshape(0, -1, 1), wanted).to(FLOAT).sum(2, keep=False)


def _classes(head: Head) -> tuple[int, int] | None:
    return class_channels(head.layout, head.class_count) if head.class_count else None


def _objectness(raw: RawHead, *, strided: bool = False) -> Tensor:
    field = raw.head.layout.objectness
    assert field is not None
    index = field.channels[0] if field.channels else 0
    return activate(raw.tables[field].channel(index, strided=strided), field)


def _largest(scores: Tensor, axis: int, classes: tuple[int, ...] | None) -> Tensor:
    if classes is not None:
        scores = op.Gather(scores, list(classes), axis=axis)
    # A NaN can hide its neighbours from ReduceMax, but it shows in their mean. Their sum
    # could overflow float16.
    count = scores.size(axis)
    if axis == 1 and isinstance(count, int) and count % 2 == 0:
        # onnxruntime's fast reductions of a middle axis need a first axis longer than 1.
        halves = scores.reshape(-1, count // 2, 0)  # [2B, C / 2, N]
        best = op.Max(*halves.max(1, keep=False).reshape(-1, 2, scores.size(2)).split(2, axis=1))
        mean = op.MatMul(np.full((1, count), 1 / count, np.float32), scores)  # [B, 1, N]
        return (best + (mean - mean)).reshape(0, -1)
    mean = scores.mean(axis)
    return scores.max(axis, keep=False) + (mean - mean)


def _sum_of_classes(table: Table, head: Head) -> Tensor:
    """For [B, W, N], where a sum over the channels is ten times faster than a maximum.

    A sum is no less than its largest term, once it is raised by whatever may be negative in it.
    """
    values = table.values.to(FLOAT)
    start, stop = _classes(head) or (0, END)
    lowest = values.min(2).part(start, stop)  # [B, C, 1]
    if head.class_count:
        assert isinstance(table.width, int)
        is_class = (np.arange(table.width) >= start) & (np.arange(table.width) < stop)
        total = op.MatMul(is_class[None].astype(np.float32), values)  # [B, 1, N]
    else:
        total = values.sum(1)
    everything = total.sum(2)  # NaN if a NaN may have hidden a negative score from ReduceMin
    lift = op.Relu(lowest * -MARGIN).sum(1) + (everything - everything)
    return ((total + lift) * MARGIN).reshape(0, -1)


def _finish(bounds: Tensor, head: Head) -> Tensor:
    field, objectness = head.layout.scores, head.layout.objectness
    if field.exponent != 1:
        return raise_to(bounds, field.exponent) * one_or_nan(bounds) * MARGIN
    is_activated = field.activation != "none" or (objectness and objectness.activation != "none")
    return bounds * MARGIN if is_activated else bounds
