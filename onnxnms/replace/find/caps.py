"""How a host limits, thins out and sorts its rows, before and after its NMS node."""

from collections.abc import Collection, Container, Iterator

import onnx_ir as ir

from onnxnms.onnx_utils.flow import (
    GATHERS,
    RESHAPES,
    behind,
    carriers,
    closure,
    data_inputs,
    integers,
    maker,
    op_of,
    operand,
    optional_input,
    origins,
    scalar,
)
from onnxnms.onnx_utils.scopes import Scopes
from onnxnms.replace.find.filters import limit
from onnxnms.replace.sites import Limit, Use

NO_LIMIT = 2**31 - 1  # from here on, a count means "all"

# The many ways in which exporters write min(k, length).
_MINIMUM = RESHAPES | {"Add", "Concat", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_MINIMUM |= {"Min", "Mul", "Not", "ReduceMin", "Where"}


def count_limit(node: ir.Node, slot: int) -> Limit | None:
    """The constant k in an input that is k or min(k, length)."""

    def terms(value: ir.Value) -> list[Use]:
        if op_of(value) not in _MINIMUM or scalar(value) is not None:
            return []
        term = maker(value)
        has_settings = term.op_type in RESHAPES | {"ReduceMin"}
        return [Use(term, index) for index in range(1 if has_settings else len(term.inputs))]

    if (count := optional_input(node, slot)) is None:
        return None
    values = closure([count], lambda value: [operand(*use) for use in terms(value)])
    uses = [Use(node, slot), *(use for value in values for use in terms(value))]
    numbers = {use: number for use in uses if (number := scalar(operand(*use)) or 0) >= 1}
    if len(set(numbers.values())) != 1 or max(numbers.values()) >= NO_LIMIT:
        return None
    return limit(node, list(numbers))


def candidate_cap(scores: ir.Value) -> int | None:
    """The K of the TopK nodes that choose what enters."""
    kept = origins(scores)
    chosen = [operand(maker(value), 1) for value in kept if op_of(value) in GATHERS]

    def terms(index: ir.Value) -> list[ir.Value]:
        """Indices into a flattened batch have each image's offset added."""
        if op_of(index) == "Add":
            return [term for term in maker(index).inputs if term]
        return data_inputs(maker(index)) if op_of(index) in RESHAPES else []

    sorts = [maker(value) for value in (*kept, *closure(chosen, terms)) if op_of(value) == "TopK"]
    caps = [int(cap.value) for node in sorts if (cap := count_limit(node, 1))]
    return min(caps, default=None)


def pick_caps(
    picks: Collection[ir.Value], scored: Collection[ir.Value], scopes: Scopes
) -> list[Limit]:
    """The Slice nodes that keep the first picks, and the TopK nodes that keep the best."""
    rows = closure(picks, lambda value: _with_the_same_rows(value, scopes))
    cuts = {node: 2 for value in rows for node in _read_by(value, "Slice") if _keeps_first(node)}
    cuts |= {node: 1 for value in scored for node in _read_by(value, "TopK")}
    return [cap for node, slot in cuts.items() if (cap := count_limit(node, slot))]


def fixed_rows(
    found: Collection[Limit], own_cap: int | None, scored: Collection[ir.Value], main: ir.Graph
) -> int | None:
    """The rows that the outputs have room for, if the host pads them to one of its caps."""
    sizes = {size for output in main.outputs if output in scored for size in output.shape or ()}
    is_padded = any(op_of(value) == "Pad" for value in scored)
    counts = [int(cap.value) for cap in found] or ([own_cap] if own_cap else [])
    rows = [count for count in counts if is_padded or count in sizes]
    # A constant K needs that many rows in every run, so the host has padded them.
    rows += [int(cap.value) for cap in found if cap.uses == (Use(cap.node, 1),)]
    return min(rows, default=None)


def class_columns(picks: ir.Value, scopes: Scopes) -> list[ir.Value] | None:
    """Where the host takes the class out of the picks [M,3]. None: perhaps in some other way."""
    found: list[ir.Value] = []
    for value in closure([picks], lambda v: [*scopes.aliases(v), *_outputs(v, "Identity", "Cast")]):
        for node in value.consumers():
            if (columns := _columns(node, value)) is None:
                return None
            found += node.outputs if 1 in columns else []
    return found


def pick_filters(
    after: Collection[ir.Value], classes: Collection[ir.Value], thresholds: Container[ir.Node]
) -> tuple[int | None, bool]:
    """Return the class that the host drops as the background, and whether it drops other picks.

    A threshold on the score does not count: it drops the last picks, as a cap does.
    """
    background, drops_others = None, False
    for node in (maker(value) for value in after if op_of(value) in ("Compress", "NonZero")):
        test = behind(operand(node, node.op_type == "Compress"), RESHAPES)
        dropped: float | None = 0
        if op_of(test) == "Sub":  # Paddle keeps the picks whose class - background is not zero
            test, dropped = operand(maker(test)), scalar(maker(test).inputs[1])
        if test in classes and dropped is not None:
            background = int(dropped) if dropped >= 0 else background
        elif test in after and test.producer() not in thresholds:
            drops_others = True
    return background, drops_others


def class_sorts(classes: Collection[ir.Value], scopes: Scopes) -> list[ir.Node]:
    """The TopK nodes that order rows by class."""
    negated = carriers([key for value in classes for key in _outputs(value, "Neg")], scopes)
    direct = [value for value in classes if "Concat" not in map(op_of, origins(value))]
    sorts = [node for key in (*direct, *negated) for node in _read_by(key, "TopK")]
    return [node for node in sorts if node.outputs[1].uses() and not node.outputs[0].uses()]


def _columns(node: ir.Node, picks: ir.Value) -> Collection[int] | None:
    """The columns of the picks that a node reads."""
    if node.op_type in ("Cast", "Identity", "Shape"):
        return ()
    if node.inputs[0] is not picks:
        return None
    if node.op_type == "Gather" and node.attributes.get_int("axis", 0) in (1, -1):
        columns = integers(node, "indices", 1)
        return None if columns is None else [column % 3 for column in columns]
    if node.op_type == "Slice" and integers(node, "axes", 3) in ((1,), (-1,)):
        starts, ends = integers(node, "starts", 1), integers(node, "ends", 2)
        return range(3)[starts[0] : ends[0]] if starts and ends else None
    return None


def _keeps_first(node: ir.Node) -> bool:
    on_rows = integers(node, "axes", 3) == (0,) or optional_input(node, 3) is None
    every_row = integers(node, "steps", 4) == (1,) or optional_input(node, 4) is None
    return on_rows and every_row and integers(node, "starts", 1) == (0,)


def _with_the_same_rows(value: ir.Value, scopes: Scopes) -> Iterator[ir.Value]:
    """The next values whose first axis still counts the picks."""
    if value.graph in scopes.owners and scopes.owners[value.graph].op_type == "If":
        yield from scopes.aliases(value)
    for node, slot in value.uses():
        axis = node.attributes.get_int("axis", 0)
        match node.op_type:
            case "Cast" | "Identity" | "Slice":
                keeps = slot == 0
            case "Gather":
                keeps = (slot == 1) == (axis == 0)
            case "GatherND":
                keeps = slot == 1
            case "Concat":
                keeps = axis != 0
            case "Squeeze" | "Unsqueeze":
                keeps = slot == 0 and 0 not in (integers(node, "axes", 1) or ())
            case "Reshape":
                keeps = slot == 0 and integers(node, "shape", 1) in ((-1,), (-1, 1))
            case _:
                keeps = False
        if keeps:
            yield node.outputs[0]


def _read_by(value: ir.Value, op_type: str) -> list[ir.Node]:
    return [node for node, slot in value.uses() if node.op_type == op_type and slot == 0]


def _outputs(value: ir.Value, *op_types: str) -> list[ir.Value]:
    return [node.outputs[0] for op_type in op_types for node in _read_by(value, op_type)]
