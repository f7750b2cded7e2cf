"""Boxes shifted by class, so that a one-class NMS treats each class alone.

The shift costs digits, and a box that sticks out of the picture can reach the next class's. So the
replacement takes the boxes from before it, and the classes themselves.
"""

from typing import NamedTuple

import onnx_ir as ir

from onnxnms.onnx_utils.flow import (
    RESHAPES,
    behind,
    closure,
    integers,
    maker,
    op_of,
    operand,
    origins,
    scalar,
)
from onnxnms.replace.find.caps import NO_LIMIT

_SAME_BOXES = ("Cast", "Identity", "Unsqueeze")
_SPREADS = RESHAPES | {"Expand"}


class Shift(NamedTuple):
    boxes: ir.Value
    labels: ir.Value
    best_class_only: bool


def find_shift(boxes: ir.Value) -> Shift | None:
    """Recognise `boxes + labels * step`, with a step from the largest coordinate or a constant."""
    shifted = _without_empty_columns(behind(boxes, _SAME_BOXES))
    for plain, offset in _operands(shifted, "Add"):
        for labels, step in _operands(_unspread(offset), "Mul"):
            best_class_only = any(op_of(origin) == "ArgMax" for origin in origins(labels))
            if _is_largest_coordinate(step, plain) or (best_class_only and scalar(step)):
                return Shift(plain, behind(labels, _SPREADS), best_class_only)
    return None


def _without_empty_columns(boxes: ir.Value) -> ir.Value:
    """Ultralytics joins `boxes[:, 4:]` to the shifted boxes: the angle, if there were one."""
    if op_of(boxes) != "Concat" or len(maker(boxes).inputs) != 2:
        return boxes
    shifted, rest = operand(maker(boxes), 0), operand(maker(boxes), 1)
    if op_of(rest) != "Slice" or maker(boxes).attributes.get_int("axis") not in (1, -1):
        return boxes
    cut = maker(rest)
    is_empty = integers(cut, "starts", 1) == (4,) and integers(cut, "axes", 3) in ((1,), (-1,))
    return shifted if is_empty else boxes


def _operands(value: ir.Value, op_type: str) -> list[tuple[ir.Value, ir.Value]]:
    """The two inputs of a commutative node, in both orders."""
    if op_of(value) != op_type:
        return []
    first, second = operand(maker(value), 0), operand(maker(value), 1)
    return [(first, second), (second, first)]


def _unspread(offset: ir.Value) -> ir.Value:
    """torch exports `offsets[:, None]` with a Slice that takes everything."""
    offset = behind(offset, _SPREADS)
    if op_of(offset) != "Slice":
        return offset
    whole, start, end, *_ = maker(offset).inputs
    takes_all = scalar(start) == 0 and (scalar(end) or 0) >= NO_LIMIT
    return behind(whole, _SPREADS) if whole and takes_all else offset


def _is_largest_coordinate(step: ir.Value, boxes: ir.Value) -> bool:
    def terms(value: ir.Value) -> list[ir.Value]:
        is_sum = op_of(value) in RESHAPES | {"Add", "Sub"}
        return [term for term in maker(value).inputs if term] if is_sum else []

    return any(
        op_of(term) == "ReduceMax"
        and behind(operand(maker(term)), RESHAPES) is behind(boxes, RESHAPES)
        for term in closure([step], terms)
    )
