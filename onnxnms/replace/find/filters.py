"""The thresholds that a host puts on its scores, before and after its NMS node."""

from collections.abc import Container, Iterable, Iterator

import onnx_ir as ir

from onnxnms.onnx_utils.flow import (
    RESHAPES,
    VIEWS,
    closure,
    constant,
    data_inputs,
    maker,
    op_of,
    origins,
    scalar,
    selection,
    trail,
)
from onnxnms.replace.sites import Filter, Limit, Use

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def limit(node: ir.Node, uses: list[Use]) -> Limit:
    """The one constant that all these inputs read."""
    value = uses[0].node.inputs[uses[0].slot]
    array, number = constant(value), scalar(value)
    assert array is not None
    assert number is not None
    return Limit(node, number, tuple(uses), ir.DataType.from_numpy(array.dtype), array.shape)


def filters_on(values: Iterable[ir.Value]) -> list[Filter]:
    """The comparisons of one of these values with a constant that could be a threshold."""
    return [
        Filter(value, limit(node, [Use(node, 1 - slot)]))
        for value in values
        for node, slot in value.uses()
        if node.op_type in _COMPARISONS and 0 < (scalar(node.inputs[1 - slot]) or 0) < 1
    ]


def filters_before(scores: ir.Value, before: Container[ir.Value]) -> list[Filter]:
    """`before` holds all that the NMS node depends on."""
    own = origins(scores)
    related = closure(closure(own, _parts), lambda value: _summaries(value, before))
    return [
        each._replace(is_passed=_is_own(each.scores, scores, own) and _keeps_higher(each.limit))
        for each in filters_on(related)
        if each.limit.node.outputs[0] in before
    ]


def _is_own(tested: ir.Value, scores: ir.Value, own: Container[ir.Value]) -> bool:
    """Whether a filter tests the scores themselves, also as in `rows[rows[:, 4] > t][:, 4]`."""
    views = trail(tested, RESHAPES)
    if any(view in own for view in views):
        return True
    column = selection(views[-1])
    is_same_column = column is not None and column in map(selection, trail(scores, VIEWS))
    return is_same_column and maker(views[-1]).inputs[0] in own


def _keeps_higher(each: Limit) -> bool:
    node = each.node
    is_true_above = node.op_type.startswith("Greater") == (each.uses[0].slot == 1)
    negated = any(reader.op_type == "Not" for reader in node.outputs[0].consumers())
    return is_true_above != negated


def _parts(value: ir.Value) -> list[ir.Value]:
    """One step back from a score: what it copies, its factors, or the scores it is the best of."""
    if op_of(value) in ("Mul", "ReduceMax"):
        factors = [part for part in maker(value).inputs if part and constant(part) is None]
        return factors if len(factors) == 2 or op_of(value) == "ReduceMax" else []
    return data_inputs(maker(value)) if op_of(value) else []


def _summaries(value: ir.Value, before: Container[ir.Value]) -> Iterator[ir.Value]:
    """One step on from some scores: their views and their maxima, on the way to the NMS."""
    for node, slot in value.uses():
        if slot == 0 and node.op_type in VIEWS | {"ReduceMax"}:
            yield from (output for output in node.outputs if output in before)
